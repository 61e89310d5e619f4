"""One point in time by which a call must end, shared by all the searches that it runs."""

from time import monotonic

from linearize.engine.limits import amount


class Deadline:
    """`time_limit` seconds from now. With None there is no deadline, and searches count work.

    A call makes one deadline from its `time_limit` and hands it down. Time that one stage leaves
    unused then passes to the next, and the time between searches counts too.
    """

    def __init__(self, time_limit: float | None = None) -> None:
        seconds = amount("time_limit", time_limit)
        self._end = None if seconds is None else monotonic() + float(seconds)

    @property
    def left(self) -> float | None:
        """The seconds that remain, as a `time_limit` for a search."""
        return None if self._end is None else max(self._end - monotonic(), 0.0)

    @property
    def passed(self) -> bool:
        return self.left == 0

    def share(self, fraction: float) -> "Deadline":
        """Return an earlier deadline, for a stage that may use this fraction of what remains."""
        left = self.left
        return Deadline(left and left * fraction)
