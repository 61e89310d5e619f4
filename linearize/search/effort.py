"""How much work a search gets when the caller sets no limit: it goes on while the peak falls."""

from functools import cached_property
from typing import Any

from linearize.graph.arrays import Arrays
from linearize.graph.structure import depths
from linearize.search.incumbent import Incumbent, Move
from linearize.search.methods import ORDER_MOVES, Method

_WORK_PER_OP = 2000  # on top of the method's default work
_PATIENCE = 3  # the peak has stalled when the work is this many times that at its last fall
_LEAST_FALL = 1000  # a fall counts once it is one part in so many of the peak
_IDLE_QUOTA = 4  # a move that is not expected to gain gets one part in so many of its quota
_WIDE = 16  # ops for each of a graph's depths; networks have a few
_WIDE_WORK_PER_OP, _FEWEST_OPS = 18_000, 2500  # a smaller graph gets the allowance of so many ops
_LARGE_GAP = 0.2  # of the peak; a wide graph with such a gap gets half an allowance more
_MOST_ALLOWANCES = 6  # for a wide graph whose peak keeps falling
_NO_FALL = 2**63, 2**63  # until the first orders are built, the peak has not stalled


class DefaultEffort:
    """Follows one search's peak. `granted` is work that comes on top of the default."""

    def __init__(self, arrays: Arrays, method: Method) -> None:
        self._arrays, self._method = arrays, method
        self._last_fall = _NO_FALL  # the peak and the work then
        self.granted = 0

    @cached_property
    def is_wide(self) -> bool:
        """Whether the graph is like a task graph, which is seldom proved by more work."""
        depth = int(depths(self._arrays.preds, self._arrays.given).max(initial=0)) + 1
        return self._arrays.op_count > _WIDE * depth

    @property
    def _stalls_at(self) -> int:
        return _PATIENCE * self._last_fall[1]

    def default_work(self, whole: Incumbent | None) -> int:
        """Return the work at which to stop, unless the peak falls again before that."""
        most = self._method.work + _WORK_PER_OP * self._arrays.op_count
        least = most * 2 // 5 if self._method.gives_up else most
        if self._method.gives_up and whole and self.is_wide:
            allowance = _WIDE_WORK_PER_OP * max(self._arrays.op_count, _FEWEST_OPS)
            gap = min(1 - whole.bound / max(whole.peak, 1), _LARGE_GAP)
            least = min(least, allowance + int(allowance * gap / _LARGE_GAP) // 2)
            most = min(most, _MOST_ALLOWANCES * allowance)
        return min(max(self._stalls_at, least + self.granted), most + self.granted)

    def note(self, peak: int, work: int) -> None:
        """Take note of the peak between two moves."""
        if peak < self._last_fall[0] - self._last_fall[0] // _LEAST_FALL:
            self._last_fall = peak, work

    def later_quota(self, move: Move, quota: int, work: int) -> int:
        """After the first cycle, favour the orders while the peak falls, and then the bound."""
        stalled = work > self._stalls_at
        idle = stalled if move in ORDER_MOVES else not stalled
        return quota // _IDLE_QUOTA if self._method.gives_up and idle else quota

    def state_dict(self) -> dict[str, Any]:
        return {"last_fall": list(self._last_fall), "granted": self.granted}

    def load_state_dict(self, state: dict[str, Any], peak: int, work: int) -> None:
        """A state that does not say when the peak last fell is taken to have fallen just now."""
        fell_to, fell_at = state.get("last_fall", (peak, work))
        self._last_fall, self.granted = (int(fell_to), int(fell_at)), int(state.get("granted", 0))
