"""Writing an order and an arena plan into a flatbuffer, without rebuilding it.

Rebuilding would drop the fields that our copy of the schema lacks, realign the weights and lose
whatever follows the flatbuffer: large buffers, and the archive of label files. So operators are
permuted where they stand. A flatbuffer's references point only forwards, so new metadata comes
with a new root table in front of the old bytes.
"""

import struct
from collections.abc import Sequence
from typing import Any

from linearize.adapters.tflite.model import PLAN_KEY, aligned, schema
from linearize.errors import GraphError

# Field numbers in the schema.
_VERSION, _BUFFERS, _METADATA, _ROOT_FIELDS = 0, 4, 6, 10
_OPERATORS = 3
_BUFFER_DATA, _BUFFER_OFFSET = 0, 1
_LARGE_OPTIONS_OFFSET = 9

_KEPT_ALIGNMENT = 256  # the old bytes move by a multiple of this


def rewrite(data: bytes, orders: Sequence[Sequence[int]], plan: Sequence[int]) -> bytes:
    """Return the model with each subgraph's operators in this order, and with this plan alone."""
    content = bytearray(data)
    root = schema().Model.GetRootAs(content)
    for number, order in enumerate(orders):
        subgraph = root.Subgraphs(number)
        tables = [subgraph.Operators(op)._tab.Pos for op in order]
        for step, table in enumerate(tables):
            _point(content, _vector(subgraph, _OPERATORS) + 4 * step, table)

    words = struct.pack(f"<{3 + len(plan)}i", 0, len(orders), len(plan), *plan)
    entries = [root.Metadata(n) for n in range(root.MetadataLength())]
    old = [root.Buffers(entry.Buffer()) for entry in entries if entry.Name() == PLAN_KEY]
    if len(old) == 1 and old[0].DataLength() == len(words) and not _is_shared(root, entries):
        start = _vector(old[0], _BUFFER_DATA)
        content[start : start + len(words)] = words
        return bytes(content)

    front = _new_root(root, [entry for entry in entries if entry.Name() != PLAN_KEY], words)
    _move_file_offsets(content, root, len(front))
    return bytes(front + content)


def _is_shared(root: Any, entries: list[Any]) -> bool:
    """Tell whether the old plan's buffer has another user, as after merging equal buffers."""
    (own,) = (entry.Buffer() for entry in entries if entry.Name() == PLAN_KEY)
    users = [entry.Buffer() for entry in entries]
    for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
        users += [subgraph.Tensors(n).Buffer() for n in range(subgraph.TensorsLength())]
    return users.count(own) > 1


def _new_root(root: Any, kept_metadata: list[Any], plan: bytes) -> bytearray:
    """Return a file header and root that share everything with `root`, which is to follow them."""
    table = root._tab
    vtable = table.Pos - struct.unpack_from("<i", table.Bytes, table.Pos)[0]
    field_count = struct.unpack_from("<H", table.Bytes, vtable)[0] // 2 - 2
    if any(_field(root, number) for number in range(_ROOT_FIELDS, field_count)):
        raise GraphError("the model has fields of a newer TFLite schema, which would be lost")

    out = bytearray(b"\0\0\0\0TFL3")
    into_old: dict[int, int] = {}  # a slot here -> the position in the old bytes that it names

    def add_table(present: Sequence[bool]) -> int:
        """Field `n` takes the four bytes at `4 + 4 * n` from the returned position."""
        start, size = len(out), 4 + 4 * len(present)
        slots = [4 + 4 * n if has else 0 for n, has in enumerate(present)]
        out.extend(struct.pack(f"<{2 + len(slots)}H", 4 + 2 * len(slots), size, *slots))
        out.extend(bytes(-len(out) % 4))
        out.extend(struct.pack("<i", len(out) - start) + bytes(size - 4))
        return len(out) - size

    def add_vector(slot: int, length: int, items: bytes) -> None:
        out.extend(bytes(-(len(out) + 4) % 16))
        _point(out, slot, len(out))
        out.extend(struct.pack("<I", length) + items + bytes(-len(items) % 4))

    def add_longer_list(slot: int, old: list[Any], fields: int) -> int:
        """List the `old` tables and a new one, whose position is returned."""
        add_vector(slot, len(old) + 1, bytes(4 * len(old) + 4))
        last = len(out) - 4
        into_old.update({last - 4 * (len(old) - n): t._tab.Pos for n, t in enumerate(old)})
        new = add_table([True] * fields)
        _point(out, last, new)
        return new

    replaced = (_VERSION, _BUFFERS, _METADATA)
    model = add_table([n in replaced or bool(_field(root, n)) for n in range(_ROOT_FIELDS)])
    _point(out, 0, model)
    struct.pack_into("<I", out, model + 4 + 4 * _VERSION, root.Version())
    for number in range(_ROOT_FIELDS):
        if number not in replaced and (slot := _field(root, number)):
            into_old[model + 4 + 4 * number] = table.Indirect(slot)

    buffers = [root.Buffers(n) for n in range(root.BuffersLength())]
    if not buffers:  # the plan would become buffer 0, which stands for no data
        raise GraphError("the model lacks the empty buffer 0; convert it again")
    buffer = add_longer_list(model + 4 + 4 * _BUFFERS, buffers, fields=1)
    add_vector(buffer + 4, len(plan), plan)
    entry = add_longer_list(model + 4 + 4 * _METADATA, kept_metadata, fields=2)
    add_vector(entry + 4, len(PLAN_KEY), PLAN_KEY + b"\0")
    struct.pack_into("<I", out, entry + 8, len(buffers))

    out.extend(bytes(aligned(len(out), _KEPT_ALIGNMENT) - len(out)))
    for slot, position in into_old.items():
        _point(out, slot, len(out) + position)
    return out


def _move_file_offsets(content: bytearray, root: Any, distance: int) -> None:
    """Data outside the flatbuffer is found by its distance from the start of the file."""
    slots = {_field(root.Buffers(n), _BUFFER_OFFSET) for n in range(root.BuffersLength())}
    for subgraph in map(root.Subgraphs, range(root.SubgraphsLength())):
        operators = map(subgraph.Operators, range(subgraph.OperatorsLength()))
        slots.update(_field(operator, _LARGE_OPTIONS_OFFSET) for operator in operators)
    for slot in slots - {0}:
        (offset,) = struct.unpack_from("<Q", content, slot)
        if offset > 1:  # 0 and 1 mean that there is no such data
            struct.pack_into("<Q", content, slot, offset + distance)


def _field(table: Any, number: int) -> int:
    """Return the position of a table's field, or 0 if it is absent."""
    offset = table._tab.Offset(4 + 2 * number)
    return offset and table._tab.Pos + offset


def _vector(table: Any, number: int) -> int:
    """Return the position of the first item of a table's vector."""
    return table._tab.Indirect(_field(table, number)) + 4


def _point(content: bytearray, slot: int, position: int) -> None:
    struct.pack_into("<I", content, slot, position - slot)
