"""A schedule in sentences: what to do next, and what makes the peak."""

from collections import Counter
from collections.abc import Hashable
from itertools import islice
from typing import NamedTuple

import numpy as np

from linearize._support.units import format_size
from linearize.graph import Graph
from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import live_tensors, profile_of, resolve_order, steps_of
from linearize.graph.records import labels
from linearize.render.text import (
    adds_to,
    counted,
    escaped,
    is_mere_id,
    listed,
    percent,
    told_apart,
)
from linearize.search import Schedule
from linearize.search.bounds.cuts import Cuts
from linearize.search.problem import Problem

_NAMED = 3  # tensors, and op types
_WORK_TO_BLAME = 1_000_000_000  # in the search's units: under a second


class Culprit(NamedTuple):
    """The step that best explains the peak.

    If `forced`, no order runs its op in less memory. If `alone`, the op's own tensors see to that.
    """

    step: int
    forced: bool = False
    alone: bool = False


def verdict(result: Schedule) -> str:
    """Say what to do next, in plain text."""
    if arenas := result.graph.arenas:  # the runtime follows a new order only in a new file
        return f"{arenas.sentence()} {_of_tensors(result)}"
    return _of_the_order(result)


def _of_tensors(result: Schedule) -> str:
    proof = "no order does better" if result.optimal else "a longer search may lower that"
    return f"Its tensors take {format_size(result.peak)} at once in the best order; {proof}."


def _of_the_order(result: Schedule) -> str:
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


def find_culprit(result: Schedule) -> Culprit:
    """Look among the steps at the peak for an op whose pivot bound is the peak."""
    if not result.peak:
        return Culprit(0)
    arrays = result.graph.frozen()
    ops = resolve_order(arrays, result.order)
    own = arrays.footprints()
    steps = np.flatnonzero(profile_of(arrays, ops) == result.peak)
    suspects = steps[np.argsort(-own[ops[steps]], kind="stable")]
    if result.optimal and (at := _first_to_force(arrays, ops[suspects], result.peak)) is not None:
        step = int(suspects[at])
        return Culprit(step, forced=True, alone=int(own[ops[step]]) == result.peak)
    return Culprit(int(steps[0]))


def cause(result: Schedule, culprit: Culprit) -> str:
    """Name the op at the peak and the tensors that are live with it, in HTML."""
    if not result.peak:
        return ""
    graph, step = result.graph, culprit.step
    op, live = graph.ops[result.order[step]], live_tensors(graph, result.order, step)
    types = {t: maker.type for maker in graph.ops.values() for t in maker.outputs if t in live}
    name = labels(graph.ops)[op.name]
    name = _code(name) + (f" ({escaped(op.type)})" if adds_to(name, op.type) else "")
    parts = _largest(graph, live, types)
    if op.workspace:
        parts.append(f"{format_size(op.workspace, graph.unit)} of workspace")
    if culprit.alone:
        return (
            f"The op {name} forces the peak by itself: it needs {listed(parts)} at once. "
            "Only a smaller op would lower it."
        )
    if culprit.forced:
        peak = format_size(result.peak, graph.unit)
        opening = f"The op {name} forces the peak: no order can run it in less than {peak}."
    else:
        opening = f"The {'lowest possible ' * result.optimal}peak comes when the op {name} runs."
    text = f"{opening} Live then, at step {step:,}: {listed(parts)}."
    return text + _by_type(graph, live, types)


def _first_to_force(arrays: Arrays, suspects: Ints, peak: int) -> int | None:
    cuts, work = Cuts(Problem.of(arrays)), 0
    for at, node in enumerate(steps_of(arrays.given)[suspects]):
        bound = cuts.step(int(node))
        try:
            while work < _WORK_TO_BLAME:
                work += next(bound)
            break
        except StopIteration as lowest:
            if lowest.value == peak:
                return at
    return None


def _largest(graph: Graph, live: dict[Hashable, int], types: dict[Hashable, str]) -> list[str]:
    label, sized = labels(graph.tensors), graph.unit == "bytes"
    parts = []
    for tensor, size in islice(live.items(), _NAMED + (len(live) == _NAMED + 1)):
        facts = [_unbroken(size)] * sized
        if is_mere_id(label[tensor]) and types.get(tensor):
            facts.append(f"from {escaped(types[tensor])}")
        parts.append(_code(label[tensor]) + (f" ({', '.join(facts)})" if facts else ""))
    if rest := list(live.values())[len(parts) :]:
        parts.append(counted(len(rest), "more tensor") + f" ({_unbroken(sum(rest))})" * sized)
    return parts


def _by_type(graph: Graph, live: dict[Hashable, int], types: dict[Hashable, str]) -> str:
    """Where the largest tensors are a small part of the peak, their kinds say more."""
    total = sum(live.values())
    if 2 * sum(islice(live.values(), _NAMED + 1)) >= total:
        return ""
    sizes = Counter[str]()
    for tensor, size in live.items():
        if tensor not in types:
            sizes["are graph inputs"] += size
        elif types[tensor]:
            sizes[f"come from {_code(types[tensor])}"] += size
    large = [(kind, size) for kind, size in sizes.most_common(_NAMED) if 10 * size >= total]
    shares = [f"{size / total:.0%} {kind}" for kind, size in large]
    return f" Of these {graph.unit}, {listed(shares)}." if shares else ""


def _code(text: str) -> str:
    return f"<code>{escaped(text)}</code>"


def _unbroken(size: int) -> str:
    return f'<span style="white-space:nowrap">{format_size(size)}</span>'
