"""Reading a checkpoint file: a search's state, with its graph and with ops named, not numbered."""

import os
from typing import Any, NamedTuple

from linearize._support.files import PathLike, read_json
from linearize.errors import GraphError
from linearize.graph import Graph
from linearize.graph.memory import peak_of
from linearize.search.checkpoint import state
from linearize.search.checkpoint.state import CheckpointError, Snapshot, StateCodec, damaged
from linearize.search.history import History
from linearize.search.result import Schedule


class Saved(NamedTuple):
    """What a checkpoint holds. `schedule.graph` is its graph."""

    schedule: Schedule
    history: History


def read_checkpoint(path: PathLike) -> Saved:
    """Check a checkpoint and return its content. It takes no lock and writes nothing."""
    graph, (best, search) = read_with_graph(path)
    arrays, history = graph.frozen(), History()
    if search is not None:
        history.load_state_dict(search["history"])
    given_peak = peak_of(arrays, arrays.given)
    schedule = Schedule(arrays.op_names(best.order), best.peak, best.bound, given_peak, graph)
    return Saved(schedule, history)


def read_with_graph(path: PathLike) -> tuple[Graph, Snapshot]:
    """Return the graph in a checkpoint, and the snapshot that goes with it."""
    document, _ = read_document(path, os.fspath(path))
    try:
        graph = Graph.from_dict(document["graph"])
    except GraphError as error:
        raise damaged(path, error) from None
    if isinstance(document.get("unit"), str):
        graph.unit = document["unit"]
    codec = StateCodec(graph.frozen())
    if document.get("fingerprint") != codec.fingerprint:
        raise damaged(path, "its graph has been changed since it was written")
    return graph, codec.decode(document, os.fspath(path))


def read_document(path: PathLike, source: str) -> tuple[dict[str, Any], list[str]]:
    """Return the document, with op numbers for its order, and the labels of its ops."""
    try:
        document = read_json(path)
    except GraphError as error:
        raise CheckpointError(f"cannot read the checkpoint {error}") from None
    except OSError as error:
        raise failed("read", source, error) from error
    state.check_header(document, source)
    try:
        labels = [op["name"] for op in document["graph"]["ops"]]
        number = dict(zip(labels, range(len(labels)), strict=True))
        document["order"] = [number[label] for label in document["order"]]
    except (KeyError, TypeError):
        raise damaged(source, "it needs a 'graph', and an 'order' that names its ops") from None
    return document, labels


def failed(verb: str, path: str, error: OSError) -> CheckpointError:
    return CheckpointError(f"cannot {verb} the checkpoint {path}: {error.strerror or error}")
