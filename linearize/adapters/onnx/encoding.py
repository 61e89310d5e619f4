"""A model's bytes in pieces, which together take no more memory than its weights.

Protobuf encodes a message into a buffer and then copies that, which takes twice the message again.
Its format is a sequence of fields, and a nested message is a tag, a length and its own fields.
So the messages that can hold weights are written field by field, to the same bytes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

# Given a weight's bytes, it may put them elsewhere, and then returns a file's name and an offset.
Store = Callable[[bytes], tuple[str, int] | None]

_HOLDERS = ("ModelProto", "GraphProto", "NodeProto", "AttributeProto", "TensorProto")
_LENGTH_DELIMITED = 2  # the wire type of bytes and of messages


def pieces_of(message: Any, store: Store | None = None) -> list[bytes]:
    """Encode a message. The weights that `store` takes become external data."""
    from google.protobuf.unknown_fields import UnknownFieldSet

    name = message.DESCRIPTOR.name
    is_light = name == "NodeProto" and not any(
        a.HasField("g") or a.HasField("t") or a.graphs for a in message.attribute
    )
    if name not in _HOLDERS or is_light or len(UnknownFieldSet(message)):
        return [message.SerializeToString()]
    pieces, last = list[bytes](), b""
    for field, value in message.ListFields():
        if store and field.name in ("raw_data", "float_data"):
            is_raw = field.name == "raw_data"
            content = value if is_raw else np.fromiter(value, "<f4", len(value)).tobytes()
            if place := store(content):
                last = _reference(type(message), *place, len(content))
                continue
        if field.message_type:
            for inner in [value] if hasattr(value, "DESCRIPTOR") else value:
                pieces += _delimited(field.number, pieces_of(inner, store))
        elif field.name == "raw_data":
            pieces += _delimited(field.number, [value])
        else:
            pieces.append(type(message)(**{field.name: value}).SerializeToString())
    return [*pieces, last]  # of two values for one field, the later holds


def _reference(tensor_type: Any, *place: str | int) -> bytes:
    tensor = tensor_type(data_location=tensor_type.EXTERNAL)
    for key, value in zip(("location", "offset", "length"), place, strict=True):
        tensor.external_data.add(key=key, value=str(value))
    return tensor.SerializeToString()


def _delimited(number: int, content: list[bytes]) -> list[bytes]:
    return [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(sum(map(len, content))), *content]


def _varint(number: int) -> bytes:
    """Seven bits to a byte, the lowest first. The eighth says that more follow."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
