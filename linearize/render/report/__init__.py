"""One self-contained page that says whether a job fits, and shows where its memory goes."""

from dataclasses import replace
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from linearize._support.files import PathLike, write_atomically
from linearize._support.units import parse_size
from linearize.engine.limits import amount
from linearize.errors import LinearizeError
from linearize.fitting.api import Fit
from linearize.graph.memory import peak_memory, persistent_memory
from linearize.graph.sources import GraphLike
from linearize.search import Schedule, Search

if TYPE_CHECKING:
    from linearize.search.history import History

HTML_SUFFIXES = (".html", ".htm")


@runtime_checkable
class PlannedStep(Protocol):
    """What an adapter returns for a training step. `fit` is None if it had no budget."""

    schedule: Schedule
    state_size: int


def write_report(
    graph: GraphLike | Schedule | Search | Fit | PlannedStep,
    path: PathLike,
    *,
    capacity: int | str | None = None,
    time_limit: float | None = None,
) -> None:
    """Write an HTML page that works offline, with the memory needed, its cause and what to do.

    A graph is scheduled first. A `Search` gives its best order so far and its progress. A `Fit`
    or a planned step is shown as it stands, with what was cut and recomputed. `capacity` is the
    device's memory, and `time_limit` the seconds in which lower budgets are tried.
    """
    if not str(path).lower().endswith(HTML_SUFFIXES):
        raise LinearizeError(f"{path}: a report's name ends in .html")
    from linearize.render.report.offers import find_offers, offer_of
    from linearize.render.report.page import build_page

    size = parse_size(capacity) if isinstance(capacity, str) else amount("capacity", capacity)
    capacity = None if size is None else int(size)
    history: History | None = None
    fit = None
    if isinstance(graph, Schedule):
        result = graph
    elif isinstance(graph, Search):
        result, history = graph.best, graph.history
    elif isinstance(graph, Fit):
        fit, peak = graph, peak_memory(graph.graph)
        result = Schedule(fit.order, peak, min(fit.lower_bound, peak), peak, fit.graph)
    elif isinstance(graph, PlannedStep):
        fit, result = getattr(graph, "fit", None), _with_state(graph.schedule, graph.state_size)
    else:
        search = Search(graph)
        result, history = search.run(), search.history
    offers = offer_of(result, fit, capacity) if fit else find_offers(result, capacity, time_limit)
    write_atomically(path, build_page(result, offers, history))


def _with_state(result: Schedule, state_size: int) -> Schedule:
    """An optimizer's state counts towards the total, whether or not an op of the graph reads it."""
    if (missing := state_size - persistent_memory(result.graph)) <= 0:
        return result
    graph = result.graph.copy()
    graph.add_tensor("(optimizer state)", missing, persistent=True)
    return replace(result, graph=graph)
