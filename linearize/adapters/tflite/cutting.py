"""Fit a TFLite model into an arena by cutting its operators, with the core's splitter."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from linearize.adapters.tflite import tail
from linearize.adapters.tflite.building import MOVERS, build
from linearize.adapters.tflite.model import Model, Operator, parse
from linearize.adapters.tflite.planning import Planned, plan
from linearize.adapters.tflite.reading import main_graph, op_names
from linearize.adapters.tflite.rules import MOST_PARTS, axes_of, macs
from linearize.adapters.tflite.runtime import whole_arena
from linearize.engine.deadline import Deadline
from linearize.fitting.api import Fit, closest_fit
from linearize.fitting.means import Rewrite, total_cost
from linearize.fitting.split import Lowering, Padding, Role, Step, cuts_of
from linearize.graph import Graph
from linearize.graph.budgets import Share
from linearize.graph.memory import peak_memory

_MOST_CONCATENATED = 10  # inputs of TFLite Micro's CONCATENATION
_WORTH_SAVING = 3 / 4  # of the extra work; closer to 1 would find smaller savings in more rounds


class CutModel(NamedTuple):
    """`extra_cost` is a share of the given model's MACs. `cuts` has the parts of each operator."""

    planned: Planned
    extra_cost: float
    cuts: dict[Hashable, int]


def cut(
    planned: Planned, arena: int, max_extra_cost: Share | None, deadline: Deadline, seed: int
) -> CutModel:
    """Return the cheapest cuts that fit the whole arena, or else those with the smallest one."""
    model = planned.model
    graph = cuttable_graph(model)
    # What the graph's peak does not count: the tail, and the gaps between tensors.
    outside = whole_arena(model).total - peak_memory(graph)
    written: dict[tuple[Any, ...], Planned] = {}

    def measure(rewrite: Rewrite) -> int:
        new = parse(build(model, rewrite), model.build)
        written[tuple(rewrite.listed().ops.values())] = best = plan(
            new, deadline.share(1 / 4), seed
        )
        return whole_arena(best.model).total - outside

    def fitted(budget: int, share: Share | None) -> Fit:
        options = {"splitting": {"lowering": _MicroLowering(model=model), "measure": measure}}
        return closest_fit(
            graph, budget, max_extra_cost=share, time_limit=deadline.left, seed=seed,
            means=["splitting"], options=options,
        )  # fmt: skip

    result, work = fitted(budget := max(arena - outside, 0), max_extra_cost), total_cost(graph) or 1
    # Cuts are chosen on estimates, which reordering the parts often beats. So a plan that seemed
    # too large may fit after all, and for less work.
    while result.fits and result.extra_cost and not deadline.passed:
        if (cheaper := fitted(0, _WORTH_SAVING * result.extra_cost / work)).peak > budget:
            break
        result = replace(cheaper, budget=budget)
    if not result.op_origins:
        return CutModel(planned, 0, {})
    best = written[tuple(result.graph.ops.values())]
    return CutModel(best, result.extra_cost / work, cuts_of(result.op_origins))


def cuttable_graph(model: Model) -> Graph:
    """Return the main subgraph with its shapes and rules. An op's cost is its MACs."""
    graph, main = main_graph(model), model.subgraphs[0]
    ops = []
    for op, operator in zip(graph.ops.values(), main.operators, strict=True):
        axes, windows = axes_of(main, operator)
        ops.append(op._replace(axes=axes, windows=windows, cost=macs(main, operator)))
    tensors = [graph.tensors[tensor.name]._replace(shape=tensor.shape) for tensor in main.tensors]
    return graph.derived(ops, tensors, graph.outputs)


@dataclass(frozen=True, kw_only=True)
class _MicroLowering(Lowering):
    """TFLite Micro: slices are copies, parts are concatenated, and each op lengthens the tail."""

    model: Model
    writes_in_place: bool = False
    most_joined: int = _MOST_CONCATENATED
    most_parts: int = MOST_PARTS

    @cached_property
    def _operators(self) -> dict[Any, tuple[Operator, bool]]:
        main = self.model.subgraphs[0]
        pairs = zip(op_names(main), main.operators, strict=True)
        return {name: (op, tail.is_scaled_by_channel(main, op)) for name, op in pairs}

    def padding(self, step: Step) -> Padding:
        """A pool leaves its padding out of the result, which no value in a PAD can stand for."""
        if step.op.type in ("PAD", "PADV2"):
            return Padding.ANY
        return Padding.FIXED if step.op.type.endswith("POOL_2D") else Padding.SEPARATE

    def overhead(self, step: Step) -> int:
        bits = self.model.build.pointer_bits
        tensor = tail.tensor_bytes(bits)
        if step.outputs and step.outputs[0].persistent:
            return tensor
        if step.role not in (Role.WHOLE, Role.PART):  # most of their constants are shared
            return tail.operator_bytes(MOVERS[step.role][0], 0, bits) + tensor * 3 // 2
        op, by_channel = self._operators[step.op.name]
        channels = (step.outputs[0].shape or (1,))[-1] if by_channel else 0
        return tail.operator_bytes(op.type, channels, bits) + tensor

    def workspace(self, whole: Step, part: Step, share: float) -> int:
        """Scratch buffers depend on channels more than on positions, so a part may need as much."""
        return whole.workspace
