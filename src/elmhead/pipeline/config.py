"""The config's schema, which checks it once before any work, and the building of what its `_target_`s name."""

import inspect
import sys
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import MISSING, DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from elmhead.backbones import Backbone, Custom, HuggingFace, Identity, Timm
from elmhead.data.readers import Reader
from elmhead.head import OSELM
from elmhead.lightning.recipe import Recipe

NODES = ("auto", "plain", "embedding", "table")
PRECISIONS = ("auto", "float32")


@dataclass
class Elm:
    """The `elm.*` settings, which docs/configuration.md describes."""

    layer: Any
    hidden: Any
    nodes: str
    chunk: int
    max_chunks: int | None
    trials: int
    tasks: int
    max_width: int
    ridge: Any
    solver: str
    activation: str
    init: str
    direct: Any
    scale: bool
    intercept: bool
    forgetting: float
    class_weight: Any
    learn_held_out: bool

    def __post_init__(self) -> None:
        for name in ("chunk", "max_chunks", "trials", "tasks", "max_width"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"elm.{name} must be 1 or more; got {value}.")
        if self.layer == []:
            raise ValueError("elm.layer names no layer.")

    def head(self, task: str, seed: int, **facts: Any) -> OSELM:
        """Once `design.settled` has replaced each `auto` that the head cannot settle itself."""
        names = inspect.signature(OSELM).parameters.keys() - {"layer"}
        settings = {name: value for name, value in asdict(self).items() if name in names}
        return OSELM(task=task, seed=seed, layer=self.nodes, **settings, **facts)

    def check(self) -> None:
        """The head refuses bad settings."""
        stand_ins: dict[str, Any] = {"hidden": 1, "nodes": "plain", "class_weight": None}
        if self.nodes not in NODES:
            raise ValueError(f"elm.nodes must be one of {', '.join(NODES)}; got {self.nodes!r}.")
        if self.hidden != "auto" and type(self.hidden) is not int:
            raise ValueError(f"elm.hidden must be auto or a whole number; got {self.hidden!r}.")
        unsettled = {name: value for name, value in stand_ins.items() if getattr(self, name) == "auto"}
        unsettled |= {"direct": True} if self.direct == "auto" else {}  # which allows elm.hidden=0
        replace(self, **unsettled).head("classification", 0)


@dataclass
class Data(Reader):
    _target_: str = MISSING  # the kind of Reader

    def reader(self) -> Reader:
        settings = asdict(self)
        return built({"_target_": settings.pop("_target_")}, "data", _partial_=True)(**settings)


@dataclass
class Choice:
    """Pretrained backbones, one of which the data chooses. Numbers and categories need none."""

    pictures: str  # a timm model
    picture_size: int | None  # unless `data.size` says otherwise
    texts: str  # a Hugging Face model


@dataclass
class Network:
    """The `backbone.*` settings."""

    target: Any  # the class or function that `_target_` names
    arguments: dict[str, Any]  # its own settings
    recipe: Recipe | None
    weights: str | None

    @classmethod
    def of(cls, settings: dict[str, Any], on_gpu: bool = False) -> "Network":
        arguments = dict(settings)
        target, recipe, weights = (arguments.pop(name, None) for name in ("_target_", "recipe", "weights"))
        if not isinstance(recipe, dict | None):
            raise ValueError(f"backbone.recipe holds settings, such as backbone.recipe.lr; got {recipe!r}.")
        if recipe is not None:
            device = "gpu" if on_gpu else "cpu"
            recipe = {key: value.get(device) if isinstance(value, dict) else value for key, value in recipe.items()}
            recipe = _typed(Recipe, recipe, "backbone.recipe.")
            if recipe.cuda_graph and not on_gpu:
                raise ValueError("backbone.recipe.cuda_graph needs a GPU.")
        target = built({"_target_": target}, "backbone", _partial_=True).func
        network = cls(target, arguments, recipe, None if weights is None else str(weights))
        if network.kind is not Custom:
            known = inspect.signature(network.kind.fetch if network.kind.is_pretrained else network.kind).parameters
            if unknown := arguments.keys() - known.keys():
                raise ValueError(f"backbone.{min(unknown)} is not a setting of {network.kind.__name__}.")
        return network

    @classmethod
    def by_kind(cls, settings: dict[str, Any], on_gpu: bool) -> dict[str, "Network"]:
        """The network for each kind of data that these settings can take. Without a `_target_`, they are a `Choice`."""
        if "_target_" in settings:
            network = cls.of(settings, on_gpu)
            return dict.fromkeys(network.kind.takes, network)
        choice, plain = _typed(Choice, settings, "backbone."), cls(Identity, {}, None, None)
        return {
            "images": cls(Timm, {"name": choice.pictures, "size": choice.picture_size}, None, None),
            "texts": cls(HuggingFace, {"name": choice.texts}, None, None),
            "table": plain,
            "arrays": plain,
        }

    @property
    def kind(self) -> Any:
        """The class that declares what the backbone needs. A user's own module goes inside a `Custom`."""
        target = self.target
        return target if isinstance(target, type) and issubclass(target, Backbone) else Custom


@dataclass
class Trainer:
    """The `trainer.*` settings that a run reads itself. Lightning checks the others."""

    accelerator: Any
    devices: Any
    num_nodes: int
    precision: Any
    max_epochs: int | None


@dataclass
class Config:
    seed: int
    cache_dir: str
    cache_limit_gb: float
    cache_features: bool
    precision: str
    elm: Elm
    data: Data
    backbone: dict[str, Any]  # see Network
    trainer: dict[str, Any]  # any arguments of Lightning's Trainer
    logger: Any = field(default_factory=dict)
    callbacks: Any = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("seed", "cache_limit_gb"):
            if not getattr(self, name) >= 0:
                raise ValueError(f"{name} must be 0 or more; got {getattr(self, name)}.")
        if self.precision not in PRECISIONS:
            raise ValueError(f"precision must be {' or '.join(PRECISIONS)}; got {self.precision!r}.")
        _typed(
            Trainer, {key: value for key, value in self.trainer.items() if key in Trainer.__annotations__}, "trainer."
        )
        if self.trainer["accelerator"] == "auto":
            self.trainer["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
        self.networks = Network.by_kind(self.backbone, on_gpu=self.trainer["accelerator"] != "cpu")
        self.elm.check()

    @property
    def network(self) -> Network:
        """The one that `backbone` names, where that is no `Choice`."""
        return next(iter(self.networks.values()))


def checked(config: DictConfig) -> Config:
    return _typed(Config, config)


def _typed(schema: type, values: Any, prefix: str = "") -> Any:
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), values))
    except OmegaConfBaseException as error:
        raise ValueError(f"{prefix}{error.full_key}: {str(error).splitlines()[0]}") from None


def built(node: dict[str, Any], where: str, **options: Any) -> Any:
    """`node`, with each `_target_` in it built by Hydra. A target's module may be in the working folder."""
    if "" not in sys.path:
        sys.path.append("")
    try:
        return instantiate(node, _convert_="all", **options)
    except InstantiationException as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise ValueError(f"{where}: cannot build {node.get('_target_', 'a part')}: {cause}") from error


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
