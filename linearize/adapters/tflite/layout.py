"""The head of TFLite Micro's arena: when each buffer is live, and where the runtime puts it."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from linearize.adapters.tflite.model import Model, aligned
from linearize.adapters.tflite.scratch import scratch_buffers
from linearize.arena.heuristics import first_fit_size
from linearize.arena.validate import find_fault
from linearize.errors import GraphError

Orders = Sequence[Sequence[int]]

_MOST_STEPS = 1_000_000  # subgraphs that each call the next one twice take exponentially many


class Span(NamedTuple):
    """Live over the steps `[start, end)`. Step -1 holds what no operator writes."""

    start: int
    end: int
    size: int


class Timeline(NamedTuple):
    tensors: dict[int, Span]  # by their number in the plan
    scratch: list[tuple[Span, list[int]]]  # an op's buffers together, and the size of each


def timeline(model: Model, orders: Orders, entries: Iterable[int] = (0,)) -> Timeline:
    """Walk the `entries` one after another, and enter each subgraph at the op that calls it.

    What a subgraph with several callers holds is live from the first call to the last.
    """
    bases = [0, *accumulate(len(subgraph.tensors) for subgraph in model.subgraphs)]
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    running: dict[tuple[int, int], tuple[int, int]] = {}
    step = -1

    def use(number: int, tensors: Iterable[int], *, written: bool) -> None:
        for tensor in tensors:
            if tensor >= 0:
                last[bases[number] + tensor] = step
                if written:
                    first.setdefault(bases[number] + tensor, step)

    def walk(number: int) -> None:  # the nesting is limited when the model is read
        nonlocal step
        subgraph = model.subgraphs[number]
        step += 1
        use(number, subgraph.inputs, written=True)
        for position in orders[number]:
            op = subgraph.operators[position]
            step += 1
            if step > _MOST_STEPS:
                raise GraphError(f"the subgraphs' calls unfold to over {_MOST_STEPS:,} steps")
            start = running.get((number, position), (step,))[0]
            use(number, op.outputs, written=True)
            for callee in op.calls:
                walk(callee)
            use(number, (*op.inputs, *op.outputs), written=False)
            running[number, position] = start, step + 1
        use(number, subgraph.outputs, written=True)

    for entry in entries:
        walk(entry)
    tensors = {
        n: Span(first.get(n, -1), last.get(n, -1) + 1, aligned(tensor.size))
        for n, tensor in enumerate(model.tensors)
        if tensor.in_arena
    }
    scratch = []
    for (number, position), steps in sorted(running.items()):
        subgraph = model.subgraphs[number]
        if sizes := scratch_buffers(subgraph, subgraph.operators[position]):
            scratch.append((Span(*steps, sum(sizes)), sizes))
    return Timeline(tensors, scratch)


def head_size(live: Timeline, plan: Sequence[int] | None) -> int:
    """Return the bytes that the runtime takes, once it has placed what the plan leaves to it.

    It takes the largest buffer first, the later of equals, and gives it the lowest gap that fits.
    """
    buffers = [(*span, plan[n] if plan else -1) for n, span in live.tensors.items()]
    buffers += [(span.start, span.end, size, -1) for span, sizes in live.scratch for size in sizes]
    table = np.array(buffers, np.int64).reshape(-1, 4)
    return first_fit_size(table[:, :3], table[:, 3])


def is_sound(model: Model, live: Timeline) -> bool:
    """Tell whether the model's plan, if any, covers its tensors and keeps live ones apart."""
    plan = model.plan
    if plan is None:
        return True
    tensors = model.tensors
    if len(plan) != len(tensors) or min(plan, default=0) < -1:
        return False
    always = {n: Span(0, _MOST_STEPS + 1, t.size) for n, t in enumerate(tensors) if t.variable}
    spans = {**live.tensors, **always}
    placed = [(*span, plan[n]) for n, span in spans.items() if plan[n] >= 0 and span.end > 0]
    table = np.array(placed, np.int64).reshape(-1, 4)
    return find_fault(table[:, :3], table[:, 3]) is None
