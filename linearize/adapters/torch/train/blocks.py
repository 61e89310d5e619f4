"""A traced program as the graph that `linearize.fit` is given, in which activations can be remade.

An op of that graph is a block: one node, with the writes in place that directly follow it, such as
a batch norm and its ReLU. Views are left out, since they follow their storage.

A storage that is written in place could be remade only by repeating all its writes. So, as in
static single assignment, a write to an activation makes a new tensor, and the old one stays valid.
`rebuild` writes in place again where the old one is dead, and copies it otherwise. The graph counts
both tensors, so the program that it stands for takes no more memory. Writes to weights and buffers,
and random draws, are declared as effects, from which the core derives what must keep its order.
"""

from dataclasses import dataclass, field
from typing import Any

from torch import fx

from linearize.adapters.torch import ops
from linearize.adapters.torch.program import Program, Storage, calls, is_view, kind, reads
from linearize.graph import Graph


@dataclass
class Block:
    """`reads` and `makes` match the op's inputs and outputs in the graph, place by place."""

    nodes: list[fx.Node] = field(default_factory=list)
    reads: dict[Storage, None] = field(default_factory=dict)
    makes: dict[Storage, None] = field(default_factory=dict)
    repeatable: bool = True


def statistics_of(program: Program, node: fx.Node) -> tuple[Storage, ...]:
    """Return the running statistics that a batch norm updates. A second run leaves them out."""
    is_norm = getattr(node.target, "overloadpacket", None) in ops.BATCH_NORMS
    writes = program[node].writes
    return writes if is_norm and all(storage.held for storage in writes) else ()


def graph_of_blocks(program: Program) -> tuple[Graph, dict[Any, Block]]:
    """Return the graph, and each block by the name of its op."""
    graph, current, groups = Graph(), {}, dict[Storage, Any]()
    for node, info in program.items():
        for storage in info.results if node.op == "placeholder" else ():
            if storage not in current:
                twin = groups.get(storage.group)
                groups[storage.group] = current[storage] = graph.add_tensor(
                    node.name, storage.size, persistent=storage.held, may_alias=twin
                )
    blocks, kept = _group(program, set(current)), reads(program, next(reversed(program)))
    last_read = {storage: name for name, block in blocks.items() for storage in block.reads}
    last_read |= dict.fromkeys(kept, "")
    for name, block in blocks.items():
        infos = [program[node] for node in block.nodes]
        for storage in () if block.repeatable else block.reads:
            if last_read[storage] == name:  # as when an update overwrites its gradient
                block.makes.pop(storage, None)
        inputs = [current[storage] for storage in block.reads]
        writes = {current[s]: None for info in infos for s in info.writes if s not in block.makes}
        for at, storage in enumerate(block.makes):
            current[storage] = graph.add_tensor(f"{name}:{at}", storage.size)
        effect = max(info.effect for info in infos)  # only the empty one mixes with another
        graph.add_op(
            name,
            inputs,
            [current[storage] for storage in block.makes],
            workspace=max(info.workspace for info in infos),
            cost=sum(info.cost for info in infos),
            type=kind(block.nodes[0]),
            writes=writes,
            effect=effect,
            replayable=block.repeatable and bool(writes or effect),
        )
    graph.add_output(*(current[storage] for storage in kept))
    return graph, blocks


def _group(program: Program, given: set[Storage]) -> dict[str, Block]:
    blocks: dict[str, Block] = {}
    block = Block()
    for node in (node for node in calls(program) if not is_view(program, node)):
        info = program[node]
        writes = [s for s in info.writes if s not in statistics_of(program, node)]
        repeatable = info.effect in ("", "random") and given.isdisjoint(writes)
        if not (repeatable and block.repeatable and writes and block.makes.keys() >= set(writes)):
            block = blocks[node.name] = Block(repeatable=repeatable)
        block.nodes.append(node)
        block.reads |= dict.fromkeys(s for s in reads(program, node) if s not in block.makes)
        block.makes |= dict.fromkeys(s for s in (*info.results, *writes) if s not in given)
    return blocks
