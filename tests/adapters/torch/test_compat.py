"""Only `_compat.py` uses a private API."""

import ast
import re
from pathlib import Path

import pytest

import linearize.adapters.torch

ROOT = Path(linearize.adapters.torch.__file__).parent
PRIVATE = re.compile(r"(^|\.)(_[a-zA-Z]\w*|experimental)($|\.)")


def private_names(source):
    """Yield those in imports, in attributes of other objects, and in strings as for `getattr`."""
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "aten"):
            names = [node.attr]
        elif isinstance(node, ast.Constant) and re.fullmatch("[a-z_]+", str(node.value)):
            names = [str(node.value)]
        yield from (n for n in names if PRIVATE.search(n) and not n.startswith("linearize."))


@pytest.mark.parametrize(
    "line", ["from torch import _C", "import torch._dynamo", "op._schema", "getattr(t, '_base')"]
)
def test_private_use_is_noticed(line):
    assert list(private_names(line))


def test_no_other_file_uses_a_private_api():
    found = {
        (path.name, name)
        for path in ROOT.rglob("*.py")
        for name in private_names(path.read_text(encoding="utf-8"))
        if path.name != "_compat.py"
    }
    # Python's own `_operator` is the module of `operator.add`.
    assert found == {("interpreter.py", "_operator")}
