"""A recorded program as pure tasks, the form in which any activation can be made again.

Views are left out: they follow their storage. A write in place makes a new version of its
storage, and joins the task that made the old one if that task comes just before.
"""

from dataclasses import dataclass, field
from typing import Any

from torch import fx

from linearize.adapters.torch import effects
from linearize.adapters.torch.program import Facts, Program, Storage, calls, hazards, kind, reads
from linearize.graph import Graph


@dataclass
class Task:
    """`reads` and `makes` match the op's inputs and outputs in the graph, place by place."""

    nodes: list[fx.Node] = field(default_factory=list)
    reads: dict[Storage, None] = field(default_factory=dict)
    makes: dict[Storage, None] = field(default_factory=dict)
    repeatable: bool = True


def is_view(program: Program, node: fx.Node) -> bool:
    """Tell a view, or an item picked from a tuple."""
    results = program[node].results
    return bool(results) and results[0] in reads(program, node)


def statistics_of(program: Program, node: fx.Node) -> tuple[Storage, ...]:
    """Return the running statistics that a batch norm updates. A second run leaves them out."""
    is_norm = getattr(node.target, "overloadpacket", None) in effects.BATCH_NORMS
    writes = program[node].writes
    return writes if is_norm and all(storage.held for storage in writes) else ()


def split(program: Program) -> tuple[Graph, dict[Any, Task]]:
    """Return the graph of tasks, and each task by the name of its op."""
    given = {s for node in program if node.op == "placeholder" for s in program[node].results}
    tasks = _group(program, given)
    kept = reads(program, next(reversed(program)))
    last_read = {storage: name for name, task in tasks.items() for storage in task.reads}
    last_read |= dict.fromkeys(kept, "")

    def summary(task: Task) -> tuple[list[Storage], Facts]:
        facts = [program[node] for node in task.nodes]
        return [s for node in task.nodes for s in reads(program, node) if s in given], Facts(
            writes=tuple(s for own in facts for s in own.writes if s in given),
            ordered=any(own.ordered for own in facts),
            barrier=any(own.barrier for own in facts),
        )

    graph, current = Graph(), {}
    for node, facts in program.items():
        for storage in facts.results if node.op == "placeholder" else ():
            if storage not in current:
                current[storage] = graph.add_tensor(
                    node.name, storage.size, persistent=storage.held
                )
    waits = hazards((name, *summary(task)) for name, task in tasks.items())
    for (name, task), after in zip(tasks.items(), waits, strict=True):
        inputs = [current[storage] for storage in task.reads]
        for storage in task.reads:
            if storage not in given and last_read[storage] == name:
                task.makes.pop(storage, None)  # nothing reads the new version
        outputs = [f"{name}:{at}" for at in range(len(task.makes))]
        for tensor, storage in zip(outputs, task.makes, strict=True):
            if storage in given:
                graph.add_tensor(tensor, alias_of=current[storage])
            else:
                current[storage] = graph.add_tensor(tensor, storage.size)
        graph.add_op(
            name,
            inputs,
            outputs,
            after=after,
            workspace=max(program[node].workspace for node in task.nodes),
            cost=sum(program[node].cost for node in task.nodes),
            type=kind(task.nodes[0]),
            recomputable=task.repeatable,
        )
    graph.add_output(*(current[storage] for storage in kept))
    return graph, tasks


def _group(program: Program, given: set[Storage]) -> dict[str, Task]:
    nodes = [node for node in calls(program) if not is_view(program, node)]
    moving = {storage.group for node in nodes for storage in statistics_of(program, node)}
    tasks: dict[str, Task] = {}
    task = Task()
    for node in nodes:
        facts, statistics = program[node], statistics_of(program, node)
        writes = [s for s in facts.writes if s not in statistics]
        needs = [s for s in reads(program, node) if s not in statistics]
        repeatable = not (
            facts.barrier
            or (facts.ordered and "draws_on" not in node.meta)
            or any(storage in given for storage in writes)
            or any(storage.group in moving for storage in needs)
        )
        if not (repeatable and task.repeatable and writes and task.makes.keys() >= set(writes)):
            task = tasks[node.name] = Task(repeatable=repeatable)
        task.nodes.append(node)
        task.reads |= dict.fromkeys(s for s in needs if s not in task.makes)
        task.makes |= dict.fromkeys((*facts.results, *writes))
    return tasks
