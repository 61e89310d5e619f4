"""The sweep with which the arena's validator looks for two buffers that share a byte.

Until an overlap is found the live buffers are disjoint, so a new one need only be compared with the
highest that starts below its end.
"""

from typing import Any

import cython
from cython.cimports.linearize._kernels.base import i64, int64s, p64
from cython.cimports.linearize._kernels.containers import ordered_map
from cython.operator import dereference, predecrement


def find_overlap(events: Any, lows: Any, highs: Any) -> tuple[int, int] | None:
    """Replay `events`, in which `b` takes `[lows[b], highs[b])` and `~b` gives it back."""
    count: i64 = len(events)
    event: p64 = int64s(events, count)
    low: p64 = int64s(lows, len(lows))
    high: p64 = int64s(highs, len(lows))
    live = cython.declare(ordered_map[i64, i64])  # by address; no two of them overlap
    for at in range(count):
        buffer = event[at]
        if buffer < 0:
            live.erase(low[~buffer])
            continue
        above = live.lower_bound(high[buffer])
        if above != live.begin():
            other = dereference(predecrement(above)).second
            if high[other] > low[buffer]:
                return other, buffer
        live[low[buffer]] = buffer
    return None
