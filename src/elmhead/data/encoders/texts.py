"""Texts to rows of token ids, which are filled up with PADDING."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from elmhead.data.encoders.base import Encoder, Unreadable

PADDING = -1
BYTE_ORDER_MARK = "\ufeff"
LINE_BREAK = re.compile(r"<br\s*/?>")

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"  # Chinese and Japanese go by character
_LETTERS = rf"[\p{{L}}\p{{N}}--[{_UNSPACED}]][\p{{L}}\p{{N}}\p{{M}}\u200c\u200d--[{_UNSPACED}]]*"
WORD = rf"(?V1){_LETTERS}(?:'{_LETTERS})?|[{_UNSPACED}]\p{{M}}*"  # for the `regex` package; \p{M} is a combining mark
PLAIN_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_]+(?:'[^\W_]+)?")  # format 1 knew no marks


def text_of(item: str | Path) -> str:
    if isinstance(item, str):
        return item
    try:
        return item.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise Unreadable(item, f"{item} is not UTF-8 text; save it as UTF-8.") from None
    except OSError as error:
        raise Unreadable(item, f"Cannot read the text {item}: {error.strerror}.") from None


def tidied(text: str) -> str:
    """One spelling of a text, whatever carried it: no byte order mark or space around it, Unix lines, and NFC."""
    text = text.replace(BYTE_ORDER_MARK, "").replace("\r\n", "\n").replace("\r", "\n").strip()
    return unicodedata.normalize("NFC", text.encode(errors="replace").decode())  # half a surrogate pair becomes "?"


@lru_cache(2**17)
def word_hash(word: str) -> str:
    return hashlib.sha256(word.encode()).hexdigest()[:8]


@cache
def _word_pattern() -> Any:
    import regex  # Python's own `re` has no class for combining marks

    return regex.compile(WORD)


def _words(item: str | Path, hashed: bool) -> Iterable[str]:
    """A text's words, as the vocabulary holds them."""
    if not hashed:
        return PLAIN_WORD.findall(LINE_BREAK.sub(" ", text_of(item).lower()))
    text = LINE_BREAK.sub(" ", tidied(text_of(item)).lower())
    pattern = PLAIN_WORD if text.isascii() else _word_pattern()  # the same words in ASCII, found faster
    return map(word_hash, pattern.findall(text))


def _padded(rows: list[list[int]], length: int) -> np.ndarray:
    ids = np.full((len(rows), length), PADDING, np.int32)
    for row, tokens in zip(ids, rows, strict=True):
        row[: len(tokens)] = tokens
    return ids


@dataclass
class Words(Encoder):
    """The last `length` known words of each text. Id 0 stands for a text with none."""

    kind = "texts"
    words: list[str]  # those with ids 1, 2, ...
    length: int
    hashed: bool = False  # whether `words` holds each one's `word_hash`, so that a file shows no name or address

    def __post_init__(self) -> None:
        self.shape, self.vocabulary = (self.length,), len(self.words) + 1
        self._ids = {word: number for number, word in enumerate(self.words, 1)}

    @classmethod
    def fitted(cls, batches: Iterable[list[str | Path]], vocabulary: int, length: int) -> "Words":
        counts = Counter(word for batch in batches for item in batch for word in _words(item, hashed=True))
        return cls([word for word, _ in counts.most_common(vocabulary - 1)], length, hashed=True)

    def __call__(self, batch: Any) -> np.ndarray:
        known = (list(filter(None, map(self._ids.get, _words(item, self.hashed)))) for item in batch)
        return _padded([ids[-self.length :] or [0] for ids in known], self.length)

    def holds_lock(self, batch: Any) -> bool:
        return True


@dataclass
class Tokens(Encoder):
    """A Hugging Face tokenizer, held as its JSON. Id 0 stands for a text with no tokens."""

    kind = "texts"
    tokenizer: str
    length: int
    prompt: str = ""  # goes before each text
    cut_from: str = "right"  # the end at which a long text loses tokens
    tidy: bool = False  # whether texts are `tidied` first

    def __post_init__(self) -> None:
        self.shape = (self.length,)

    def new_engine(self) -> Any:
        """The tokenizer, set to truncate but not to pad."""
        from tokenizers import Tokenizer

        engine = Tokenizer.from_str(self.tokenizer)
        engine.no_padding()
        engine.enable_truncation(self.length, direction=self.cut_from)
        return engine

    @cached_property
    def _engine(self) -> Any:
        return self.new_engine()

    def __call__(self, batch: Any) -> np.ndarray:
        texts = [self.prompt + (tidied(text) if self.tidy else text) for text in map(text_of, batch)]
        return _padded([one.ids or [0] for one in self._engine.encode_batch_fast(texts)], self.length)
