"""A schedule in sentences: what to do next, what makes the peak, and what recomputing buys."""

from itertools import islice
from math import fsum

import numpy as np

from linearize.memory import live_tensors, profile_of, resolve_order
from linearize.records import labels
from linearize.remat import rematerialize
from linearize.render.text import counted, percent, shown, told_apart
from linearize.search import Schedule
from linearize.structure import reorder
from linearize.units import format_size

_NAMED_TENSORS = 3
_BUDGETS = (0.75, 0.5)  # of the peak
_SECONDS_A_BUDGET = 0.8
_MOST_OPS_TO_RECOMPUTE = 30_000


def verdict(result: Schedule) -> str:
    """Say what to do next."""
    unit = result.graph.unit
    before, after = told_apart(result.given_peak, result.peak, unit)
    if result.peak > result.given_peak:
        return f"Keep the given order: this one raises the peak from {before} to {after}."
    if result.peak == result.given_peak:
        after = format_size(result.peak, unit)
        action = f"Keep the given order: its peak is {after}"
    else:
        saving = percent(1 - result.peak / result.given_peak)
        action = f"Run the ops in the new order: the peak falls by {saving}, to {after}"
    if result.optimal:
        return f"{action}, and no order does better."
    room = percent(1 - result.lower_bound / result.peak)
    return f"{action}; a longer search may take up to {room} off that."


def cause(result: Schedule) -> str:
    """Name the op at the peak and the largest tensors that are live with it."""
    if not result.peak:
        return ""
    graph, unit = result.graph, result.graph.unit
    arrays = graph._arrays()
    ops = resolve_order(arrays, result.order)
    own = arrays.workspace.copy()
    np.add.at(own, arrays.touches.rows(), arrays.size[arrays.touches.items])
    # Of the steps that reach the peak, the op that needs most by itself explains it best.
    step = int(np.where(profile_of(arrays, ops) == result.peak, own[ops], -1).argmax())
    op, live = graph.ops[result.order[step]], live_tensors(graph, result.order, step)

    label = labels(graph.tensors)
    parts = [
        f"'{shown(label[name])}'" + (f" ({format_size(size)})" if unit == "bytes" else "")
        for name, size in islice(live.items(), _NAMED_TENSORS)
    ]
    if rest := list(live.values())[_NAMED_TENSORS:]:
        total = f" ({format_size(sum(rest))})" if unit == "bytes" else ""
        parts.append(counted(len(rest), "more tensor") + total)
    if op.workspace:
        parts.append(f"{format_size(op.workspace, unit)} of workspace")
    held = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    name = f"'{shown(labels(graph.ops)[op.name])}'"
    if op.type and op.type.lower() not in name.lower():
        name += f" ({shown(op.type)})"
    if own[ops[step]] == result.peak:
        return (
            f"The op {name} forces the peak by itself: it needs {held} at once. "
            "Only a smaller op would lower it."
        )
    opening = "The lowest possible peak comes" if result.optimal else "The peak comes"
    return f"{opening} at step {step:,}, when the op {name} runs while memory holds {held}."


def recomputation(result: Schedule) -> str:
    """Try lower budgets for about a second each, and say what they cost."""
    if not result.peak:
        return ""
    if len(result.order) > _MOST_OPS_TO_RECOMPUTE:
        return "Recomputation was not tried on a graph this large; run linearize fit."
    graph, unit = reorder(result.graph, result.order), result.graph.unit
    work = fsum(op.cost for op in graph.ops.values()) or 1
    offers, lowest = [], result.peak
    for share in _BUDGETS:
        if (budget := int(share * result.peak)) >= lowest:
            continue
        plan = rematerialize(graph, budget, time_limit=_SECONDS_A_BUDGET)
        if plan.peak < lowest:
            lowest, extra = plan.peak, plan.extra_cost / work
            price = f"{percent(extra)} more work" if extra else "no more work"
            offers.append(f"{told_apart(lowest, result.peak, unit)[0]} for {price}")
        if not plan.fits:
            break
    floor = format_size(plan.lower_bound, unit)
    if offers:
        limit = "" if plan.fits else f" It cannot go below {floor}."
        return f"Recomputing ops (linearize fit) would reach {', or '.join(offers)}.{limit}"
    if plan.lower_bound >= result.peak:
        return "Recomputation cannot lower the peak."
    return f"A quick try of recomputation gained nothing, and it cannot go below {floor}."
