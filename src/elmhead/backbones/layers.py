"""A backbone's layers as they run: their order, their shapes, and finding one by number or name."""

from typing import Any

from torch import Tensor, nn

from elmhead.backbones.base import Backbone
from elmhead.backbones.tracing import Trace as Trace  # pickled models name it here
from elmhead.formats import aligned


class Layers:
    """The numbered table of a backbone's layers."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone, self.modules = backbone, backbone.named_layers()
        self.trace = backbone.trace
        ran = [name for name in dict.fromkeys(backbone.stages()) if self.modules[name] in self.trace.shapes]
        self.names = sorted(ran, key=self._finish)
        self.aliases = dict(backbone.aliases)
        if "features" not in self.aliases and "features" not in self.modules:
            inner = [name for name in self.names if name != "output"]
            self.aliases["features"] = inner[-2] if isinstance(self.modules[inner[-1]], nn.Linear) else "output"

    def _finish(self, name: str) -> int:
        return self.trace.finished[self.modules[name]]

    def _name(self, layer: Any) -> str:
        if type(layer) is int:
            return self.names[layer - 1] if 1 <= layer <= len(self.names) else ""
        return self.aliases.get(str(layer), str(layer))

    def has(self, layer: Any) -> bool:
        """Whether there are features at this number, name or alias. Token ids are not features."""
        name = self._name(layer)
        return self.modules.get(name) in self.trace.shapes and not (
            name == "input" and self.backbone.signature.vocabulary
        )

    def find(self, layer: Any) -> str:
        if not self.has(layer):
            raise ValueError(f"This backbone has no features at layer {layer!r}. Its layers are:\n{self}")
        return self._name(layer)

    def label(self, name: str) -> str:
        return str(self.names.index(name) + 1) if name in self.names else name

    def state_up_to(self, names: list[str]) -> dict[str, Tensor]:
        """The backbone's tensors, less those of modules that start after these layers have finished."""
        end = max(map(self._finish, names))
        later = [name for name, module in self.backbone.named_modules() if self.trace.started.get(module, 0) > end]
        prefixes = tuple(f"{name}." for name in later)
        return {key: tensor for key, tensor in self.backbone.state_dict().items() if not key.startswith(prefixes)}

    def __str__(self) -> str:
        rows = [("i", "name", "kind", "shape", "")]
        for number, name in enumerate(self.names, 1):
            module = self.modules[name]
            sizes = [str(size) for size in self.trace.shapes[module]]
            if self.backbone.signature.vocabulary and (len(sizes) == 2 or number == 1):
                sizes[0] = "tokens"
            aliases = " ".join(f"= {alias}" for alias, target in self.aliases.items() if target == name)
            rows.append((str(number), name, type(module).__name__.lstrip("_"), " x ".join(sizes), aliases))
        return aligned(rows, "><<<<")
