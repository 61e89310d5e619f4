"""One self-contained page that says whether a job fits, and shows where its memory goes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

from linearize._support.files import PathLike, write_atomically
from linearize._support.units import parse_size
from linearize.engine.limits import amount
from linearize.errors import LinearizeError
from linearize.fitting.api import Fit
from linearize.graph.memory import peak_memory, persistent_memory
from linearize.search import Schedule, Search

if TYPE_CHECKING:
    from linearize.search.history import History

HTML_SUFFIXES = (".html", ".htm")
_T = TypeVar("_T")


def write_report(
    graph: Any,
    path: PathLike,
    *,
    capacity: int | str | None = None,
    time_limit: float | None = None,
) -> None:
    """Write an HTML page that works offline, with the memory needed, its cause and what to do.

    A graph is scheduled first. A `Search` gives its best order so far and its progress. A `Fit`
    is shown as it stands, with what was cut and recomputed. Any other object with a `.fit` or a
    `.schedule`, such as a planned training step, stands for these. `capacity` is the device's
    memory, and `time_limit` the seconds in which lower budgets are tried.
    """
    if not str(path).lower().endswith(HTML_SUFFIXES):
        raise LinearizeError(f"{path}: a report's name ends in .html")
    from linearize.render.report.offers import find_offers, offer_of
    from linearize.render.report.page import build_page

    size = parse_size(capacity) if isinstance(capacity, str) else amount("capacity", capacity)
    capacity = None if size is None else int(size)
    history: History | None = None
    fit, result = _itself_or_its(graph, "fit", Fit), _itself_or_its(graph, "schedule", Schedule)
    if result is None and fit is not None:  # a schedule comes first: its ops are those that run
        peak = peak_memory(fit.graph)
        result = Schedule(fit.order, peak, min(fit.lower_bound, peak), peak, fit.graph)
    if result is not None:
        result = _with_state(result, getattr(graph, "state_size", 0))
    elif isinstance(graph, Search):
        result, history = graph.best, graph.history
    else:
        search = Search(graph)
        result, history = search.run(), search.history
    offers = offer_of(result, fit, capacity) if fit else find_offers(result, capacity, time_limit)
    write_atomically(path, build_page(result, offers, history))


def _itself_or_its(source: Any, attribute: str, kind: type[_T]) -> _T | None:
    """The type decides, since a Keras model has a `fit` too."""
    found = source if isinstance(source, kind) else getattr(source, attribute, None)
    return found if isinstance(found, kind) else None


def _with_state(result: Schedule, state_size: int) -> Schedule:
    """An optimizer's state counts towards the total, whether or not an op of the graph reads it."""
    if (missing := state_size - persistent_memory(result.graph)) <= 0:
        return result
    graph = result.graph.copy()
    graph.add_tensor("(optimizer state)", missing, persistent=True)
    return replace(result, graph=graph)
