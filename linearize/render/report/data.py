"""What the page's script needs, as columns of JSON."""

import json
from typing import Any

from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import profile_of, resolve_order, spans_of
from linearize.graph.records import labels
from linearize.search import Schedule
from linearize.search.history import History


def page_data(result: Schedule, peak_step: int, history: History | None) -> str:
    """Return JSON that is safe inside a script element. It grows with ops plus storages."""
    graph = result.graph
    arrays = graph.frozen()
    types: dict[str, int] = {}
    op_types = [types.setdefault(op.type, len(types)) for op in graph.ops.values()]
    tensor_labels = list(labels(arrays.columns.tensor_names).values())
    workers = [] if history is None else [history.points(worker) for worker in history.workers]
    data = {
        "unit": graph.unit,
        "bound": result.lower_bound,
        "peakStep": peak_step,
        "types": list(types),
        "ops": {
            "name": list(labels(graph.ops).values()),
            "type": op_types,
            "workspace": arrays.workspace.tolist(),
        },
        "tensors": {
            "name": [tensor_labels[tensor] for tensor in arrays.root.tolist()],
            "size": arrays.size.tolist(),
            "producer": arrays.producer.tolist(),
        },
        "orders": {
            "given": _order(arrays, arrays.given),
            "scheduled": _order(arrays, resolve_order(arrays, result.order)),
        },
        "workers": [
            {field: [getattr(p, field) for p in points] for field in ("seconds", "peak", "bound")}
            for points in workers
        ],
    }
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _order(arrays: Arrays, ops: Ints) -> dict[str, Any]:
    first, last = spans_of(arrays, ops)
    columns = {"ops": ops, "profile": profile_of(arrays, ops), "first": first, "last": last}
    return {name: column.tolist() for name, column in columns.items()}
