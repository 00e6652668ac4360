"""Every file under conf/ composes."""

import pytest
from hydra import compose, initialize_config_dir

from elmhead.cli import CONF

CHOICES = sorted(f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml"))


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes(choice):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", [choice], return_hydra_config=True)
    group, name = choice.split("=")
    assert config.hydra.runtime.choices[group] == name and config.elm.hidden > 0
