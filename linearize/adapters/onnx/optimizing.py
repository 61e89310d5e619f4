"""`optimize` for ONNX: the order of the nodes or, under a budget, their cuts.

Any topological order of the nodes computes the same. By default ONNX Runtime first fuses them,
since fusing later would undo the order. Each order found is then run under its profiler, and is
kept only if the measured peak falls and the outputs are identical.
"""

import tempfile
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from linearize._support.files import PathLike
from linearize.adapters._dimensions import Dims
from linearize.adapters._optimized import Optimized, VerificationError, Verified, check_budget
from linearize.adapters.onnx.allocation import HOISTED, corrected, executed, runtime_graph
from linearize.adapters.onnx.cutting.fitting import fit_model
from linearize.adapters.onnx.model import (
    OnnxModel,
    Proto,
    all_nodes,
    load,
    save,
    self_contained,
    spilled,
)
from linearize.adapters.onnx.portable import expanded
from linearize.adapters.onnx.reading import sized_graph, structure, traced_sizes
from linearize.adapters.onnx.runtime import (
    ProfiledRun,
    TemporaryFileError,
    as_loaded,
    differing,
    resident_growth,
    trace,
)
from linearize.adapters.onnx.shapes import Feeds, input_shapes, sample_inputs
from linearize.engine.deadline import Deadline
from linearize.errors import require
from linearize.fitting.overwrite.ordering import order_in_place, peak_in_place
from linearize.graph.budgets import Budget, BudgetError, Share
from linearize.search import Schedule, schedule

_BLOCKED_LAYOUT = "com.microsoft.nchwc"
_MOST_ROUNDS = 3  # of a search and a run that corrects its graph
_ROUND_SHARE = 0.75  # of the time left; a further round is seldom needed
_TOLERANCE = 1.05  # a measured figure within this factor of another says the same
_RESIDENT_NOISE = 1 << 20  # bytes; a process's resident memory varies by as much
_MADE_UP = (
    "the sizes come from a run on made-up inputs; if they depend on the values, pass real ones "
    "with --inputs"
)
_GUARD = "linearize: made for another kind of CPU; optimize the original on this one"


class _Outcome(NamedTuple):
    model: OnnxModel
    before: int
    after: int
    lower_bound: int
    notes: list[str]
    verified: Verified | None


def optimize(
    model: PathLike | Proto,
    *,
    budget: Budget | None = None,
    max_extra_cost: Share | None = None,
    dims: Dims | None = None,
    inputs: Feeds | None = None,
    portable: bool = False,
    verify: bool = False,
    time_limit: float | None = None,
    seed: int = 0,
) -> Optimized:
    """Return a new `ModelProto` that takes less memory.

    With a `budget` for the peak, or "min", nodes are cut into parts for at most `max_extra_cost`
    more work, and any session gains. A missed budget raises `BudgetError`, whose `result` is the
    model with the lowest peak. `verify` runs the old model even where that takes much memory.

    Without one, the nodes are put in the best order found. By default they are those that ONNX
    Runtime makes for this CPU, for use with `session`. That takes real runs, so the result is
    always verified, against a default session. `portable` reorders the model's own nodes, for any
    runtime that follows the file.
    """
    check_budget(budget, max_extra_cost)
    old, dims, inputs = load(model), dims or {}, inputs or {}
    shapes, is_external = input_shapes(old.proto.graph, dims, inputs), old.folder is not None
    structure(old.proto, {}).validate()
    runs = verify or not portable or budget is not None
    feeds = sample_inputs(old.proto.graph, shapes, inputs) if runs else None
    with tempfile.TemporaryDirectory() as folder:
        try:
            old = spilled(old, Path(folder))
        except OSError:
            raise TemporaryFileError from None
        fitted = None
        if feeds is not None and budget is not None:
            deadline = Deadline(time_limit)
            fitted = fit_model(old, shapes, feeds, budget, max_extra_cost, verify, deadline)
            outcome = _Outcome(*fitted[:3], 0, fitted.notes, fitted.verified)
        elif feeds is None or portable:
            own, remarks = expanded(old, Path(folder))
            result = schedule(sized_graph(own, dims, inputs), time_limit=time_limit, seed=seed)
            outcome = _reorder_own(old, own, result, remarks, feeds)
        else:
            fused = as_loaded(old, Path(folder), fused=True)
            outcome = _reorder_fused(old, fused, feeds, time_limit, seed)
            if len(feeds) > len(inputs):
                outcome.notes.append(_MADE_UP)
        resident = None
        if feeds is not None and outcome.verified and not (fitted and fitted.miss):
            resident = _resident(old, outcome, feeds, (portable and not fitted, not fitted))
        proto = self_contained(outcome.model.edited())
    write = partial(save, proto, external=is_external)
    optimized = Optimized(proto, "peak", *outcome[1:], write, resident=resident)
    if fitted:
        optimized = replace(
            optimized, extra_cost=fitted.extra_cost, cuts=fitted.cuts, new_kinds=fitted.new_kinds
        )
        if fitted.miss:
            raise BudgetError(fitted.miss, fitted.after, optimized)
    return optimized


def _reorder_own(
    old: OnnxModel, model: OnnxModel, result: Schedule, remarks: list[str], feeds: Feeds | None
) -> _Outcome:
    """Apply a schedule to `model`, which is `old` with some operators written out."""
    graph = result.graph
    given = graph.frozen().op_names(graph.frozen().given)
    new = _reordered(model, graph.ops, result.order if result.peak < result.given_peak else given)
    notes = [
        *graph.notes,
        "the peaks are those of the file's order, with no kernel run in place; in ONNX Runtime, "
        "only linearize.adapters.onnx.session() follows that order",
        *remarks,
    ]
    verified = None if feeds is None else _compare(trace(old, feeds), trace(new, feeds))
    if verified and (verified.after or 0) > _TOLERANCE * result.peak:
        notes.append(
            f"ONNX Runtime does not keep this peak, and takes {verified.after:,} bytes; "
            "leave out --portable for it"
        )
    return _Outcome(new, result.given_peak, result.peak, result.lower_bound, notes, verified)


def _reorder_fused(
    old: OnnxModel, fused: OnnxModel, feeds: Feeds, time_limit: float | None, seed: int
) -> _Outcome:
    default = trace(old, feeds, follow=False)
    notes = ["open it with linearize.adapters.onnx.session(); a default session ignores the order"]
    if any(node.domain == _BLOCKED_LAYOUT for node in all_nodes(fused.proto)):
        _guard_layout(fused.proto)
        notes.append(
            "its convolutions are laid out for this CPU's vector width, and it fails to run on "
            "another; --portable avoids that"
        )
    run = trace(fused, feeds)
    graph, given = runtime_graph(fused.proto, traced_sizes(fused, feeds, run, {}), run)
    new, order, bound, deadline = fused, given, 0, Deadline(time_limit)
    for _ in range(_MOST_ROUNDS):
        share = deadline.share(_ROUND_SHARE)
        found, proved = order_in_place(graph, share, seed, partial(executed, graph))
        bound = max(bound, proved)
        if peak_in_place(graph, found) >= peak_in_place(graph, order):
            break
        candidate = _reordered(fused, graph.ops, found)
        tried = trace(candidate, feeds)
        if tried.peak is None or run.peak is None or tried.peak < run.peak:
            new, order, run = candidate, found, tried
        assumed, graph = graph, corrected(graph, found, found, tried)
        if graph == assumed:
            break
    if default.peak is None or run.peak is None:
        notes.append(
            "this release of ONNX Runtime does not report its allocations, so both peaks are "
            "predictions; one for Python 3.11 or later confirms them"
        )
        before, after = peak_in_place(graph, given), peak_in_place(graph, order)
        return _Outcome(new, before, after, bound, notes, _compare(default, run))
    if run.peak > default.peak:  # by a few bytes: the shapes that were computed early
        new, order = _without_hoisting(fused), []
        run = trace(new, feeds)
    verified, measured = _compare(default, run), run.peak or 0
    after = max(measured, peak_in_place(graph, order) if order else 0)
    if bound > measured:
        bound = 0
        notes.append("no bound is given: the runtime shares memory in a way that is not modelled")
    notes.append(
        "with its allocator's rounding and the kernels' own buffers, the runtime took "
        f"{default.arena_peak:,} bytes before and {run.arena_peak:,} after"
    )
    return _Outcome(new, default.peak, after, bound, notes, verified)


def _resident(
    old: OnnxModel, new: _Outcome, feeds: Feeds, follow: tuple[bool, bool]
) -> tuple[int, int] | None:
    """Measure both models as the operating system sees them, and note if the new one loses.

    `follow` tells for each whether its session follows the file, or is a default one.
    """
    if new.before < _RESIDENT_NOISE:
        return None
    before = resident_growth(old, feeds, follow=follow[0])
    after = resident_growth(new.model, feeds, follow=follow[1])
    if before is None or after is None:
        return None
    if after > _TOLERANCE * before + _RESIDENT_NOISE:
        new.notes.append("resident memory is higher than before, so keep the old model")
    return before, after


def _reordered(model: OnnxModel, ops: Iterable[Hashable], order: Iterable[Hashable]) -> OnnxModel:
    new, nodes = model.edited(), dict(zip(ops, model.proto.graph.node, strict=True))
    del new.proto.graph.node[:]
    new.proto.graph.node.extend(nodes[op] for op in order)
    return new


def _without_hoisting(model: OnnxModel) -> OnnxModel:
    """Hold each Shape and Size node in its place, behind a view of its input."""
    make_node, new = require("onnx", "onnx").helper.make_node, model.edited()
    del new.proto.graph.node[:]
    for node in model.edited().proto.graph.node:
        if node.op_type in HOISTED:
            view = f"linearize/view_for/{node.output[0]}"
            new.proto.graph.node.append(make_node("Identity", node.input, [view]))
            node.input[0] = view
        new.proto.graph.node.append(node)
    return new


def _guard_layout(proto: Proto) -> None:
    """Make the model fail, and not compute nonsense, on a CPU with another block of channels.

    The weights are stored in blocks of this CPU's vector width. One added node pads a few
    channels to the running CPU's block, and a second reshapes them to this one's.
    """
    if any(node.name == _GUARD for node in proto.graph.node):
        return
    onnx = require("onnx", "onnx")
    few, padded, block, fitted = (f"linearize/{n}" for n in ("few", "padded", "block", "fitted"))
    pad = onnx.helper.make_node("ReorderInput", [few], [padded], padded, domain=_BLOCKED_LAYOUT)
    channels = onnx.numpy_helper.from_array(np.zeros((1, 4, 1, 1), np.float32), few)
    probe = onnx.ModelProto(ir_version=max(proto.ir_version, 4), opset_import=proto.opset_import)
    probe.graph.node.append(pad)
    probe.graph.initializer.append(channels)
    width = trace(OnnxModel(probe), {}, fetch=[padded]).outputs[padded].size
    expected = onnx.numpy_helper.from_array(np.array([width], np.int64), block)
    check = onnx.helper.make_node("Reshape", [padded, block], [fitted], _GUARD)
    proto.graph.initializer.extend([channels, expected])
    proto.graph.node.extend([pad, check])


def _compare(before: ProfiledRun, after: ProfiledRun) -> Verified:
    if names := differing(before, after, exactly=True):
        raise VerificationError(f"the new model gives another {names[0]!r} in ONNX Runtime")
    if after.peak and before.peak is not None and after.peak > before.peak:
        raise VerificationError(
            f"the new model's peak is higher in ONNX Runtime, {after.peak:,} bytes against "
            f"{before.peak:,}; keep the old model"
        )
    return Verified("ONNX Runtime", before.peak, after.peak, identical=True)
