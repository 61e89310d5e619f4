"""`Columns`: a graph as one array for each field, and the checks on those of `from_arrays`."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from linearize.errors import GraphError
from linearize.graph.csr import Csr, Ints, Mask, Realigned

MAX_TOTAL_BYTES = 1 << 62  # so that the sum of any two steps fits in an int64
EFFECTS = ("", "random", "ordered", "barrier")

_BY_OP = (
    "inputs", "outputs", "after", "writes", "workspace", "cost", "recomputable", "replayable",
    "effect",
)  # fmt: skip

Rows = tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True, eq=False)
class Columns(Realigned):
    """The fields of `Op` and `Tensor`, with ops and tensors as their positions and -1 for none."""

    op_names: Sequence[Hashable]
    tensor_names: Sequence[Hashable]
    inputs: Csr  # op -> tensors
    outputs: Csr  # op -> tensors
    after: Csr  # op -> ops
    writes: Csr  # op -> tensors
    workspace: Ints
    cost: NDArray[np.float64]
    recomputable: Mask
    replayable: Mask
    effect: Ints  # positions in EFFECTS
    size: Ints  # by tensor, as are the next three
    alias_of: Ints
    may_alias: Ints
    persistent: Mask
    results: Ints  # the graph's outputs
    # The fields that no solver reads, such as "type", for a graph that has no records yet.
    # Each is an array of objects, or a `Csr` of tensors. "cost" may be here as it was written.
    details: Mapping[str, Any] = field(default_factory=dict)

    def listed(self, order: Ints) -> "Columns":
        """Return the same graph with its ops listed in `order`."""

        def moved(column: Any) -> Any:
            return column.take(order) if isinstance(column, Csr) else column[order]

        changes = {name: moved(getattr(self, name)) for name in _BY_OP}
        position = np.argsort(order).astype(np.int32)
        changes["after"] = Csr(changes["after"].ptr, position[changes["after"].items])
        details = {name: c if name == "shape" else moved(c) for name, c in self.details.items()}
        names = list(map(self.op_names.__getitem__, order.tolist()))
        return replace(self, op_names=names, details=details, **changes)


def checked_columns(sizes: ArrayLike, inputs: Rows, **given: Any) -> Columns:
    """Copy the arguments of `Graph.from_arrays` into columns, or name the entry that is wrong."""
    given = defaultdict(lambda: None, given)
    size = _whole("sizes", sizes, 0, MAX_TOTAL_BYTES)
    tensors = len(size)
    reads = checked_rows("inputs", inputs, tensors)
    ops = len(reads.ptr) - 1

    def column(name: str, length: int, default: int, low: int, high: int) -> Ints:
        if given[name] is None:
            return np.full(length, default, np.int64)
        return of_length(name, _whole(name, given[name], low, high), length)

    def rows(name: str, limit: int) -> Csr:
        none = np.zeros(ops + 1), ()
        return checked_rows(name, none if given[name] is None else given[name], limit, ops)

    if given["producers"] is None:
        given["producers"] = np.arange(len(of_length("sizes (without producers)", size, ops)))
    producer = column("producers", tensors, -1, -1, ops - 1)
    made = np.flatnonzero(producer >= 0)
    costs, effects = given["costs"], given["effects"]
    cost = np.ones(ops) if costs is None else of_length("costs", _numbers("costs", costs), ops)
    if not ((cost >= 0) & np.isfinite(cost)).all():
        raise GraphError("costs must be finite and not negative")
    effect = np.zeros(ops, np.int8)
    if effects is not None:
        named = enumerate(of_length("effects", effects, ops))
        effect[:] = [EFFECTS.index(checked_effect(name, op)) for op, name in named]
    return Columns(
        op_names=range(ops),
        tensor_names=range(tensors),
        inputs=reads,
        outputs=Csr.from_pairs(producer[made], made, ops),
        after=rows("after", ops),
        writes=rows("writes", tensors),
        workspace=column("workspaces", ops, 0, 0, MAX_TOTAL_BYTES),
        cost=cost.astype(np.float64),
        recomputable=column("recomputable", ops, 1, 0, 1).astype(bool),
        replayable=column("replayable", ops, 0, 0, 1).astype(bool),
        effect=effect,
        size=size,
        alias_of=column("alias_of", tensors, -1, -1, tensors - 1).astype(np.int32),
        may_alias=column("may_alias", tensors, -1, -1, tensors - 1).astype(np.int32),
        persistent=column("persistent", tensors, 0, 0, 1).astype(bool),
        results=_whole("outputs", given["outputs"], 0, tensors - 1).astype(np.int32),
    )


def checked_effect(effect: Any, op: Hashable) -> str:
    if not isinstance(effect, str) or effect not in EFFECTS:
        raise GraphError(f"op {op!r}: the effect {effect!r:.60} is not one of {EFFECTS}")
    return str(effect)


def _numbers(name: str, values: Any) -> Ints:
    array = np.asarray(values)
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise GraphError(f"{name} must be a flat array of numbers that fit in 64 bits")
    return array


def _whole(name: str, values: Any, low: int, high: int) -> Ints:
    array = _numbers(name, values)
    good = (array >= low) & (array <= high)
    if array.dtype.kind == "f":
        good &= array == np.floor(array)
    if not good.all():
        at = int(good.argmin())
        raise GraphError(f"{name}[{at}] is {array[at]}, not a whole number from {low} to {high}")
    return array.astype(np.int64)


def of_length(name: str, entries: Any, length: int) -> Any:
    count = len(entries) if isinstance(entries, Sequence | np.ndarray) else None
    if count is None or isinstance(entries, str):
        raise GraphError(f"{name} must be a list of {length:,} entries")
    if count != length:
        raise GraphError(f"{name} has {count:,} entries, where {length:,} are needed")
    return entries


def checked_rows(name: str, rows: Rows, limit: int, count: int | None = None) -> Csr:
    """Check `count` rows of numbers below `limit`, given as `(offsets, indices)`."""
    if len(rows) != 2:
        raise GraphError(f"{name} must be a pair of arrays, (offsets, indices)")
    items = _whole(f"the indices of {name}", rows[1], 0, limit - 1)
    ptr = _whole(f"the offsets of {name}", rows[0], 0, len(items))
    if count is not None:
        of_length(f"the offsets of {name}", ptr, count + 1)
    if not len(ptr) or ptr[0] != 0 or ptr[-1] != len(items) or (np.diff(ptr) < 0).any():
        raise GraphError(f"the offsets of {name} must rise from 0 to {len(items):,}")
    return Csr(ptr.astype(np.int32), items.astype(np.int32))
