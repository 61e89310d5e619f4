"""The searches' modules form no import circle, even for annotations or inside functions."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import linearize

ROOT = Path(linearize.__file__).parents[1]
FILES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in ("search", "engine", "arena", "_kernels")
    for path in (ROOT / "linearize" / package).rglob("*.py")
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in FILES else node.module.removeprefix("cython.cimports.")


def test_there_is_no_import_circle():
    needs = {module: FILES.keys() & imported(path) for module, path in FILES.items()}
    assert "linearize.search.checkpoint.checkpointer" in needs["linearize.search.search"]
    TopologicalSorter(needs).prepare()  # raises CycleError, which names the circle
