"""An FX graph with what each node does to memory, and the `Graph` that stands for it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from torch import fx

from linearize.graph import Graph


class Storage:
    """Bytes that tensors share. `held` means that the caller keeps them for the whole run.

    Storages that may be one in some run have one `group`: a write to any is a write to all.
    """

    def __init__(self, size: int, *, held: bool = False, like: "Storage | None" = None) -> None:
        self.size, self.held = size, held
        self.group: Storage = like.group if like else self


@dataclass(frozen=True)
class Facts:
    """What a node does. It reads the `results` of the nodes that are its arguments."""

    results: tuple[Storage, ...] = ()
    writes: tuple[Storage, ...] = ()
    state: tuple[Storage, ...] = ()  # what it reads besides, such as a called module's weights
    ordered: bool = False  # keeps its place among the ordered nodes, as random ops must
    barrier: bool = False  # no node may cross it
    cost: float = 0
    workspace: int = 0


# In the order of the FX graph, from its first placeholder to its output.
Program = dict[fx.Node, Facts]


def calls(nodes: Iterable[fx.Node]) -> list[fx.Node]:
    """Return the nodes that compute."""
    return [node for node in nodes if node.op.startswith("call_")]


def reads(program: Program, node: fx.Node) -> list[Storage]:
    """Return the storages that a node reads, each once."""
    given = (storage for arg in node.all_input_nodes for storage in program[arg].results)
    return list(dict.fromkeys((*given, *program[node].state)))


def kind(node: fx.Node) -> str:
    """Return a short label, such as "addmm" or "Conv2d"."""
    if node.op == "call_module":
        return type(node.graph.owning_module.get_submodule(node.target)).__name__
    target = getattr(node.target, "overloadpacket", node.target)
    return getattr(target, "__name__", str(target))


def hazards(
    steps: Iterable[tuple[Hashable, Iterable[Storage], Facts]],
) -> Iterator[list[Hashable]]:
    """For each (name, storages read, facts) in turn, yield the names that must run before it.

    Data edges aside, any order that respects these gives the results of the listed order.
    """
    writer: dict[Storage, Hashable] = {}
    readers: dict[Storage, list[Hashable]] = defaultdict(list)
    ordered: list[Hashable] = []
    barrier: list[Hashable] = []
    since_barrier: list[Hashable] = []
    for name, storages, facts in steps:
        after = list(barrier)
        for group in dict.fromkeys(s.group for s in (*storages, *facts.writes)):
            if group in writer:
                after.append(writer[group])
            readers[group].append(name)
        for storage in facts.writes:
            after += readers.pop(storage.group, ())
            writer[storage.group] = name
        if facts.ordered:
            after += ordered
            ordered = [name]
        if facts.barrier:
            after += since_barrier
            barrier, since_barrier = [name], []
        else:
            since_barrier.append(name)
        yield [other for other in dict.fromkeys(after) if other is not name]


def graph_of(program: Program, name: str = "") -> Graph:
    """Return the graph whose ops are the nodes that compute.

    A node with one result names its tensor too; several are `(node, 0)`, `(node, 1)` and so on.
    A tuple holds all its tensors until the last of them is picked out, as it does in Python.
    """
    graph = Graph(name)
    owner: dict[Storage, Hashable] = {}
    tensors: dict[fx.Node, list[Hashable]] = {}
    ops = calls(program)
    edges = hazards((node, reads(program, node), program[node]) for node in ops)
    waits = dict(zip(ops, edges, strict=True))
    for node, facts in program.items():
        inputs = [tensor for arg in node.all_input_nodes for tensor in tensors[arg]]
        if node.op == "output":
            graph.add_output(*inputs)
            continue
        for at, storage in enumerate(facts.state):
            if storage not in owner:
                owner[storage] = graph.add_tensor(
                    (node, "state", at), storage.size, persistent=True
                )
            inputs.append(owner[storage])
        # A write shows in the graph as an output that is an alias of what was written.
        storages = [*facts.results, *(s for s in facts.writes if s not in facts.results)]
        made: list[Hashable] = [node if len(storages) == 1 else (node, 0)][: len(storages)]
        made += [(node, at) for at in range(1, len(storages))]
        for tensor, storage in zip(made, storages, strict=True):
            if owner.setdefault(storage, tensor) is tensor:
                graph.add_tensor(tensor, storage.size, persistent=storage.held)
            else:
                graph.add_tensor(tensor, alias_of=owner[storage])
        tensors[node] = made[: len(facts.results)]
        if node in waits:
            # An argument that is no tensor, such as a size, is needed all the same.
            plain = [arg for arg in node.all_input_nodes if arg in waits and not tensors[arg]]
            graph.add_op(
                node,
                inputs,
                made,
                after=dict.fromkeys(waits[node] + plain),
                workspace=facts.workspace,
                cost=facts.cost,
                type=kind(node),
                recomputable=not (facts.writes or facts.ordered or facts.barrier),
            )
    return graph


def in_order(graph: fx.Graph, order: Iterable[Hashable]) -> fx.Graph:
    """Copy an FX graph with its computing nodes in `order`.

    Generated code drops each value after its last use, so the order alone sets the memory.
    """
    sources = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    copy = fx.Graph()
    copy.set_codegen(graph._codegen)
    copies: dict[fx.Node, fx.Node] = {}
    for node in (*sources, *order, graph.output_node()):
        copies[node] = copy.node_copy(node, copies.__getitem__)
    return copy
