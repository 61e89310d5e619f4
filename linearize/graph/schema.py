"""The graph file's JSON object, read into records and written from them.

Version 2 only adds fields. A graph that uses none of them is written as version 1, so that
earlier releases still read it.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any

from linearize.errors import GraphError, suggest
from linearize.graph.axes import checked_shape
from linearize.graph.records import (
    RARE_FIELDS,
    Kind,
    Op,
    Tensor,
    all_strings,
    checked_bytes,
    checked_cost,
    in_bulk,
    labels,
    with_rare_fields,
)

FORMAT = "linearize-graph"
VERSION = 2
_SINCE_VERSION_2 = frozenset({"shape", "may_alias", *RARE_FIELDS})

NAMES = "a list of names"
GRAPH_FIELDS = {
    "format": str, "version": None, "name": str, "tensors": list, "ops": list, "outputs": NAMES,
}  # fmt: skip
TENSOR_FIELDS = {
    "name": str, "size": None, "alias_of": str, "persistent": bool, "shape": list, "may_alias": str,
}  # fmt: skip
OP_FIELDS = {
    "name": str, "type": str, "inputs": NAMES, "outputs": NAMES, "after": NAMES,
    "workspace": None, "cost": None, "recomputable": bool, "axes": str, "windows": dict,
    "writes": NAMES, "effect": str, "replayable": bool, "overwrites": NAMES, "scope": str,
    "source": str,
}  # fmt: skip
_SEQUENCES = list, tuple
_KINDS = {str: "a string", list: "a list", dict: "an object", bool: "true or false"}


def check_header(document: Any) -> None:
    """Raise unless `document` is a graph of a version that this release reads."""
    if not isinstance(document, Mapping):
        raise GraphError(f"a graph is a JSON object, not a {type(document).__name__}")
    if document.get("format", FORMAT) != FORMAT:
        raise GraphError(f"the format is {document['format']!r}, not {FORMAT!r}")
    version = document.get("version", VERSION)
    if type(version) not in (int, float) or version < 1 or version % 1:
        raise GraphError(f"the version must be a whole number from 1, not {version!r}")
    if version > VERSION:
        raise GraphError(
            f"format version {version} is newer than this release reads ({VERSION}); "
            "upgrade linearize"
        )
    if fault := _fault(document, GRAPH_FIELDS):
        raise GraphError(f"the graph {fault}")
    if "ops" not in document:
        raise GraphError("the graph has no 'ops' list")


def read_tensors(document: Mapping[str, Any]) -> Iterator[Tensor]:
    for entry in _entries(document, "tensor", TENSOR_FIELDS):
        name, get = entry["name"], entry.get
        if "size" not in entry and "alias_of" not in entry:
            raise GraphError(f"tensor {name!r} needs a 'size' or an 'alias_of'")
        size = checked_bytes(get("size", 0), "tensor", name, "size")
        shape = checked_shape(entry["shape"], name) if "shape" in entry else None
        yield Tensor(name, size, get("alias_of"), get("persistent", False), shape, get("may_alias"))


def read_ops(document: Mapping[str, Any]) -> Iterator[Op]:
    for entry in _entries(document, "op", OP_FIELDS):
        name, get = entry["name"], entry.get
        op = Op(
            name,
            tuple(get("inputs", ())),
            tuple(get("outputs", ())),
            tuple(get("after", ())),
            checked_bytes(get("workspace", 0), "op", name, "workspace"),
            checked_cost(entry["cost"], name) if "cost" in entry else 1,
            get("type", ""),
            get("recomputable", True),
        )
        yield op if _SINCE_VERSION_2.isdisjoint(entry) else with_rare_fields(op, entry)


@in_bulk()
def write(
    name: str, column: Callable[[Kind, str], Sequence[Any]], outputs: Iterable[Hashable]
) -> dict[str, Any]:
    """Return the JSON object, with the fields that have their default left out.

    `column(Op, "type")` gives each op's type, and so on.
    """

    def encoder(kind: Kind) -> Callable[[Iterable[Hashable]], list[Any]]:
        """Return a function from some names to their texts."""
        if all_strings(names := column(kind, "name")):
            return list
        label = labels(names)
        return lambda names: [label[name] for name in names]

    op_names, tensor_names = encoder(Op), encoder(Tensor)
    encoders: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys(("inputs", "outputs", "writes", "overwrites"), tensor_names),
        **dict.fromkeys(("alias_of", "may_alias"), lambda name: tensor_names([name])[0]),
        "after": op_names,
        "shape": list,
        "windows": lambda windows: {
            label: {"size": size, "stride": stride, "padding": padding}
            for label, size, stride, padding in windows
        },
    }
    used = set()

    def entries(kind: Kind, names: Any, defaults: Any) -> list[dict[str, Any]]:
        """Go field by field, so that one which few records use takes little time."""
        objects: list[dict[str, Any]] = [{"name": text} for text in names(column(kind, "name"))]
        for field, default in defaults.items():
            values, encode = column(kind, field), encoders.get(field)
            if values.count(default) < len(values):
                used.add(field)
                for entry, value in zip(objects, values, strict=True):
                    if value != default:
                        entry[field] = encode(value) if encode else value
        return objects

    tensor_entries = entries(Tensor, tensor_names, Tensor._field_defaults | {"size": None})
    for entry in tensor_entries:
        if "alias_of" in entry and not entry["size"]:
            del entry["size"]
    op_entries = entries(Op, op_names, {"type": "", **Op._field_defaults})
    return {
        "format": FORMAT,
        "version": 1 if _SINCE_VERSION_2.isdisjoint(used) else VERSION,
        "name": name,
        "tensors": tensor_entries,
        "ops": op_entries,
        "outputs": tensor_names(outputs),
    }


def _entries(
    document: Mapping[str, Any], kind: str, fields: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    for at, entry in enumerate(document.get(f"{kind}s", ())):
        if not isinstance(entry, dict):
            raise GraphError(f"{kind}s[{at}] must be an object with a 'name', not {entry!r:.60}")
        fault = _fault(entry, fields) or ("" if "name" in entry else "has no 'name'")
        if fault:
            who = f"{kind} {entry['name']!r:.200}" if "name" in entry else f"{kind}s[{at}]"
            raise GraphError(f"{who} {fault}")
        yield entry


def _fault(entry: Mapping[str, Any], fields: Mapping[str, Any]) -> str:
    """Say what is wrong with an object's fields. Numbers are checked where they are read."""
    for field, value in entry.items():
        if field not in fields:
            hint = suggest(field, fields) or f"; its fields are {', '.join(fields)}"
            return f"has the unknown field {field!r}{hint}"
        kind = fields[field]
        if kind is NAMES:
            if isinstance(value, _SEQUENCES) and all(map(isinstance, value, repeat(str))):
                continue
        elif kind is None or isinstance(value, kind):
            continue
        return f"has {field!r} set to {value!r:.60}; it must be {_KINDS.get(kind, kind)}"
    return ""
