"""Fit an ONNX model into a budget, as a default session of ONNX Runtime runs it.

Every plan is built and run under the profiler, so the peak that is reported is a measured one. The
given model is the one that does not fit, so it is run only where that is cheap, or asked for.
"""

from collections.abc import Hashable, Mapping
from functools import cache
from typing import NamedTuple

from linearize.adapters._optimized import VerificationError, Verified, bytes_of
from linearize.adapters.onnx.cutting.building import Built, build
from linearize.adapters.onnx.cutting.explaining import describe_floor, describe_loops
from linearize.adapters.onnx.cutting.planning import LoopLowering, cuttable
from linearize.adapters.onnx.cutting.preparing import ShapeObserver, prepared
from linearize.adapters.onnx.model import OnnxModel, all_nodes, weights
from linearize.adapters.onnx.runtime import ProfiledRun, differing, trace
from linearize.adapters.onnx.shapes import Feeds, tensor_bytes
from linearize.engine.deadline import Deadline
from linearize.fitting.means import Goal, total_cost
from linearize.fitting.split.loops import Loops, plan_loops
from linearize.graph.budgets import Budget, Share, is_min
from linearize.graph.memory import peak_memory

_CHEAP_RUN = 64 << 20  # a peak below this, or below the weights' size, is no reason not to run
_MOST_WASTE = 0.02  # of a cut's work, for parts of equal length; less would take more parts


class FittedModel(NamedTuple):
    """`miss` explains a budget that is not met. The other fields are those of `Optimized`."""

    model: OnnxModel
    before: int
    after: int
    notes: list[str]
    verified: Verified | None
    extra_cost: float
    cuts: dict[Hashable, int]
    new_kinds: tuple[str, ...]
    miss: str


def fit_model(
    old: OnnxModel,
    shapes: Mapping[str, list[int]],
    feeds: Feeds,
    budget: Budget,
    max_extra_cost: Share | None,
    verify: bool,
    deadline: Deadline,
) -> FittedModel:
    """Return the cheapest cuts that meet the budget, or else those with the lowest peak."""
    source, notes = prepared(old)
    observer = ShapeObserver(source, feeds)
    model = cuttable(source.proto, shapes, observer)
    goal, before = Goal.of(model.graph, 0, max_extra_cost, deadline, 0), peak_memory(model.graph)
    work = total_cost(model.graph) or 1
    stored = sum(tensor_bytes(t.data_type, t.dims) for t in weights(old.proto.graph).values())
    is_cheap = before <= max(_CHEAP_RUN, stored, bytes_of(budget, before))
    given = trace(old, feeds, follow=False) if verify or is_cheap or notes or observer.ran else None
    before = before if given is None or given.peak is None else given.peak
    goal = goal._replace(budget=bytes_of(budget, before))
    estimates: dict[Loops, int] = {(): before}

    @cache
    def built(loops: Loops) -> Built:
        return build(model, loops, min(_MOST_WASTE, goal.allowance / work))

    @cache
    def measured(loops: Loops) -> ProfiledRun:
        """Only the run's memory is kept, and what is needed to compare its outputs."""
        run = trace(OnnxModel(built(loops).proto, source.folder), feeds, follow=False)
        return run if given else run._replace(outputs={})

    def peak_of(loops: Loops, estimate: int) -> int:
        estimates.setdefault(loops, estimate)
        peak = measured(loops).peak if loops and built(loops).loops else before
        return estimates[loops] if peak is None else peak

    loops: Loops = ()
    if before > goal.budget:
        lowering = LoopLowering(constants=frozenset(model.facts.constants))
        loops = plan_loops(model.graph, goal, lowering, lambda x: built(x).extra_macs, peak_of)
    after, best = peak_of(loops, before), built(loops)
    miss = ""
    if after > goal.budget and not is_min(budget):
        floor = describe_floor(model, best, measured(loops) if loops else given)
        miss = (
            f"the model does not fit in {goal.budget:,} B; the lowest peak found is {after:,} B. "
        )
        miss += floor + ". A higher --max-extra-cost may help" * (max_extra_cost is not None)
    if not best.loops:
        why = "it fits already" if after <= goal.budget else "no cut lowers its peak"
        same = given and Verified("ONNX Runtime", given.peak, given.peak, identical=True)
        return FittedModel(
            old, before, after, [f"the model is left as it is: {why}"], same, 0, {}, (), miss
        )

    new, run = OnnxModel(best.proto, source.folder), measured(loops)
    notes += describe_loops(model, best)
    if run.peak is None:
        notes.append(
            "this release of ONNX Runtime does not report its allocations, so both peaks are "
            "predictions; one for Python 3.11 or later confirms them"
        )
    if given is None:
        notes.append(
            "the old model was not run, since that takes much memory, and its peak is a "
            "prediction; --verify measures it and compares the outputs"
        )
    verified = given and _compare(old, new, feeds, given, run)
    kinds = {n.op_type for n in all_nodes(new.proto)} - {n.op_type for n in all_nodes(old.proto)}
    share = max(best.extra_macs / work, 0)
    return FittedModel(
        new, before, after, notes, verified, share, best.parts, tuple(sorted(kinds)), miss
    )


def _compare(
    old: OnnxModel, new: OnnxModel, feeds: Feeds, before: ProfiledRun, after: ProfiledRun
) -> Verified:
    """A fused kernel, such as a quantized one, can be far from the nodes that it stands for.

    So where the runtime fuses the two models differently, they are compared without fusions.
    """
    is_identical = not differing(before, after, exactly=True)
    if differing(before, after, exactly=False) and (
        names := differing(trace(old, feeds), trace(new, feeds), exactly=False)
    ):
        raise VerificationError(f"the new model gives another {names[0]!r} in ONNX Runtime")
    return Verified("ONNX Runtime", before.peak, after.peak, is_identical)
