"""The size of each task's result, as well as it can be told before the run.

One pass in topological order takes for each task the best source that it has: the caller's word,
array metadata, its own arguments, the sizes of its inputs, or a nominal figure. `Basis` records
which, so that a budget is refused only on sizes that are known.
"""

import operator
import warnings
from collections import Counter
from collections.abc import Hashable, Mapping
from enum import IntEnum
from functools import lru_cache
from inspect import unwrap
from typing import Any, NamedTuple

import numpy as np
from dask.sizeof import sizeof
from dask.task_spec import Alias, DataNode, TaskRef
from dask.utils import funcname, key_split

from linearize._support.units import parse_size
from linearize.adapters.dask._compat import fused_chain
from linearize.adapters.dask.sizing.metadata import ArrayMetadata, Chunk
from linearize.adapters.dask.sizing.shapes import JOINS, Inference
from linearize.adapters.dask.task_graph import Key, TaskGraph
from linearize.errors import LinearizeError, suggest
from linearize.graph import Graph
from linearize.graph.arrays import Ints
from linearize.graph.records import checked_bytes

Stated = Mapping[Any, int | str] | Graph | None  # sizes by key or by task name, or a measured graph

# A cost is in nanoseconds, and a task that was not timed takes one for each byte that it moves.
TASK_COST = 400_000  # Dask's own overhead
NOMINAL = 1 << 20  # stands for a size of which nothing is known
_TRANSPOSES = ("transpose", "_conj_transpose")
# A step of a mean or a variance keeps a count and a sum, and the latter also the sum of squares.
_FIELDS = {"mean_combine": 2, "moment_chunk": 3, "moment_combine": 3}
# These write a partition, and return nothing or the name of its file.
_WRITERS, _RECEIPT = ("to-parquet", "_write_csv", "write_json_partition"), 100
_GATHERS = ("finalize-", "repartitiontofewer-")
# Dask would remember the name of every delayed call, which takes more memory than our plan.
_split = lru_cache(256)(unwrap(key_split))


class Basis(IntEnum):
    """What a size rests on."""

    KNOWN = 0  # array metadata, a literal or the caller's word
    INFERRED = 1  # the sizes of the task's inputs
    UNKNOWN = 2  # nothing but `NOMINAL`
    EXEMPT = 3  # the task joins the chunks of the result, which no budget counts


class Estimates(NamedTuple):
    """One entry per task. Tasks of one kind are expected to err alike."""

    size: Ints
    base: Ints  # the input whose storage the result shares, or -1
    workspace: Ints
    basis: Ints
    kind: Ints  # numbered in the order of their first tasks
    parent: Ints  # the input from which the size is inferred, or -1
    time: Ints  # in nanoseconds, or -1 if it was not measured


def estimate(tasks: TaskGraph, order: Ints, arrays: ArrayMetadata, stated: Stated) -> Estimates:
    """Size the tasks, in a topological `order` so that each can go by its inputs."""
    count = len(tasks)
    size, base, basis = [0] * count, [-1] * count, [Basis.KNOWN] * count
    kind, parent = [0] * count, [-1] * count
    kinds: dict[Hashable, int] = {}
    keys = [_own_key(key, node) for key, node in zip(tasks.keys, tasks.nodes, strict=True)]
    given, layers = _stated_sizes(keys, stated), Counter(map(_name, keys))
    ptr, items = tasks.reads.ptr.tolist(), tasks.reads.items.tolist()
    readers = np.bincount(tasks.reads.items, minlength=count).tolist()
    chunks = list(map(arrays.chunk, keys))
    for task, node in enumerate(tasks.nodes):  # as `from_delayed` describes a delayed value
        if isinstance(node, Alias) and node.target in tasks.number:
            target = tasks.number[node.target]
            chunks[target] = chunks[target] or chunks[task]
    guesses: dict[int, Chunk] = {}  # shapes that rest on a guess
    workspace = [0] * count

    def value_of(key: Key) -> Any:
        if (read := tasks.number.get(key)) is None:
            return None
        if not isinstance(node := tasks.nodes[read], DataNode):
            return chunks[read] or guesses.get(read)
        is_chunk = type(key) is tuple and isinstance(node.value, np.ndarray)
        return Chunk(node.value.shape, node.value.dtype) if is_chunk else node.value

    for task in order.tolist():
        node, key, reads = tasks.nodes[task], keys[task], items[ptr[task] : ptr[task + 1]]
        function, chunk = "", chunks[task]
        if isinstance(node, DataNode):
            size[task] = size_of(node.value)
        elif isinstance(node, Alias) and reads:
            base[task] = target = reads[0]
            size[task], basis[task], chunks[task] = size[target], basis[target], chunks[target]
            if target in guesses:
                guesses[task] = guesses[target]
        else:
            function = _function(node)
            if len(reads) == 1:
                chunk, is_view = _part(node, function, chunks[reads[0]], chunk)
                chunks[task], base[task] = chunk, reads[0] if is_view else -1
                if reads[0] in guesses and _part(node, function, guesses[reads[0]], None)[1]:
                    base[task] = reads[0]
            if task in given:
                size[task] = given[task]
            elif chunk:
                size[task] = chunk.size
            elif (
                type(key) is tuple
                and all(chunks[i] or i in guesses or tasks.literal[i] for i in reads)
                and (inferred := Inference(node, value_of)).chunk
            ):
                size[task] = inferred.chunk.size
                held = sorted(inner.size for inner in inferred.inner)[-2:]
                workspace[task] = max(0, sum(held) - size[task])
                if inferred.is_exact and not any(i in guesses for i in reads):
                    chunks[task] = inferred.chunk
                else:
                    guesses[task], basis[task] = inferred.chunk, Basis.INFERRED
                    parent[task] = max(reads, key=size.__getitem__, default=-1)
            elif _function(_last(node)) in _WRITERS:
                size[task], basis[task] = _RECEIPT, Basis.INFERRED
            elif not (computed := [i for i in reads if chunks[i] or not tasks.literal[i]]):
                size[task], basis[task] = NOMINAL, Basis.UNKNOWN
            else:
                parent[task] = largest = max(computed, key=size.__getitem__)
                basis[task] = max(basis[largest], Basis.INFERRED)
                if function in JOINS:
                    size[task] = sum(size[i] for i in computed)
                else:
                    size[task] = size[largest] // (readers[largest] if function == "getitem" else 1)
            if task not in given and (chunks[task] or task in guesses):
                size[task] *= _fields(node)
        # A function's ratio to the metadata carries over to other layers; a guessed size does not.
        # A layer of one task, as `from_delayed` makes for each chunk, is like its namesakes.
        name = _name(key) if not chunk and layers[_name(key)] > 1 else _prefix(key)
        kind[task] = kinds.setdefault((name, function, basis[task]), len(kinds))
    for task in tasks.results.tolist():
        if base[task] < 0 and str(_name(tasks.keys[task])).startswith(_GATHERS):
            size[task], basis[task] = 0, Basis.EXEMPT
    scratch = np.maximum(workspace, _workspaces(keys, tasks.nodes, size, arrays))
    columns = size, base, scratch, basis, kind, parent, _stated_times(keys, stated)
    return Estimates(*(np.array(column, np.int64) for column in columns))


def size_of(value: Any) -> int:
    """Return the bytes of a result as Dask counts them."""
    try:
        return sizeof(value)
    except Exception:  # a list that holds itself, say, is a result like any other
        return object.__sizeof__(value)


def _own_key(key: Any, node: Any) -> Key:
    """Return the key that a fused chain's last task had before the chain was renamed."""
    last = chain[1] if (chain := fused_chain(node)) else key
    is_renamed = type(last) is type(key) and (not isinstance(key, tuple) or last[1:] == key[1:])
    return last if is_renamed else key


def _name(key: Key) -> Hashable:
    return key[0] if type(key) is tuple and key else key


def _prefix(key: Key) -> str:
    return _split(_name(key))


def _function(node: Any) -> str:
    function = getattr(node, "func", None)
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else funcname(getattr(function, "func", type(function)))


def _last(node: Any) -> Any:
    """Return the inner task that gives a fused one its result."""
    while chain := fused_chain(node):
        node = chain[0][chain[1]]
    return node


def _fields(node: Any) -> int:
    """Return how many arrays of its chunk's shape a task's result holds."""
    node = _last(node)
    if (function := _function(node)) == "mean_chunk":  # its count is an array only if it skips NaN
        return 1 + ("numel" in getattr(node.func, "keywords", ()))
    return _FIELDS.get(function, 1)


def _part(
    node: Any, function: str, whole: Chunk | None, chunk: Chunk | None
) -> tuple[Chunk | None, bool]:
    """For a task that reads `whole` alone: the `chunk` that it makes, and whether as a view."""
    arguments = getattr(node, "args", ())
    if not arguments or not isinstance(arguments[0], TaskRef | Alias):
        return chunk, False
    if function in _TRANSPOSES and (array := whole or chunk):
        return chunk, function == "transpose" or array.dtype.kind != "c"
    if function == "getitem" and whole and len(arguments) == 2:
        index = arguments[1]
        if part := whole.sliced(index.value if isinstance(index, DataNode) else index):
            # Dask's own getitem copies a slice of at most half, so that the whole can be freed.
            return part, node.func is operator.getitem or 2 * part.size > whole.size
    return chunk, False


def _workspaces(
    keys: list[Key], nodes: list[Any], size: list[int], metadata: ArrayMetadata
) -> list[int]:
    """A fused task holds the two largest of its chunks at once, its result being one of them."""
    names: set[Any] = set(map(_name, keys))
    inner: dict[Any, list[int]] = {}
    workspace = [0] * len(keys)
    for task, node in enumerate(nodes):
        if chain := fused_chain(node):
            name: Any = _name(keys[task])
            # An array may be fused into this task, and still have tasks for its other chunks.
            case = name, frozenset(names.intersection(map(_name, chain[0])) - {name})
            if case not in inner:
                inner[case] = sorted(metadata.fused_into(name, names - case[1]))[-2:]
            workspace[task] = sum(sorted([size[task], *inner[case]])[-2:]) - size[task]
    return workspace


def _stated_times(keys: list[Key], stated: Stated) -> list[int]:
    ops = stated.ops if isinstance(stated, Graph) else {}
    return [max(0, int(ops[key].cost) - TASK_COST) if key in ops else -1 for key in keys]


def _stated_sizes(keys: list[Key], stated: Stated) -> dict[int, int]:
    """Return the sizes that the caller states, by task."""
    if stated is None:
        return {}
    if isinstance(stated, Graph):
        if stated.unit != "bytes":
            raise LinearizeError("the graph passed as sizes has none; make it with measure=True")
        sizes = {name: tensor.size for name, tensor in stated.tensors.items()}
        given = {task: sizes[key] for task, key in enumerate(keys) if key in sizes}
        if not given:
            warnings.warn("the graph passed as sizes has no key of this job", stacklevel=2)
        return given
    if not isinstance(stated, Mapping):
        raise LinearizeError(
            f"sizes must map keys or task names to bytes, not be a {type(stated).__name__}"
        )
    sizes = {
        name: parse_size(size)
        if isinstance(size, str)
        else checked_bytes(size, "task", name, "size")
        for name, size in stated.items()
    }
    used = {}
    for task, key in enumerate(keys):
        if key in sizes or (key := _prefix(key)) in sizes:
            used[task] = key
    if unused := sorted(sizes.keys() - used.values(), key=str):
        hint = suggest(unused[0], set(map(_prefix, keys)))
        warnings.warn(
            f"sizes names {unused[0]!r}, which is no task of this job{hint}", stacklevel=2
        )
    return {task: sizes[name] for task, name in used.items()}
