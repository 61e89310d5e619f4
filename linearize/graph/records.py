"""`Op` and `Tensor`, the checks on their fields, and their translation to and from columns."""

import gc
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count, repeat
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from linearize.errors import GraphError, suggest
from linearize.graph.axes import Shape, Window, check_rule, checked_axes, checked_windows
from linearize.graph.columns import EFFECTS, MAX_TOTAL_BYTES, Columns, checked_effect
from linearize.graph.csr import Csr, Ints

_NUMBERS = (int, float, np.integer, np.floating)


class Tensor(NamedTuple):
    """A value. It owns `size` bytes, or shares the storage of the tensor `alias_of`.

    `may_alias` names a tensor whose storage is the same in some runs. Both count towards the
    peak, and a write to either is a write to both.
    """

    name: Hashable
    size: int = 0
    alias_of: Hashable | None = None
    persistent: bool = False
    shape: Shape | None = None
    may_alias: Hashable | None = None


class Op(NamedTuple):
    """A computation. `inputs` and `outputs` name tensors, and `after` ops that must run first.

    `axes` and `windows` say how it may be cut into parts; see `linearize.graph.axes`. `writes`,
    `effect` and `replayable` say what it does besides making its outputs; see
    `linearize.graph.effects`. `overwrites` lists the inputs whose storage its first output may
    take, if the op is their last reader. `scope` is the module or name scope that the op belongs
    to, such as "encoder.layers.3", and `source` the line that made it, such as "model.py:123".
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
    writes: tuple[Hashable, ...] = ()
    effect: str = ""
    replayable: bool = False
    overwrites: tuple[Hashable, ...] = ()
    scope: str = ""
    source: str = ""


Kind = type[Op] | type[Tensor]


def as_names(names: Iterable[Hashable]) -> tuple[Hashable, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


# The fields of `Op` that few ops set, each with the function that checks it for an op's name.
RARE_FIELDS: dict[str, Callable[[Any, Hashable], Any]] = {
    "axes": checked_axes,
    "windows": checked_windows,
    "writes": lambda names, _: as_names(names),
    "effect": checked_effect,
    "replayable": lambda flag, _: bool(flag),
    "overwrites": lambda names, _: as_names(names),
    "scope": lambda text, _: str(text),
    "source": lambda text, _: str(text),
}


def with_rare_fields(op: Op, given: Mapping[str, Any]) -> Op:
    """Return the op with those of `RARE_FIELDS` that `given` has, checked."""
    checks = RARE_FIELDS.items()
    return op._replace(**{f: check(given[f], op.name) for f, check in checks if f in given})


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
    """Raise unless each op's axes, windows and `overwrites` suit its tensors."""
    for op in ops:
        if op.axes or op.windows:
            sides = ([tensors[name].shape for name in side] for side in (op.inputs, op.outputs))
            check_rule(op.name, op.axes, op.windows, *sides)
        for name in op.overwrites:
            if name not in op.inputs:
                raise GraphError(f"op {op.name!r} overwrites {name!r}, which is not its input")


def all_strings(names: Iterable[Hashable]) -> bool:
    return {*map(type, names)} <= {str}


def texts_of(names: Sequence[Hashable]) -> Sequence[Any]:
    """Return the text that `labels` gives each of these distinct names, by position."""
    return names if all_strings(names) else list(labels(names).values())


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
    tensor_index = dict(zip(tensors, count()))

    def column(records: Mapping[Hashable, Any], field: str, dtype: type) -> Ints:
        return np.fromiter(map(attrgetter(field), records.values()), dtype, len(records))

    def rows(field: str, known: Mapping[Hashable, Any], kind: str) -> Csr:
        lists = list(map(attrgetter(field), ops.values()))
        if not any(lists):
            return Csr(np.zeros(len(ops) + 1, np.int32), np.zeros(0, np.int32))
        index = tensor_index if known is tensors else dict(zip(ops, count()))
        try:
            items = np.fromiter(map(index.__getitem__, chain.from_iterable(lists)), np.int32)
        except KeyError as error:
            name = error.args[0]
            op = next(op for op, names in zip(ops, lists, strict=True) if name in names)
            raise _unknown(f"op {op!r}: {field!r} names", kind, name, index) from None
        return Csr.from_lengths(np.fromiter(map(len, lists), np.int32, len(lists)), items)

    def links(field: str, verb: str) -> Ints:
        linked = np.full(len(tensors), -1, np.int32)
        for at, other in enumerate(map(attrgetter(field), tensors.values())):
            if other is not None:
                if other not in tensor_index:
                    raise _unknown(f"tensor {list(tensors)[at]!r} {verb}", "tensor", other, tensors)
                linked[at] = tensor_index[other]
        return linked

    for name in outputs:
        if name not in tensor_index:
            raise _unknown("the graph's outputs name", "tensor", name, tensors)
    effects = map(EFFECTS.index, map(attrgetter("effect"), ops.values()))
    return Columns(
        op_names=list(ops),
        tensor_names=list(tensors),
        inputs=rows("inputs", tensors, "tensor"),
        outputs=rows("outputs", tensors, "tensor"),
        after=rows("after", ops, "op"),
        writes=rows("writes", tensors, "tensor"),
        workspace=column(ops, "workspace", np.int64),
        cost=column(ops, "cost", np.float64),
        recomputable=column(ops, "recomputable", bool),
        replayable=column(ops, "replayable", bool),
        effect=np.fromiter(effects, np.int8, len(ops)),
        size=column(tensors, "size", np.int64),
        alias_of=links("alias_of", "is an alias of"),
        may_alias=links("may_alias", "may alias"),
        persistent=column(tensors, "persistent", bool),
        results=np.fromiter(map(tensor_index.__getitem__, outputs), np.int32),
    )


@in_bulk()
def from_columns(columns: Columns) -> tuple[dict[Hashable, Op], dict[Hashable, Tensor]]:
    """Make the records of a graph that has only columns so far."""

    def records(kind: Kind) -> dict[Hashable, Any]:
        fields = [field_of(columns, kind, field) for field in kind._fields]
        rows = zip(*fields, strict=True)
        return dict(zip(fields[0], map(tuple.__new__, repeat(kind), rows), strict=True))

    return records(Op), records(Tensor)


def field_of(columns: Columns, kind: Kind, field: str) -> Sequence[Any]:
    """Return what each op's or each tensor's record would hold in one field."""
    names = columns.op_names if kind is Op else columns.tensor_names
    if field == "name":
        return names
    column = columns.details.get(field, getattr(columns, field, None))
    if column is None or (isinstance(column, Csr) and not len(column.items)):
        return [kind._field_defaults[field]] * len(names)
    if isinstance(column, Csr):
        return column.tuples(columns.op_names if field == "after" else columns.tensor_names)
    values = column.tolist()
    if field in ("alias_of", "may_alias"):
        return [None if at < 0 else columns.tensor_names[at] for at in values]
    if field == "cost" and column.dtype != object:
        return [cost if cost % 1 else int(cost) for cost in values]
    return list(map(EFFECTS.__getitem__, values)) if field == "effect" else values


def _unknown(who: str, kind: str, name: Hashable, known: Iterable[Hashable]) -> GraphError:
    return GraphError(f"{who} the unknown {kind} {name!r}{suggest(name, known)}")
