"""The tasks that read what their own job overwrites, and so could read something else next time.

`x - x.mean()` may be stored in place of `x`, since every read comes before the first write. A
second read would not. So the arguments of each call that writes are traced to their files and
arrays, and a task that names one of those, or a file in such a folder, is found.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef

from linearize.adapters.dask._compat import fused_chain, storage_of
from linearize.adapters.dask.task_graph import Key, TaskGraph
from linearize.graph.csr import Mask

Place = PurePath | int  # a file or a folder, or the id of an array that has none


def reads_overwritten(tasks: TaskGraph, pure: Mask, writes: Callable[[Any], bool]) -> Mask:
    """Mark the `pure` tasks that name a place which is given to a function that `writes`."""
    literals = {tasks.keys[t]: tasks.nodes[t] for t in np.flatnonzero(tasks.literal).tolist()}
    known: dict[int, set[Place]] = {}  # by the id of an argument; the graph keeps each alive

    def places(arguments: list[Any]) -> Iterator[set[Place]]:
        for argument in arguments:
            if id(argument) not in known:
                known[id(argument)] = set(_places(argument))
            yield known[id(argument)]

    written: set[Place] = set()
    for task in np.flatnonzero(~pure).tolist():
        for function, arguments in _calls(tasks.nodes[task], literals):
            if writes(function):
                written.update(*places(arguments))
    found = np.zeros(len(tasks), bool)
    for task in np.flatnonzero(pure).tolist() if written else ():
        found[task] = any(
            place in written or not written.isdisjoint(getattr(place, "parents", ()))
            for _, arguments in _calls(tasks.nodes[task], literals)
            for named in places(arguments)
            for place in named
        )
    return found


def _calls(node: Any, literals: Mapping[Key, Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Yield each function that a task calls, and that with the arguments which are not computed."""
    if not isinstance(node, Task):
        return
    if chain := fused_chain(node):
        given = zip(node.args[2], node.args[3:], strict=True)
        scope = {**chain[0], **{key: _value(argument, literals) for key, argument in given}}
        for inner in chain[0].values():
            yield from _calls(inner, scope)
    else:
        arguments = (*node.args, *node.kwargs.values())
        yield node.func, [node.func, *(_value(argument, literals) for argument in arguments)]
        for argument in arguments:
            yield from _calls(argument, literals)


def _value(argument: Any, literals: Mapping[Key, Any]) -> Any:
    if isinstance(argument, TaskRef | Alias):
        argument = literals.get(argument.target if isinstance(argument, Alias) else argument.key)
    return argument.value if isinstance(argument, DataNode) else argument


def _places(value: Any, depth: int = 6) -> Iterator[Place]:
    if isinstance(value, os.PathLike) or (isinstance(value, str) and {*"./\\"} & {*value[1:]}):
        yield PurePath(os.path.realpath(os.fsdecode(value).replace("\0", "")))
    elif depth and not isinstance(value, Task | str | int | float | slice | None):
        if isinstance(value, tuple | list | dict):
            parts = value.values() if isinstance(value, dict) else value
        else:
            parts = storage_of(value)
            if hasattr(type(value), "__setitem__"):
                yield id(value)
        for part in parts:
            yield from _places(part, depth - 1)
