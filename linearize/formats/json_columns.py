"""The project's graph file read straight into columns, with no Python object for an op.

A kernel finds the cells, `json` decodes each distinct value once, and the schema's own checks see
each of those once. This reader only accepts: for any other text it returns None, and
`Graph.from_dict` names the entry that is wrong.
"""

import codecs
import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from linearize._kernels.json_cells import STRING, STRINGS, VALUE, CellScanner
from linearize.graph import Graph, schema
from linearize.graph.axes import checked_shape
from linearize.graph.columns import EFFECTS, Columns, checked_effect
from linearize.graph.csr import Csr, Ints
from linearize.graph.records import RARE_FIELDS, Op, Tensor, checked_bytes, checked_cost

_TABLES = schema.GRAPH_FIELDS, schema.TENSOR_FIELDS, schema.OP_FIELDS
_KINDS = {str: STRING, schema.NAMES: STRINGS, "tensors": 1, "ops": 2}
_LAYOUT = [
    [(f'"{key}"'.encode(), _KINDS.get(key, _KINDS.get(kind, VALUE))) for key, kind in table.items()]
    for table in _TABLES
]


def read(text: bytes) -> Graph | None:
    """Return the graph, or None unless every entry and every name in the text is sound."""
    scanner = CellScanner(_LAYOUT)
    if not scanner.scan(text.removeprefix(codecs.BOM_UTF8)):
        return None
    try:
        top, tensors, ops = _tables(scanner)
        schema.check_header({key: top.header(key) for key in top.cells})
        columns = _columns(top, tensors, ops)
    except (ValueError, RecursionError):
        return None
    return Graph.of_columns(top.header("name") if "name" in top.cells else "", columns)


class _Table:
    """The cells of one list of objects. A *symbol* is a position in `values`."""

    def __init__(self, scanner: CellScanner, number: int, values: Ints, same: Ints) -> None:
        self.count, self.values, self._kinds = scanner.count(number), values, _TABLES[number]
        found = ((key, scanner.cells(number, at)) for at, key in enumerate(self._kinds))
        self.cells = {key: (cells[0], same[cells[1]]) for key, cells in found if cells}

    def __getitem__(self, key: str) -> tuple[Ints, Ints]:
        return self.cells.get(key, (np.empty(0, np.int32),) * 2)

    def header(self, key: str) -> Any:
        return [] if self._kinds[key] in (list, schema.NAMES) else self.values[self[key][1][0]]

    def index(self) -> Ints:
        """Return the row that each symbol names, or -1."""
        rows, symbols = self["name"]
        index = np.full(len(self.values), -1, np.int32)
        index[symbols] = rows
        _require((index >= 0).sum() == self.count)
        return index

    def column(self, key: str, default: Any, dtype: Any, check: Callable[[Any], Any]) -> Ints:
        column, (rows, symbols) = np.empty(self.count, dtype), self[key]
        column.fill(default)
        if len(rows):
            used = np.flatnonzero(np.bincount(symbols))
            kind, values = self._kinds[key], self.values[used].tolist()
            _require(kind is None or {*map(type, values)} == {kind})
            checked = np.fromiter(map(check, values), dtype, len(used))
            rank = np.empty(used[-1] + 1, np.int32)
            rank[used] = np.arange(len(used))
            column[rows] = checked[rank[symbols]]
        return column

    def lists(self, key: str, index: Ints) -> Csr:
        rows, symbols = self[key]
        _require((items := index[symbols]).min(initial=0) >= 0)
        return Csr.from_lengths(np.bincount(rows, minlength=self.count), items)

    def links(self, key: str, index: Ints) -> Ints:
        linked = np.full(self.count, -1, np.int32)
        linked[self[key][0]] = self.lists(key, index).items
        return linked

    def details(self, checks: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
        return {
            key: self.column(key, defaults[key], object, lambda v, check=check: check(v, ""))  # type: ignore[misc]
            for key, check in checks.items()
            if key in self.cells
        }


def _tables(scanner: CellScanner) -> list[_Table]:
    text = scanner.distinct().decode()
    values = json.loads(text, object_pairs_hook=_without_repeats)
    same = np.arange(len(values), dtype=np.int32)
    if "\\" in text:  # two texts may spell one name
        first: dict[str, int] = {}
        same[:] = [first.setdefault(v, at) if type(v) is str else at for at, v in enumerate(values)]
    values = np.fromiter(values, object, len(values))
    return [_Table(scanner, number, values, same) for number in range(len(_TABLES))]


def _columns(top: _Table, tensors: _Table, ops: _Table) -> Columns:
    tensor_index, op_index = tensors.index(), ops.index()
    size = tensors.column("size", -1, np.int64, _bytes)
    alias_of = tensors.links("alias_of", tensor_index)
    _require(((size >= 0) | (alias_of >= 0)).all())
    checks = {"cost": checked_cost, "type": lambda text, _: text}
    checks |= {key: RARE_FIELDS[key] for key in ("axes", "windows", "scope", "source")}
    details = ops.details(checks, Op._field_defaults)
    details |= tensors.details({"shape": checked_shape}, Tensor._field_defaults)
    if "overwrites" in ops.cells:
        details["overwrites"] = ops.lists("overwrites", tensor_index)
    return Columns(
        op_names=ops.values[ops["name"][1]].tolist(),
        tensor_names=tensors.values[tensors["name"][1]].tolist(),
        inputs=ops.lists("inputs", tensor_index),
        outputs=ops.lists("outputs", tensor_index),
        after=ops.lists("after", op_index),
        writes=ops.lists("writes", tensor_index),
        workspace=ops.column("workspace", 0, np.int64, _bytes),
        cost=details["cost"].astype(float) if "cost" in details else np.ones(ops.count),
        recomputable=ops.column("recomputable", True, bool, bool),
        replayable=ops.column("replayable", False, bool, bool),
        effect=ops.column("effect", 0, np.int8, lambda v: EFFECTS.index(checked_effect(v, ""))),
        size=np.maximum(size, 0),
        alias_of=alias_of,
        may_alias=tensors.links("may_alias", tensor_index),
        persistent=tensors.column("persistent", False, bool, bool),
        results=top.lists("outputs", tensor_index).items,
        details=details,
    )


def _bytes(value: Any) -> int:
    return checked_bytes(value, "", "", "")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    _require(len(entry := dict(pairs)) == len(pairs))
    return entry


def _require(sound: Any) -> None:
    if not sound:
        raise ValueError
