"""The errors that bad input raises, and the wording that they share."""

import difflib
import importlib
from collections.abc import Iterable
from itertools import islice
from types import ModuleType

_MOST_CANDIDATES = 200_000  # keeps a suggestion quick on a huge graph


class LinearizeError(ValueError):
    """Bad input. The message names the culprit and, where there is one, the remedy."""


class GraphError(LinearizeError):
    """A graph, or the file that holds it, is malformed."""


class OrderError(LinearizeError):
    """An order is not a topological order of the graph's ops."""


class MissingExtraError(LinearizeError, ImportError):
    """An optional dependency is not installed."""


def suggest(word: object, known: Iterable[object]) -> str:
    """Return "; did you mean 'x'?" for the names near `word`, or "" if there is none."""
    text = str(word).lower()[:200]
    names = {str(name).lower(): name for name in islice(known, _MOST_CANDIDATES)}
    near = difflib.get_close_matches(text, names)
    return f"; did you mean {' or '.join(repr(names[n]) for n in near)}?" if near else ""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{module} cannot be imported ({error}); run: pip install 'linearize[{extra}]'"
        ) from error
