"""Names on the command line are taken as typed.

Hydra reads an override as a small language, in which `2024_01` is the number 202401 and `größe` is a mistake. So the
values of the settings that hold names are put in Hydra's quotes before it sees them.
"""

import os
import re
from collections.abc import Sequence

from hydra.core.override_parser.types import Quote, QuotedString

PATHS = re.compile(
    r"data\.(test_)?path|backbone\.(name|weights|pictures|texts)|cache_dir|hydra\.(run\.dir|sweep\.(sub)?dir|launcher\.submitit_folder)"
    r"|(logger|callbacks|trainer)\.[\w.]*(_dir|dirpath)"
)
COLUMN_LISTS = ("data.target", "data.ignore", "data.categorical")  # each takes one name, or [a,b]
OTHER_NAMES = ("data.text", "data.picture", "data.separator", "data.name")
NEVER_UNSET = (*COLUMN_LISTS, "cache_dir", "hydra.run.dir", "hydra.sweep.dir")  # so for these, null is a name too
SETTINGS = "seed|cache_dir|cache_limit_gb|cache_features|precision|elm|data|backbone|trainer|logger|callbacks|hydra"

QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# ${seed}, ${.path} or ${now:%Y}, with up to two more levels of braces inside.
INTERPOLATION = rf"\$\{{ *(?:(?:{SETTINGS})(?=[.\[ }}])|\.+\w|[\w.]+:)(?:[^{{}}]|\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}})*\}}"
BRACKETED = rf"\[(?:{QUOTED}|[^\[\]]|\[[^\[\]]*\])*+\]"
# One of several values. A comma does not end it after a backslash, or within quotes, ${...}, [...] or (...).
ITEM = rf"\s*(?:(?:{QUOTED})\s*(?=,|\Z)|(?:\\,|{INTERPOLATION}|{BRACKETED}|\([^()]*\)|[^,])*)"


def is_sweep(arguments: Sequence[str]) -> bool:
    """Whether this command line starts a sweep, in which commas separate values."""
    return any(re.fullmatch(r"-m|--mu\w*|\+*hydra\.mode=.*MULTIRUN.*|sweep=(?!null$).+", one) for one in arguments)


def command_line(arguments: Sequence[str]) -> list[str]:
    """All of a command's arguments, with their names as typed."""
    sweeping = is_sweep(arguments)
    rewritten = [as_typed(argument, sweeping) for argument in arguments]
    for place, argument in enumerate(arguments):
        if argument.startswith("hydra.job.name=train_ddp_process_"):
            # Lightning started this process. Just before, it put the run's folder in quotes, and escaped nothing.
            folder = arguments[place - 1].partition("=")[2][1:-1]
            rewritten[place - 1] = f"hydra.run.dir={QuotedString(folder, Quote.single).with_quotes()}"
    return rewritten


def as_typed(argument: str, sweeping: bool) -> str:
    """An override that gives Hydra the name in `argument`, letter for letter. Other arguments stay as they are.

    So does the result of this function, which matters because further processes get the rewritten command line.
    """
    left, equals, value = argument.partition("=")
    key = left.lstrip("+")
    if not equals or not (PATHS.fullmatch(key) or key in COLUMN_LISTS + OTHER_NAMES):
        return argument
    if key.startswith("hydra.") and "${" in re.sub(INTERPOLATION, "", value):  # Hydra reads these twice
        raise ValueError(f"{key} can hold ${{ only to name a setting, as in runs/${{seed}}; got {value!r}.")
    values = _swept(key, value) if sweeping else [value]
    return f"{left}={','.join(_value(key, one) for one in values)}"


def _swept(key: str, value: str) -> list[str]:
    is_one_path = PATHS.fullmatch(key) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111
    if is_one_path or key.startswith("hydra."):  # Hydra does not sweep its own settings
        return [value]
    choice = re.fullmatch(r"choice\((.+,.+)\)", value)
    values = _items(choice[1] if choice else value)
    return values if len(values) > 1 and all(values) else [value]


def _items(text: str) -> list[str]:
    return [item.strip() for item in re.findall(rf"({ITEM}),", f"{text} ,", re.DOTALL)]


def _value(key: str, value: str) -> str:
    if key in COLUMN_LISTS and re.fullmatch(BRACKETED, value, re.DOTALL):
        return f"[{','.join(_name(item) for item in _items(value[1:-1]) if item)}]"
    if value.lower() == "null" and key not in NEVER_UNSET:
        return value
    return _name(os.path.expanduser(value) if PATHS.fullmatch(key) else value)  # noqa: PTH111 (Path would respell it)


def _name(text: str) -> str:
    if re.fullmatch(QUOTED, text, re.DOTALL) or _is_plain(text):
        return text
    text = re.sub(r"\\([, ])", r"\1", text)  # Hydra's own way to write a comma or a space

    def escaped(found: re.Match[str]) -> str:
        """Before ${, a backslash says that it is no interpolation, and two stand for one."""
        backslashes, interpolation = found.groups()
        return 2 * backslashes + (interpolation or "\\${")

    return QuotedString(re.sub(rf"(\\*)(?:({INTERPOLATION})|\$\{{)", escaped, text), Quote.single).with_quotes()


def _is_plain(text: str) -> bool:
    """Whether Hydra reads this as the same text without quotes, which would show in reports and folders' names."""
    could_be_another_type = re.fullmatch(r"[-\d_.e]+|-?(inf|nan)|true|false|null", text, re.IGNORECASE)
    return bool(re.fullmatch(r"[\w./-]+", text, re.ASCII)) and not could_be_another_type
