"""Every file under conf/ composes and passes the schema, and mistakes do not."""

import pytest
from hydra import compose, initialize_config_dir

from elmhead.pipeline import CONF
from elmhead.pipeline.config import checked
from elmhead.pipeline.trainer import Setup

CHOICES = sorted(f"{path.parent.name}={path.stem}" for path in CONF.glob("*/*.yaml"))


def config_of(*overrides):
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return checked(compose("config", list(overrides)))


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_and_builds(choice, tmp_path):
    config = config_of(choice, *["backbone._target_=torch.nn.Identity"] * (choice == "backbone=custom"))
    setup = Setup(config, tmp_path)
    assert config.data.reader().name == config.data.name and setup.loggers[0].save_dir == str(tmp_path)
    assert bool(setup.callbacks) == choice.startswith("callbacks")


def test_the_recipe_follows_the_device_and_an_override_beats_both():
    cpu, gpu = (config_of(f"trainer.accelerator={a}", "backbone.recipe.lr=0.2").network.recipe for a in ("cpu", "cuda"))
    assert (cpu.batch, cpu.cutout, gpu.batch) == (128, 0, 512) and gpu.cutout > 0
    assert cpu.lr == gpu.lr == 0.2 and not gpu.cuda_graph


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("elm.hidden=many", "elm.hidden must be .*'many'"),
        ("+elm.hiden=5", "elm.hiden: "),
        ("+data.colour=red", "data.colour: "),
        ("data.val_fraction=1", "data.val_fraction must be"),
        ("seed=-1", "seed must be"),
        ("cache_limit_gb=lots", "cache_limit_gb: "),
        ("backbone.recipe.batch=0", "backbone.recipe.batch must be"),
        ("backbone.recipe.lr=fast", "backbone.recipe.lr: "),
        ("backbone.recipe=fast", "backbone.recipe"),
        ("backbone.recipe.cuda_graph=true", "needs a GPU"),
        ("backbone._target_=nowhere.Net", "nowhere.Net"),
        ("+backbone.depth=3", "depth"),
        ("backbone=custom", "_target_"),
        ("+trainer.max_epoch=3", "trainer.max_epoch is not"),
        ("trainer.max_epochs=soon", "trainer"),
        ("~trainer.devices", "trainer.devices"),
        ("+trainer.logger=banana", "trainer.logger takes .*'banana'"),
        ("+trainer.callbacks=[{_target_:torch.nn.ReLU}]", "not a Callback"),
        ("+callbacks.stop._target_=pytorch_lightning.callbacks.EarlyStopping", "monitor"),
        ("+callbacks.head._target_=elmhead.OSELMCallback", "its own OSELMCallback"),
    ],
)
def test_a_mistake_is_named_before_any_work(override, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        Setup(config_of("trainer.accelerator=cpu", override), tmp_path)
