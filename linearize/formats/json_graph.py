"""The project's own JSON format."""

import json

from linearize.files import PathLike, read_json, write_atomically
from linearize.graph import Graph


def read(path: PathLike) -> Graph:
    return Graph.from_dict(read_json(path))


def write(graph: Graph, path: PathLike) -> None:
    """One op or tensor a line, so that the file can be read and compared."""
    fields = []
    for field, value in graph.to_dict().items():
        if field in ("tensors", "ops") and value:
            fields.append(f'"{field}": [\n' + ",\n".join(map(json.dumps, value)) + "\n]")
        else:
            fields.append(f'"{field}": {json.dumps(value)}')
    write_atomically(path, "{\n" + ",\n".join(fields) + "\n}\n")
