"""What optimizing a model gives back, whatever its runtime."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from linearize._support.files import PathLike
from linearize.errors import LinearizeError
from linearize.graph import Graph
from linearize.graph.budgets import Budget, Share, resolve_budget, resolve_share
from linearize.graph.whole_arena import ModelArenas, WholeArena

# A model is binary, so it is never written under a name that promises text or a picture.
_NOT_MODELS = (
    *(".h", ".hpp", ".c", ".cc", ".cpp", ".cxx", ".inc", ".py", ".txt", ".pbtxt", ".textproto"),
    *(".onnxtxt", ".onnxtext", ".ort", ".html", ".htm", ".svg", ".png", ".pdf", ".npz", ".yaml"),
)
_TOLERANCES = {1: 0.2, 2: 0.02, 4: 1e-4}  # by bytes per element, as a share of the largest value


class VerificationError(LinearizeError):
    """In the real runtime, the new model gave other outputs than the old, or took more memory."""


class Verified(NamedTuple):
    """Both models ran in `runtime`. The bytes are its own report, or None if it makes none."""

    runtime: str
    before: int | None
    after: int | None
    identical: bool  # False where the outputs agree only within rounding


@dataclass(frozen=True)
class Optimized:
    """A rewritten model, with the predicted bytes of its `quantity` before and after.

    No order goes below `lower_bound`. `notes` lists what was estimated or left to the runtime.
    For TFLite, `arenas` has the whole arena before and after, and `arena_32_bit` an estimate for
    32-bit pointers. For ONNX, `resident` has the growth of
    a process's resident memory before and after, where that was measured.

    Under a budget, `cuts` has the number of parts of each op that was cut, `extra_cost` the added
    work as a share of the model's, and `new_kinds` the types of op that the model did not have.
    """

    model: Any = field(repr=False)
    quantity: str
    before: int
    after: int
    lower_bound: int
    notes: list[str]
    verified: Verified | None
    _write: Callable[[PathLike], None] = field(repr=False, compare=False)
    arenas: ModelArenas | None = field(default=None, repr=False, compare=False)
    resident: tuple[int, int] | None = field(default=None, compare=False)
    arena_32_bit: WholeArena | None = field(default=None, repr=False)
    extra_cost: float = 0
    cuts: Mapping[Hashable, int] = field(default_factory=dict, repr=False)
    new_kinds: tuple[str, ...] = ()

    @property
    def optimal(self) -> bool:
        return self.after <= self.lower_bound

    def save(self, path: PathLike) -> None:
        """Write the model atomically."""
        check_name(path, takes_header=self.arenas is not None)
        self._write(path)


def check_name(path: PathLike, *, takes_header: bool) -> None:
    """Refuse a file name that says that the file is something else than a model."""
    suffix = Path(os.fspath(path).lower().removesuffix(".gz")).suffix
    if suffix in _NOT_MODELS and not (takes_header and suffix in (".h", ".hpp")):
        header = ", or in .h for a C array" * takes_header
        raise LinearizeError(
            f"{path}: this model cannot be written as a {suffix} file; end the name like the "
            f"model's own{header}"
        )


def some(names: Sequence[object], noun: str) -> str:
    """Count and name things in a note: "4 tensors ('a', 'b', 'c', ...)"."""
    shown = [repr(name) for name in names[:3]] + ["..."] * (len(names) > 3)
    return f"{len(names):,} {noun}{'s' * (len(names) != 1)} ({', '.join(shown)})"


def check_budget(budget: Budget | None, max_extra_cost: Share | None) -> None:
    """Refuse what is no budget or no share, before any long work."""
    if max_extra_cost is not None and resolve_share(max_extra_cost) >= 0 and budget is None:
        raise LinearizeError("max_extra_cost needs a budget, such as 64KiB or min")
    if budget is not None:
        bytes_of(budget, 0)


def bytes_of(budget: Budget, whole: int) -> int:
    """Resolve a budget. A share is one of `whole`, which stands in as a graph's only tensor."""
    graph = Graph()
    graph.add_op("model", size=whole)
    return resolve_budget(graph.frozen(), budget)


def is_close(old: Any, new: Any) -> bool:
    """Tell whether two arrays are equal within rounding."""
    old, new = np.asarray(old), np.asarray(new)
    if old.shape != new.shape or old.dtype.kind in "biuOSU":
        return np.array_equal(old, new)
    tolerance = _TOLERANCES.get(old.dtype.itemsize, _TOLERANCES[4])
    wide = (
        np.complex128 if old.dtype.kind == "c" else np.float64 if old.itemsize > 4 else np.float32
    )
    old, new = old.astype(wide, copy=False), new.astype(wide, copy=False)
    scale = np.abs(old).max(initial=0, where=np.isfinite(old))
    return np.allclose(new, old, rtol=0, atol=tolerance * scale, equal_nan=True)
