import ast
from pathlib import Path

import elmhead

LEVELS = ["cli", "training export", "model sklearn", "head backbones data ledger", "formats run_folder"]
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
                assert LEVEL[rest[0]] > LEVEL[home] and home != "head", f"{path} imports {rest[0]}"
            assert top not in ("hydra", "omegaconf") or home == "cli" or path.name == "run.py"
