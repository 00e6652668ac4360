import ast
import re
from pathlib import Path

import elmhead

LEVELS = [
    "cli",
    "pipeline",
    "reports",
    "lightning",
    "model sklearn",
    "head backbones data noise",
    "kernels storage distributed devices progress formats run_folder strays interrupts",
]
LEVEL = {part: level for level, parts in enumerate(LEVELS) for part in parts.split()}
PACKAGE = Path(elmhead.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((prefix + alias.name).split(".") for alias in node.names)


def test_imports_point_one_way():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        home = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imports(path):
            if top == "elmhead" and rest[0] != home:
                assert LEVEL[rest[0]] > LEVEL[home], f"{path} imports {rest[0]}"
            assert top not in ("hydra", "omegaconf") or home in ("cli", "pipeline")


def test_private_operators_live_in_one_package():
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("kernels/*.py")):
        assert not re.search(r"torch\.ops\b|torch\._C\b|ctypes", path.read_text("utf-8")), path


def test_tests_mirror_the_source():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages <= {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
