"""What optimizing a model gives back, whatever its runtime."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from linearize.errors import LinearizeError
from linearize.files import PathLike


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
    """

    model: Any = field(repr=False)
    quantity: str
    before: int
    after: int
    lower_bound: int
    notes: list[str]
    verified: Verified | None
    _write: Callable[[PathLike], None] = field(repr=False, compare=False)

    @property
    def optimal(self) -> bool:
        return self.after <= self.lower_bound

    def save(self, path: PathLike) -> None:
        """Write the model atomically."""
        self._write(path)


def some(names: Sequence[object], noun: str) -> str:
    """Count and name things in a note: "4 tensors ('a', 'b', 'c', ...)"."""
    shown = [repr(name) for name in names[:3]] + ["..."] * (len(names) > 3)
    return f"{len(names):,} {noun}{'s' * (len(names) != 1)} ({', '.join(shown)})"
