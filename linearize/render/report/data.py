"""What the page's script needs, as columns of JSON."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import profile_of, resolve_order, spans_of
from linearize.render.names import Names, folded, scope_in
from linearize.search import Schedule
from linearize.search.history import History


def page_data(result: Schedule, history: History | None, with_given: bool) -> str:
    """Return JSON that is safe inside a script element. It grows with ops, tensors and edges.

    Types, scopes and sources are positions in `texts`, whose first entry is empty.
    """
    graph = result.graph
    arrays, names, ops = graph.frozen(), Names(graph), graph.ops.values()
    columns, texts = arrays.columns, {"": 0}

    def numbered(column: Iterable[str]) -> list[int]:
        return [texts.setdefault(text, len(texts)) for text in column]

    op_scopes, tensor_names = list(map(names.scope, ops)), list(map(names.tensor, graph.tensors))
    scopes = _tensor_scopes(arrays, op_scopes, tensor_names)
    folded_scopes = {scope: folded(scope) for scope in {*scopes}}
    orders = {"scheduled": resolve_order(arrays, result.order)}
    if with_given and not np.array_equal(orders["scheduled"], arrays.given):
        orders["given"] = arrays.given
    workers = [] if history is None else [history.points(worker) for worker in history.workers]
    data = {
        "unit": graph.unit,
        "bound": result.lower_bound,
        "ops": {
            "name": list(map(names.op, graph.ops)),
            "type": numbered(op.type for op in ops),
            "scope": numbered(op_scopes),
            "source": numbered(op.source for op in ops),
            "workspace": arrays.workspace.tolist(),
            "inputCount": columns.inputs.lengths().tolist(),
        },
        "inputs": columns.inputs.items.tolist(),
        "tensors": {
            "name": tensor_names,
            "size": columns.size.tolist(),
            "root": arrays.tensor_root.tolist(),
            "producer": arrays.tensor_producer.tolist(),
            "scope": numbered(scopes),
            "foldedScope": numbered(map(folded_scopes.__getitem__, scopes)),
        },
        "storages": arrays.root.tolist(),
        "persistent": np.flatnonzero(columns.persistent & (columns.alias_of < 0)).tolist(),
        "orders": {name: _order(arrays, order) for name, order in orders.items()},
        "workers": [
            {field: [getattr(p, field) for p in points] for field in ("seconds", "peak", "bound")}
            for points in workers
        ],
        "texts": list(texts),
    }
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _tensor_scopes(arrays: Arrays, op_scopes: list[str], names: list[str]) -> list[str]:
    """A tensor has its producer's scope, or its first reader's, or the one in its name."""
    inputs, reader = arrays.columns.inputs, np.full(len(names), -1)
    reader[inputs.items[::-1]] = inputs.rows()[::-1]
    facts = zip(names, arrays.tensor_producer.tolist(), reader.tolist(), strict=True)
    return [
        op_scopes[maker] if maker >= 0 else (op_scopes[op] if op >= 0 else "") or scope_in(name)
        for name, maker, op in facts
    ]


def _order(arrays: Arrays, ops: Ints) -> dict[str, Any]:
    first, last = spans_of(arrays, ops)
    columns = {"ops": ops, "profile": profile_of(arrays, ops), "first": first, "last": last}
    return {name: column.tolist() for name, column in columns.items()}
