"""`Op` and `Tensor`, the checks on their fields, and their translation to and from columns."""

import gc
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from linearize.errors import GraphError, suggest
from linearize.graph.arrays import MAX_TOTAL_BYTES, Columns, Csr, Ints
from linearize.graph.axes import Shape, Window, check_rule

_NUMBERS = (int, float, np.integer, np.floating)


class Tensor(NamedTuple):
    """A value. It owns `size` bytes, or shares the storage of the tensor `alias_of`."""

    name: Hashable
    size: int = 0
    alias_of: Hashable | None = None
    persistent: bool = False
    shape: Shape | None = None


class Op(NamedTuple):
    """A computation. `inputs` and `outputs` name tensors, and `after` ops that must run first.

    `axes` and `windows` say how it may be cut into parts; see `linearize.graph.axes`.
    """

    name: Hashable
    inputs: tuple[Hashable, ...] = ()
    outputs: tuple[Hashable, ...] = ()
    after: tuple[Hashable, ...] = ()
    workspace: int = 0
    cost: float = 1
    type: str = ""
    recomputable: bool = True
    axes: str = ""
    windows: tuple[Window, ...] = ()


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pause the cycle collector, which would double the time to make a million records."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def checked_bytes(value: Any, kind: str, name: Hashable, field: str) -> int:
    """Return `value` as an int, or raise if it is not a number of bytes."""
    if type(value) is int and 0 <= value <= MAX_TOTAL_BYTES:
        return value
    if isinstance(value, bool) or not isinstance(value, _NUMBERS) or value != value:
        fault = "is not a number"
    elif value < 0:
        fault = "is negative"
    elif not value <= MAX_TOTAL_BYTES:
        fault = "would overflow the limit of 2**62"
    elif value % 1:
        fault = "is fractional"
    else:
        return int(value)
    raise GraphError(f"{kind} {name!r}: the {field} {value!r} {fault}; give whole bytes")


def checked_cost(value: Any, op: Hashable) -> float:
    """Return `value` as a plain number, or raise if it is not an amount of work."""
    if type(value) is int and 0 <= value <= MAX_TOTAL_BYTES:
        return value
    if (
        isinstance(value, bool)
        or not isinstance(value, _NUMBERS)
        or value < 0
        or not value <= 1e100
    ):
        raise GraphError(f"op {op!r}: the cost {value!r} is not a number from 0 to 1e100")
    return float(value) if value % 1 else int(value)


def check_rules(ops: Iterable[Op], tensors: Mapping[Hashable, Tensor]) -> None:
    """Raise unless each op's axes and windows suit the shapes of its tensors."""
    for op in ops:
        if op.axes or op.windows:
            sides = ([tensors[name].shape for name in side] for side in (op.inputs, op.outputs))
            check_rule(op.name, op.axes, op.windows, *sides)


def labels(names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Give each name a distinct text, for files and pictures. A string stays as it is."""
    texts = {name: name if isinstance(name, str) else "" for name in names}
    taken, clashes = set(texts.values()), Counter[str]()
    for name in texts:
        if not isinstance(name, str):
            own = getattr(name, "name", None)  # a framework's node
            text = base = own if isinstance(own, str) else str(name)
            while text in taken:
                clashes[base] += 1
                text = f"{base}#{clashes[base] + 1}"
            taken.add(text)
            texts[name] = text
    return texts


def to_columns(
    ops: Mapping[Hashable, Op], tensors: Mapping[Hashable, Tensor], outputs: Iterable[Hashable]
) -> Columns:
    """Replace names with positions, or raise on a name that stands for nothing."""
    tensor_index = dict(zip(tensors, range(len(tensors)), strict=True))

    def column(records: Mapping[Hashable, Any], field: str, dtype: type) -> Ints:
        return np.fromiter(map(attrgetter(field), records.values()), dtype, len(records))

    def rows(field: str, index: Mapping[Hashable, int], kind: str) -> Csr:
        lists = list(map(attrgetter(field), ops.values()))
        try:
            items = np.fromiter(map(index.__getitem__, chain.from_iterable(lists)), np.int32)
        except KeyError as error:
            name = error.args[0]
            op = next(op for op, names in zip(ops, lists, strict=True) if name in names)
            raise _unknown(f"op {op!r}: {field!r} names", kind, name, index) from None
        return Csr.from_lengths(np.fromiter(map(len, lists), np.int32, len(lists)), items)

    alias_of = np.full(len(tensors), -1, np.int32)
    for at, tensor in enumerate(tensors.values()):
        if (base := tensor.alias_of) is not None:
            if base not in tensor_index:
                raise _unknown(f"tensor {tensor.name!r} is an alias of", "tensor", base, tensors)
            alias_of[at] = tensor_index[base]
    for name in outputs:
        if name not in tensor_index:
            raise _unknown("the graph's outputs name", "tensor", name, tensors)
    has_controls = any(map(attrgetter("after"), ops.values()))
    op_index = dict(zip(ops, range(len(ops)), strict=True)) if has_controls else {}
    return Columns(
        op_names=list(ops),
        tensor_names=list(tensors),
        inputs=rows("inputs", tensor_index, "tensor"),
        outputs=rows("outputs", tensor_index, "tensor"),
        after=rows("after", op_index, "op"),
        workspace=column(ops, "workspace", np.int64),
        cost=column(ops, "cost", np.float64),
        size=column(tensors, "size", np.int64),
        alias_of=alias_of,
        persistent=column(tensors, "persistent", bool),
        results=np.fromiter(map(tensor_index.__getitem__, outputs), np.int32),
    )


@in_bulk()
def from_columns(columns: Columns) -> tuple[dict[Hashable, Op], dict[Hashable, Tensor]]:
    """Make the records of a graph that was built from arrays."""
    op_names, names = columns.op_names, columns.tensor_names

    def rows(csr: Csr, names: Sequence[Hashable]) -> Iterable[tuple[Hashable, ...]]:
        flat = tuple(map(names.__getitem__, csr.items.tolist()))
        return (flat[start:end] for start, end in pairwise(csr.ptr.tolist()))

    ops = map(
        Op,
        op_names,
        rows(columns.inputs, names),
        rows(columns.outputs, names),
        rows(columns.after, op_names),
        columns.workspace.tolist(),
        (cost if cost % 1 else int(cost) for cost in columns.cost.tolist()),
    )
    bases = (None if base < 0 else names[base] for base in columns.alias_of.tolist())
    tensors = map(Tensor, names, columns.size.tolist(), bases, columns.persistent.tolist())
    return dict(zip(op_names, ops, strict=True)), dict(zip(names, tensors, strict=True))


def _unknown(who: str, kind: str, name: Hashable, known: Iterable[Hashable]) -> GraphError:
    return GraphError(f"{who} the unknown {kind} {name!r}{suggest(name, known)}")
