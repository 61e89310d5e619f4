"""An adapter reaches into its framework's internals only in its `_compat.py`."""

import ast
import re
from pathlib import Path

import pytest

import linearize

ADAPTERS = Path(linearize.__file__).parent / "adapters"
# These have no underscore, but are no more public for that.
INTERNAL = {
    *("f_locals", "f_code", "f_globals", "currentframe", "walk_stack", "from_func_graph"),
    *("transitions", "is_rootish", "request_remove_replicas", "resource_restrictions"),
    *("collections_to_expr", "finish_task", "start_state_from_dask"),
}
OWNERS = {"self", "super()", "aten"}  # a trace consists of ATen ops, whatever their names
OUR_OWN = {"_replace", "_asdict"}  # of a NamedTuple


def private_uses(source):
    own = OUR_OWN | {*re.findall(r"\b(?:self\.|def )(_\w+)", source)}
    for node in ast.walk(ast.parse(source)):
        names = []
        if isinstance(node, ast.Import | ast.ImportFrom):
            paths = [f"{getattr(node, 'module', '')}.{alias.name}" for alias in node.names]
            foreign = [path for path in paths if not path.startswith("linearize.")]
            yield from (
                path for path in foreign if re.search(r"tensorflow.python|fx.experimental", path)
            )
            names = [part for path in foreign for part in path.split(".")]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) not in OWNERS:
            names = [node.attr]
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            names = [str(getattr(node.args[1], "value", ""))]
        yield from (n for n in {*names} - own if re.match("_[a-zA-Z]", n) or n in INTERNAL)


@pytest.mark.parametrize(
    "line", ["from torch import _C", "import torch._dynamo", "op._schema", "getattr(t, '_base')"]
)
def test_private_use_is_noticed(line):
    assert list(private_uses(line))


@pytest.mark.parametrize("adapter", ["dask", "onnx", "tensorflow", "torch"])
def test_only_compat_uses_private_names(adapter):
    paths = (ADAPTERS / adapter).rglob("*.py")
    uses = {path: list(private_uses(path.read_text(encoding="utf-8"))) for path in paths}
    users = {path.name for path in uses if uses[path]}
    assert users == (set() if adapter == "onnx" else {"_compat.py"})
