"""What Dask arrays say of their chunks before any is computed.

Each array annotates its layer of the high-level graph with its chunk shapes and dtype. Layers whose
annotation is known not to describe their results are corrected or ignored.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from linearize.adapters.dask.task_graph import Key


class Chunk(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def sliced(self, index: object) -> "Chunk | None":
        """Return the part that a tuple of slices selects, or None for any other index."""
        if type(index) is not tuple or len(index) != len(self.shape):
            return None
        if not all(type(part) is slice for part in index):
            return None
        lengths = (len(range(n)[part]) for n, part in zip(self.shape, index, strict=True))
        return Chunk(tuple(lengths), self.dtype)


_shared_chunk = lru_cache(maxsize=1024)(Chunk)  # most chunks of a job are alike


class ArrayMetadata:
    """The chunk shapes that arrays leave on the layers of these high-level graphs."""

    def __init__(self, graphs: Iterable[Any]) -> None:
        self._arrays: dict[str, tuple[list[tuple[int, ...]], np.dtype[Any]]] = {}
        self._needs: dict[str, set[str]] = {}
        self._views: set[str] = set()
        for graph in graphs:
            for name, layer in getattr(graph, "layers", {}).items():
                if "P2P" not in type(layer).__name__:  # no task is fused across its barrier
                    self._needs[name] = graph.dependencies.get(name, set())
                if name not in self._arrays and (array := _array(layer)):
                    self._arrays[name] = array
                    if getattr(getattr(layer, "task", None), "func", None) is np.transpose:
                        self._views.add(name)

    def chunk(self, key: Key) -> Chunk | None:
        """Return the chunk that has this key, if it is one of an array of known shape."""
        if type(key) is not tuple or not key or key[0] not in self._arrays:
            return None
        chunks, dtype = self._arrays[key[0]]
        try:
            shape = tuple([lengths[i] for lengths, i in zip(chunks, key[1:], strict=True)])
        except (IndexError, TypeError, ValueError):  # a helper task that borrows the name
            return None
        return _shared_chunk(shape, dtype)

    def fused_into(self, name: str, remaining: set[str]) -> list[int]:
        """Return the largest chunk of each array that is now computed inside layer `name`."""
        seen: set[str] = set()
        stack = [name]
        while stack:
            fused = self._needs.get(stack.pop(), set()) - remaining - seen
            seen |= fused
            stack.extend(fused)
        arrays = [self._arrays[layer] for layer in seen - self._views if layer in self._arrays]
        return [Chunk(tuple(map(max, chunks)), dtype).size for chunks, dtype in arrays]


def _array(layer: Any) -> tuple[list[tuple[int, ...]], np.dtype[Any]] | None:
    notes = layer.collection_annotations or {}
    if "chunks" not in notes or not isinstance(dtype := notes.get("dtype"), np.dtype):
        return None
    chunks = list(notes["chunks"])
    # Neither objects nor sparse chunks take `itemsize` bytes an element.
    if dtype.hasobject or "sparse" in notes.get("chunk_type", ""):
        return None
    if any(math.isnan(sum(lengths)) for lengths in chunks):
        return None
    task = getattr(layer, "task", None)
    keywords = getattr(task, "kwargs", {})
    function = keywords.get("enforce_dtype_function", getattr(task, "func", None))
    if getattr(function, "__name__", "") in ("getitem", "getitem_variadic"):  # by a mask
        return None
    # A store, and the first step of a reduction, are annotated with the shape of their input.
    if keywords.get("load_stored") is False or keywords.get("return_stored") is False:
        return [(0,) * len(lengths) for lengths in chunks], dtype
    if keywords.get("keepdims") is True and type(keywords.get("axis")) is tuple:
        for axis in set(keywords["axis"]).intersection(range(len(chunks))):
            chunks[axis] = (1,) * len(chunks[axis])
    return chunks, dtype
