"""Token ids of any length and padding inside a graph, and the tokenizer that its metadata holds."""

import json
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from elmhead.data.encoders import PADDING, Tokens, Words
from elmhead.data.encoders.texts import BYTE_ORDER_MARK, PLAIN_WORD, WORD, word_hash
from elmhead.model.export.entrance import Entrance, Trial

SAMPLES = ["Is this one right?", f"{BYTE_ORDER_MARK} Two\r\nlines, in a cafe\u0301\n", "", "a long text " * 40]

# Without a mask, `input` must be as wide as `model.encode` makes it; a tokenizer's padded ids fail to reshape.
PRELUDE = """prelude (int32[batch, tokens] input, optional(int32[batch, tokens]) attention_mask)
    => (int32[?, ?] ids, int32[?, ?] mask) {{
    is_given = OptionalHasElement (attention_mask)
    either = If (is_given) <
        then_branch = given () => (int32[?, ?] own) {{ own = OptionalGetElement (attention_mask) }},
        else_branch = absent () => (int32[?, ?] ones) {{
            rows = Shape <end = 1> (input)
            length = Constant <value_ints = [{length}]> ()
            encoded_shape = Concat <axis = 0> (rows, length)
            ones = ConstantOfShape <value = int32[1] {{1}}> (encoded_shape)
        }}
    >
    shape = Shape (input)
    [give_an_attention_mask_of_the_same_shape_as_input] mask = Reshape (either, shape)
    ids = Identity (input)
}}"""


def packed(ids: Tensor, real: Tensor, columns: Tensor, length: int, leading: int) -> Tensor:
    """The `real` ids moved to the left, and then PADDING, in these `columns` (0, 1, ...).

    Of over `length` real ids, the first `leading` are kept, and the rest come from the end.
    """
    counts = real.long().sum(1, keepdim=True)
    places = real.long().cumsum(1) * real  # from 1; the others land in column 0
    moved = torch.zeros_like(F.pad(ids, (1, 0))).scatter(1, places, ids)
    wanted = 1 + columns + (columns >= leading) * (counts - length).clamp(min=0)
    return torch.where(wanted <= counts, moved.gather(1, torch.minimum(wanted, counts)), PADDING)


class WordIds(Entrance):
    """Ids under 1 are passed over, so 0 serves for both unknown words and padding."""

    def __init__(self, rows: Tensor, encoder: Words) -> None:
        super().__init__(torch.where(rows == 0, encoder.vocabulary - 1, rows))
        self.encoder = encoder

    def forward(self, *inputs: Tensor) -> Tensor:
        ids, columns = F.pad(inputs[0], (0, 1)), torch.arange(self.encoder.length)
        rows = packed(ids, ids > 0, columns, self.encoder.length, 0)
        return torch.where(columns == 0, rows.clamp(min=0), rows)

    def arguments(self) -> dict[str, tuple[Tensor, dict[int, str] | None]]:
        return {"input": (torch.ones(3, 5, dtype=torch.int32), {0: "batch", 1: "tokens"})}

    def described(self, fields: dict[str, Any]) -> dict[str, Any]:
        if self.encoder.hashed:
            return {"pattern": WORD, "hashes": fields["words"], "length": fields["length"]}
        return fields | {"pattern": PLAIN_WORD.pattern, "hashes": [word_hash(word) for word in fields["words"]]}


class TokenIds(Entrance):
    """The tokenizer in the metadata pads with an id of its own, `vocabulary`, which is padding whatever the mask says.

    With `full_length`, the backbone always gets the encoder's length, as some networks can be exported for one only.
    """

    def __init__(self, rows: Tensor, encoder: Tokens, vocabulary: int, full_length: bool) -> None:
        super().__init__(rows)
        self.encoder, self.vocabulary, self.full_length = encoder, vocabulary, full_length
        self.tokenizer = _standalone(encoder, vocabulary)
        self.empty_text = torch.from_numpy(encoder([""])[0])
        self.empty_width = int((self.empty_text != PADDING).sum())
        self.added = len(self.tokenizer.encode("").ids)  # to every text
        is_special = self.tokenizer.encode("a").special_tokens_mask  # such tokens outlast the cutting of a long text
        opening, closing = ([*marks, 0].index(0) for marks in (is_special, is_special[::-1]))
        self.leading = encoder.length - closing if encoder.cut_from == "right" else opening

    def forward(self, *inputs: Tensor) -> Tensor:
        ids, mask = (F.pad(given, (0, self.empty_width)) for given in inputs)
        real = (mask != 0) & (ids >= 0) & (ids != self.vocabulary)
        columns = torch.arange(self.encoder.length)
        columns = columns if self.full_length else columns[: ids.shape[1]]
        rows = packed(ids, real, columns, self.encoder.length, self.leading)
        is_empty = real.long().sum(1, keepdim=True) <= self.added  # a tokenizer puts no prompt before an empty text
        return torch.where(is_empty, self.empty_text[columns], rows)

    def arguments(self) -> dict[str, tuple[Tensor, dict[int, str] | None]]:
        return {name: (torch.ones(3, 5, dtype=torch.int32), {0: "batch", 1: "tokens"}) for name in ("ids", "mask")}

    def prelude(self) -> str:
        return PRELUDE.format(length=self.encoder.length)

    def trials(self) -> list[Trial]:
        samples = SAMPLES if self.encoder.tidy else [text for text in SAMPLES if text.isascii()]
        trials = []
        for texts in (samples[:1], samples):
            encoded = self.tokenizer.encode_batch(texts)
            feed = {"input": [one.ids for one in encoded], "attention_mask": [one.attention_mask for one in encoded]}
            trials.append(Trial({name: np.array(lists, np.int32) for name, lists in feed.items()}, self.encoder(texts)))
        return trials

    def described(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {"tokenizer": self.tokenizer.to_str(), "length": fields["length"]}


def _standalone(encoder: Tokens, padding_id: int) -> Any:
    """A tokenizer that does by itself all that the `encoder` does: tidying, the prompt, truncation and padding."""
    from tokenizers import Regex, Tokenizer, normalizers

    engine, steps = encoder.new_engine(), []
    if encoder.tidy:
        # A tokenizer also normalises its added tokens, and one made of spaces must not become empty.
        has_blank_token = any(token.content.isspace() for token in engine.get_added_tokens_decoder().values())
        outer_space = r"\A\s+(?=\S)|(?<=\S)\s+\z" if has_blank_token else r"\A\s+|\s+\z"
        changes = [(BYTE_ORDER_MARK, ""), (r"\r\n?", "\n"), (outer_space, "")]
        steps += [*(normalizers.Replace(Regex(old), new) for old, new in changes), normalizers.NFC()]
    if encoder.prompt:
        steps.append(normalizers.Prepend(encoder.prompt))
    engine.normalizer = normalizers.Sequence(steps + ([] if engine.normalizer is None else [engine.normalizer]))
    engine.enable_padding(pad_id=padding_id)
    settings = json.loads(engine.to_str())
    splitter = settings["pre_tokenizer"] or {}
    for part in splitter.get("pretokenizers", [splitter]):
        if encoder.tidy and part.get("prepend_scheme") == "first":  # it would not know the start of a stripped text
            part["prepend_scheme"] = "always"
    return Tokenizer.from_str(json.dumps(settings))
