"""Putting a graph's nodes in order, and its constants where a runtime can fuse them."""

from collections.abc import Callable, Container, Iterable, Sequence
from math import prod

from linearize.adapters.onnx.model import CUT_PREFIX, Proto, random_nodes, subgraphs
from linearize.adapters.onnx.reading import reads

_MOST_COPIED = 4096  # elements of a constant that several bodies may each have a copy of


def default_order(nodes: Sequence[Proto]) -> list[int]:
    """Return the positions of the nodes as a default session of ONNX Runtime runs them.

    It walks back from the nodes that nothing reads, depth first, and takes later nodes first.
    """
    needs = _needs(nodes)
    leaves = set(range(len(nodes))).difference(*needs)
    return _depth_first(sorted(leaves, reverse=True), lambda at: reversed(needs[at]))


def needed_in_order(nodes: Sequence[Proto], results: Container[str]) -> list[Proto]:
    """Drop the nodes that no result needs. The others move only to precede their readers."""
    needs = _needs(nodes)
    last = (at for at, node in enumerate(nodes) if any(name in results for name in node.output))
    needed = sorted(_depth_first(last, needs.__getitem__))
    return [nodes[at] for at in _depth_first(needed, needs.__getitem__)]


def _needs(nodes: Sequence[Proto]) -> list[list[int]]:
    maker = {name: at for at, node in enumerate(nodes) for name in node.output}
    return [sorted({maker[name] for name in reads(node) if name in maker}) for node in nodes]


def _depth_first(roots: Iterable[int], needs: Callable[[int], Iterable[int]]) -> list[int]:
    order, seen, stack = [], set(), [(-1, iter(roots))]
    while stack:
        at = next((at for at in stack[-1][1] if at not in seen), None)
        if at is None:
            order.append(stack.pop()[0])
        else:
            seen.add(at)
            stack.append((at, iter(needs(at))))
    return order[:-1]


def sink_constants(graph: Proto, shapes: dict[str, tuple[int, ...]]) -> None:
    """Move each constant that only new loops read into their bodies, and drop unread ones.

    ONNX Runtime lays a convolution's weights out for the CPU, and fuses the nodes that dequantize
    them, only within one graph.
    """
    stored = {t.name: t for t in graph.initializer}
    for value in graph.input:
        stored.pop(value.name, None)
    constants, makers = set(stored), []
    readers: dict[str, set[int]] = {value.name: {-1} for value in graph.output}  # -1: this graph
    for at, node in enumerate(graph.node):
        is_plain = not (node.domain or subgraphs(node) or random_nodes([node]))
        if is_plain and len(node.output) == 1 and constants.issuperset(reads(node)):
            constants.add(node.output[0])
            makers.append(at)
            continue
        is_new = node.op_type == "Loop" and node.name.startswith(CUT_PREFIX)
        for name in reads(node):
            readers.setdefault(name, set()).add(at if is_new and name not in node.input else -1)

    def bodies_for(name: str) -> set[int]:
        places = readers.get(name, set())
        is_large = prod(shapes.get(name, ())) > _MOST_COPIED
        return {-1} if -1 in places or (len(places) > 1 and is_large) else places

    homes: dict[int, set[int]] = {}
    for at in reversed(makers):
        homes[at] = bodies_for(graph.node[at].output[0])
        for name in graph.node[at].input:
            readers.setdefault(name, set()).update(homes[at])
    for at, places in homes.items():
        for place in sorted(places - {-1}):
            subgraphs(graph.node[place])[0].node.insert(0, graph.node[at])
    for name, tensor in stored.items():
        for place in sorted(bodies_for(name) - {-1}):
            subgraphs(graph.node[place])[0].initializer.append(tensor)
    gone = {name for name in constants if -1 not in bodies_for(name)}
    keep(graph.node, lambda node: gone.isdisjoint(node.output))
    keep(graph.initializer, lambda tensor: tensor.name not in gone)
    keep(graph.value_info, lambda value: value.name not in gone)
    for node in graph.node:
        if node.op_type == "Loop" and node.name.startswith(CUT_PREFIX):
            sink_constants(subgraphs(node)[0], shapes)


def keep(items: Proto, test: Callable[[Proto], bool]) -> None:
    """Filter a repeated field in place."""
    for at in reversed(range(len(items))):
        if not test(items[at]):
            del items[at]
