"""Peak and bound over time, for each worker, in bounded memory."""

import random
import threading
from typing import Any, NamedTuple

from linearize.engine.limits import whole


class Point(NamedTuple):
    """What a worker held after a round. `seconds` counts the search's runs, not its pauses."""

    seconds: float
    round: int
    worker: int
    work: int
    peak: int
    bound: int


class History:
    """The points at which each worker's peak or bound moved, and its latest point.

    A worker keeps at most `capacity` points: its first, its latest, and a uniform sample of the
    changes between them (Vitter's algorithm R). Any thread may read while the search runs.
    """

    def __init__(self, capacity: int = 512) -> None:
        self.capacity = whole("capacity", capacity, 2)
        self._lock = threading.Lock()
        self._points: dict[int, list[Point]] = {}
        self._offered: dict[int, int] = {}  # how many points have competed for the sample
        self._moved: dict[int, bool] = {}  # whether the latest point is a change

    @property
    def workers(self) -> list[int]:
        with self._lock:
            return sorted(self._points)

    def points(self, worker: int | None = None) -> list[Point]:
        """Return a copy of one worker's points, or of everyone's, oldest first."""
        with self._lock:
            if worker is not None:
                return list(self._points.get(worker, ()))
            points = [point for points in self._points.values() for point in points]
        return sorted(points)

    def __len__(self) -> int:
        with self._lock:
            return sum(map(len, self._points.values()))

    def __repr__(self) -> str:
        return f"<History: {len(self):,} points>"

    def add(self, point: Point) -> None:
        worker = point.worker
        with self._lock:
            points = self._points.setdefault(worker, [])
            moved = not points or (points[-1].peak, points[-1].bound) != (point.peak, point.bound)
            if points and not self._moved[worker]:
                points.pop()  # it was there only as the latest
            elif len(points) > 1:
                self._offer_last(worker, points)
            points.append(point)
            self._moved[worker] = moved

    def state_dict(self) -> dict[str, Any]:
        with self._lock:
            workers = [
                {
                    "offered": self._offered.get(worker, 0),
                    "moved": self._moved[worker],
                    "points": [list(point) for point in points],
                }
                for worker, points in sorted(self._points.items())
            ]
        return {"capacity": self.capacity, "workers": workers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go back to `state`: every point added since is dropped."""
        with self._lock:
            self.capacity = state["capacity"]
            self._points, self._offered, self._moved = {}, {}, {}
            for entry in state["workers"]:
                points = [Point(*fields) for fields in entry["points"]]
                worker = points[0].worker
                self._points[worker] = points
                self._offered[worker], self._moved[worker] = entry["offered"], entry["moved"]

    def _offer_last(self, worker: int, points: list[Point]) -> None:
        """The latest point is about to be superseded, and competes for a place in the sample."""
        offered = self._offered[worker] = self._offered.get(worker, 0) + 1
        if len(points) >= self.capacity:
            slot = random.Random(offered).randrange(offered)
            del points[1 + slot if slot < self.capacity - 2 else -1]
