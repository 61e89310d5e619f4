"""The shape of a chunk, read off the task that makes it, where no array describes it.

An array that is passed to a delayed call, as by `to_zarr(compute=False)`, leaves only its tasks
behind. This is shape inference on those: a read names its slices, a source its shape and a
reduction its axes. Any other call is taken to give the shape of its largest argument.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef

from linearize.adapters.dask._compat import fused_chain
from linearize.adapters.dask.sizing.metadata import Chunk
from linearize.adapters.dask.task_graph import Key

JOINS = (
    "_concat", "concat", "concatenate", "concatenate_shaped", "concatenate_arrays", "finalize",
    "vstack",
)  # fmt: skip
_READS = "getter", "getter_nofancy", "getter_inline", "getitem", "_getitem"
_SOURCES = "_apply_random", "_apply_random_func", "_broadcast_trick_inner", "zeros", "ones", "full"


class Inference:
    """The `chunk` that a task makes, or None, and the `inner` ones if it is fused.

    `value_of` gives the chunk or the literal that a key stands for. `is_exact` says that the task
    reads or makes a chunk by its own arguments alone.
    """

    def __init__(self, node: Any, value_of: Callable[[Key], Any]) -> None:
        self.inner: list[Chunk] = []
        self.is_exact = True
        value = self._value(node, value_of)
        self.chunk = value if isinstance(value, Chunk) else None

    def _value(self, node: Any, value_of: Callable[[Key], Any]) -> Any:
        if isinstance(node, TaskRef | Alias):
            return value_of(node.target if isinstance(node, Alias) else node.key)
        if not isinstance(node, Task):
            return node.value if isinstance(node, DataNode) else node
        arguments = [self._value(argument, value_of) for argument in node.args]
        if chain := fused_chain(node):
            values = dict(zip(node.args[2], arguments[3:], strict=True))

            def inner_value(key: Key) -> Any:
                if key not in values:
                    values[key] = value = self._value(chain[0][key], inner_value)
                    if isinstance(value, Chunk) and isinstance(chain[0][key], Task):
                        self.inner.append(value)
                return values[key]

            return inner_value(chain[1])
        function: Any = node.func
        keywords = node.kwargs
        if "constructor" in keywords:  # a list or a tuple of arguments
            return tuple(arguments) if keywords["constructor"] is tuple else arguments
        while isinstance(function, partial):
            keywords, function = {**function.keywords, **keywords}, function.func
        return self._call(getattr(function, "__name__", ""), arguments, keywords)

    def _call(self, function: str, arguments: list[Any], keywords: dict[str, Any]) -> Chunk | None:
        if function in _READS and len(arguments) > 1 and (part := _part(*arguments[:2])):
            return part
        if source := _source(function, arguments, keywords):
            return source
        if function == "load_store_chunk" and keywords.get("load_stored") is False:
            return Chunk((0,), np.dtype(bool))
        self.is_exact = False
        if not (chunks := list(_chunks(arguments))) or function in _READS:
            return None
        shape, dtype = max(chunks, key=lambda chunk: chunk.size)
        if function in JOINS and shape:
            rest = max(1, math.prod(shape[1:]) * dtype.itemsize)
            shape = sum(chunk.size for chunk in chunks) // rest, *shape[1:]
        elif keywords.get("keepdims") is True and type(axes := keywords.get("axis")) is tuple:
            shape = tuple(1 if axis in axes else length for axis, length in enumerate(shape))
        return Chunk(shape, dtype)


def _source(function: str, arguments: list[Any], keywords: dict[str, Any]) -> Chunk | None:
    """Return the chunk that one of NumPy's or Dask's constructors makes."""
    if function in _SOURCES:
        shape = next(filter(_is_shape, arguments), None)
    else:
        shape = tuple(arguments[:2]) if function == "eye" else None
        shape = keywords.get("shape") if function.endswith("_like") else shape
    if not shape or not _is_shape(shape):
        return None
    options = arguments[-1] if arguments and isinstance(arguments[-1], dict) else keywords
    like = arguments[0].dtype if arguments and isinstance(arguments[0], np.ndarray) else float
    dtype = np.dtype(options.get("dtype") or like)
    return None if dtype.hasobject else Chunk(shape, dtype)


def _is_shape(value: Any) -> bool:
    return type(value) is tuple and all(isinstance(length, int | np.integer) for length in value)


def _chunks(value: Any) -> Iterator[Chunk]:
    if isinstance(value, Chunk):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _chunks(item)


def _part(whole: Any, index: Any) -> Chunk | None:
    """Return what a tuple of slices and positions selects from anything with a shape."""
    dtype = getattr(whole, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.hasobject or type(index) is not tuple:
        return None
    if len(index) == 2 and type(index[1]) is tuple:  # a shuffle numbers its indices
        index = index[1]
    try:
        return Chunk(np.broadcast_to(False, whole.shape)[index].shape, dtype)
    except (AttributeError, IndexError, TypeError, ValueError):  # the shape was a wrong guess
        return None
