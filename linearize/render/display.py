"""How graphs, schedules and arena plans show in a notebook.

These classes belong to lower layers, so their display is attached from here. Nothing that draws
is imported until something is shown.
"""

from collections.abc import Callable
from typing import Any

from linearize.arena.results import Layout
from linearize.graph import Graph
from linearize.search import Schedule


def install() -> None:
    """Give the classes the method that IPython and other notebooks look for."""
    for kind, name in ((Graph, "graph_html"), (Schedule, "schedule_html"), (Layout, "arena_html")):
        kind._repr_html_ = _deferred(name)  # type: ignore[union-attr]


def _deferred(name: str) -> Callable[[Any], str]:
    def _repr_html_(self: Any) -> str:
        from linearize.render import notebook

        return getattr(notebook, name)(self)

    return _repr_html_
