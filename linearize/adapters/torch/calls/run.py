"""Run a planned call as a part of the user's autograd graph.

The program is a generator. The call runs it up to its outputs, and a chain of autograd functions
runs the rest, one for each group of gradients. So each group reaches `.grad`, hooks and
DistributedDataParallel through autograd, before the next is computed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import dropwhile
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from linearize.adapters.torch import _compat
from linearize.adapters.torch.calls.lazy import LazyTensor
from linearize.adapters.torch.calls.replay import Replay
from linearize.adapters.torch.calls.trace import GIVE_GRADIENTS, Outputs
from linearize.adapters.torch.capture.changes import settle
from linearize.adapters.torch.capture.structure import Contents
from linearize.adapters.torch.codegen import GIVE_OUTPUTS
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.plans.plan import Plan
from linearize.adapters.torch.program import reads
from linearize.adapters.torch.specs import TensorSpec
from linearize.errors import LinearizeError

_Seeds = Mapping[int, torch.Tensor]  # gradients of outputs, by their numbers


def run_call(
    plan: Plan,
    sizes: SymbolSizes,
    arguments: Contents,
    new_replay: Callable[[], Replay],
    on_unplanned: Callable[[_Seeds], None],
) -> Any:
    """Return the call's result. `on_unplanned` hears of gradients that the plan did not expect."""
    outputs: Outputs = plan.trace.details
    inputs = arguments.tensors
    sources = [*inputs, *plan.trace.outside]
    settle(plan.trace.settings)
    replay = new_replay() if outputs.sources or outputs.unmade else None
    run = _Run(plan, sizes, inputs)
    values = run.forward()
    if replay:
        made = cache(lambda: replay.values(inputs, [*outputs.unmade]))
        for place, (at, (shape, dtype, device)) in enumerate(outputs.unmade.items()):
            make = partial(lambda place: made()[place], place)
            values[at] = LazyTensor([*map(sizes.of, shape)], dtype, device, make)
    if replay and outputs.seeded:
        token = values[outputs.seeded[0]].new_empty(0)
        for group in reversed(run.groups):
            token = _Group.apply(run, group, token, *(sources[at] for at in group))
        values |= _attached(outputs.seeded, values, inputs, partial(run.backward, replay), [token])
    if replay and (others := sorted(outputs.sources.keys() - outputs.seeded)):
        wanted = sorted({at for other in others for at in outputs.sources[other]})

        def replayed(seeds: _Seeds, saved: Callable[[], Any]) -> list[torch.Tensor | None]:
            if not seeds:
                return [None] * len(wanted)
            on_unplanned(seeds)
            return [*map(replay.gradients(saved(), seeds).get, wanted)]

        values |= _attached(others, values, inputs, replayed, [sources[at] for at in wanted])
    return outputs.structure.build(
        (dict(enumerate(inputs)) | values).__getitem__, arguments.records, sizes
    )


class _Backward(NamedTuple):
    """What a plan does after its first pause."""

    groups: list[list[int]]  # of sources, as it gives their gradients
    read: list[int]  # among the sources, followed by the kept outputs

    @classmethod
    def of(cls, plan: Plan) -> "_Backward":
        program = plan.program
        pause, *rest, _ = dropwhile(lambda node: node.target is not GIVE_OUTPUTS, program)
        read = {storage for node in rest for storage in reads(program, node)}
        _, *sources = (node for node in program if node.op == "placeholder")
        seen: list[Any] = [*sources, *pause.args[0]]  # type: ignore[misc]
        return cls(
            [node.args[1] for node in rest if node.target is GIVE_GRADIENTS],  # type: ignore[misc]
            [at for at, node in enumerate(seen) if program[node].results[0] in read],
        )


_BACKWARD = WeakKeyDictionary[Plan, _Backward]()


class _Run:
    """One call's program, from its start to its last gradient."""

    def __init__(self, plan: Plan, sizes: SymbolSizes, inputs: Sequence[torch.Tensor]) -> None:
        if plan not in _BACKWARD:
            _BACKWARD[plan] = _Backward.of(plan)
        self.groups, self._read = _BACKWARD[plan]
        self._outputs: Outputs = plan.trace.details
        inputs = plan.trace.shapes.laid_out([tensor.detach() for tensor in inputs])
        self._sources = [*inputs, *(tensor.detach() for tensor in plan.trace.outside)]
        self._program = plan.run(sizes, None, *self._sources)
        self._has_begun = False
        self._replayed: dict[int, torch.Tensor | None] | None = None
        self._seeds: list[torch.Tensor] | None = None

    def forward(self) -> dict[int, torch.Tensor]:
        """Return aliases of the outputs: a history on the program's own would form a cycle."""
        with _compat.as_planned():
            kept, _ = next(self._program)
            if not self._outputs.seeded:
                self._advance([])
        seen, self._sources = [*self._sources, *kept], []
        self._watched = [(seen[at], _compat.version(seen[at])) for at in self._read]
        values = {at: value.detach() for at, value in zip(self._outputs.kept, kept, strict=True)}
        self._layouts = {at: _seed_layout(values[at]) for at in self._outputs.seeded}
        return values

    def backward(self, replay: Replay, seeds: _Seeds, saved: Callable[[], Any]) -> list[Any]:
        """Take the gradients of the outputs, and return that of the chain's token."""
        outputs = self._outputs
        self._reached = {at for seed in seeds for at in outputs.sources[seed]}
        if self._has_begun or torch.is_grad_enabled() or not seeds:
            self._replayed = replay.gradients(saved(), seeds) if seeds else {}
        else:
            if any(_compat.version(tensor) != version for tensor, version in self._watched):
                raise LinearizeError(
                    "a weight, an input or an output that the backward pass needs has been "
                    "changed in place since the model was called"
                )
            self._has_begun, self._watched, self._replayed = True, [], None
            self._scale = seeds[outputs.seeded[0]].reshape(()) if outputs.is_scaled else None
            expected = () if outputs.is_scaled else outputs.seeded
            self._seeds = [self._laid_out(at, seeds.get(at)) for at in expected]
        first = self._layouts[outputs.seeded[0]]
        return [torch.empty(0, dtype=first.dtype, device=first.device)]

    def gradients(self, group: list[int]) -> list[torch.Tensor | None]:
        if self._replayed is not None:
            return [self._replayed.pop(at, None) for at in group]
        with _compat.as_planned(), _compat.untracked():
            seeds, self._seeds = self._seeds, None
            *_, grads = self._advance(seeds)
            if group is self.groups[-1]:
                self._advance(None)
        if self._scale is not None:
            for grad in grads:
                grad.mul_(self._scale.to(grad.device))
        # Autograd makes a tensor the `.grad` itself, and not a copy, if nothing else refers to it.
        pairs = zip(group, grads, strict=True)
        return [grad.detach() if at in self._reached else None for at, grad in pairs]

    def _advance(self, seeds: list[torch.Tensor] | None) -> Any:
        try:
            return self._program.send(seeds)
        except StopIteration:
            return None

    def _laid_out(self, at: int, seed: torch.Tensor | None) -> torch.Tensor:
        spec = self._layouts[at]
        if seed is not None and TensorSpec.of(seed).has_strides(spec.stride):
            return seed.detach()
        new = torch.empty_strided(spec.shape, spec.stride, dtype=spec.dtype, device=spec.device)
        return new.zero_() if seed is None else new.copy_(seed)


def _seed_layout(output: torch.Tensor) -> TensorSpec:
    """Return the layout with which an output's gradient was traced."""
    return replace(TensorSpec.of(torch.empty_like(output, device="meta")), device=output.device)


class _Group(torch.autograd.Function):
    """A link of the chain. An empty token ties it to the next, which runs after it."""

    @staticmethod
    def forward(ctx: Any, run: _Run, group: list[int], token: torch.Tensor, *_: Any) -> Any:
        ctx.run, ctx.group = run, group
        return token.new_empty(0)

    @staticmethod
    def backward(ctx: Any, *token: Any) -> Any:
        return None, None, *token, *ctx.run.gradients(ctx.group)


def _attached(
    numbers: Sequence[int],
    values: Mapping[int, torch.Tensor],
    inputs: Sequence[torch.Tensor],
    backward: Callable[[_Seeds, Callable[[], Any]], list[Any]],
    parents: Sequence[torch.Tensor],
) -> dict[int, torch.Tensor]:
    """Give outputs a history. `backward` turns their gradients into those of `parents`."""
    outputs = _Attached.apply({at: values[at] for at in numbers}, inputs, backward, *parents)
    return dict(zip(numbers, outputs, strict=True))


class _Attached(torch.autograd.Function):
    """It saves the call's inputs for a replay, so that autograd decides when they are freed."""

    @staticmethod
    def forward(ctx: Any, values: _Seeds, inputs: Any, backward: Any, *_: Any) -> Any:
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        ctx.numbers, ctx.to_parents = [*values], backward
        return tuple(values.values())

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        seeds = {at: grad for at, grad in zip(ctx.numbers, grads, strict=True) if grad is not None}
        return None, None, None, *ctx.to_parents(seeds, lambda: ctx.saved_tensors)
