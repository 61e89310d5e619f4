"""Order a TFLite model's operators and give its tensors addresses, with no other change."""

from typing import NamedTuple

from linearize.adapters.tflite.layout import Orders, head_size, is_sound, timeline
from linearize.adapters.tflite.model import ALIGNMENT, Model, aligned, parse
from linearize.adapters.tflite.reading import to_graph
from linearize.adapters.tflite.rewriting import rewrite
from linearize.arena import pack
from linearize.engine.deadline import Deadline
from linearize.errors import GraphError, LinearizeError
from linearize.graph.memory import peak_memory
from linearize.search import schedule

NUMBERED_OPS = b"model_control_dependencies"  # metadata that names operators by position

_MOST_OFFSET = (1 << 31) - 1


class Planned(NamedTuple):
    """A model, the bytes of its arena's head, and a bound on those for any order."""

    model: Model
    head: int
    bound: int


def plan(model: Model, deadline: Deadline, seed: int) -> Planned:
    """Return the model with the smallest head found: the model itself, if none is smaller."""
    orders, bound = _schedule(model, deadline.share(1 / 2), seed)
    best = Planned(model, head_of(model), bound)
    # The file's own order goes first, so that operators move only for a gain.
    candidates: list[Orders] = [model.file_orders]
    if orders != model.file_orders and NUMBERED_OPS not in model.metadata:
        candidates.append(orders)
    while candidates and best.head > bound:
        share, candidate = deadline.share(1 / len(candidates)), candidates.pop(0)
        offsets = _offsets(model, candidate, share, seed)
        if offsets and (head := head_size(timeline(model, candidate), offsets)) < best.head:
            best = Planned(_checked(model, candidate, offsets), head, bound)
    return best


def head_of(model: Model) -> int:
    return head_size(timeline(model, model.file_orders), model.usable_plan)


def _schedule(model: Model, deadline: Deadline, seed: int) -> tuple[Orders, int]:
    """Order each subgraph; return the orders and a bound on the main subgraph's live bytes."""
    orders = model.file_orders
    peaks: dict[int, int] = {}
    bounds: dict[int, int] = {}
    for left, number in zip(range(len(orders), 0, -1), model.callees_first(), strict=True):
        subgraph = model.subgraphs[number]
        graph = to_graph(subgraph, peaks, ALIGNMENT)
        result = schedule(graph, time_limit=deadline.share(1 / left).left, seed=seed)
        position = {name: at for at, name in enumerate(graph.ops)}
        if result.peak < peak_memory(graph):
            orders[number] = [position[name] for name in result.order]
        # A better order of a callee would lower one step by no more than the callee's own gap.
        gaps = [peaks[n] - bounds[n] for op in subgraph.operators for n in op.calls]
        inputs = (subgraph.tensors[n] for n in set(subgraph.inputs))  # used or not, all are filled
        entry = sum(aligned(tensor.size) for tensor in inputs if tensor.in_arena)
        peaks[number] = max(result.peak, entry)
        bounds[number] = max(result.lower_bound - max(gaps, default=0), entry)
    return orders, bounds[0]


def _offsets(model: Model, orders: Orders, deadline: Deadline, seed: int) -> list[int] | None:
    """Return an offset for each tensor, or -1 to leave it to the runtime.

    Scratch buffers and tensors of uncertain size are packed too, which leaves gaps for them.
    """
    called = {n for subgraph in model.subgraphs for op in subgraph.operators for n in op.calls}
    live = timeline(model, orders, [n for n in range(len(orders)) if n == 0 or n not in called])
    spans = {n: span for n, span in live.tensors.items() if span.start >= 0}
    rows = [*spans.values(), *(span for span, _ in live.scratch)]
    packing = pack(rows, alignment=ALIGNMENT, time_limit=deadline.left, seed=seed)
    if packing.size > _MOST_OFFSET:
        return None
    tensors = model.tensors
    plan = [-1] * len(tensors)
    for n, offset in zip(spans, packing.offsets, strict=False):
        if tensors[n].fixed:
            plan[n] = offset
    return plan


def _checked(old: Model, orders: Orders, plan: list[int]) -> Model:
    """Rewrite the model, and check the bytes afresh: the runtime checks neither order nor plan."""
    new = parse(rewrite(old.data, orders, plan), old.build)
    check_order(new)
    moved = all(
        [was.operators[n][:4] for n in order] == [op[:4] for op in now.operators]
        for was, now, order in zip(old.subgraphs, new.subgraphs, orders, strict=True)
    )
    sound = new.plan == plan and is_sound(new, timeline(new, new.file_orders))
    same = [tensor[:-1] for tensor in new.tensors] == [tensor[:-1] for tensor in old.tensors]
    if not (moved and sound and same):
        raise LinearizeError("the rewritten model failed its checks; please report this as a bug")
    return new


def check_order(model: Model) -> None:
    """Raise unless the subgraphs can be called, and each operator follows those that it reads."""
    model.callees_first()
    for subgraph in model.subgraphs:
        made_at = {n: step for step, op in enumerate(subgraph.operators) for n in op.outputs}
        for step, op in enumerate(subgraph.operators):
            for n in op.inputs:
                if made_at.get(n, -1) >= step and not subgraph.tensors[n].variable:
                    raise GraphError(
                        f"operator {step} ({op.type}) reads tensor {subgraph.tensors[n].name!r} "
                        f"before operator {made_at[n]} writes it; convert the model again"
                    )
