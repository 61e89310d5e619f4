"""Imports point down the layers, and importing the package loads nothing heavy."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import linearize

ROOT = Path(linearize.__file__).parent
LAYERS = [
    "__main__", "cli", "peers", "__init__", "adapters", "render", "examples", "formats",
    "fitting", "arena", "search", "engine", "graph", "_support", "errors", "_kernels",
]  # fmt: skip
HEIGHT = {name: -at for at, layer in enumerate(LAYERS) for name in layer.split()}
MODULES = {
    path.relative_to(ROOT).with_suffix("").parts: ast.parse(path.read_text(encoding="utf-8"))
    for path in ROOT.rglob("*.py")
}


def imports(tree):
    """Yield the package's modules that a module imports anywhere, as tuples of names."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            assert not node.level
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in names:
            top, *parts = name.split(".")
            if top == "linearize":
                yield tuple(parts) if parts and parts[0] in HEIGHT else ("__init__",)


def test_imports_point_down():
    for module, tree in MODULES.items():
        for imported in imports(tree):
            assert imported[0] == module[0] or HEIGHT[imported[0]] < HEIGHT[module[0]], module


def test_no_adapter_imports_another():
    for module, tree in MODULES.items():
        for imported in imports(tree):
            if module[0] == imported[0] == "adapters":
                assert imported[1] == module[1] or imported[1].startswith("_"), module


def test_no_two_classes_share_a_name():
    nodes = (node for tree in MODULES.values() for node in tree.body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_memory_model_uses_no_kernel():
    assert all(imported[0] != "_kernels" for imported in imports(MODULES["graph", "memory"]))


def test_only_the_command_line_prints():
    classic = ("adapters", "tensorflow", "classic")  # print_graph, as its name says
    for module, tree in MODULES.items():
        prints = any(isinstance(node, ast.Name) and node.id == "print" for node in ast.walk(tree))
        assert not prints or module[0] == "cli" or module == classic, module


@pytest.mark.parametrize("statement", ["from linearize import *", "import linearize.cli"])
def test_importing_loads_numpy_and_nothing_else(statement):
    script = (
        f"import sys, numpy; before = set(sys.modules); {statement}\n"
        "new = {name.partition('.')[0] for name in set(sys.modules) - before}\n"
        "print(*(n for n in new - {'numpy', *sys.stdlib_module_names} if 'cython' not in n))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "linearize\n"


def test_every_public_name_is_in_the_reference():
    reference = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in linearize.__all__ if f"`{name}" not in reference] == []


def test_an_adapter_is_reached_from_a_plain_import():
    pytest.importorskip("dask")
    script = "import linearize; print(linearize.adapters.dask.get({'a': (abs, -2)}, 'a'))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2\n"
