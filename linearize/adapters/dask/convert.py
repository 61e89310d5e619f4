"""Dask collections and graphs as a `Graph`.

Each task is an op with one tensor of the same name. A literal is persistent, a view is an alias,
and the chunks inside a fused task are its workspace.
"""

from collections.abc import Mapping
from time import perf_counter_ns
from typing import Any

import numpy as np
from dask import is_dask_collection
from dask.core import flatten
from dask.utils import key_split

from linearize.adapters.dask._compat import (
    collections_to_expr,
    is_dataframe,
    parquet_rows,
    tasks_of,
)
from linearize.adapters.dask.dispatch import Dispatcher
from linearize.adapters.dask.local.loop import run_tasks
from linearize.adapters.dask.plan import JobPlan
from linearize.adapters.dask.purity import Purity
from linearize.adapters.dask.sizing.estimates import NOMINAL, Basis, Stated, estimate
from linearize.adapters.dask.sizing.metadata import ArrayMetadata
from linearize.adapters.dask.sizing.samples import sample_here, sampled
from linearize.adapters.dask.task_graph import Key, TaskGraph, stable_priority
from linearize.errors import GraphError
from linearize.graph import Graph


def to_graph(
    *collections: Any,
    optimize_graph: bool = False,
    measure: bool = False,
    sizes: Stated = None,
) -> Graph:
    """Return the tasks that some Dask collections need, or those of one Dask graph.

    Each key is an op and its result a tensor. The given order is that of Dask's synchronous
    scheduler. With `optimize_graph`, the tasks are the fused ones that `compute` runs.

    Sizes come from array metadata and from `sizes`, which maps keys or task names to bytes. Of a
    dataframe the first partition is read. The rest are estimated, and `notes` says so. `measure`
    runs the job once and records all sizes and times. Only tasks without an effect are
    `recomputable`.

    >>> import dask.array as da
    >>> graph = to_graph(da.ones(6, chunks=4))
    >>> sorted(tensor.size for tensor in graph.tensors.values())
    [16, 32]
    """
    dsk, wanted, metadata = _unpack(collections, optimize_graph)
    try:
        tasks = TaskGraph.of(dsk, wanted, stable_priority)
    except RuntimeError:
        # `dask.order` found a cycle. Our own check names it by the caller's keys.
        _refuse_cycles(dsk)
        raise
    given, pure = tasks.local_order(), Purity(tasks).pure
    estimates = estimate(tasks, given, metadata, sizes)
    if not measure and (frames := list(filter(is_dataframe, collections))):
        estimates = sampled(tasks, estimates, pure, sample_here, parquet_rows(frames))
    plan = JobPlan(tasks, estimates, given)
    if measure:
        _measure(plan)
    return _named(plan, given.tolist(), pure.tolist())


def _measure(plan: JobPlan) -> None:
    def timed(key: Key, node: Any, inputs: dict[Key, Any]) -> Any:
        start = perf_counter_ns()
        value = node(inputs)
        plan.sizes.estimates.time[plan.tasks.number[key]] = perf_counter_ns() - start
        return value

    plan.improve(int(plan.tasks.literal.sum()))
    run_tasks(Dispatcher(plan, 1), {}, execute=timed)
    plan.update()


def _unpack(sources: tuple[Any, ...], optimize: bool) -> tuple[dict[Key, Any], Any, ArrayMetadata]:
    if len(sources) == 1 and isinstance(sources[0], Mapping) and not is_dask_collection(*sources):
        # A dict of collections, or an xarray object, is no graph of tasks.
        values = [v for v in sources[0].values() if hasattr(type(v), "__dask_graph__")]
        if values:
            return _unpack(tuple(filter(is_dask_collection, values)) or (values[0],), optimize)
        nodes = tasks_of(dict(sources[0]))
        read = set().union(*(node.dependencies for node in nodes.values()))
        # Tasks on a cycle lead to no sink, and must not be dropped in silence.
        _refuse_cycles(nodes)
        return nodes, [key for key in nodes if key not in read], ArrayMetadata(sources)
    for source in sources:
        if hasattr(source, "chunk") and not is_dask_collection(source):
            raise GraphError(
                f"this {type(source).__name__} is already in memory, so it has no tasks; open it "
                "with chunks=, or call .chunk() before you compute with it"
            )
        if not is_dask_collection(source):
            raise GraphError(
                f"a {type(source).__name__} is no Dask collection; pass arrays, dataframes, bags "
                "or delayed values, or one Dask graph"
            )
    graphs = [source.__dask_graph__() for source in sources]
    if optimize and sources:
        expression = collections_to_expr(sources).optimize()
        return dict(expression.__dask_graph__()), expression.__dask_keys__(), ArrayMetadata(graphs)
    dsk = {key: node for graph in graphs for key, node in graph.items()}
    wanted = list(flatten([source.__dask_keys__() for source in sources]))
    return dsk, wanted, ArrayMetadata(graphs)


def _refuse_cycles(dsk: Mapping[Key, Any]) -> None:
    graph = Graph()
    for key, node in tasks_of(dsk).items():
        graph.add_op(key, [read for read in node.dependencies if read in dsk], size=0)
    graph.validate()


def _named(plan: JobPlan, given: list[int], pure: list[bool]) -> Graph:
    tasks, sizes = plan.tasks, plan.sizes
    keys, basis = tasks.keys, sizes.estimates.basis
    owners = ~tasks.literal & (sizes.base < 0)
    guessed = owners & sizes.guessed()
    graph = Graph("dask", outputs=[keys[task] for task in tasks.results])
    size = sizes.size
    if owners.any() and (guessed & (basis == Basis.UNKNOWN))[owners].all():
        graph.unit, size = "tensors", np.ones(len(tasks), np.int64)
        graph.notes.append(
            "no size is known before the run, so each result is estimated as one tensor; "
            "pass measure=True or sizes= to to_graph()"
        )
    elif guessed.any():
        unknown = (guessed & (basis == Basis.UNKNOWN)).any()
        how = f", or as {NOMINAL:,} bytes where there is none" if unknown else ""
        names = sorted({key_split(keys[task]) for task in np.flatnonzero(guessed)})
        graph.notes.append(
            f"{guessed.sum():,} of {len(tasks):,} sizes ({', '.join(names[:3])}"
            f"{', ...' if names[3:] else ''}) are estimates from the task's inputs, or from the "
            f"first of their kind{how}; "
            "pass measure=True to to_graph() to measure them"
        )
    if (owners & ~sizes.measured & ~guessed).any():
        graph.notes.append("sizes taken from array metadata or from sizes= are estimates")
    workspace = sizes.estimates.workspace.tolist()
    if any(workspace):
        graph.notes.append("the workspaces of fused tasks are estimates from array metadata")
    costs = plan.arrays.columns.cost.tolist()
    for task in given:
        key, base, literal = keys[task], sizes.base[task], bool(tasks.literal[task])
        alias_of = keys[base] if base >= 0 else None
        graph.add_tensor(key, int(size[task]), alias_of=alias_of, persistent=literal)
        reads = [keys[read] for read in tasks.reads.row(task).tolist()]
        graph.add_op(
            key, reads, [key], workspace=workspace[task], cost=costs[task], type=key_split(key),
            recomputable=pure[task],
        )  # fmt: skip
    return graph
