"""A graph as nodes and edges with one tensor per op, and a warning about what that loses."""

import warnings
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING

from linearize._support.files import PathLike
from linearize._support.units import format_size
from linearize.graph import Graph
from linearize.graph.memory import peak_memory
from linearize.graph.records import labels
from linearize.graph.sources import as_graph

if TYPE_CHECKING:
    import networkx as nx

_DEFAULTS = {"type": "", "workspace": 0, "cost": 1, "recomputable": True}


def to_digraph(graph: Graph, path: PathLike, without: Collection[str] = ()) -> "nx.DiGraph":
    """Return the `DiGraph` to write to `path`, whose format lacks the attributes `without`.

    Nodes are text, and attributes are left out where a reader would assume their values.
    """
    import networkx as nx

    dag = nx.relabel_nodes(graph.to_networkx(), labels(graph.ops))
    lost = _lost_tensors(graph)
    counts_tensors = graph.unit != "bytes" and all(s == 1 for _, s in dag.nodes(data="size"))
    for node, data in dag.nodes(data=True):
        unread = all(edge.get("control") for edge in dag[node].values())
        for field, default in {**_DEFAULTS, "output": unread}.items():
            if data[field] == default:
                del data[field]
            elif field in without:
                lost[f"the {field!r} of ops"] += 1
                del data[field]
        if unread and data.get("output") is False and "unread" in without:
            lost["tensors that are freed unread"] += 1
            del data["output"]
        if counts_tensors:
            del data["size"]
    if lost := +lost:
        before, after = peak_memory(graph), peak_memory(as_graph(dag))
        effect = "stays" if before == after else f"goes from {format_size(before, graph.unit)} to"
        listed = ", ".join(f"{what} ({count:,})" for what, count in lost.items())
        warnings.warn(
            f"{path}: this format cannot hold {listed}. The given order's peak {effect} "
            f"{format_size(after, graph.unit)}; a .json file keeps everything",
            stacklevel=4,
        )
    return dag


def _lost_tensors(graph: Graph) -> Counter[str]:
    arrays = graph.frozen()
    columns = arrays.columns
    return Counter(
        {
            "graph inputs": int((arrays.producer < 0).sum()),
            "persistent tensors": int(columns.persistent.sum()),
            "aliases": int((columns.alias_of >= 0).sum()),
            "ops with several outputs": int((columns.outputs.lengths() > 1).sum()),
            "shapes": sum(tensor.shape is not None for tensor in graph.tensors.values()),
            "axes and windows": sum(bool(op.axes) for op in graph.ops.values()),
            "overwrites": sum(bool(op.overwrites) for op in graph.ops.values()),
            "scopes and sources": sum(bool(op.scope or op.source) for op in graph.ops.values()),
            "tensor names": sum(
                len(op.outputs) == 1 and op.outputs[0] != op.name for op in graph.ops.values()
            ),
        }
    )
