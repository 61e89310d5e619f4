"""The block of memory that a runtime needs for a model, of which the graph's tensors are a part."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple


class WholeArena(NamedTuple):
    """`total` is the smallest arena in which the model loads.

    Its `head` holds tensors and scratch buffers, and its `tail` the runtime's own data. Where the
    head is small, `total` is above their sum, since the runtime needs room while it plans.
    """

    total: int
    head: int
    tail: int
    runtime: str
    pointer_bits: int
    kernels: str
    measured: bool  # in the runtime itself; otherwise it is an estimate

    @property
    def parts(self) -> str:
        """The breakdown in words: 'head 768, tail 3,216, 656 to load'."""
        spare = self.total - self.head - self.tail
        return f"head {self.head:,}, tail {self.tail:,}" + f", {spare:,} to load" * (spare > 0)

    @property
    def basis(self) -> str:
        """What the figure holds for, in words."""
        how = "measured in" if self.measured else "estimated for"
        target = f"{self.pointer_bits}-bit pointers and {self.kernels} kernels"
        return f"{how} {self.runtime}, with {target}"

    def __str__(self) -> str:
        return f"{self.total:,} B ({self.parts})"


class SweepPoint(NamedTuple):
    """The smallest arena found within `max_extra_cost`. Both costs are shares of the MACs."""

    arena: WholeArena
    extra_cost: float
    ops: int
    max_extra_cost: float

    @property
    def flags(self) -> str:
        """The flags with which `linearize optimize` writes this model."""
        return f"--budget min --max-extra-cost {self.max_extra_cost:.0%}"


class ModelArenas:
    """A model's whole arena as `given`, and once `optimized`. Each is found when first read.

    `sweep()` yields the smaller arenas that cutting ops reaches, which takes seconds for each.
    """

    def __init__(
        self,
        given: Callable[[], WholeArena],
        optimized: Callable[[], WholeArena],
        sweep: Callable[..., Iterable[SweepPoint]] = lambda **options: (),
    ) -> None:
        self._given, self._optimized, self.sweep = given, optimized, sweep

    @cached_property
    def given(self) -> WholeArena:
        return self._given()

    @cached_property
    def optimized(self) -> WholeArena:
        return self._optimized()

    def rows(self) -> dict[str, str]:
        """Return the labelled lines with which a command's summary starts."""
        rows = {"arena": f"{self.given} for the model as it is"}
        if self.optimized.total < self.given.total:
            rows["optimized"] = f"{self.optimized} after `linearize optimize`"
        return rows | {"basis": self.given.basis}

    def sentence(self) -> str:
        """Return the same as one sentence."""
        gains = self.optimized.total < self.given.total
        after = f", and {self.optimized} after `linearize optimize`" * gains
        return f"The whole arena is {self.given} for the model as it is{after}; {self.given.basis}."

    def to_dict(self) -> dict[str, Any]:
        return {"given": self.given._asdict(), "optimized": self.optimized._asdict()}

    def __repr__(self) -> str:
        return f"<ModelArenas: {self.given.total:,} B given, {self.optimized.total:,} B optimized>"
