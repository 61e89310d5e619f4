"""Graphs to try the library on: a few real ones, and generators of any size.

>>> import linearize
>>> from linearize import examples
>>> linearize.schedule(examples.load("resnet50_adam_b1")).optimal
True
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from linearize import formats
from linearize.errors import LinearizeError, suggest
from linearize.examples.generators import caterpillar, chain, layered, stencil, training_step, tree
from linearize.graph import Graph

__all__ = ["NAMES", "caterpillar", "chain", "layered", "load", "stencil", "training_step", "tree"]

_GENERATORS = (chain, caterpillar, tree, stencil, training_step, layered)
_MAKERS: dict[str, Callable[[], Graph]] = {
    **{
        path.name.removesuffix(".json.gz"): partial(formats.load, path)
        for path in sorted(Path(__file__).parent.glob("*.json.gz"))
    },
    **{generator.__name__: generator for generator in _GENERATORS},
}

NAMES = tuple(_MAKERS)


def load(name: str) -> Graph:
    """Return one of `NAMES`: a real graph, or a generator's graph at its default size."""
    if name not in _MAKERS:
        hint = suggest(name, NAMES) or f"; the examples are {', '.join(NAMES)}"
        raise LinearizeError(f"unknown example {name!r}{hint}")
    return _MAKERS[name]()
