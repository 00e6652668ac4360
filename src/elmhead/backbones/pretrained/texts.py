"""Hugging Face's networks for texts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from elmhead.backbones.base import PADDING, Signature, mean_over_steps
from elmhead.backbones.pretrained.base import NoRandomWeights, Pretrained, agree, output_of
from elmhead.backbones.pretrained.sentences import Embedding, Recipe, recipe_of
from elmhead.backbones.tracing import first_tensor, hooked

USUAL_TOKENS = 256  # kept of each text, unless the model's maker or the user says otherwise
JOINED = 2  # earlier layers in `joined`
UNBOUNDED = 2**20  # a tokenizer with no limit reports more than this


class HuggingFace(Pretrained):
    """`embedding` holds the arguments of a sentence encoder's `Embedding`; without it, `features` are the tokens'.

    A sentence encoder also has the layer `joined`: the tokens' means at the two layers before the last, and then the
    `features`, each at length 1. Earlier layers know more of the wording, which tells some classes apart.

    Without a `net`, the weights are left for a file to fill.
    """

    takes = ("texts",)

    def __init__(
        self, signature: Signature, config: dict[str, Any], net: Any = None, embedding: dict[str, Any] | None = None
    ) -> None:
        super().__init__(signature, config=config, embedding=embedding)
        if net is None:
            library = _transformers()
            # These keys could make transformers fetch or import code.
            unsafe = ("_", "auto_map", "attn_implementation", "experts_implementation", "quantization_config")
            plain = {key: value for key, value in config.items() if not key.startswith(unsafe)}
            settings = library.AutoConfig.for_model(**plain)
            with NoRandomWeights():
                net = library.AutoModel.from_config(settings, trust_remote_code=False)
        self.net = _encoder_of(net).float()
        if embedding:
            self.embedding, self.joined = Embedding(**embedding), nn.Identity()
        self.features = nn.Identity()
        self.pad = getattr(net.config, "pad_token_id", None) or 0

    @classmethod
    def fetch(cls, name: str, size: int | None = None, weights: bool = True) -> "HuggingFace":
        library = _transformers()
        try:
            recipe = recipe_of(name)
            place = {"subfolder": recipe.folder, "trust_remote_code": False}
            tokenizer = library.AutoTokenizer.from_pretrained(name, **place)
            with _without_progress_bars():
                net, report = library.AutoModel.from_pretrained(
                    name, **place, dtype="float32", output_loading_info=True
                )
        except Exception as error:
            raise OSError(f"Could not get the Hugging Face text model {name!r}: {error}") from error
        try:
            _check_weights(net, report["missing_keys"])
            backbone = cls._assembled(net, tokenizer, recipe, size)
            backbone._check_padding()
        except Exception as error:
            raise ValueError(f"{name!r} ({type(net).__name__}) cannot be a backbone: {error}") from error
        backbone.check_rebuilds(name)
        return backbone

    @classmethod
    def _assembled(cls, net: Any, tokenizer: Any, recipe: Recipe, size: int | None) -> "HuggingFace":
        config = json.loads(json.dumps(net.config.to_dict()))
        config.pop("_name_or_path", None)
        tokenizer_json, length = _tokenizer_json(tokenizer, recipe), _length(net, tokenizer, recipe, size)
        embedding = None
        if recipe.pooling:
            skipped = 0
            if recipe.prompt and not recipe.pools_prompt:
                ids = tokenizer(recipe.prompt)["input_ids"]
                skipped = len(ids) - (ids[-1] in tokenizer.all_special_ids)
            embedding = {"pooling": recipe.pooling, "steps": recipe.steps, "skipped": skipped, "width": recipe.width}
        backbone = cls(Signature((length,), vocabulary=len(tokenizer)), config, net, embedding)
        if embedding:
            backbone.embedding.steps.load_state_dict(recipe.weights)
        backbone.preprocessing = {
            "tokenizer": tokenizer_json,
            "length": length,
            "prompt": recipe.prompt,
            "cut_from": tokenizer.truncation_side,
        }
        return backbone

    def _check_padding(self) -> None:
        """Texts share batches, so one must have the same features alone as when it is padded beside a longer one."""
        batch = self.example()
        short = (batch.shape[1] + 1) // 2
        batch[0, short:] = PADDING
        batch[1, 0] = self.signature.vocabulary - 1  # the network must know every id
        alone, beside = output_of(self, batch[:1, :short])[0], output_of(self, batch)[0]
        if not agree(beside[: len(alone)], alone):
            raise ValueError("it does not ignore padding, so a text's features would depend on the texts beside it.")

    def forward(self, x: Tensor) -> Tensor:
        real = self.input(x) != PADDING
        given = {"input_ids": torch.where(real, x, self.pad), "attention_mask": real.long()}
        if not self.options.get("embedding"):
            return self.features(self.net(**given)[0])
        outputs: list[Any] = []  # `output_hidden_states` would leave hooks behind, which cannot be pickled
        with hooked([block.register_forward_hook(lambda *call: outputs.append(call[2])) for block in self._blocks()]):
            features = self.features(self.embedding(self.net(**given)[0], real))
        earlier = [tokens for tokens in map(first_tensor, outputs[:-1]) if tokens.shape[:2] == real.shape]
        parts = [*(mean_over_steps(tokens.float(), real) for tokens in earlier[-JOINED:]), features.float()]
        self.joined(torch.cat([F.normalize(part) for part in parts], 1))
        return features

    def _blocks(self) -> list[nn.Module]:
        """The transformer's layers: the members of its first list of modules."""
        return list(next((module for module in self.net.modules() if isinstance(module, nn.ModuleList)), ()))

    def named_layers(self) -> dict[str, nn.Module]:
        return super().named_layers() | {name: getattr(self, name) for name in self.usual_cuts()}

    def stages(self) -> list[str]:
        return [*(name for name in super().stages() if name != "pooler"), *self.usual_cuts()]

    def usual_cuts(self) -> list[str]:
        return ["features", "joined"] if self.options.get("embedding") else ["features"]


def _encoder_of(net: Any) -> Any:
    """The half that reads the text. A checkpoint of that half alone may deny that its architecture has two."""
    has_two_halves = net.config.is_encoder_decoder or {"encoder", "decoder"} <= dict(net.named_children()).keys()
    return net.get_encoder() if has_two_halves else net


def _check_weights(net: Any, missing: list[str]) -> None:
    """transformers fills the weights that a checkpoint lacks with random numbers."""
    used = {id(tensor) for tensor in _encoder_of(net).state_dict(keep_vars=True).values()}
    tensors = net.state_dict(keep_vars=True)
    random = sorted(name for name in missing if id(tensors.get(name)) in used and not name.startswith("pooler"))
    if random:
        raise ValueError(f"its checkpoint lacks {len(random)} of that network's weights, such as {random[0]}.")


def _tokenizer_json(tokenizer: Any, recipe: Recipe) -> str:
    from tokenizers import normalizers

    engine = getattr(tokenizer, "backend_tokenizer", None)
    if engine is None:
        raise ValueError(f"its {type(tokenizer).__name__} is Python code, which a model file cannot hold.")
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise ValueError("its tokenizer knows no words; save the tokenizer's files beside the weights.")
    if recipe.lower_case:
        own = [] if engine.normalizer is None else [engine.normalizer]
        engine.normalizer = normalizers.Sequence([normalizers.Lowercase(), *own])
    return engine.to_str()


def _length(net: Any, tokenizer: Any, recipe: Recipe, size: int | None) -> int:
    """How many tokens of a text are kept."""
    positions = max(getattr(net.config, "max_position_embeddings", None) or 0, 0) or UNBOUNDED
    table = getattr(getattr(net, "embeddings", None), "position_embeddings", None)
    if (padding_place := getattr(table, "padding_idx", None)) is not None:  # RoBERTa counts positions from there
        positions -= padding_place + 1
    most = min(positions, max(tokenizer.model_max_length, recipe.max_tokens or 0))
    makers = recipe.max_tokens or (most if recipe.pooling and most < UNBOUNDED else USUAL_TOKENS)
    length = min(size or makers, most)
    if length <= (special := tokenizer.num_special_tokens_to_add()):
        raise ValueError(f"data.size must be over {special}, the number of tokens that it adds to each text.")
    return length


def _transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise ValueError(
            'Hugging Face backbones need the hf extra: pip install ".[hf]" in a clone of elmhead.'
        ) from None
    return transformers


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    logging = _transformers().logging
    were_shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_shown:
            logging.enable_progress_bar()
