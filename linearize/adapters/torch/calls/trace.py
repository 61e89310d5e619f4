"""Trace a model's forward and backward pass into one `Program` that pauses between them.

The program pauses once to give its outputs, and then once for each group of gradients. A backward
pass is linear in the loss's gradient. So if a single loss is all that is differentiated, it is
traced for a gradient of 1 and scaled afterwards, and the plan may start it before the first pause:
that is how a part of the logits is done with before the next is made.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from linearize.adapters.torch import _compat, generators
from linearize.adapters.torch.capture import refusals
from linearize.adapters.torch.capture.changes import Changes
from linearize.adapters.torch.capture.gradients import gradients, sources_of
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.snapshot import SavedState
from linearize.adapters.torch.capture.structure import Contents, Structure
from linearize.adapters.torch.capture.symbols import without_sym_ints
from linearize.adapters.torch.capture.trace import CallTracer, Ending, Forward
from linearize.adapters.torch.capture.tracer import Tracer
from linearize.adapters.torch.codegen import GIVE_OUTPUTS, Pause
from linearize.adapters.torch.memory.sizes import allocation
from linearize.adapters.torch.plans.grouping import allow_groups
from linearize.adapters.torch.program import NodeInfo, Place, is_view

GIVE_GRADIENTS = Pause("give_gradients")
allow_groups(GIVE_GRADIENTS, 25e6)  # DistributedDataParallel's buckets have that size

# Beside a loss, outputs are kept up to one part in so many of all that the forward pass makes.
_KEPT = 64


@dataclass(frozen=True)
class Outputs:
    """The tensors that a call returns, by their numbers in `structure`.

    A *source* is an input or a tensor from outside, numbered as the program takes them.
    """

    structure: Structure
    kept: list[int]  # what the program gives at its first pause
    unmade: Mapping[int, tuple[Any, torch.dtype, torch.device]]  # the others, with their shapes
    sources: Mapping[int, Collection[int]]  # of each output that has a gradient
    seeded: list[int]  # those whose gradients the planned backward pass starts from
    is_scaled: bool  # it takes none, and its results are to be multiplied by the loss's
    written: list[int]  # the sources that the call changes
    draws: bool


class ModuleTracer(CallTracer):
    """`seeded` has outputs that the user's loss is known to read, besides the model's own loss.

    With `accumulates`, the parameters have gradients already, to which the new ones are added.
    """

    subject = "the model"

    def __init__(
        self,
        *arguments: Any,
        keeps_outputs: bool,
        seeded: Collection[int] = (),
        accumulates: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self._keeps_outputs, self._seeded, self._accumulates = keeps_outputs, seeded, accumulates

    def check(self, snapshot: SavedState) -> None:
        refusals.check_modules(snapshot.modules)
        refusals.check_hooks(self.model)

    def conclude(self, forward: Forward, changes: Changes) -> Callable[[], Ending]:
        refusals.check_side_effects([*changes.outside, *changes.assignments])
        tracer, inputs = forward.tracer, forward.arguments.tensors
        result = Contents(forward.result, forward.arguments)
        outputs = dict([*enumerate(result.tensors)][len(inputs) :])
        for output in outputs.values():
            tracer.node_of(output)  # it may be a parameter that nothing has read
        given = [*inputs, *tracer.outside.values()]
        sources = {at: sources_of(t, given) for at, t in outputs.items() if t.requires_grad}
        sources = {at: found for at, found in sources.items() if found and self.trains}
        loss = next((at for at, t in outputs.items() if self._is_loss(t)), None)
        if loss is None and not self.trains and not self._keeps_outputs:
            raise TraceError("it returns no loss, so all that it makes is wanted")
        expected = [loss] if loss is not None else outputs.keys() - result.in_objects
        seeded = sorted(sources.keys() & {*expected, *self._seeded})
        has_choice = loss is not None and not self._keeps_outputs
        unmade = _too_large(tracer, outputs, {loss, *seeded}) if has_choice else {}
        kept = {at: output for at, output in outputs.items() if at not in unmade}
        wanted = {at: given[at] for at in sorted({at for i in seeded for at in sources[i]})}
        is_scaled = seeded == [loss] and not _has_float16(tracer)
        with _compat.without_hooks(wanted.values()):
            trace = _scaled_pass if is_scaled else _seeded_pass
            seeds, grads, written = trace(tracer, changes, given, kept, seeded, wanted)

        def end() -> Ending:
            summed = {at for at in grads if self._accumulates and given[at].is_leaf}
            draws = any(info.effect == "random" for info in tracer.program.values())
            # A replay needs the generators' states and the written tensors as they were.
            replayed = [given[at] for at in written] if sources or unmade else []
            states = generators.state_size(given[0].device) if draws and given else 0
            tracer.reserve([*(given[at] for at in summed), *replayed], states)
            _give_gradients(tracer, grads)
            left = [*kept.values(), *seeds, *(grads[at] for at in grads if at not in summed)]
            shapes = {
                at: (without_sym_ints(tuple(t.shape)), t.dtype, t.device)
                for at, t in unmade.items()
            }
            details = Outputs(
                result.structure, [*kept], shapes, sources, seeded, is_scaled, written, draws
            )
            return Ending((tracer.handle, *map(tracer.node_of, left)), details)

        return end

    def _is_loss(self, output: torch.Tensor) -> bool:
        is_scalar = all(type(length) is int and length == 1 for length in output.shape)
        return is_scalar and output.is_floating_point() and output.requires_grad == self.trains


_Tensors = Mapping[int, torch.Tensor]
_Pass = tuple[list[torch.Tensor], _Tensors, list[int]]  # seeds, gradients and written sources


def _scaled_pass(
    tracer: Tracer,
    changes: Changes,
    given: Sequence[torch.Tensor],
    kept: _Tensors,
    seeded: Sequence[int],
    wanted: _Tensors,
) -> _Pass:
    grads = gradients(tracer, [kept[at] for at in seeded], None, wanted, [*kept.values()])
    changes.rebind()
    return [], grads, _give_outputs(tracer, given, kept, [])


def _seeded_pass(
    tracer: Tracer,
    changes: Changes,
    given: Sequence[torch.Tensor],
    kept: _Tensors,
    seeded: Sequence[int],
    wanted: _Tensors,
) -> _Pass:
    changes.rebind()
    outputs = [kept[at] for at in seeded]
    written = _give_outputs(tracer, given, kept, seeds := [*map(torch.empty_like, outputs)])
    grads = gradients(tracer, outputs, seeds, wanted, [*kept.values()]) if wanted else {}
    return seeds, grads, written


def _give_outputs(
    tracer: Tracer, given: Sequence[torch.Tensor], kept: _Tensors, seeds: list[torch.Tensor]
) -> list[int]:
    """Add the first pause. It reads the sources that the call writes, so that those are done."""
    writes = {storage for info in tracer.program.values() for storage in info.writes}
    written = [at for at, tensor in enumerate(given) if tracer.storage_of(tensor) in writes]
    nodes = [
        [*map(tracer.node_of, each)] for each in (kept.values(), (given[at] for at in written))
    ]
    tracer.add(GIVE_OUTPUTS, nodes, {}, seeds, NodeInfo(effect="ordered", place=Place("outputs")))
    return written


def _give_gradients(tracer: Tracer, grads: _Tensors) -> None:
    """These follow the first pause, in any order. Whoever takes a gradient may write to it."""
    place = Place("gradients")
    resumed = tracer.call(_resume, (), NodeInfo(effect="ordered", place=place))
    for at, grad in grads.items():
        info = NodeInfo(writes=(tracer.storage_of(grad),), place=place)
        tracer.call(GIVE_GRADIENTS, (resumed, [at], [tracer.node_of(grad)]), info)


def _resume() -> None:
    """Mark the place in a program at which the user's backward pass has begun."""


def _too_large(tracer: Tracer, outputs: _Tensors, needed: Collection[Any]) -> _Tensors:
    program = tracer.program
    made = (info for node, info in program.items() if not is_view(program, node))
    room = sum(s.size for info in made for s in info.results if not s.held) // _KEPT
    large = {}
    for at in sorted(outputs.keys() - needed, key=lambda at: allocation(outputs[at])):
        storage = tracer.storage_of(outputs[at])
        if not storage.held and (room := room - storage.size) < 0:
            large[at] = outputs[at]
    return large


def _has_float16(tracer: Tracer) -> bool:
    """Such gradients underflow unless the loss is scaled before the backward pass."""
    specs = (spec for info in tracer.program.values() for spec in info.specs.values())
    return any(spec.dtype is torch.float16 for spec in specs)
