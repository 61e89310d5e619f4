"""`Graph`: a plain builder of ops and tensors, with no framework behind it."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from linearize._support.showing import Shown
from linearize.errors import GraphError, suggest
from linearize.graph import schema
from linearize.graph.arrays import Arrays, freeze
from linearize.graph.axes import Window, checked_shape
from linearize.graph.columns import Columns, Rows, checked_columns, checked_rows, of_length
from linearize.graph.csr import Ints
from linearize.graph.effects import repeatable
from linearize.graph.records import (
    RARE_FIELDS,
    Kind,
    Op,
    Tensor,
    as_names,
    check_rules,
    checked_bytes,
    checked_cost,
    field_of,
    from_columns,
    in_bulk,
    to_columns,
    with_rare_fields,
)
from linearize.graph.whole_arena import ModelArenas

if TYPE_CHECKING:
    import networkx as nx

_EMPTY = ()  # `add_op` tells its defaults by identity, which is quick


class Graph(Shown):
    """A computation graph. Ops and tensors have separate name spaces; any hashable is a name.

    The order in which ops are added is the *given* order. An op may name tensors and ops that
    are added later: the graph as a whole is checked when it is first used.

    >>> graph = Graph("tiny")
    >>> x = graph.add_tensor("x", 64)
    >>> h = graph.add_op("matmul", [x], size=256)
    >>> view = graph.add_op("transpose", [h], alias_of=h)
    >>> graph.add_output(graph.add_op("sum", [view], size=16, workspace=8))
    >>> graph
    <Graph 'tiny': 3 ops, 4 tensors>

    `unit` is what sizes count: "bytes", or "tensors" where the source gave no sizes. `notes`
    holds a reader's remarks on the sizes, such as that they are estimates. `arenas` is None,
    or for a TFLite model the whole arena that its runtime needs. None of the three is saved.
    """

    def __init__(
        self,
        name: str = "",
        ops: Iterable[Op] = (),
        tensors: Iterable[Tensor] = (),
        outputs: Iterable[Hashable] = (),
    ) -> None:
        self.name = name
        self.unit = "bytes"
        self.notes: list[str] = []
        self.arenas: ModelArenas | None = None
        self._frozen: Arrays | None = None
        self._outputs = dict.fromkeys(as_names(outputs))
        self._records = ({}, {})
        for tensor in tensors:
            self.add_tensor(**tensor._asdict())
        for op in ops:
            self.add_op(**op._asdict())

    @cached_property
    def _records(self) -> tuple[dict[Hashable, Op], dict[Hashable, Tensor]]:
        """Set by the constructor; a graph from columns makes its records only on demand."""
        assert self._frozen is not None
        return from_columns(self._frozen.columns)

    @property
    def _has_records(self) -> bool:
        return "_records" in vars(self)

    @property
    def ops(self) -> Mapping[Hashable, Op]:
        """The ops by name, in the given order; read-only."""
        return MappingProxyType(self._records[0])

    @property
    def tensors(self) -> Mapping[Hashable, Tensor]:
        """The tensors by name; read-only."""
        return MappingProxyType(self._records[1])

    @property
    def outputs(self) -> tuple[Hashable, ...]:
        """The tensors that live to the end."""
        return tuple(self._outputs)

    def add_tensor(
        self,
        name: Hashable,
        size: int | None = None,
        *,
        alias_of: Hashable | None = None,
        persistent: bool = False,
        shape: Iterable[int] | None = None,
        may_alias: Hashable | None = None,
    ) -> Hashable:
        """Add a tensor and return its name. One that no op produces is a graph input."""
        tensor = self._new_tensor(name, size, alias_of, persistent, shape, may_alias)
        self._edit()[1][name] = tensor
        return name

    def add_op(
        self,
        name: Hashable,
        inputs: Iterable[Hashable] = (),
        outputs: Iterable[Hashable] | Mapping[Hashable, int] = (),
        *,
        size: int | None = None,
        alias_of: Hashable | None = None,
        after: Iterable[Hashable] = (),
        workspace: int = 0,
        cost: float = 1,
        type: str = "",
        recomputable: bool = True,
        shape: Iterable[int] | None = None,
        axes: str = "",
        windows: Iterable[Window] | Mapping[str, Any] = (),
        writes: Iterable[Hashable] = (),
        effect: str = "",
        replayable: bool = False,
        overwrites: Iterable[Hashable] = (),
        scope: str = "",
        source: str = "",
    ) -> Hashable:
        """Add an op and return its name.

        `outputs` lists tensors that are added separately, or maps new ones to their sizes.
        `size` or `alias_of` gives the op one new output with the op's own name, and `shape`
        is that output's. `Op` explains the other fields.
        """
        if name in self._records[0]:
            raise _duplicate("op", name)
        new = []
        if isinstance(outputs, Mapping):
            new = [self._new_tensor(tensor, size) for tensor, size in outputs.items()]
        made = as_names(outputs)
        if size is not None or alias_of is not None:
            new.append(self._new_tensor(name, size, alias_of, False, shape))
            made = (name, *made)
        elif shape is not None:
            raise GraphError(f"op {name!r} has a shape but no size; give the shape to its tensor")
        op = Op(
            name,
            as_names(inputs),
            made,
            as_names(after),
            checked_bytes(workspace, "op", name, "workspace"),
            checked_cost(cost, name),
            str(type),
            bool(recomputable),
        )
        plain = axes == effect == scope == source == "" and not replayable
        if not (plain and windows is writes is overwrites is _EMPTY):
            rare = axes, windows, writes, effect, replayable, overwrites, scope, source
            op = with_rare_fields(op, dict(zip(RARE_FIELDS, rare, strict=True)))
        ops, tensors = self._edit()
        ops[name] = op
        for tensor in new:
            tensors[tensor.name] = tensor
        return name

    def add_output(self, *tensors: Hashable) -> None:
        """Keep these tensors live to the end."""
        self._edit()
        self._outputs.update(dict.fromkeys(tensors))

    def add_control_edge(self, before: Hashable, after: Hashable) -> None:
        """Make the op `after` wait for the op `before`. No data passes, so nothing stays live."""
        ops = self._edit()[0]
        for name in (before, after):
            if name not in ops:
                raise GraphError(f"unknown op {name!r}{suggest(name, ops)}")
        if before not in ops[after].after:
            ops[after] = ops[after]._replace(after=(*ops[after].after, before))

    def copy(self) -> "Graph":
        """Return a graph that can be changed without changing this one."""
        other = self.derived((), (), self._outputs)
        if self._has_records:
            other._records = dict(self._records[0]), dict(self._records[1])
        else:
            del other._records
        other._frozen = self._frozen
        return other

    def validate(self) -> None:
        """Raise `GraphError` on a cycle, an unknown name, an alias loop or an overflow."""
        self.frozen()

    @classmethod
    @in_bulk()
    def from_dict(cls, document: Mapping[str, Any]) -> "Graph":
        """Build and check a graph from its JSON object."""
        schema.check_header(document)
        graph = cls(document.get("name", ""), outputs=document.get("outputs", ()))
        graph._records = (
            _by_name(schema.read_ops(document), "op"),
            _by_name(schema.read_tensors(document), "tensor"),
        )
        graph.validate()
        return graph

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object. Names that are not strings are written as text."""
        self.validate()
        return schema.write(self.name, self.column, self._outputs)

    @classmethod
    def from_arrays(
        cls,
        sizes: ArrayLike,
        inputs: Rows,
        *,
        producers: ArrayLike | None = None,
        outputs: ArrayLike = (),
        alias_of: ArrayLike | None = None,
        persistent: ArrayLike | None = None,
        after: Rows | None = None,
        workspaces: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        name: str = "",
        types: Sequence[str] | None = None,
        recomputable: ArrayLike | None = None,
        writes: Rows | None = None,
        effects: Sequence[str] | None = None,
        replayable: ArrayLike | None = None,
        may_alias: ArrayLike | None = None,
        overwrites: Rows | None = None,
        shapes: Sequence[Iterable[int] | None] | None = None,
        axes: Sequence[str] | None = None,
        windows: Sequence[Any] | None = None,
        scopes: Sequence[str] | None = None,
        sources: Sequence[str] | None = None,
    ) -> "Graph":
        """Build and check a graph with no Python object per op. Names are 0, 1, 2, ...

        `inputs` is `(offsets, indices)`: op `i` reads the tensors
        `indices[offsets[i]:offsets[i + 1]]`. `after`, `writes` and `overwrites` have that form too.
        `sizes`, `producers`, `alias_of`, `may_alias`, `persistent` and `shapes` have an entry per
        tensor, with -1 (for a shape, None) for none. The others have an entry per op.
        Without `producers`, op `i` produces tensor `i`.

        >>> Graph.from_arrays([8, 4, 2], ([0, 0, 1, 3], [0, 0, 1]), outputs=[2]).ops[2].inputs
        (0, 1)
        """
        columns = checked_columns(
            sizes, inputs, producers=producers, outputs=outputs, alias_of=alias_of,
            persistent=persistent, after=after, workspaces=workspaces, costs=costs,
            recomputable=recomputable, writes=writes, effects=effects, replayable=replayable,
            may_alias=may_alias,
        )  # fmt: skip
        ops, tensors = len(columns.op_names), len(columns.tensor_names)
        details: dict[str, Any] = {
            field: np.fromiter(map(check, of_length(argument, entries, count), range(count)), "O")
            for field, argument, entries, count, check in (
                ("type", "types", types, ops, lambda label, _: str(label)),
                ("shape", "shapes", shapes, tensors, checked_shape),
                ("axes", "axes", axes, ops, RARE_FIELDS["axes"]),
                ("windows", "windows", windows, ops, RARE_FIELDS["windows"]),
                ("scope", "scopes", scopes, ops, RARE_FIELDS["scope"]),
                ("source", "sources", sources, ops, RARE_FIELDS["source"]),
            )
            if entries is not None
        }
        if overwrites is not None:
            details["overwrites"] = checked_rows("overwrites", overwrites, tensors, ops)
        return cls.of_columns(name, replace(columns, details=details))

    @classmethod
    def of_columns(cls, name: str, columns: Columns) -> "Graph":
        """A graph from columns with checked entries. It makes its records only on demand."""
        outputs = map(columns.tensor_names.__getitem__, columns.results.tolist())
        graph = cls(name, outputs=outputs)
        graph._frozen = freeze(columns)
        del graph._records
        if columns.details.keys() & {"axes", "windows", "overwrites"}:
            check_rules(graph.ops.values(), graph.tensors)
        return graph

    def to_networkx(self) -> "nx.DiGraph":
        """Return the ops as a `DiGraph`, with the attributes that are read back from one.

        A node's `size` is the bytes that its op allocates. A `DiGraph` has one tensor per op,
        so graph inputs, aliases and separate outputs of one op are not represented.
        """
        import networkx as nx

        arrays = self.frozen()
        made = arrays.producer >= 0
        size = np.zeros(arrays.op_count, np.int64)
        np.add.at(size, arrays.producer[made], arrays.size[made])
        maker = {tensor: op.name for op in self.ops.values() for tensor in op.outputs}
        dag = nx.DiGraph(name=self.name)
        facts = zip(self.ops.values(), size.tolist(), repeatable(arrays.columns), strict=True)
        for op, allocated, recomputable in facts:
            dag.add_node(
                op.name,
                size=allocated,
                output=any(tensor in self._outputs for tensor in op.outputs),
                workspace=op.workspace,
                cost=op.cost,
                type=op.type,
                recomputable=bool(recomputable),
            )
        for op in self.ops.values():
            dag.add_edges_from((maker[t], op.name) for t in op.inputs if t in maker)
        ends = map(arrays.op_names, (arrays.after.items, arrays.after.rows()))
        controls = [edge for edge in zip(*ends, strict=True) if not dag.has_edge(*edge)]
        dag.add_edges_from(controls, control=True)
        return dag

    def __len__(self) -> int:
        return len(self.ops) if self._frozen is None else self._frozen.op_count

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Graph):
            return NotImplemented
        return (
            list(self.ops.values()) == list(other.ops.values())
            and self.tensors == other.tensors
            and self._outputs == other._outputs
        )

    def __repr__(self) -> str:
        tensors = self.tensors if self._frozen is None else self._frozen.columns.tensor_names
        name = f" {self.name!r}" if self.name else ""
        return f"<Graph{name}: {len(self):,} ops, {len(tensors):,} tensors>"

    def frozen(self) -> Arrays:
        """Return the checked array form on which all solvers work, kept until the next change.

        This, `of_columns` and the methods below serve the package's own layers, and may change
        in any release.
        """
        if self._frozen is None:
            ops, tensors = self._records
            columns = to_columns(ops, tensors, self._outputs)
            check_rules(ops.values(), tensors)
            self._frozen = freeze(columns)
        return self._frozen

    def derived(
        self, ops: Iterable[Op], tensors: Iterable[Tensor], outputs: Iterable[Hashable]
    ) -> "Graph":
        """A graph with this one's name, unit and notes, from records with checked fields."""
        graph = Graph(self.name, outputs=outputs)
        graph.unit, graph.notes, graph.arenas = self.unit, list(self.notes), self.arenas
        graph._records = (_by_name(ops, "op"), _by_name(tensors, "tensor"))
        return graph

    def listed(self, order: Ints) -> "Graph":
        """A copy whose ops are listed in a valid order of their numbers."""
        if (order[1:] > order[:-1]).all():
            return self.copy()
        if self._has_records:
            ops = map(list(self.ops.values()).__getitem__, order.tolist())
            return self.derived(ops, self.tensors.values(), self._outputs)
        graph = self.copy()
        graph._frozen = freeze(self.frozen().columns.listed(order))
        return graph

    def column(self, kind: Kind, field: str) -> Sequence[Any]:
        """One field of every op or of every tensor, without making the records for it."""
        if self._has_records:
            return list(map(attrgetter(field), self._records[kind is Tensor].values()))
        return field_of(self.frozen().columns, kind, field)

    def _edit(self) -> tuple[dict[Hashable, Op], dict[Hashable, Tensor]]:
        records = self._records
        self._frozen = None
        return records

    def _new_tensor(
        self,
        name: Hashable,
        size: int | None,
        alias_of: Hashable | None = None,
        persistent: bool = False,
        shape: Any = None,
        may_alias: Hashable | None = None,
    ) -> Tensor:
        if name in self._records[1]:
            raise _duplicate("tensor", name)
        if size is None and alias_of is None:
            raise GraphError(f"tensor {name!r} needs a size or an alias_of")
        size = checked_bytes(0 if size is None else size, "tensor", name, "size")
        shape = shape if shape is None else checked_shape(shape, name)
        return Tensor(name, size, alias_of, bool(persistent), shape, may_alias)


def _by_name(records: Iterable[Any], kind: str) -> dict[Hashable, Any]:
    table: dict[Hashable, Any] = {}
    for record in records:
        if record.name in table:
            raise _duplicate(kind, record.name)
        table[record.name] = record
    return table


def _duplicate(kind: str, name: Hashable) -> GraphError:
    return GraphError(f"duplicate {kind} name {name!r}; each {kind} needs its own")
