"""What kind of thing a column holds, judged on a sample of its cells."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmhead.data import folders
from elmhead.data.spelling import are_booleans, folded
from elmhead.data.tables import dates
from elmhead.data.tables.cells import as_text, is_numeric, matches, value_counts, with_nulls
from elmhead.data.tables.numbers import CURRENCY, is_currency, look_like_numbers, plain_numbers, split_units
from elmhead.data.tables.table import Table

SENTENCE = 3  # words
FEW = 20  # distinct values that can always be categories
SAMPLE_ROWS, SAMPLE_CELLS = 4096, 2**21
PICTURE = rf"(?i)[^/\\]\.({'|'.join(folders.SUFFIXES['images'])})$"
MAY_BE_MORE = rf"^[^A-Za-z]|^({CURRENCY})|\.|\d,? \d{{4}}"  # than words: a number, a date or a file
WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{1,2}|\S+")  # these scripts have no spaces


@dataclass
class Guess:
    kind: str  # number, date, time, picture, words, lists or empty
    cells: pa.Array  # the sample without its gaps: numbers if all are plain, or else text
    unit: str = ""


def guesses(table: Table, names: Sequence[str]) -> dict[str, Guess]:
    if new := [name for name in names if name not in table.guesses]:
        table.guesses |= _sampled_guesses(table, new)
    return {name: table.guesses[name] for name in names}


def _sampled_guesses(table: Table, names: Sequence[str]) -> dict[str, Guess]:
    """A column with hardly any cells in the sample is looked at in all rows."""
    count = min(max(SAMPLE_CELLS // len(table.columns), 100), SAMPLE_ROWS)
    if len(table) <= count:
        return _guesses(table, names, None)
    found = _guesses(table, names, np.sort(np.random.default_rng(0).choice(len(table), count, replace=False)))
    sparse = [name for name in names if len(found[name].cells) < FEW and found[name].kind != "lists"]
    return found | (_guesses(table, sparse, None) if sparse else {})


def _guesses(table: Table, names: Sequence[str], rows: np.ndarray | None) -> dict[str, Guess]:
    parts: dict[str, list[pa.Array]] = {name: [] for name in names}
    for batch in table.batches(rows=rows):
        for name in names:
            if not batch.holds_lists(name):
                column = batch.column(name)
                parts[name].append(column if rows is not None else _without_gaps(column).slice(0, SAMPLE_ROWS))
    return {
        name: _guess(_without_gaps(pa.concat_arrays(own))) if own else Guess("lists", pa.array([]))
        for name, own in parts.items()
    }


def _without_gaps(column: pa.Array) -> pa.Array:
    if is_numeric(column):
        return column.filter(pc.invert(column.is_null(nan_is_null=True)))
    text = with_nulls(as_text(column))
    return text.drop_null() if text.null_count else text


def _guess(cells: pa.Array) -> Guess:
    if not len(cells):
        return Guess("empty", cells)
    if is_numeric(cells) or plain_numbers(cells) is not None:
        return Guess("number", cells)
    if not matches(cells, MAY_BE_MORE).any():  # which spares most columns of words the slower patterns
        return Guess("words", cells)
    if matches(cells, PICTURE).mean() > 0.5:
        return Guess("picture", cells)
    if matches(cells, dates.DATE).mean() > 0.5:
        return Guess("date", cells)
    distinct = cells.unique()
    are_few = len(distinct) <= FEW
    if (share := dates.are_times(cells).mean()) == 1 or (share > 0.5 and not are_few):
        return Guess("time", cells)
    if are_few and are_booleans(set(map(folded, distinct.to_pylist()))):
        return Guess("words", cells)
    units = Counter(value_counts(split_units(cells)[1].drop_null()))
    bare = units.pop("", 0)
    unit, with_unit = units.most_common(1)[0] if units else ("", 0)
    # A few values such as 4G, 5G and LTE are categories. Many in kg and in lb are numbers, and will be refused.
    is_quantity = with_unit + bare == len(cells) or (not are_few and len(units) <= 3)
    if is_quantity and 2 * units.total() > len(cells):
        return Guess("number", cells, unit)
    are_numbers = look_like_numbers(distinct)
    beside_a_word = are_numbers.sum() > max(FEW, 0.9 * len(distinct))  # such as "unknown", however often
    if beside_a_word or look_like_numbers(cells).mean() > 0.5:
        return Guess("number", cells, unit if is_currency(unit) else "")
    return Guess("words", cells)


def wordiest(found: dict[str, Guess], least: float = 0) -> str | None:
    """The column with the most words a cell, if that is at `least` so many."""
    lengths = {name: _mean_words(guess) for name, guess in found.items() if guess.kind == "words"}
    best = max(lengths, key=lengths.__getitem__, default=None)
    return best if best and lengths[best] >= least else None


def free_text(found: dict[str, Guess]) -> str | None:
    """The wordiest column that holds sentences, and not categories, names or codes."""
    return wordiest({name: guess for name, guess in found.items() if _is_free_text(guess, len(found) == 1)})


def _is_free_text(guess: Guess, is_alone: bool) -> bool:
    if guess.kind != "words":
        return False
    length, distinct = _mean_words(guess), len(guess.cells.unique())
    hardly_repeats = 2 * distinct > len(guess.cells)
    if is_alone:
        return length >= SENTENCE or (hardly_repeats and distinct > FEW)
    words = [word for cell in _beginnings(guess) for word in WORD.findall(cell)]
    are_names = length < 8 and np.mean([word[0].isupper() or not word[0].isalpha() for word in words]) > 2 / 3
    return length >= SENTENCE and not are_names and (hardly_repeats or (distinct > FEW and length >= 5))


def _beginnings(guess: Guess) -> list[str]:
    return [cell[:2000] for cell in guess.cells[:: len(guess.cells) // 200 + 1].to_pylist()]


def _mean_words(guess: Guess) -> float:
    return float(np.mean([len(WORD.findall(cell)) for cell in _beginnings(guess)]))
