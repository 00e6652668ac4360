"""One value has many spellings: `New  York` and `new york`, `7` and `7.0`, `true` and `yes`."""

import re
import unicodedata
from collections.abc import Collection

GAP_MARKS = frozenset({"", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "<na>"})  # these never mean anything else
TRUE_AND_FALSE = {
    "true": "false",
    "yes": "no",
    "1": "0",
    "t": "f",
    "y": "n",
    "on": "off",
    "wahr": "falsch",
    "ja": "nein",
    "vrai": "faux",
    "oui": "non",
    "verdadero": "falso",
}
TRUTH = {word: word in TRUE_AND_FALSE for pair in TRUE_AND_FALSE.items() for word in pair}
WHOLE_WITH_POINT = re.compile(r"(-?\d+)\.0+")


def folded(value: object) -> str:
    """The text of `value` in Unicode form NFKC, without letter case, with single spaces, and with 7 for 7.0."""
    text = " ".join(unicodedata.normalize("NFKC", str(value)).replace("\0", " ").casefold().split())
    return whole[1] if (whole := WHOLE_WITH_POINT.fullmatch(text)) else text


def are_booleans(words: Collection[str]) -> bool:
    """Whether these distinct `folded` words only say true or false. A letter or digit needs its opposite beside it."""
    if not words or not all(word in TRUTH for word in words):
        return False
    return all((yes in words) == (no in words) for yes, no in TRUE_AND_FALSE.items() if len(yes) == 1) or (
        len(words) == 2 and len({TRUTH[word] for word in words}) == 2
    )
