"""A search's state as JSON data, and the checks that it passes on the way back in.

An order can be checked again, but a bound cannot be proved again in less time than it took. So
a state carries a digest, over its content and the graph's fingerprint, and a state that has
changed since, or that another release wrote, gives up everything but its order.
"""

import hashlib
import json
import warnings
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from linearize.errors import LinearizeError, OrderError
from linearize.graph.arrays import Arrays
from linearize.graph.memory import check_order, peak_of
from linearize.search.result import Best

FORMAT = "linearize-checkpoint"
VERSION = 1

_DIGESTED = ("release", "fingerprint", "peak", "lower_bound", "order", "search")


class CheckpointError(LinearizeError):
    """A checkpoint or state is damaged, is for another graph, or cannot be written."""


class Snapshot(NamedTuple):
    """A search's best result, and where it stands. `search` is None if that cannot be trusted."""

    best: Best
    search: dict[str, Any] | None


class StateCodec:
    """Turns the snapshots of one graph's search into states, and back."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides which orders are valid and what memory they take."""
        arrays, digest = self.arrays, hashlib.sha256()
        parts = (*arrays.preds, *arrays.touches, arrays.size, arrays.producer, arrays.kept)
        for part in (*parts, arrays.workspace, arrays.columns.size, arrays.columns.persistent):
            digest.update(b"%d:" % len(part) + part.astype("<i8").tobytes())
        return digest.hexdigest()

    def encode(self, snapshot: Snapshot) -> dict[str, Any]:
        (order, peak, bound), search = snapshot
        values = (_release(), self.fingerprint, peak, bound, order.tolist(), search)
        content = dict(zip(_DIGESTED, values, strict=True))
        return {"format": FORMAT, "version": VERSION, "digest": _digest(content), **content}

    def decode(self, state: Any, source: str) -> Snapshot:
        """Check `state` against the graph. `source` names it in messages."""
        check_header(state, source)
        if state.get("fingerprint") != self.fingerprint:
            raise another_graph(source)
        ops, count = state.get("order"), self.arrays.op_count
        if not isinstance(ops, list) or not all(type(op) is int and 0 <= op < count for op in ops):
            raise damaged(source, "its 'order' is not a list of the graph's ops")
        order = np.array(ops, np.int32)
        try:
            check_order(self.arrays, order)
        except OrderError as error:
            raise damaged(source, error) from None
        peak = peak_of(self.arrays, order)
        if state.get("digest") != _digest(state):
            doubt = "has been changed since it was written"
        elif state["release"] != _release():
            doubt = f"was written by linearize {state['release']}"
        else:
            return Snapshot(Best(order, peak, state["lower_bound"]), state["search"])
        warnings.warn(f"{source} {doubt}; its order is kept, but not its bound", stacklevel=3)
        return Snapshot(Best(order, peak, 0), None)


def check_header(state: Any, source: str) -> None:
    """Raise unless `state` is a checkpoint of a version that this release reads."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise CheckpointError(f"{source} is not a checkpoint: its 'format' is not {FORMAT!r}")
    version = state.get("version")
    if type(version) is not int or version < 1:
        raise damaged(source, f"its version is {version!r:.40}")
    if version > VERSION:
        raise CheckpointError(
            f"{source} has version {version}, newer than this release reads ({VERSION}); "
            "upgrade linearize"
        )


def damaged(source: object, fault: object) -> CheckpointError:
    return CheckpointError(f"{source} is damaged: {fault}")


def another_graph(source: str) -> CheckpointError:
    return CheckpointError(
        f"{source} is for another graph, or other targets; use one checkpoint for each"
    )


def _digest(state: Mapping[str, Any]) -> str:
    text = json.dumps([state.get(field) for field in _DIGESTED], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


@cache
def _release() -> str:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("linearize")
    except PackageNotFoundError:  # a source tree that was never installed
        return "unknown"
