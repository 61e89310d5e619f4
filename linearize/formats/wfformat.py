"""WfFormat 1.5 workflows: tasks are ops and files are tensors, so the peak is scratch disk."""

from collections import defaultdict
from typing import Any, NamedTuple

from linearize.errors import GraphError, suggest
from linearize.formats.attributes import AttributedGraph, Edge, as_bytes, member
from linearize.formats.network import to_graph
from linearize.graph import Graph
from linearize.graph.records import checked_cost


class _WorkflowTask(NamedTuple):
    label: str
    inputs: dict[str, None]
    outputs: dict[str, None]
    parents: dict[str, None]


def from_document(document: dict[str, Any]) -> Graph:
    """A file that no task writes is there from the start, and one that none reads stays."""
    workflow = member(document, "workflow", dict, "the file")
    if "specification" not in workflow:
        raise GraphError(
            f"the workflow has no 'specification' (schemaVersion {document.get('schemaVersion')}); "
            "WfFormat is read from version 1.5, so migrate it with WfFormat's own tool"
        )
    specification = member(workflow, "specification", dict, "the workflow")
    tasks, sizes = _tasks(specification), _sizes(specification)
    name = str(document.get("name", ""))
    if not sizes:
        edges = [Edge(parent, child, {}) for child in tasks for parent in tasks[child].parents]
        graph = to_graph(AttributedGraph(name, {t: {"type": tasks[t].label} for t in tasks}, edges))
        graph.notes = ["the workflow lists no files, so one result of each task is counted"]
        return graph

    writers: dict[str, dict[str, str]] = defaultdict(dict)  # file -> task -> tensor
    for task_id, task in tasks.items():
        for file in task.outputs:
            writers[file][task_id] = file
    # A file that is written again, or changed in place, is a new tensor each time.
    rewritten = {f for f, by in writers.items() if len(by) > 1 or f in tasks[min(by)].inputs}
    for file in rewritten:
        writers[file] = {task_id: f"{file} ({task_id})" for task_id in writers[file]}

    graph = Graph(name)
    graph.notes.append("sizes are those of the workflow's files, so the peak is scratch disk")
    runs, read, staged = _runs(workflow), set(), {}
    for task_id, task in tasks.items():
        inputs, feeders = list[str](), set[str]()
        for file in (*task.inputs, *task.outputs):
            if file not in sizes:
                hint = suggest(file, sizes)
                raise GraphError(f"task {task_id!r} uses {file!r}, which 'files' lacks{hint}")
        for file in task.inputs:
            versions = writers.get(file, {})
            if file in rewritten:
                versions = {p: versions[p] for p in task.parents if p in versions}
            if not versions:
                staged[file] = sizes[file]
            inputs += versions.values() or [file]
            feeders.update(versions)
        read.update(inputs)
        seconds, program = runs.get(task_id, (1, ""))
        graph.add_op(
            task_id,
            inputs,
            {writers[file][task_id]: sizes[file] for file in task.outputs},
            after=[parent for parent in task.parents if parent not in feeders],
            cost=seconds,
            type=task.label or program,
        )
    graph.add_output(*(tensor for tensor in graph.tensors if tensor not in read))
    for file, size in staged.items():
        graph.add_tensor(file, size)
    return graph


def _tasks(specification: dict[str, Any]) -> dict[str, _WorkflowTask]:
    tasks, children = {}, {}
    for at, entry in enumerate(member(specification, "tasks", list, "the specification")):
        task_id = member(entry, "id", str, f"tasks[{at}]")
        if task_id in tasks:
            raise GraphError(f"tasks[{at}] repeats the id {task_id!r}")
        where = f"task {task_id!r}"
        label = member(entry, "name", str, where, default="")
        lists = (_ids(entry, field, where) for field in ("inputFiles", "outputFiles", "parents"))
        tasks[task_id] = _WorkflowTask("" if label == task_id else label, *lists)
        children[task_id] = _ids(entry, "children", where)
    for task_id, task in tasks.items():
        for other in (*task.parents, *children[task_id]):
            if other not in tasks:
                hint = suggest(other, tasks)
                raise GraphError(f"task {task_id!r} names the unknown task {other!r}{hint}")
        for child in children[task_id]:
            tasks[child].parents[task_id] = None
    return tasks


def _ids(entry: dict[str, Any], field: str, where: str) -> dict[str, None]:
    ids = member(entry, field, list, where, default=[])
    if not all(isinstance(one, str) for one in ids):
        raise GraphError(f"{where} has {field!r} set to {ids!r:.60}; it must be a list of ids")
    return dict.fromkeys(ids)


def _sizes(specification: dict[str, Any]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for at, entry in enumerate(member(specification, "files", list, "the specification", [])):
        file = member(entry, "id", str, f"files[{at}]")
        size = as_bytes(member(entry, "sizeInBytes", object, f"file {file!r}"), "file", file)
        if sizes.setdefault(file, size) != size:
            raise GraphError(f"file {file!r} has two sizes, {sizes[file]:,} and {size:,}")
    return sizes


def _runs(workflow: dict[str, Any]) -> dict[str, tuple[float, str]]:
    """The seconds and the program of each task, where a run was recorded."""
    execution, runs = member(workflow, "execution", dict, "the workflow", {}), {}
    for at, entry in enumerate(member(execution, "tasks", list, "the execution", [])):
        where = f"the execution's tasks[{at}]"
        program = str(member(entry, "command", dict, where, {}).get("program", ""))
        seconds = member(entry, "runtimeInSeconds", object, where, 1)
        try:
            seconds = checked_cost(float(seconds), "")
        except (ValueError, TypeError, OverflowError):
            raise GraphError(
                f"{where} has 'runtimeInSeconds' set to {seconds!r:.60}; it must be a number from 0"
            ) from None
        runs[member(entry, "id", str, where)] = seconds, "" if "\n" in program else program
    return runs
