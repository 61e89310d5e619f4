"""A search's state as JSON data, and the checks that it passes on the way back in.

An order can be checked again, but a bound cannot be proved again in less time than it took. So
a state carries a digest, over its content and the graph's fingerprint, and a state that has
changed since, or that another release wrote, gives up everything but its order.
"""

import hashlib
import json
import warnings
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from linearize.errors import LinearizeError, OrderError
from linearize.graph.arrays import Arrays
from linearize.graph.memory import check_order, peak_of
from linearize.search.result import Best

FORMAT = "linearize-checkpoint"
VERSION = 1

_SEALED = ("release", "fingerprint", "peak", "lower_bound", "order", "search")


class CheckpointError(LinearizeError):
    """A checkpoint or state is damaged, is for another graph, or cannot be written."""


class Restored(NamedTuple):
    """What can be trusted of a state. `search` is None where that is the order alone."""

    best: Best
    search: dict[str, Any] | None


def fingerprint(arrays: Arrays) -> str:
    """Hash all that decides which orders are valid and what memory they take."""
    digest = hashlib.sha256()
    parts = (*arrays.preds, *arrays.touches, arrays.size, arrays.producer, arrays.kept)
    for part in (*parts, arrays.workspace, arrays.columns.size, arrays.columns.persistent):
        digest.update(b"%d:" % len(part))
        digest.update(part.astype("<i8").tobytes())
    return digest.hexdigest()


def seal(graph_print: str, best: Best, search: dict[str, Any]) -> dict[str, Any]:
    """Return the state of a search for the graph with this fingerprint."""
    content = {
        "release": _release(),
        "fingerprint": graph_print,
        "peak": best.peak,
        "lower_bound": best.bound,
        "order": best.order.tolist(),
        "search": search,
    }
    return {"format": FORMAT, "version": VERSION, "digest": _digest(content), **content}


def check_header(state: Any, source: str) -> None:
    """Raise unless `state` is a checkpoint of a version that this release reads."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise CheckpointError(f"{source} is not a checkpoint: its 'format' is not {FORMAT!r}")
    version = state.get("version")
    if type(version) is not int or version < 1:
        raise CheckpointError(f"{source} is damaged: its version is {version!r:.40}")
    if version > VERSION:
        raise CheckpointError(
            f"{source} has version {version}, newer than this release reads ({VERSION}); "
            "upgrade linearize"
        )


def unseal(state: Any, arrays: Arrays, graph_print: str, source: str) -> Restored:
    """Check `state` against the graph. `source` names it in messages."""
    check_header(state, source)
    if state.get("fingerprint") != graph_print:
        raise another_graph(source)
    numbers = state.get("order")
    if not isinstance(numbers, list) or not all(
        type(op) is int and 0 <= op < arrays.op_count for op in numbers
    ):
        raise CheckpointError(f"{source} is damaged: its 'order' is not a list of the graph's ops")
    order = np.array(numbers, np.int32)
    try:
        check_order(arrays, order)
    except OrderError as error:
        raise CheckpointError(f"{source} is damaged: {error}") from None
    peak = peak_of(arrays, order)
    if state.get("digest") != _digest(state):
        doubt = "has been changed since it was written"
    elif state["release"] != _release():
        doubt = f"was written by linearize {state['release']}"
    else:
        return Restored(Best(order, peak, state["lower_bound"]), state["search"])
    warnings.warn(f"{source} {doubt}; its order is kept, but not its bound", stacklevel=3)
    return Restored(Best(order, peak, 0), None)


def another_graph(source: str) -> CheckpointError:
    return CheckpointError(
        f"{source} is for another graph, or other targets; use one checkpoint for each"
    )


def _digest(state: Mapping[str, Any]) -> str:
    text = json.dumps([state.get(field) for field in _SEALED], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _release() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("linearize")
    except PackageNotFoundError:  # a source tree that was never installed
        return "unknown"
