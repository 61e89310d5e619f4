"""Trace forward, backward and the update into one `Program`, or say why that would be wrong.

The loss function and autograd run under the op tracer. Each gradient is then passed to a call of
the `Updater`, which is declared to write that parameter, so the scheduler may place it as soon as
nothing else reads the old value. The forward pass is traced a second time, from the state that the
first has left: if the two differ, one trace cannot stand for every step.
"""

import contextlib
import copy
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import fx

from linearize.adapters.torch import _compat, generators
from linearize.adapters.torch._compat import FakeTensor, FakeTensorMode
from linearize.adapters.torch.capture import inputs, refusals
from linearize.adapters.torch.capture.changes import Changes, settle, undo
from linearize.adapters.torch.capture.containers import Change
from linearize.adapters.torch.capture.guards import Guards
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.snapshot import SavedState
from linearize.adapters.torch.capture.tracer import Tracer
from linearize.adapters.torch.memory.copies import share_values, write_in_place
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.memory.sizes import rounded, storage_size
from linearize.adapters.torch.program import NodeInfo, Program, Storage
from linearize.adapters.torch.train.update import Updater


@dataclass
class Trace:
    """The program's arguments are the updater, the input tensors and `outside`, in that order."""

    program: Program
    outside: list[torch.Tensor]
    dry: bool  # made from tensors without data, so it cannot run
    snapshots: list[SavedState]  # it holds in the state of any: with `settings` made, or not yet
    guards: Guards
    assigned: set[tuple[int, Any]]  # attributes that the code sets and never reads
    settings: list[Change]  # attributes that it sets once, for the step to set

    def __post_init__(self) -> None:
        self._tensors = self._assumed()

    def stale(self, tensors: list[torch.Tensor]) -> str | None:
        """Name something that the trace assumed and that has changed since."""
        if all(map(self._changed, self.snapshots)):
            return self._changed(self.snapshots[0])
        if self._assumed() != self._tensors:
            return "a parameter's type, device, hooks or requires_grad"
        return None if self.guards.hold(tensors) else "a condition on the inputs"

    def _changed(self, snapshot: SavedState) -> str | None:
        for change in snapshot.changes():
            is_read = (id(change.container.holder), change.key) not in self.assigned
            if is_read and self._matters(change):
                return change.label or "a setting"
        return None

    def _matters(self, change: Change) -> bool:
        """A tensor that the step does not read may give way to another like it."""
        old, new = change.old, change.new
        if not (
            type(old) is type(new) is torch.Tensor and old.layout == new.layout == torch.strided
        ):
            return True
        return inputs.layout(old) != inputs.layout(new) or any(old is t for t in self.outside)

    def _assumed(self) -> list[Any]:
        return [(inputs.layout(t), _compat.tensor_hooks(t)) for t in self.outside]


class StepTracer:
    """Traces one training step. Whatever happens, the model and the generators are untouched."""

    def __init__(
        self,
        model: Any,
        loss_fn: Callable[..., Any],
        updater: Updater,
        device: Any,
        kernels: Kernels,
    ) -> None:
        self.model, self.loss_fn, self.updater, self.kernels = model, loss_fn, updater, kernels
        self.params = list(updater.params)
        self._tracers: list[Tracer] = []
        state = [*self.params, *model.parameters(), *model.buffers()]
        self.dry = any(isinstance(t, FakeTensor) or t.is_meta for t in state)
        modes = [t.fake_mode for t in state if isinstance(t, FakeTensor)]
        self.fakes = modes[0] if modes else FakeTensorMode()
        self.device = refusals.available_device(device)
        for kind in {t.device.type for t in state if isinstance(t, FakeTensor)}:
            refusals.available_device(kind)
        if any(t.is_meta for t in state):
            self._leave_meta(state)
        elif device is not None:
            raise TraceError("device= is for a model on the meta device; move a real one with .to")

    def trace(self, args: Any, kwargs: Any) -> Trace:
        """Trace with transformers on eager mode's branches; see `guards`.

        If one of those cannot be traced, fall back on the branches that it has for fake tensors.
        """
        self._eager_branches, self._took_one = True, False
        try:
            return self._trace(args, kwargs)
        except TraceError:
            if not self._took_one:
                raise
        self._eager_branches = False
        return self._trace(args, kwargs)

    def _trace(self, args: Any, kwargs: Any) -> Trace:
        snapshot = SavedState(self.model, self.loss_fn)
        refusals.check_modules(snapshot.modules, self.params)
        try:
            with generators.preserved():
                tracer, loss = self._forward(args, kwargs)
                changes = Changes(snapshot, tracer.outside.values())
                first = _Listing.of(tracer)
                grads = self._backward(tracer, loss, changes)
                tracer.check_rng()
                refusals.check_draws(snapshot)
                self._forget_history()
                if changes.settings:
                    self._check_settled(args, kwargs, _Listing.of(tracer), changes)
                elif changes.all or not self.dry:
                    self._check_next_call(args, kwargs, first, changes)
        except Exception as error:
            raise TraceError(f"the step cannot be traced: {refusals.explain(error)}") from error
        finally:
            self._forget_history()
            torch.clear_autocast_cache()
            snapshot.undo_draws()
            undo(snapshot)
        if changes.outside:
            warnings.warn(
                f"loss_fn changes {changes.outside[0].label}; that happens while tracing, and not "
                "at each step",
                stacklevel=6,
            )
        tracer.guards.inputs.clear()  # a plan must not keep a batch alive
        program = self._with_updates(tracer, loss, grads)
        outside = [t for node, t in tracer.outside.items() if node in program]
        snapshots = [SavedState(self.model, self.loss_fn)]
        if changes.settings:
            settle(changes.settings)
            snapshots.insert(0, SavedState(self.model, self.loss_fn))
            undo(snapshot)
        return Trace(
            program, outside, self.dry, snapshots, tracer.guards, changes.kept, changes.settings
        )

    def _leave_meta(self, state: list[torch.Tensor]) -> None:
        """Copy the model onto a fake device: PyTorch picks other kernels for the meta device."""
        loose = [v for m in self.model.modules() for v in vars(m).values() if torch.is_tensor(v)]
        twins: dict[int, Any] = {}
        for tensor in (*state, *loose):
            if id(tensor) not in twins:
                twin, wants_grad = self._fake(tensor), tensor.requires_grad
                is_param = isinstance(tensor, torch.nn.Parameter)
                with self.fakes:
                    twin = torch.nn.Parameter(twin, wants_grad) if is_param else twin
                twins[id(tensor)] = twin.requires_grad_(wants_grad)
        self.params = [twins[id(param)] for param in self.params]
        self.model = copy.deepcopy(self.model, twins)

    def _fake(self, tensor: torch.Tensor) -> torch.Tensor:
        device = self.device if tensor.is_meta else tensor.device
        with self.fakes:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device
            )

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
            _compat.faking(self.fakes),
            tracer,
            refusals.CallFilter(),
            torch.enable_grad(),
        ):
            yield

    def _forward(self, args: Any, kwargs: Any) -> tuple[Tracer, torch.Tensor]:
        tracer = Tracer(self.dry, self.kernels)
        self._tracers.append(tracer)
        tracer.placeholder("updater")
        anyone = Storage(0)  # a caller may pass one tensor as two inputs

        tensors: list[torch.Tensor] = []
        inputs.flatten((args, kwargs), tensors)
        has_data = not any(isinstance(t, FakeTensor) or t.is_meta for t in tensors)

        def enter(tensor: torch.Tensor) -> torch.Tensor:
            storage = Storage(tensor.nbytes, held=True, like=anyone)
            tracer.bind(twin := self._fake(tensor), node := tracer.placeholder("input", storage))
            if has_data:
                tracer.guards.inputs[node] = tensor
            return twin

        args, kwargs = inputs.substitute((args, kwargs), enter)
        torch.clear_autocast_cache()  # a cached cast would be missing from the trace
        with self._tracing(tracer):
            loss = self.loss_fn(self.model, *args, **kwargs)
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            shape = f" of shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else ""
            kind = "tensor" if shape else type(loss).__name__
            raise TraceError(f"loss_fn must return one number as a tensor, not a {kind}{shape}")
        return tracer, loss

    def _forget_history(self) -> None:
        """A buffer that was written from a value with a gradient has joined the autograd graph."""
        while self._tracers:
            for tensor in self._tracers.pop().outside.values():
                if tensor.grad_fn is not None:
                    tensor.detach_()

    def _check_next_call(self, args: Any, kwargs: Any, first: "_Listing", changes: Changes) -> None:
        """The next call must do the same, given the state that this one has left, seen or not."""
        try:
            again, _ = self._forward(args, kwargs)
        except TraceError:
            if changes.all:
                raise
            return  # a library has cached a tensor, which each step will make anew
        first.check(again, changes.all)

    def _check_settled(self, args: Any, kwargs: Any, first: "_Listing", changes: Changes) -> None:
        """Attributes may be set once, if the next step leaves them and is the same throughout."""
        snapshot = SavedState(self.model, self.loss_fn)
        again, loss = self._forward(args, kwargs)
        later = Changes(snapshot, again.outside.values())
        if later.settings:
            raise refusals.unsettled(later.settings[0])
        self._backward(again, loss, later)
        first.check(again, changes.settings)

    def _backward(
        self, tracer: Tracer, loss: torch.Tensor, changes: Changes
    ) -> dict[int, torch.Tensor]:
        with self._tracing(tracer), _compat.no_autocast():
            grads = self._gradients(tracer, loss)
            changes.rebind()
        return grads

    def _gradients(self, tracer: Tracer, loss: torch.Tensor) -> dict[int, torch.Tensor]:
        """Return the gradients by parameter number, as autograd would leave them in `.grad`."""
        refusals.check_history(loss)
        wanted = {at: param for at, param in enumerate(self.params) if param.requires_grad}
        found: Any = [None] * len(wanted)
        if wanted and loss.requires_grad:
            scaled = loss / self.updater.accumulate if self.updater.accumulate > 1 else loss
            if self.updater.scaler is not None:
                scaled = scaled * self._loss_scale(tracer, loss.device)
            found = torch.autograd.grad(scaled, list(wanted.values()), allow_unused=True)
        grads = {at: grad for at, grad in zip(wanted, found, strict=True) if grad is not None}
        if not grads:
            raise TraceError("the loss depends on none of the optimizer's trainable parameters")
        sharers = Counter(map(tracer.storage_of, (loss, *grads.values())))
        for at, grad in grads.items():
            # An optimizer may write to a gradient, and fused ones assume the parameter's layout.
            storage, param = tracer.storage_of(grad), wanted[at]
            strides = zip(grad.shape, grad.stride(), param.stride(), strict=True)
            alike = all(size == 1 or ours == its for size, ours, its in strides)
            if (
                not alike
                or storage.held
                or sharers[storage] > 1
                or storage_size(grad) > grad.nbytes
            ):
                grads[at] = torch.empty_like(param).copy_(grad)
        return grads

    @staticmethod
    def _loss_scale(tracer: Tracer, device: torch.device) -> torch.Tensor:
        """The scale changes from step to step, so the program asks the updater for it."""
        scale, handle = (
            torch.empty((), dtype=torch.float32, device=device),
            next(iter(tracer.program)),
        )
        size = rounded(scale.nbytes, device)
        info = NodeInfo((Storage(size),), workspace=size)
        tracer.bind(scale, tracer.call(Updater.loss_scale, (handle, device), info))
        return scale

    def _with_updates(
        self, tracer: Tracer, loss: torch.Tensor, grads: dict[int, torch.Tensor]
    ) -> Program:
        updater, handle = self.updater, next(iter(tracer.program))
        device = self.params[next(iter(grads))].device
        if updater.accumulate > 1:
            sums = Storage(sum(rounded(self.params[at].nbytes, device) for at in grads))
            tracer.program[handle] = NodeInfo((sums,))

        def hand_over(method: Any, numbers: list[int], workspace: int, last: bool) -> None:
            params = [self.params[at] for at in numbers]
            given = [grads[at] for at in numbers]
            info = NodeInfo(
                writes=tuple(dict.fromkeys(map(tracer.storage_of, (*params, *given)))),
                effect="barrier" if last else "",
                cost=sum(param.numel() for param in params),
                workspace=workspace,
            )
            nodes = [[tracer.node_of(t) for t in tensors] for tensors in (given, params)]
            tracer.call(method, (handle, numbers, *nodes), info)

        together = updater.tied and updater.accumulate == 1
        for at in () if together else grads:
            hand_over(
                Updater.take, [at], 0 if updater.tied else updater.workspace([at], device), False
            )
        workspace = updater.workspace(list(grads), device) if updater.tied else 0
        hand_over(Updater.finish, list(grads) if together else [], workspace, True)
        tracer.program[tracer.graph.output((tracer.node_of(loss), handle))] = NodeInfo()
        program = _without_dead_code(tracer.graph, tracer.program)
        share_values(program)
        program = _without_dead_code(tracer.graph, program)
        write_in_place(program, tracer.values())
        return _without_dead_code(tracer.graph, program)


class _Listing(NamedTuple):
    """The code that a tracer has so far, and the outside tensors that it reads."""

    code: str
    read: list[torch.Tensor]

    @classmethod
    def of(cls, tracer: Tracer) -> "_Listing":
        return cls(str(tracer.graph), list(tracer.outside.values()))

    def check(self, again: Tracer, causes: list[Change]) -> None:
        code, read = self.of(again)
        if code != self.code or not all(map(_is_equal, self.read, read)):
            cause = f"changes {causes[0].label}" if causes else "reads an iterator or a clock"
            raise TraceError(
                f"it {cause} and then computes something else at its next call; keep the value "
                "in a buffer, pass it as a tensor input, or if it is set once, run the model first"
            )


def _without_dead_code(graph: fx.Graph, program: Program) -> Program:
    for node in reversed(graph.nodes):
        needed = node.users or program[node].writes or program[node].effect
        if node.op == "call_function" and not needed:
            graph.erase_node(node)
    return {node: program[node] for node in graph.nodes}


def _is_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    """A literal is another tensor at each call."""
    if a is b or isinstance(a, FakeTensor) or a.is_meta:
        return True
    return inputs.layout(a) == inputs.layout(b) and torch.allclose(
        a.cpu(), b.cpu(), 0, 0, equal_nan=True
    )
