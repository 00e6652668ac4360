"""Numbers from table cells, with a decimal point or a decimal comma, and never by a guess."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = pa.array(["", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none", "<na>"])
PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# Also with a unit or separators: a column of these is meant as numbers, and must not pass for categories.
NUMBER_LIKE = r"^[(+\-\x{2212}$€£¥ ]*[.,]?\d[\d.,' \x{a0}\x{202f}]*([eE][+-]?\d+)?[ %$€£¥)\-]*$"
DOTTED_DATE = r"^\d+\.\d\d?\.\d+$"
MARKED = re.compile(r"[+-]?([\d.,]*)([.,])(\d+)([eE][+-]?\d+)?")


def is_number(cell: str) -> bool:
    return bool(re.match(PLAIN, cell.strip().replace(",", ".")))


def as_text(column: pa.Array) -> pa.Array:
    """Trimmed text, and "" for a null."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    return pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")


def is_missing(text: pa.Array) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), MISSING)


def count_numbers(column: pa.Array) -> tuple[int, int]:
    """How many cells look like numbers, and how many are not missing."""
    text = as_text(column)
    present = text.filter(pc.invert(is_missing(text)))
    try:
        present.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers, dates = (pc.match_substring_regex(present, pattern) for pattern in (NUMBER_LIKE, DOTTED_DATE))
        return pc.and_not(numbers, dates).true_count, len(present)
    return len(present), len(present)


@dataclass
class Notation:
    decimal: str = "."
    certain: bool = False  # the file shows its decimal mark, so the other mark can only group thousands
    doubtful: bool = False  # 1.234 could be either

    @classmethod
    def of(cls, rows: list[list[str]], delimiter: str, decimal: str | None) -> "Notation":
        if decimal is not None:
            if decimal not in ("point", "comma"):
                raise ValueError(f"The decimal mark must be point or comma; got {decimal!r}.")
            return cls("." if decimal == "point" else ",", certain=True)
        votes = {".": 0, ",": 0}
        for match in filter(None, (MARKED.fullmatch(cell.strip()) for row in rows for cell in row)):
            whole, mark, fraction, exponent = match.groups()
            could_group = len(fraction) == 3 and not exponent and re.fullmatch(r"[1-9]\d{0,2}", whole)
            votes[mark] += not could_group and mark not in whole
        mark = max(votes, key=votes.__getitem__)
        return cls(mark, certain=votes[mark] > 0, doubtful=not votes[mark] and delimiter == ";")

    def advice(self, cell: str) -> str:
        if sign := re.search("[$€£¥%]", cell):
            return f" (save the column without its {sign[0]})"
        if not MARKED.fullmatch(cell):
            return ""
        if self.certain:
            return f" (this table has decimal {'points' if self.decimal == '.' else 'commas'})"
        return " for certain (name the decimal mark with data.decimal=point or comma, or with --decimal)"

    def parse(self, column: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """float64 values, NaN where missing, and which cells are neither a finite number nor missing."""
        if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            values = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return values, np.isinf(values)
        text = as_text(column)
        text = pc.if_else(is_missing(text), None, text)
        if self.decimal == "." and not self.doubtful:
            try:
                return self.parse(text.cast(pa.float64()))
            except pa.ArrowInvalid:
                pass
        group = r"[ '\x{a0}\x{202f}" + ({".": ",", ",": "."}[self.decimal] if self.certain else "") + "]"
        text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+([{self.decimal}]\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, group, ""), text)
        if self.decimal == ",":
            text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
        plain = pc.match_substring_regex(text, PLAIN)
        if self.doubtful:
            plain = pc.and_not(plain, pc.match_substring_regex(text, r"^[+-]?[1-9]\d{0,2}\.\d{3}$"))
        values, infinite = self.parse(pc.if_else(plain, text, None).cast(pa.float64()))
        return values, infinite | ~plain.fill_null(True).to_numpy(zero_copy_only=False)
