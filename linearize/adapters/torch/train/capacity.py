"""`what_fits`: the largest batch or length that a device's memory allows, found without running.

A step's lowest peak is close to a straight line in either. So the search follows the line through
the last two plans, within the range that the plans so far leave open.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from linearize._support.units import format_size
from linearize.adapters.torch.ops import tensors_in
from linearize.adapters.torch.train.step import TrainStep, train_step
from linearize.errors import LinearizeError
from linearize.graph.budgets import BudgetError, resolve_size

_RESOLUTION = 50  # sizes that differ by less than one part in so many count as one
_FASTEST_GROWTH = 64  # from one plan to the next


@dataclass(frozen=True)
class Capacity:
    """`size` fits in `total` bytes: the weights, the optimizer's state, the inputs and the peak.

    `budget` is what to give to `train_step`, and `step` is the plan with the lowest peak.
    """

    size: int
    total: int
    budget: int
    step: TrainStep = field(repr=False)


def what_fits(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_fn: Callable[..., torch.Tensor],
    make_batch: Callable[[int], Any],
    memory: int | str,
    *,
    least: int = 1,
    most: int = 1 << 20,
    **options: Any,
) -> Capacity:
    """Return the largest size, to within 2%, for which a training step fits in `memory`.

    `make_batch(size)` returns example inputs, and is called on the meta device. Build the model
    there too, and nothing is allocated. `options` are those of `train_step`: `max_extra_cost=0`
    asks what fits by the order alone. `BudgetError` tells what `least` would need.
    """
    limit = resolve_size(memory)
    if not 1 <= least <= most:
        raise LinearizeError(f"there is no size from least={least!r} to most={most!r}")

    def planned(size: int) -> Capacity:
        with torch.device("meta"):
            batch = make_batch(size)
        step = train_step(model, optimizer, loss_fn, batch, "min", **options)
        held = step.state_size + sum(t.nbytes for t in {*tensors_in(batch)})
        return Capacity(size, held + step.schedule.peak, limit - held, step)

    best = latest = planned(least)
    if best.total > limit:
        raise BudgetError(
            f"not even a size of {least:,} fits in {format_size(limit)}: it needs "
            f"{format_size(best.total)}, of which {format_size(best.step.state_size)} are the "
            "weights and the optimizer's state",
            best.total,
        )
    too_large, guess = most + 1, least * 8
    while too_large - best.size > (gap := max(best.size // _RESOLUTION, 1)):
        before, latest = latest, planned(min(max(guess, best.size + gap), too_large - 1))
        if latest.total <= limit:
            best = latest
        else:
            too_large = latest.size
        guess = _crossing(before, latest, limit)
        if not best.size <= guess < too_large:  # the line has misled, so halve the range
            guess = most if too_large > most else (best.size + too_large) // 2
        guess = min(guess, best.size * _FASTEST_GROWTH, too_large - gap)
    return best


def _crossing(first: Capacity, second: Capacity, limit: int) -> int:
    """Return the size at which the line through two plans reaches the limit, or 0 if it is flat."""
    slope = (second.total - first.total) / (second.size - first.size)
    return int(second.size + (limit - second.total) / slope) if slope > 0 else 0
