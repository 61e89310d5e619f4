"""One self-contained page that shows where a graph's memory goes."""

from linearize._support.files import PathLike, write_atomically
from linearize.errors import LinearizeError
from linearize.graph.sources import GraphLike
from linearize.search import Schedule, Search

HTML_SUFFIXES = (".html", ".htm")


def write_report(graph: GraphLike | Schedule | Search, path: PathLike) -> None:
    """Write an HTML page that works offline, with the peak, its cause and what to do next.

    A graph is scheduled first. A `Search` gives its best order so far and its progress.
    """
    if not str(path).lower().endswith(HTML_SUFFIXES):
        raise LinearizeError(f"{path}: a report's name ends in .html")
    from linearize.render.report.offers import find_offers
    from linearize.render.report.page import build_page

    if isinstance(graph, Schedule):
        result, history = graph, None
    elif isinstance(graph, Search):
        result, history = graph.best, graph.history
    else:
        search = Search(graph)
        result, history = search.run(), search.history
    page = build_page(result, find_offers(result), history)
    write_atomically(path, page)
