"""Loading and saving an ONNX model, with the weights that lie in other files ("external data").

Such weights stay on disk until the end, so a model above protobuf's limit of 2 GiB can be edited.
"""

import hashlib
import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from linearize._support.files import PathLike, write_atomically
from linearize.adapters._files import read_model
from linearize.errors import GraphError, LinearizeError, require

Proto = Any  # a message of the onnx package, which is imported on use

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
    if not external:
        write_atomically(path, serialized(proto))
        return
    proto, data = deepcopy(proto), bytearray()
    places = []
    for tensor in _tensors(proto):
        if len(content := tensor.raw_data) >= _INLINE_BYTES:
            data += bytes(-len(data) % _PAGE)
            places.append((tensor, len(data), len(content)))
            data += content
    target = Path(f"{os.fspath(path)}.data")
    if target.exists() and target.read_bytes() != data:  # the source or another model may need it
        target = Path(f"{os.fspath(path)}.{hashlib.sha256(data).hexdigest()[:8]}.data")
    for tensor, offset, length in places:
        tensor.ClearField("raw_data")
        tensor.data_location = tensor.EXTERNAL
        for key, value in (("location", target.name), ("offset", offset), ("length", length)):
            tensor.external_data.add(key=key, value=str(value))
    content = serialized(proto)
    if places:
        write_atomically(target, bytes(data))
    write_atomically(path, content)


def serialized(proto: Proto) -> bytes:
    from google.protobuf.message import EncodeError

    try:
        return proto.SerializeToString()
    except EncodeError:
        raise LinearizeError(
            "the model is over 2 GiB; save it with external data, and pass its path"
        ) from None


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
