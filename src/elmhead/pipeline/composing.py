"""The config for some overrides, without Hydra's command line."""

from pathlib import Path

from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from elmhead.pipeline import CONF


def composed(overrides: list[str]) -> tuple[DictConfig, Path | None]:
    """The config, and the run's folder if the overrides name one. It works inside a user's own Hydra program too."""
    users, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            config = compose("config", overrides, return_hydra_config=True)
        names_folder = any(override.startswith("hydra.run.dir=") for override in overrides)
        folder = Path(str(config.hydra.run.dir)).expanduser() if names_folder else None
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(str(error)) from error
    finally:
        GlobalHydra.instance().hydra = users
    with open_dict(config):
        del config["hydra"]
    return config, folder


def uses_one_device(config: DictConfig) -> bool:
    """If not, Lightning starts each further process by running the whole command again."""
    devices = config.trainer.devices
    return config.trainer.num_nodes == 1 and (devices == 1 or (OmegaConf.is_list(devices) and len(devices) == 1))
