"""The worker for a task with no inputs, such as one that loads a chunk.

Dask gives it to the least busy worker, so chunks that are read together seldom start out on the
same one. Each copy that this causes takes time, and room in the budget. So the task joins the other
inputs of its first reader, unless waiting there would take longer than the copy.
"""

from collections.abc import Callable
from typing import Any

_MOST_FAN = 4  # with more readers, or more inputs to its reader, a result is copied wherever it is
_MOST_QUEUED = 3  # a worker with so many tasks a thread gets no more for the sake of their readers
_LATENCY = 0.01  # the seconds that even the smallest copy takes


def preferred_worker(scheduler: Any, state: Any, size: int, step: Callable[[Any], int]) -> Any:
    """Return a worker that has or makes another input of a task's first reader.

    Return None to leave the choice to Dask. `size` is that of the task's result, and `step` gives
    the place of a key in the order.
    """
    if state.dependencies or not 0 < len(state.dependents) <= _MOST_FAN:
        return None
    inputs = min(state.dependents, key=lambda reader: step(reader.key)).dependencies
    if len(inputs) > _MOST_FAN:
        return None
    copying = _LATENCY + size / scheduler.bandwidth
    candidates = (
        worker
        for other in inputs
        if len(other.dependents) <= _MOST_FAN
        for worker in ([other.processing_on] if other.processing_on else other.who_has or ())
        if _is_worth_the_wait(scheduler, worker, copying)
    )
    return min(candidates, key=lambda worker: worker.occupancy, default=None)


def _is_worth_the_wait(scheduler: Any, worker: Any, copying: float) -> bool:
    if worker not in scheduler.running or len(worker.processing) >= _MOST_QUEUED * worker.nthreads:
        return False
    is_free = len(worker.processing) < worker.nthreads
    others_idle = len(scheduler.idle) > (worker.address in scheduler.idle)
    return is_free or not others_idle or worker.occupancy <= copying * worker.nthreads
