"""A schedule in sentences: what to do next, and what makes the peak."""

from collections import Counter
from collections.abc import Hashable
from itertools import islice
from typing import NamedTuple

import numpy as np

from linearize._support.units import format_size
from linearize.graph import Graph
from linearize.graph.arrays import Arrays, Ints
from linearize.graph.memory import live_tensors, memory_profile, profile_of, resolve_order, steps_of
from linearize.graph.records import Op
from linearize.render.names import Names, folded
from linearize.render.text import (
    adds_to,
    counted,
    escaped,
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
    """Of the steps that reach the peak, the one that explains it best.

    If `forced`, no order runs its op in less memory. If `alone`, the op's own tensors see to that.
    """

    step: int
    forced: bool = False
    alone: bool = False


def verdict(result: Schedule) -> str:
    """Say what to do next, in plain text."""
    if arenas := result.graph.arenas:  # the runtime follows a new order only in a new file
        return f"{arenas.sentence()} {of_tensors(result)}"
    return _of_the_order(result)


def of_tensors(result: Schedule) -> str:
    """State the peak of a model whose runtime takes another amount."""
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


def peak_step(result: Schedule) -> int:
    """Return the first step that reaches the peak, which is the one that every command names."""
    return memory_profile(result.graph, result.order).index(result.peak) if result.order else 0


def cause(result: Schedule, culprit: Culprit) -> str:
    """Name the op at the peak and the tensors that are live with it, in HTML."""
    if not result.peak:
        return ""
    graph, step, names = result.graph, peak_step(result), Names(result.graph)
    op, live = graph.ops[result.order[step]], live_tensors(graph, result.order, step)
    parts = _largest(graph, names, live)
    if op.workspace:
        parts.append(f"{format_size(op.workspace, graph.unit)} of workspace")
    text = (
        f"The peak comes at step {step:,}, when the op "
        f"{_op(names, op)} runs. Live then: {listed(parts)}.{_by_origin(graph, names, live)}"
    )
    if not culprit.forced:
        return text
    who = "That op"
    if culprit.step != step:
        tied = _op(names, graph.ops[result.order[culprit.step]])
        who = f"Step {culprit.step:,} is as high, and its op {tied}"
    if culprit.alone:
        return f"{text} {who} forces the peak by itself: only a smaller or a split op lowers it."
    peak = format_size(result.peak, graph.unit)
    return f"{text} {who} forces the peak: no order can run it in less than {peak}."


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


def _op(names: Names, op: Op) -> str:
    title = names.op(op.name)
    facts = [escaped(op.type)] * adds_to(title, op.type)
    facts += [escaped(place, 100)] if (place := names.place(op)) else []
    return _code(title) + (f" ({', '.join(facts)})" if facts else "")


def _largest(graph: Graph, names: Names, live: dict[Hashable, int]) -> list[str]:
    sized, parts = graph.unit == "bytes", []
    for tensor, size in islice(live.items(), _NAMED + (len(live) == _NAMED + 1)):
        facts = [_unbroken(size)] * sized
        if (maker := names.maker(tensor)) and (place := names.place(maker)):
            facts.append(f"from {escaped(place, 100)}")
        parts.append(_code(names.tensor(tensor)) + (f" ({', '.join(facts)})" if facts else ""))
    if rest := list(live.values())[len(parts) :]:
        parts.append(counted(len(rest), "more tensor") + f" ({_unbroken(sum(rest))})" * sized)
    return parts


def _by_origin(graph: Graph, names: Names, live: dict[Hashable, int]) -> str:
    """Where the largest tensors are a small part of the peak, their scopes or types say more."""
    total = sum(live.values())
    if 2 * sum(islice(live.values(), _NAMED + 1)) >= total:
        return ""
    by_scope, by_type = Counter[str](), Counter[str]()
    for tensor, size in live.items():
        if maker := names.maker(tensor):
            by_scope[folded(names.scope(maker))] += size
            by_type[maker.type] += size
    for sizes in (by_scope, by_type):
        del sizes[""]
        large = [(origin, size) for origin, size in sizes.most_common(_NAMED) if 10 * size >= total]
        if large:
            shares = [f"{size / total:.0%} come from {_code(origin)}" for origin, size in large]
            return f" Of these {graph.unit}, {listed(shares)}."
    return ""


def _code(text: str) -> str:
    return f"<code>{escaped(text)}</code>"


def _unbroken(size: int) -> str:
    return f'<span style="white-space:nowrap">{format_size(size)}</span>'
