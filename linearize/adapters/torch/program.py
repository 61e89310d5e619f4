"""A `Program` is an FX graph with what each node does to memory. This turns it into a `Graph`.

Each node that computes becomes an op, and each storage a tensor, of which views are aliases.
Writes in place and random draws are declared as effects, so the core keeps them in order, and any
order of the graph computes what the FX graph does.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import fx

from linearize.adapters.torch import _compat
from linearize.adapters.torch.specs import TensorSpec
from linearize.graph import Graph


class Storage:
    """Bytes that tensors share. `held` means that the caller keeps them for the whole run.

    Storages that may be one in some run have one `group`: a write to any is a write to all.
    """

    def __init__(self, size: int, *, held: bool = False, like: "Storage | None" = None) -> None:
        self.size, self.held = size, held
        self.group: Storage = like.group if like else self


class Place(NamedTuple):
    """The module that ran an op, by its path in the model, and the line of code."""

    scope: str = ""
    source: str = ""


Index = tuple[int, ...]  # of a tensor in a node's result; empty if the result is that tensor


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """What a node does. It reads the `results` of the nodes that are its arguments."""

    results: tuple[Storage, ...] = ()
    writes: tuple[Storage, ...] = ()
    state: tuple[Storage, ...] = ()  # what it reads besides, such as a called module's weights
    effect: str = ""  # as in the graph: "random", "ordered" or "barrier"
    cost: float = 0
    workspace: int = 0
    # Only a traced program has the rest.
    specs: Mapping[Index, TensorSpec] = field(default_factory=dict)  # in the order of `results`
    place: Place = field(default_factory=Place)
    probe: Any = None  # the measurement that `workspace` and `specs` still wait for


# In the order of the FX graph, from its first placeholder to its output.
Program = dict[fx.Node, NodeInfo]


def calls(nodes: Iterable[fx.Node]) -> list[fx.Node]:
    """Return the nodes that compute."""
    return [node for node in nodes if node.op.startswith("call_")]


def reads(program: Program, node: fx.Node) -> list[Storage]:
    """Return the storages that a node reads, each once."""
    given = (storage for arg in node.all_input_nodes for storage in program[arg].results)
    return list(dict.fromkeys((*given, *program[node].state)))


def is_view(program: Program, node: fx.Node) -> bool:
    """Tell a view, or an item picked from a tuple."""
    results = program[node].results
    return bool(results) and results[0] in reads(program, node)


def spec_of(program: Program, node: fx.Node) -> TensorSpec:
    """Return the spec of a traced node whose result is one tensor."""
    return program[node].specs[()]


def nodes_in(value: Any) -> list[fx.Node]:
    """Return the nodes in a nest of arguments, with repeats."""
    found: list[fx.Node] = []
    fx.map_arg(value, found.append)
    return found


def without_dead_code(program: Program) -> Program:
    """Erase the nodes that nothing needs. The result also follows the FX graph's order."""
    graph = next(iter(program)).graph
    for node in reversed(graph.nodes):
        needed = node.users or program[node].writes or program[node].effect
        if node.op == "call_function" and not needed:
            graph.erase_node(node)
    return {node: program[node] for node in graph.nodes}


def kind(node: fx.Node) -> str:
    """Return a short label, such as "addmm" or "Conv2d"."""
    if node.op == "call_module":
        return type(node.graph.owning_module.get_submodule(node.target)).__name__
    target = getattr(node.target, "overloadpacket", node.target)
    return getattr(target, "__name__", str(target))


def graph_of(program: Program, name: str = "") -> Graph:
    """Return the graph whose ops are the nodes that compute.

    A node with one result names its tensor too; several are `(node, 0)`, `(node, 1)` and so on.
    A tuple holds all its tensors until the last of them is picked out, as it does in Python.
    """
    graph = Graph(name)
    owner: dict[Storage, Hashable] = {}
    groups: dict[Storage, Hashable] = {}  # the latest tensor in each
    tensors: dict[fx.Node, list[Hashable]] = {}

    def add_tensor(tensor: Hashable, storage: Storage) -> Hashable:
        if storage in owner:
            return graph.add_tensor(tensor, alias_of=owner[storage])
        twin = groups.get(storage.group)
        owner[storage] = groups[storage.group] = tensor
        return graph.add_tensor(tensor, storage.size, persistent=storage.held, may_alias=twin)

    for node, info in program.items():
        inputs = [tensor for arg in node.all_input_nodes for tensor in tensors[arg]]
        for at, storage in enumerate(info.state):
            if storage not in owner:
                add_tensor((node, "state", at), storage)
        single = len(info.results) == 1
        tensors[node] = [
            add_tensor(node if single else (node, at), s) for at, s in enumerate(info.results)
        ]
        if node.op == "output":
            graph.add_output(*inputs)
        elif node.op.startswith("call_"):
            graph.add_op(
                node,
                dict.fromkeys([*inputs, *(owner[s] for s in (*info.state, *info.writes))]),
                tensors[node],
                # An argument that is no tensor, such as a size, is needed all the same.
                after=[arg for arg in calls(node.all_input_nodes) if not tensors[arg]],
                workspace=info.workspace,
                cost=info.cost,
                type=kind(node),
                writes=[owner[storage] for storage in info.writes],
                effect=info.effect,
                scope=info.place.scope,
                source=info.place.source,
            )
    return graph


def listed(program: Program, order: Iterable[Any]) -> Program:
    """Return the program with its computing nodes in `order`."""
    sources = (node for node in program if node.op == "placeholder")
    return {node: program[node] for node in (*sources, *order, next(reversed(program)))}


def in_order(graph: fx.Graph, order: Iterable[Hashable]) -> fx.Graph:
    """Copy an FX graph with its computing nodes in `order`.

    Generated code drops each value after its last use, so the order alone sets the memory.
    """
    sources = [node for node in graph.nodes if node.op in ("placeholder", "get_attr")]
    copy = _compat.empty_like(graph)
    copies: dict[fx.Node, fx.Node] = {}
    for node in (*sources, *order, graph.output_node()):
        copies[node] = copy.node_copy(node, copies.__getitem__)
    return copy
