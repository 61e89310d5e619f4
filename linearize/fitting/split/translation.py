"""From a graph to steps, and from the steps with their cuts back to a graph."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from linearize.fitting.means import Origin, Origins, Rewrite
from linearize.fitting.split.lowering import Lowering
from linearize.fitting.split.steps import Role, Step, Stretch, Value
from linearize.graph import Graph, effects
from linearize.graph.axes import Shape, Terms, terms_of
from linearize.graph.csr import Ints
from linearize.graph.records import Op, Tensor, labels


class Box(NamedTuple):
    """Where a new tensor lies within its origin. A summand, or a running total, covers all."""

    start: Shape
    shape: Shape


def to_stretch(graph: Graph, order: Ints) -> Stretch:
    """Return the graph's ops as steps, in this order."""
    arrays, ops, tensors = graph.frozen(), list(graph.ops.values()), list(graph.tensors.values())
    roots = dict(zip(graph.tensors, map(tensors.__getitem__, arrays.tensor_root), strict=True))
    values = {tensor.name: _value(tensor, roots[tensor.name]) for tensor in tensors}
    maker = {tensor: op.name for op in ops for tensor in op.outputs}
    pinned, waits = _pinned(graph), [set(op.after) for op in ops]
    for before, after in zip(arrays.preds.items, arrays.preds.rows(), strict=True):
        if all(maker.get(name) != ops[before].name for name in ops[after].inputs):
            waits[after].add(ops[before].name)
    for before, after in zip(*arrays.write_hazards()[:2], strict=True):
        waits[after].add(ops[before].name)
    steps = []
    for at in order.tolist():
        op = ops[at]
        bases = [_base(graph, op, name, roots) for name in op.outputs]
        step = Step(
            op,
            Role.WHOLE,
            [values[name] for name in op.inputs],
            [values[name] for name in op.outputs],
            [None if base is None else values[base] for base in bases],
            windows=op.windows,
            workspace=op.workspace,
            cost=op.cost,
            waits=frozenset(waits[at]),
        )
        # Parts overlap and run in another order, which only an op without effects cannot notice.
        is_pure = op.recomputable and not op.writes and not op.effect
        has_bases = all(base is None or base in op.inputs for base in bases)
        if op.axes and is_pure and has_bases and pinned.isdisjoint(op.outputs):
            step.terms = _usable_terms(step)
        steps.append(step)
    owners = {values[name]: values[root.name] for name, root in roots.items() if name not in maker}
    return Stretch(steps, map(values.__getitem__, graph.outputs), owners)


def to_graph(source: Graph, steps: Sequence[Step], lowering: Lowering) -> Rewrite:
    """Return the graph whose given order is these steps. Whatever is not cut keeps its name.

    A new op's origin records its `Role`, and a new tensor's its `Box`.
    """
    name_op, name_tensor = _Namer(source.ops), _Namer(source.tensors)
    op_origins, tensor_origins = dict[Hashable, Origin](), dict[Hashable, Origin]()
    made = {value.origin for step in steps for value in step.outputs if value.start is None}
    gone = {name for op in source.ops.values() for name in op.outputs} - made
    tensors = {
        name: tensor._replace(may_alias=None) if tensor.may_alias in gone else tensor
        for name, tensor in source.tensors.items()
        if name not in gone
    }
    names = dict[Value, Hashable]()
    ops, runs, counts = [], dict[Hashable, list[Hashable]](), Counter[tuple[Hashable, Role]]()

    def name_of(value: Value) -> Hashable:
        return value.origin if value.start is None else names[value]

    for step in steps:
        given = step.op
        after = tuple(name for before in given.after for name in runs[before])
        if step.role is Role.WHOLE:
            ops.append(given._replace(after=after))
            runs[given.name] = [given.name]
            continue
        for value, base in zip(step.outputs, step.bases, strict=True):
            if value.start is not None:
                names[value] = name_tensor(value.origin, _subscript(value, source))
                tensor_origins[names[value]] = Origin(
                    value.origin, (Box(value.start, value.shape),)
                )
            name, alias_of = name_of(value), base and name_of(base)
            tensors[name] = Tensor(name, 0 if base else value.size, alias_of, False, value.shape)
        counts[given.name, step.role] += 1
        number = counts[given.name, step.role]
        name = name_op(given.name, f"/{step.role.value}{number}")
        op_origins[name] = Origin(given.name, (step.role,))
        runs.setdefault(given.name, []).append(name)
        inputs, is_part = tuple(map(name_of, step.inputs)), step.role is Role.PART
        in_place = step.accumulates or step.role in (Role.PLACE, Role.ADD)
        pairs = zip(given.inputs, inputs, strict=False) if is_part and not in_place else ()
        op = Op(
            name,
            inputs,
            tuple(map(name_of, step.outputs)),
            after,
            step.workspace,
            # An op's first part is started in its place.
            step.cost if is_part and number == 1 else lowering.cost(step),
            given.type if is_part else step.role.value,
            axes=_axes(step.terms),
            windows=step.windows if step.terms else (),
            writes=tuple(name_of(base) for base in step.bases if base and in_place),
            scope=given.scope,
            source=given.source,
            overwrites=tuple(new for old, new in pairs if old in given.overwrites),
        )
        ops.append(op)
    graph = source.derived(ops, tensors.values(), source.outputs)
    return Rewrite(graph, None, op_origins, tensor_origins)


def cuts_of(op_origins: Origins) -> dict[Hashable, int]:
    """Return the number of parts of each op that was cut."""
    parts = (op for op, steps in op_origins.values() if all(step is Role.PART for step in steps))
    return dict(Counter(parts))


def _pinned(graph: Graph) -> set[Hashable]:
    """Return the tensors that must be made as they are.

    Those are the persistent ones, and views of whatever is written: joined from parts, such a
    view would be a copy, which a write no longer reaches.
    """
    arrays = graph.frozen()
    columns, root = arrays.columns, arrays.tensor_root
    hinted = effects.lasting_writes(columns, root, arrays.tensor_producer)[1]
    place = effects.places(columns, root)
    shares = (columns.alias_of >= 0) | (place != root) | np.isin(root, place[place != root])
    written = np.isin(place, place[np.append(hinted, columns.writes.items)])
    return {
        columns.tensor_names[at]
        for at in np.flatnonzero(shares & written | columns.persistent).tolist()
    }


def _value(tensor: Tensor, root: Tensor) -> Value:
    """A view that gets a storage of its own has the bytes per element of the one that it had."""
    size = root.size
    if tensor is not root and tensor.shape is not None and root.shape is not None:
        size = -(-size * prod(tensor.shape) // max(prod(root.shape), 1))
    return Value(tensor.name, tensor.shape or (), size, root.persistent)


def _base(graph: Graph, op: Op, output: Hashable, roots: dict[Hashable, Tensor]) -> Hashable | None:
    """Return the tensor whose storage an output shares: one of the op's inputs, if possible."""
    base = graph.tensors[output].alias_of
    if base is None or base in op.inputs:
        return base
    return next((name for name in op.inputs if roots[name] is roots[output]), roots[output].name)


def _usable_terms(step: Step) -> Terms | None:
    """Return the op's terms, unless a window has inputs, or outputs, of different lengths."""
    terms = terms_of(step.op.axes)
    for window in step.windows:
        for values, side in zip((step.inputs, step.outputs), terms, strict=True):
            pairs = zip(values, side, strict=False)
            if len({v.shape[t.index(window.label)] for v, t in pairs if window.label in t}) > 1:
                return None
    return terms


def _axes(terms: Terms | None) -> str:
    return "->".join(",".join(term or "*" for term in side) for side in terms or ())


def _subscript(value: Value, source: Graph) -> str:
    """Return a box as NumPy would index it: `[:,0:8]`."""
    whole = source.tensors[value.origin].shape or value.shape
    spans = zip(value.start or (), value.shape, whole, strict=True)
    return (
        f"[{','.join(':' if (at, n) == (0, full) else f'{at}:{at + n}' for at, n, full in spans)}]"
    )


class _Namer:
    """Makes names from a given name's text and a suffix, unlike all names so far."""

    def __init__(self, given: Iterable[Hashable]) -> None:
        self._texts = labels(given)
        self._taken, self._clashes = set(self._texts.values()), Counter[str]()

    def __call__(self, origin: Hashable, suffix: str) -> str:
        name = base = self._texts[origin] + suffix
        while name in self._taken:
            self._clashes[base] += 1
            name = f"{base}#{self._clashes[base] + 1}"
        self._taken.add(name)
        return name
