"""The tensors that the sizes on a file's nodes and edges imply.

A size on a node makes one tensor that all its edges share. Sizes on edges make one tensor for each
name or, without names, for each distinct size that leaves a node. A missing size counts as 1, with
a note.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from contextlib import suppress

from linearize.errors import GraphError, suggest
from linearize.formats.attributes import AttributedGraph, Attributes, Edge, SizeReader
from linearize.formats.size_names import SIZE_NAMES, names_bytes, unit_of
from linearize.formats.table import column_key

TensorSizes = dict[Hashable, dict[Hashable, int]]  # op -> its tensors' sizes


def size_reader(network: AttributedGraph, size_attr: str | None) -> SizeReader:
    """Return a reader of `size_attr`, or of every attribute whose name says that it is a size."""
    known = sorted(set[str]().union(*_all_attributes(network)))
    if size_attr is None:
        names = [name for name in (*SIZE_NAMES, *known) if name in known and names_bytes(name)]
        return SizeReader({name: unit_of(name) for name in names})
    if column_key(size_attr) not in known:
        listed = f"; they have {', '.join(known[:20])}" if known else ""
        raise GraphError(
            f"no node or edge has a value for {size_attr!r}{suggest(size_attr, known) or listed}"
        )
    return SizeReader({column_key(size_attr): unit_of(size_attr)})


def no_sizes(network: AttributedGraph) -> str:
    """Return the note for a file without sizes, which offers an attribute that may hold them."""
    numeric = {
        name
        for attributes in _all_attributes(network)
        for name, value in attributes.items()
        if any(word in name for word in ("byte", "mem", "weight", "size_", "_size"))
        and str(value)[0].isdigit()
    }
    advice = "--size-attr NAME would name the bytes"
    for name in sorted(numeric, reverse=True):
        advice = f"{name!r} is in no known unit of bytes"
        with suppress(GraphError):
            unit_of(name)
            advice = f"--size-attr {name} would name the bytes"
    return f"the file gives no sizes, so memory is counted in tensors; {advice}"


def tensors_of(
    nodes: dict[Hashable, Attributes], edges: list[Edge], reader: SizeReader
) -> tuple[list[Hashable], TensorSizes]:
    """Return the tensor that each edge carries, and those that each node makes.

    A node with a size makes one tensor. Any other takes its tensors from the edges that leave it.
    """
    own = {node: reader.size(attributes, "node", node) for node, attributes in nodes.items()}
    stated = [reader.size(edge.attributes, _place(edge), edge.tail) for edge in edges]
    names = [str(edge.attributes.get("tensor", "")) for edge in edges]
    sizes: dict[tuple[Hashable, str], dict[int, None]] = defaultdict(dict)
    for edge, name, size in zip(edges, names, stated, strict=True):
        sizes[edge.tail, name].update({} if size is None else {size: None})

    made: TensorSizes = {node: {} if size is None else {node: size} for node, size in own.items()}
    carried, unsized = [], dict[Hashable, None]()
    for edge, name, size in zip(edges, names, stated, strict=True):
        tail, known = edge.tail, sizes[edge.tail, name]
        if own[tail] is not None:
            if size not in (None, own[tail]):
                reader.note(
                    "node and edge",
                    f"node {tail!r} has the size {own[tail]:,} and its edge to {edge.head!r} the "
                    f"size {size:,}; where both are given, the node's counts",
                )
            carried.append(tail)
            continue
        if name and len(known) > 1:
            first, second, *_ = known
            raise GraphError(f"tensor {name!r} has two sizes, {first:,} and {second:,}")
        if size is None and len(known) != 1:
            size, unsized[name or tail] = 1, None
        size = next(iter(known)) if size is None else size
        tensor = name or (tail if len(known) < 2 else f"{tail}:{size}")
        if known and not name and tensor in made[tail]:
            reader.note(
                "shared",
                "edges that leave one node with one size count as one tensor; "
                "give them different values of 'tensor' to count them apart",
            )
        made[tail][tensor] = size
        carried.append(tensor)

    # Where only edges have sizes or tensors, a node that no edge leaves makes nothing.
    on_nodes = any(size is not None for size in own.values())
    if on_nodes or not (reader.units or any(names)):
        for node in [node for node in nodes if not made[node]]:
            made[node], unsized[node] = {node: 1}, None
    if unsized and reader.units:
        reader.note(
            "unsized",
            f"{next(iter(reader.units))!r} is missing for {len(unsized):,} of the "
            f"{'nodes' if on_nodes else 'tensors'}, such as {next(iter(unsized))!r}; "
            "each counts as 1",
        )
    return carried, made


def _place(edge: Edge) -> str:
    return f"line {edge.line}, the edge from" if edge.line else "the edge from"


def _all_attributes(network: AttributedGraph) -> Iterable[Attributes]:
    return (*network.nodes.values(), *(edge.attributes for edge in network.edges))
