"""One run, from a Hydra config to a folder of results."""

from pathlib import Path

# A wheel carries conf/ inside the package; a checkout keeps it at the top.
_PACKAGE = Path(__file__).resolve().parent.parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent.parent / "conf"
