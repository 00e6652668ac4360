"""Numbers from table cells, with a decimal point or a decimal comma and perhaps a unit, and never by a guess."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmhead.data.tables.cells import FULL_WIDTH, as_text, each_distinct, flags, is_numeric, matches, with_nulls

PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# Also with separators or brackets: a column of these is meant as numbers, and must not pass for categories.
NUMBER_LIKE = r"^[(+\-\x{2212}\p{Sc} ]*[.,]?\d[\d.,'\x{2019}\p{Zs}]*([eE][+-]?\d+)?[\p{Zs}%\p{Sc})\-]*$"
DOTTED_DATE = r"^\d+\.\d\d?\.\d+$"
CODES = "USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|BRL"
CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|{CODES}"
# Letters and symbols, as ranges: Unicode's own class of letters would take milliseconds to compile at every use.
UNIT_SIGN = r"[a-zA-Z$%\x{a2}-\x{a5}°²³µ\x{c0}-\x{1fff}\x{20a0}-\x{214f}\x{3041}-\x{d7ff}]"
WITH_UNIT = (
    rf"^(?P<sign>[+\-\x{{2212}}]?)(?P<before>{CURRENCY}|)\p{{Zs}}?"
    r"(?P<number>[+\-\x{2212}]?[.,]?\d(?:[\d.,'\x{2019}\p{Zs}]*\d)?(?:[eE][+-]?\d+)?)\p{Zs}?"
    rf"(?P<after>(?:(?:sq|cu|fl)\.? )?{UNIT_SIGN}+(?:/{UNIT_SIGN}+)?\.?|[ck]?m[23]|)$"
)
MULTIPLIER = re.compile(r"\W*(%|k|M|b|bn|mn)")  # beside 5k or 12%, a bare number could be on either scale
GROUPED_BY_COMMAS = re.compile(r"-?([$£¥]\d{1,3}(,\d{3})+|\d{1,3}(,\d{3}){2,})")  # $1,200 or 1,200,000
MARKED = re.compile(
    rf"[+\-\u2212]?(?:[^\w\s.,]|{CODES})?\s?-?([\d.,'\u2019\s]*)([.,])(\d+)([eE][+-]?\d+)?(?:\s?[^\d\s.,]{{1,12}})?"
)


def is_number(cell: str) -> bool:
    return bool(re.match(PLAIN, cell.strip().replace(",", ".")))


def plain_numbers(text: pa.Array) -> pa.Array | None:
    """float64, if every cell is null or a number as programs write them."""
    try:
        if len(text) > 256:
            text.slice(0, 32).cast(pa.float64())  # each cell that fails takes long
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def look_like_numbers(text: pa.Array) -> np.ndarray:
    return matches(text, NUMBER_LIKE) & ~matches(text, DOTTED_DATE)


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's number, and its unit or "". A cell of another form stays whole, and has a null for its unit."""
    parts = pc.extract_regex(text, WITH_UNIT)
    sign, before, number, after = parts.flatten()
    units = each_distinct(pc.binary_join_element_wise(before, after, ""), _unit_spelling)
    return pc.coalesce(pc.binary_join_element_wise(sign, number, ""), text), units


def _unit_spelling(unit: str) -> str:
    """KG is kg and lbs is lb, but MW is not mW."""
    unit = unit.rstrip(".").replace("²", "2").replace("³", "3")
    return unit if re.fullmatch(rf"{CODES}|\W*M.?|°.", unit) else re.sub(r"(?<=[a-z][a-rtv-z])s$", "", unit.lower())


def is_currency(unit: str) -> bool:
    return bool(matches(pa.array([unit.upper()]), f"^({CURRENCY})$")[0])


@dataclass
class Notation:
    decimal: str = "."
    certain: bool = False  # the file shows its decimal mark, so the other mark can only group thousands
    doubtful: bool = False  # 1.234 could be either

    @classmethod
    def of(cls, cells: Iterable[str], delimiter: str, decimal: str | None) -> "Notation":
        """The notation that most of these cells show, unless the user names the `decimal` mark."""
        if decimal is not None:
            if decimal not in ("point", "comma"):
                raise ValueError(f"The decimal mark must be point or comma; got {decimal!r}.")
            return cls("." if decimal == "point" else ",", certain=True)
        votes = Counter({".": 0, ",": 0})
        short = (cell.strip() if cell.isascii() else cell.translate(FULL_WIDTH) for cell in cells if len(cell) < 50)
        for match in filter(None, map(MARKED.fullmatch, short)):
            whole, mark, fraction, exponent = match.groups()
            could_group = len(fraction) == 3 and not exponent and re.fullmatch(r"[1-9]\d{0,2}", whole)
            votes[mark] += not could_group and mark not in whole
            votes["."] += mark == "," and bool(GROUPED_BY_COMMAS.fullmatch(match[0]))
        mark = max(votes, key=votes.__getitem__)
        return cls(mark, certain=votes[mark] > 0, doubtful=not votes[mark] and delimiter == ";")

    def problem(self, cell: str, unit: str) -> str:
        """Why `parse` did not take this cell."""
        number, own_unit = (part[0].as_py() for part in split_units(with_nulls(pa.array([cell]))))
        if own_unit is not None and own_unit != unit and not self.parse(pa.array([number]))[1][0]:
            return f"is not a number in {unit}, as its column is" if unit else "is not a number without a unit"
        if own_unit is None or not MARKED.fullmatch(number):
            return "is not a number"
        if self.certain:
            return f"is not a number (this table has decimal {'points' if self.decimal == '.' else 'commas'})"
        return "is not a number for certain (name the decimal mark with data.decimal=point or comma, or with --decimal)"

    def parse(self, column: pa.Array, unit: str = "") -> tuple[np.ndarray, np.ndarray]:
        """float64 values, NaN where missing, and which cells are neither missing nor a finite number in `unit`."""
        read, foreign = (column, False) if is_numeric(column) else self._read(column, unit)
        values = (read if read.type == pa.float64() else read.cast(pa.float64(), safe=False)).to_numpy(False)
        if foreign is False and MULTIPLIER.fullmatch(unit):
            foreign = np.abs(values) > 0
        return values, np.isinf(values) | foreign

    def _read(self, column: pa.Array, unit: str) -> tuple[pa.Array, np.ndarray | bool]:
        """The numbers, and which cells are none or have another unit. That is just False if all are plain."""
        as_programs_write = self.decimal == "." and not self.doubtful
        if as_programs_write and column.type == pa.string() and (numbers := plain_numbers(column)) is not None:
            return numbers, False
        text = with_nulls(as_text(column))
        if as_programs_write and (numbers := plain_numbers(text)) is not None:
            return numbers, False
        present, foreign = flags(text.is_valid()), np.zeros(len(text), bool)
        if unit or matches(text, r"[^\d.,+\- ]").any():
            text, units = split_units(text)
            foreign = _have_other_units(text, units, unit)
        group = r"['\x{2019}\p{Zs}" + ({".": ",", ",": "."}[self.decimal] if self.certain else "") + "]"
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        grouped = rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}([{self.decimal}]\d*)?$"
        text = pc.if_else(matches(text, grouped), pc.replace_substring_regex(text, group, ""), text)
        if self.decimal == ",":
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        plain = matches(text, PLAIN)
        if self.doubtful:
            plain = plain & ~matches(text, r"^[+-]?[1-9]\d{0,2}\.\d{3}$")
        return pc.if_else(plain, text, None).cast(pa.float64()), foreign | (present & ~plain)


def _have_other_units(numbers: pa.Array, units: pa.Array, unit: str) -> np.ndarray:
    """A cell may leave out its column's unit. A column without a unit may come with one currency."""
    if not unit:
        unit = next((own for own in units.unique().to_pylist() if own and is_currency(own)), "")
    may_be_bare = matches(numbers, r"^[0.,]+$") | (not MULTIPLIER.fullmatch(unit))
    return flags(pc.not_equal(units, unit)) & ~(flags(pc.equal(units, "")) & may_be_bare)
