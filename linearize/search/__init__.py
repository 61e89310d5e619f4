"""The search for an order: `schedule()` for one call, `Search` to watch, stop and resume it."""

from linearize.engine.events import Events
from linearize.engine.log import attach_logger
from linearize.search.api import get_execution_order, schedule, sorted_articulation_points
from linearize.search.checkpoint.reading import read_checkpoint
from linearize.search.checkpoint.state import CheckpointError
from linearize.search.result import Schedule
from linearize.search.search import Search

__all__ = [
    "CheckpointError",
    "Events",
    "Schedule",
    "Search",
    "attach_logger",
    "get_execution_order",
    "read_checkpoint",
    "schedule",
    "sorted_articulation_points",
]
