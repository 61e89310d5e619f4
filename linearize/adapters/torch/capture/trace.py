"""Trace one call of a model into a `Program`, or say why that would be wrong.

The call runs under the op tracer, and a subclass traces what follows it, such as the backward pass.
The call is then traced a second time, from the state that the first has left: if the two differ,
one trace cannot stand for every call.
"""

import contextlib
import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import fx

from linearize.adapters.torch import _compat, generators
from linearize.adapters.torch._compat import FakeTensor, FakeTensorMode
from linearize.adapters.torch.capture import decompositions, refusals
from linearize.adapters.torch.capture.changes import Changes, settle, undo
from linearize.adapters.torch.capture.containers import Change
from linearize.adapters.torch.capture.guards import Guards
from linearize.adapters.torch.capture.places import Places, run_traced
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.snapshot import SavedState
from linearize.adapters.torch.capture.structure import Contents, layout
from linearize.adapters.torch.capture.symbols import Dimension, InputShapes
from linearize.adapters.torch.capture.tracer import Tracer
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.memory.copies import share_values, write_in_place
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.program import NodeInfo, Program, Storage, without_dead_code


@dataclass(eq=False)
class Trace:
    """The program's arguments are a handle, the input tensors and `outside`, in that order."""

    program: Program
    outside: list[torch.Tensor]
    shapes: InputShapes
    dry: bool  # made from tensors without data, so it cannot run
    snapshots: list[SavedState]  # it holds in the state of any: with `settings` made, or not yet
    guards: Guards
    assigned: set[tuple[int, Any]]  # attributes that the code sets and never reads
    settings: list[Change]  # attributes that it sets once, for the caller to set
    details: Any  # what the kind of trace adds

    def __post_init__(self) -> None:
        self._tensors = self._assumed()

    def stale(self, tensors: Sequence[torch.Tensor], sizes: SymbolSizes) -> str | None:
        """Name something that the trace assumed and that has changed since."""
        if cause := self.changed():
            return cause
        if self._assumed() != self._tensors:
            return "a parameter's type, device, hooks or requires_grad"
        holds = self.guards.hold(self.shapes.laid_out(tensors), sizes)
        return None if holds else "a condition on the inputs"

    def changed(self) -> str | None:
        """Name a part of Python's state that has changed since."""
        return self._changed(self.snapshots[0]) if all(map(self._changed, self.snapshots)) else None

    def _changed(self, snapshot: SavedState) -> str | None:
        for change in snapshot.changes():
            is_read = (id(change.container.holder), change.key) not in self.assigned
            if is_read and self._matters(change):
                return change.label or "a setting"
        return None

    def _matters(self, change: Change) -> bool:
        """A tensor that the call does not read may give way to another like it."""
        old, new = change.old, change.new
        if not (
            type(old) is type(new) is torch.Tensor and old.layout == new.layout == torch.strided
        ):
            return True
        return layout(old) != layout(new) or any(old is t for t in self.outside)

    def _assumed(self) -> list[Any]:
        return [(layout(t), _compat.tensor_hooks(t)) for t in self.outside]


class Forward(NamedTuple):
    """A traced call. `arguments` has the fake tensors that it was given."""

    tracer: Tracer
    arguments: Contents
    result: Any


class Ending(NamedTuple):
    """What the program returns, and the trace's `details`."""

    result: Any
    details: Any = None


class CallTracer:
    """Traces `function(model, ...)`. Whatever happens, the model and the generators are untouched.

    With `recomputes`, the plan will choose what to run again, so checkpoints are traced as plain
    calls. With `splits`, some ops are traced as several that can be cut.
    """

    def __init__(
        self,
        model: Any,
        function: Callable[..., Any],
        kernels: Kernels,
        *,
        params: Sequence[torch.Tensor] = (),
        device: Any = None,
        recomputes: bool = False,
        splits: bool = False,
        trains: bool = True,
    ) -> None:
        self.model, self.function, self.kernels, self.params = model, function, kernels, [*params]
        self._recomputes, self._splits, self.trains = recomputes, splits, trains
        self._tracers: list[Tracer] = []
        self._state = [*params, *model.parameters(), *model.buffers()]
        self.dry = any(isinstance(t, FakeTensor) or t.is_meta for t in self._state)
        self._device = refusals.available_device(device)
        for kind in {t.device.type for t in self._state if isinstance(t, FakeTensor)}:
            refusals.available_device(kind)
        if device is not None and not any(t.is_meta for t in self._state):
            raise TraceError("device= is for a model on the meta device; move a real one with .to")

    def check(self, snapshot: SavedState) -> None:
        """Refuse a model that this kind of trace cannot stand for."""

    def conclude(self, forward: Forward, changes: Changes) -> Callable[[], Ending]:
        """Trace what follows the call. The function that is returned adds the last nodes."""
        raise NotImplementedError

    def trace(self, arguments: Contents, varying: Collection[Dimension]) -> Trace:
        """Trace with transformers on eager mode's branches; see `guards`.

        It has others for fake tensors, which serve any mask. Those are taken if eager mode's cannot
        be traced, and for batches of many shapes once one of them needs a mask anyway.
        """
        self._arguments, self._varying = arguments, varying
        self._eager_branches, self._took_one = True, False
        with _compat.outside_fake_mode():
            try:
                return self._trace()
            except TraceError:
                if not self._took_one:
                    raise
            self._eager_branches = False
            return self._trace()

    def _trace(self) -> Trace:
        self._shapes = InputShapes(self._arguments.tensors, self._varying)
        self._choose_fakes()
        snapshot = SavedState(self.model, self.function)
        self.check(snapshot)
        try:
            with generators.preserved():
                tracer = (forward := self._forward()).tracer
                if self._varying and self._took_one and self._eager_branches:
                    tracer.guards.require_all_true()
                changes = Changes(snapshot, tracer.outside.values())
                first = _Listing.of(tracer)
                end = self._concluded(forward, changes)
                tracer.check_rng()
                refusals.check_draws(snapshot)
                self._forget_history()
                if changes.settings:
                    self._check_settled(_Listing.of(tracer), changes)
                # A trace with symbols follows one with numbers, which has had this check.
                elif changes.all or not (self.dry or self._varying):
                    self._check_next_call(first, changes)
        except Exception as error:
            raise TraceError(
                f"{self.subject} cannot be traced: {refusals.explain(error)}"
            ) from error
        finally:
            self._forget_history()
            torch.clear_autocast_cache()
            snapshot.undo_draws()
            self.undo(snapshot)
        tracer.guards.inputs.clear()  # a plan must not keep a batch alive
        ending = end()
        program = self._simplified(tracer, ending.result)
        snapshots = [SavedState(self.model, self.function)]
        if changes.settings:
            settle(changes.settings)
            snapshots.insert(0, SavedState(self.model, self.function))
            undo(snapshot)
        assigned = {(id(change.container.holder), change.key) for change in changes.assignments}
        return Trace(
            *(program, [*tracer.outside.values()], self._shapes, self.dry, snapshots),
            *(tracer.guards, assigned, changes.settings, ending.details),
        )

    subject = "the step"
    undo = staticmethod(undo)

    def _simplified(self, tracer: Tracer, result: Any) -> Program:
        tracer.program[tracer.graph.output(result)] = NodeInfo()
        program = without_dead_code(tracer.program)
        self._shapes.finish(program)
        share_values(program)
        write_in_place(program := without_dead_code(program))
        return without_dead_code(program)

    def _choose_fakes(self) -> None:
        """Copy a meta model onto a fake device: PyTorch picks other kernels for the meta device."""
        modes = [t.fake_mode for t in self._state if isinstance(t, FakeTensor)]
        table = self._shapes.table
        self._fakes = modes[0] if modes else table.fakes if table else FakeTensorMode()
        if not any(t.is_meta for t in self.model.parameters()) and not any(
            t.is_meta for t in self.params
        ):
            return
        loose = [v for m in self.model.modules() for v in vars(m).values() if torch.is_tensor(v)]
        twins: dict[int, Any] = {}
        for tensor in (*self._state, *loose):
            if id(tensor) not in twins:
                twin, wants_grad = (
                    self._fake(tensor, tensor.shape, tensor.stride()),
                    tensor.requires_grad,
                )
                is_param = isinstance(tensor, torch.nn.Parameter)
                with self._fakes:
                    twin = torch.nn.Parameter(twin, wants_grad) if is_param else twin
                twins[id(tensor)] = twin.requires_grad_(wants_grad)
        self.params = [twins[id(param)] for param in self.params]
        self._state = [*twins.values()]
        self.model = copy.deepcopy(self.model, twins)

    def _fake(self, tensor: torch.Tensor, shape: Any, stride: Any) -> torch.Tensor:
        device = self._device if tensor.is_meta else tensor.device
        with self._fakes:
            return torch.empty_strided(shape, stride, dtype=tensor.dtype, device=device)

    @contextlib.contextmanager
    def _tracing(self, tracer: Tracer) -> Iterator[None]:
        def passes(tensor: torch.Tensor) -> bool:
            answer = self._eager_branches and tracer.has_value(tensor)
            self._took_one |= answer
            return answer

        with (
            # It compares the addresses of weights, for cuDNN's sake alone.
            mock.patch.object(torch.nn.RNNBase, "flatten_parameters", lambda _: None),
            _compat.passing_for_real(passes),
            _compat.without_checkpoints() if self._recomputes else contextlib.nullcontext(),
            _compat.faking(self._fakes),
            tracer,
            refusals.CallFilter(),
            torch.set_grad_enabled(self.trains),
        ):
            yield

    def _forward(self) -> Forward:
        table = decompositions.for_views()
        table |= decompositions.for_splitting(self.trains) if self._splits else {}
        tracer = Tracer(self.dry, self.kernels, Places(self.model), table)
        self._tracers.append(tracer)
        tracer.placeholder("handle")
        tracer.guards.sizes = self._shapes.example
        anyone = Storage(0)  # a caller may pass one tensor as two inputs
        tensors, twins = self._shapes.laid_out(self._arguments.tensors), []
        has_data = not any(isinstance(t, FakeTensor) or t.is_meta for t in tensors)
        for at, tensor in enumerate(tensors):
            twin = self._fake(tensor, self._shapes.lengths[at], self._shapes.strides(at))
            twins.append(
                twin.requires_grad_(self.trains and self._arguments.tensors[at].requires_grad)
            )
            storage = Storage(tensor.nbytes, held=True, like=anyone)
            node = tracer.placeholder("input", storage, like=twin)
            if has_data:
                tracer.guards.inputs[node] = tensor
        args, kwargs = value = self._arguments.copied(twins)
        arguments = Contents(value)
        torch.clear_autocast_cache()  # a cached cast would be missing from the trace
        with self._tracing(tracer):
            return Forward(tracer, arguments, run_traced(self.function, self.model, args, kwargs))

    def _concluded(self, forward: Forward, changes: Changes) -> Callable[[], Ending]:
        with self._tracing(forward.tracer), _compat.no_autocast():
            return self.conclude(forward, changes)

    def _forget_history(self) -> None:
        """A buffer that was written from a value with a gradient has joined the autograd graph."""
        while self._tracers:
            for tensor in self._tracers.pop().outside.values():
                if tensor.grad_fn is not None:
                    tensor.detach_()

    def _check_next_call(self, first: "_Listing", changes: Changes) -> None:
        """The next call must do the same, given the state that this one has left, seen or not."""
        try:
            again = self._forward().tracer
        except TraceError:
            if changes.all:
                raise
            return  # a library has cached a tensor, which each call will make anew
        first.check(again, changes.all)

    def _check_settled(self, first: "_Listing", changes: Changes) -> None:
        """Attributes may be set once, if the next call leaves them and is the same throughout."""
        snapshot = SavedState(self.model, self.function)
        again = self._forward()
        later = Changes(snapshot, again.tracer.outside.values())
        if later.settings:
            raise refusals.unsettled(later.settings[0])
        self._concluded(again, later)
        first.check(again.tracer, changes.settings)


class _Listing(NamedTuple):
    """The calls that a tracer has so far, and the outside tensors that they read."""

    code: list[str]
    read: list[torch.Tensor]

    @classmethod
    def of(cls, tracer: Tracer) -> "_Listing":
        nodes: list[fx.Node] = [*tracer.program]
        return cls([repr((n.target, n.args, n.kwargs)) for n in nodes], [*tracer.outside.values()])

    def check(self, again: Tracer, causes: list[Change]) -> None:
        code, read = self.of(again)
        if code != self.code or not all(map(_is_equal, self.read, read)):
            cause = f"changes {causes[0].label}" if causes else "reads an iterator or a clock"
            raise TraceError(
                f"it {cause} and then computes something else at its next call; keep the value "
                "in a buffer, pass it as a tensor input, or if it is set once, run the model first"
            )


def _is_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """A literal is another tensor at each call."""
    if a is b or isinstance(a, FakeTensor) or a.is_meta:
        return True
    return layout(a) == layout(b) and torch.allclose(a.cpu(), b.cpu(), 0, 0, equal_nan=True)
