"""The memory model in plain NumPy. It judges every result and shares no code with the kernels."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

import numpy as np

from linearize.errors import LinearizeError, OrderError, suggest
from linearize.graph.arrays import Arrays, Ints
from linearize.graph.sources import GraphLike, as_graph

Order = Iterable[Hashable]


class Lifetime(NamedTuple):
    """A storage of `size` bytes is live from step `first` to step `last`, both included."""

    first: int
    last: int
    size: int


def peak_memory(graph: GraphLike, order: Order | None = None) -> int:
    """Return the bytes of the largest step of `order` (default: the given order).

    >>> peak_memory({"a": ["b", "c"], "b": ["d"], "c": ["d"]})
    3
    """
    arrays = as_graph(graph).frozen()
    return peak_of(arrays, resolve_order(arrays, order))


def memory_profile(graph: GraphLike, order: Order | None = None) -> list[int]:
    """Return the bytes in use at each step: all live storages and the op's workspace."""
    arrays = as_graph(graph).frozen()
    return profile_of(arrays, resolve_order(arrays, order)).tolist()


def lifetimes(graph: GraphLike, order: Order | None = None) -> dict[Hashable, Lifetime]:
    """Return the lifetime of each storage that counts, by the name of its root tensor."""
    arrays = as_graph(graph).frozen()
    first, last = spans_of(arrays, resolve_order(arrays, order))
    spans = map(Lifetime, first.tolist(), last.tolist(), arrays.size.tolist())
    return dict(zip(arrays.storage_names(np.arange(len(first))), spans, strict=True))


def live_tensors(
    graph: GraphLike, order: Order | None = None, step: int | None = None
) -> dict[Hashable, int]:
    """Return `{root tensor: bytes}`, largest first, at `step` (default: the first peak step)."""
    arrays = as_graph(graph).frozen()
    ops = resolve_order(arrays, order)
    if step is None:
        if not len(ops):
            return {}
        step = int(profile_of(arrays, ops).argmax())
    elif not 0 <= step < len(ops):
        raise LinearizeError(f"step {step} is outside the order, which has {len(ops):,} steps")
    live = live_storages(arrays, ops, step)
    return dict(zip(arrays.storage_names(live), arrays.size[live].tolist(), strict=True))


def persistent_memory(graph: GraphLike) -> int:
    """Return the bytes of the persistent storages, which are no part of any peak."""
    columns = as_graph(graph).frozen().columns
    return int(columns.size[columns.persistent & (columns.alias_of < 0)].sum())


def resolve_order(arrays: Arrays, order: Order | None) -> Ints:
    """Translate op names to numbers, or raise `OrderError` if they are no valid order."""
    if order is None:
        return arrays.given
    if isinstance(order, str) or not isinstance(order, Iterable):
        raise OrderError(f"an order is a list of ops, not a {type(order).__name__}")
    index = arrays.op_index
    try:
        ops = np.fromiter(map(index.__getitem__, order), np.int32)
    except KeyError as error:
        name = error.args[0]
        raise OrderError(f"the order names the unknown op {name!r}{suggest(name, index)}") from None
    except TypeError as error:
        raise OrderError(f"the order holds something that is no op's name ({error})") from None
    check_order(arrays, ops)
    return ops


def check_order(arrays: Arrays, ops: Ints) -> None:
    """Raise `OrderError` unless `ops` holds each op's number once, after those that it needs."""
    names = arrays.columns.op_names
    if len(ops) and not 0 <= ops.min() <= ops.max() < len(names):
        raise OrderError("the order holds a number that is no op's")
    runs = np.bincount(ops, minlength=len(names))
    if (runs > 1).any():
        raise OrderError(f"the order lists op {names[int(runs.argmax())]!r} more than once")
    if missing := int((runs == 0).sum()):
        others = f" and {missing - 1:,} more" if missing > 1 else ""
        raise OrderError(f"the order lacks op {names[int(runs.argmin())]!r}{others}")
    step = steps_of(ops)
    waiters = arrays.preds.rows()
    early = step[arrays.preds.items] > step[waiters]
    if early.any():
        op, need = names[waiters[early.argmax()]], names[arrays.preds.items[early.argmax()]]
        raise OrderError(f"the order runs op {op!r} before op {need!r}, which it needs")


def steps_of(ops: Ints) -> Ints:
    """Return the step of each op."""
    step = np.empty(len(ops), np.int32)
    step[ops] = np.arange(len(ops), dtype=np.int32)
    return step


def spans_of(arrays: Arrays, ops: Ints) -> tuple[Ints, Ints]:
    """Return the first and the last step of each storage."""
    step = steps_of(ops)
    first = np.zeros(len(arrays.size), np.int32)
    made = arrays.producer >= 0
    first[made] = step[arrays.producer[made]]
    last = np.zeros(len(arrays.size), np.int32)
    np.maximum.at(last, arrays.users.rows(), step[arrays.users.items])
    last[arrays.kept > 0] = len(ops) - 1
    return first, last


def live_storages(arrays: Arrays, ops: Ints, step: int) -> Ints:
    """Return the storages that are live at a step, largest first."""
    first, last = spans_of(arrays, ops)
    live = np.flatnonzero((first <= step) & (step <= last))
    return live[np.argsort(-arrays.size[live], kind="stable")]


def profile_of(arrays: Arrays, ops: Ints) -> Ints:
    """Return the bytes of each step of a valid order of op numbers."""
    first, last = spans_of(arrays, ops)
    change = np.zeros(len(ops) + 1, np.int64)
    np.add.at(change, first, arrays.size)
    np.subtract.at(change, last + 1, arrays.size)
    return np.cumsum(change[:-1]) + arrays.workspace[ops]


def peak_of(arrays: Arrays, ops: Ints) -> int:
    """Return the peak of a valid order of op numbers."""
    return int(profile_of(arrays, ops).max(initial=0))
