"""Loading and saving an ONNX model, with the weights that lie in other files ("external data").

Such weights stay on disk until the end, so a model above protobuf's limit of 2 GiB can be edited.
A rewrite moves all other large weights to a file too, so that no copy of the model holds them.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from linearize._support.files import PathLike, write_atomically
from linearize.adapters._files import read_model
from linearize.adapters.onnx.encoding import pieces_of
from linearize.errors import GraphError, LinearizeError, require

Proto = Any  # a message of the onnx package, which is imported on use

CUT_PREFIX = "linearize/cut"  # starts the name of every node and value that a cut adds

_MOST_MODEL_BYTES = (1 << 31) - 1  # protobuf's limit
_TOO_LARGE = "the model is over 2 GiB; save it with external data, and pass its path"
_SPILLED_BYTES = 1 << 16  # smaller weights cost less to copy than to map
_INLINE_BYTES = 1024  # smaller tensors, such as shapes, must stay where inference can read them
_PAGE = 4096  # the runtime maps a weight in place if it starts on a page
_RANDOM = ("RandomNormal", "RandomUniform", "Bernoulli", "Multinomial", "Dropout")  # or ...Like


class OnnxModel(NamedTuple):
    """`folder` holds the files to which `proto` refers, if there are any."""

    proto: Proto
    folder: Path | None = None

    def edited(self) -> "OnnxModel":
        """Return a copy that can be changed."""
        return OnnxModel(deepcopy(self.proto), self.folder)


def load(source: PathLike | Proto) -> OnnxModel:
    """Read a model without its external data, and check that this data is there."""
    onnx = require("onnx", "onnx")
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, onnx.ModelProto):
            raise GraphError(f"a {type(source).__name__} is not a model; pass an onnx.ModelProto")
        if any(True for _ in _external(source)):
            raise GraphError("the model's external data is not loaded; pass the model's path")
        return OnnxModel(source)

    from google.protobuf.message import DecodeError

    try:
        proto = onnx.ModelProto.FromString(read_model(source))
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.HasField("graph") or not proto.opset_import:  # the last field that all have
        raise GraphError("not an ONNX model, or a truncated one; copy or export it again")
    texts = (
        t for n in all_nodes(proto) for t in (n.name, n.op_type, n.domain, *n.input, *n.output)
    )
    if any(isinstance(text, bytes) for text in texts):  # as protobuf returns what is not UTF-8
        raise GraphError("the model is damaged; copy or export it again")
    folder = None
    for tensor in _external(proto):
        location, offset, length = _place(tensor)
        if os.path.isabs(location) or ".." in Path(location).parts:
            raise GraphError(f"the external data {location!r} lies outside the model's folder")
        folder = Path(source).parent
        path = folder / location
        if not path.is_file():
            raise GraphError(f"the external data {location!r} is missing; put it beside the model")
        if path.stat().st_size < offset + (length or 0):
            raise GraphError(f"the external data {location!r} is truncated; copy it again")
    return OnnxModel(proto, folder)


def spilled(model: OnnxModel, folder: Path) -> OnnxModel:
    """Return the model with its large weights as external data: in `folder`, unless it has some."""
    if model.folder:
        return model
    with open(folder / "weights", "wb") as file:

        def store(content: bytes) -> tuple[str, int] | None:
            if len(content) < _SPILLED_BYTES:
                return None
            file.writelines([bytes(-file.tell() % _PAGE), content])
            return "weights", file.tell() - len(content)

        light = type(model.proto).FromString(b"".join(pieces_of(model.proto, store)))
        return OnnxModel(light, folder if file.tell() else None)


def self_contained(model: OnnxModel) -> Proto:
    """Move the external data into `model.proto`, and return that."""
    for tensor in _external(model.proto):
        location, offset, length = _place(tensor)
        with open(Path(model.folder or "", location), "rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model.proto


def save(proto: Proto, path: PathLike, external: bool) -> None:
    """Write a self-contained model; with `external`, its weights go to a second file."""
    data: list[bytes] = []
    if external:
        target = Path(f"{os.fspath(path)}.data")
        pieces, data = _apart(proto, target.name)
        digest = _digest(data)
        if target.exists() and _digest(_blocks(target)) != digest:  # another model may need it
            target = Path(f"{os.fspath(path)}.{digest[:8]}.data")
            data.clear()
            pieces, data = _apart(proto, target.name)
    else:
        pieces = pieces_of(proto)
    if sum(map(len, pieces)) > _MOST_MODEL_BYTES:
        raise LinearizeError(_TOO_LARGE)
    if data:
        write_atomically(target, data)
    write_atomically(path, pieces)


def _apart(proto: Proto, location: str) -> tuple[list[bytes], list[bytes]]:
    """Return the pieces of a model's file, and those of a file of this name with its weights."""
    data, end = list[bytes](), 0

    def store(content: bytes) -> tuple[str, int] | None:
        nonlocal end
        if len(content) < _INLINE_BYTES:
            return None
        data.extend([gap := bytes(-end % _PAGE), content])
        end += len(gap) + len(content)
        return location, end - len(content)

    return pieces_of(proto, store), data


def _blocks(path: Path) -> Iterator[bytes]:
    with open(path, "rb") as file:
        yield from iter(lambda: file.read(_SPILLED_BYTES), b"")


def _digest(pieces: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()


def serialized(proto: Proto) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return proto.SerializeToString()
    except EncodeError:
        raise LinearizeError(_TOO_LARGE) from None


def subgraphs(node: Proto) -> list[Proto]:
    """Return the bodies of an If, Loop or Scan."""
    return [g for a in node.attribute for g in ([a.g] if a.HasField("g") else a.graphs)]


def nested_nodes(nodes: Any) -> Iterator[Proto]:
    """Yield these nodes, and those in their bodies at any depth."""
    for node in nodes:
        yield node
        yield from nested_nodes(inner for body in subgraphs(node) for inner in body.node)


def all_nodes(proto: Proto) -> Iterator[Proto]:
    return nested_nodes([*proto.graph.node, *(n for f in proto.functions for n in f.node)])


def random_nodes(nodes: Any) -> list[Proto]:
    """Return those that draw numbers, at any depth. Dropout does only with a `training_mode`."""
    found = (node for node in nested_nodes(nodes) if node.op_type.startswith(_RANDOM))
    return [node for node in found if node.op_type != "Dropout" or len(node.input) > 2]


def weights(graph: Proto) -> dict[str, Proto]:
    """Return the initializers by name; a sparse one is represented by its values."""
    return {t.name: t for t in (*graph.initializer, *(s.values for s in graph.sparse_initializer))}


def _tensors(proto: Proto) -> Iterator[Proto]:
    graphs, sparse = [proto.graph], []
    for node in all_nodes(proto):
        graphs += subgraphs(node)
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def _external(proto: Proto) -> Iterator[Proto]:
    return (tensor for tensor in _tensors(proto) if tensor.data_location == tensor.EXTERNAL)


def _place(tensor: Proto) -> tuple[str, int, int | None]:
    """Return the file, offset and length of a tensor's external data."""
    fields = {entry.key: entry.value for entry in tensor.external_data}
    offset, length = fields.get("offset", "0"), fields.get("length")
    if "location" not in fields or not (offset + (length or "")).isdecimal():
        raise GraphError(
            f"the external data of {tensor.name!r} has no valid place; export it again"
        )
    return fields["location"], int(offset or 0), int(length) if length else None
