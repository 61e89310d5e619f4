"""One worker's search for an order, run in short slices."""

from typing import Any

import numpy as np

from linearize._kernels.topology import sort_by_rank
from linearize.arrays import Arrays, Ints
from linearize.errors import LinearizeError, suggest
from linearize.memory import peak_of

METHODS = ("auto", "fast", "exact", "given", "waves", "levels", "dfs", "greedy")


class Solver:
    """Holds a valid `order` (op numbers) with its `peak`, and a proved `bound`, at all times.

    `work` counts effort, the same on every machine; `default_work` is how much to spend when
    the caller sets no limit. `finished` means that further steps can change nothing.
    """

    def __init__(
        self, arrays: Arrays, method: str = "auto", seed: int = 0, worker: int = 0
    ) -> None:
        if method not in METHODS:
            raise LinearizeError(f"unknown method {method!r}{suggest(method, METHODS)}")
        self._arrays, self._seed = arrays, (seed % 2**64, worker)
        self.order: Ints = arrays.given
        self.peak = peak_of(arrays, self.order)
        held = arrays.workspace.copy()
        np.add.at(held, arrays.touches.rows(), arrays.size[arrays.touches.items])
        self.bound = min(self.peak, int(held.max(initial=0)))
        self.work = 0
        self.default_work = 20_000_000
        self.finished = method == "given" or self.peak == self.bound

    def step(self) -> None:
        """Search for a few milliseconds."""
        arrays = self._arrays
        rng = np.random.default_rng((*self._seed, self.work))
        ranks = np.empty(arrays.op_count, np.int32)
        ranks[self.order] = np.arange(arrays.op_count)
        ranks[rng.integers(arrays.op_count, size=8)] = rng.integers(arrays.op_count, size=8)
        self.work += 1_000_000
        self.adopt(sort_by_rank(arrays.succs.ptr, arrays.succs.items, ranks), 0)

    def adopt(self, order: Ints, bound: int) -> None:
        """Take over another worker's valid order and proved bound, where they are better."""
        if (peak := peak_of(self._arrays, order)) < self.peak:
            self.order, self.peak = order, peak
        self.bound = max(self.bound, bound)
        self.finished |= self.peak <= self.bound

    def state_dict(self) -> dict[str, Any]:
        """Return JSON data from which a new solver goes on to the same result."""
        return {"order": self.order.tolist(), "bound": self.bound, "work": self.work}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.adopt(np.array(state["order"], np.int32), state["bound"])
        self.work = state["work"]
