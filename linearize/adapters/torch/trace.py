"""Turn forward, backward and the update into one `Program`, or say why that would be wrong."""

import contextlib
import copy
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._subclasses import fake_tensor
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from linearize.adapters.torch import effects, inputs
from linearize.adapters.torch.layouts import Layouts
from linearize.adapters.torch.meter import storage_size
from linearize.adapters.torch.program import Facts, Program, Storage
from linearize.adapters.torch.quiet import FAKE_TENSORS, silenced
from linearize.adapters.torch.record import NoPeeking, Recorder, TraceError
from linearize.adapters.torch.sums import sum_in_place
from linearize.adapters.torch.update import Updater
from linearize.adapters.torch.watch import ABSENT, Change, Watch, in_library

_WRAPPERS = {"DistributedDataParallel", "DataParallel", "FullyShardedDataParallel", "FSDPModule"}


@dataclass
class Trace:
    """The program's arguments are the updater, the input tensors and `outside`, in that order."""

    program: Program
    outside: list[torch.Tensor]
    dry: bool  # made from tensors without data, so it cannot run
    watch: Watch
    layouts: Layouts
    assigned: set[tuple[int, Any]]  # attributes that the code sets and never reads

    def __post_init__(self) -> None:
        self._tensors = self._assumed()

    def stale(self) -> str | None:
        """Name something that the trace assumed and that has changed since."""
        for change in self.watch.changes():
            if (id(change.place.holder), change.key) not in self.assigned:
                return change.label
        if self._assumed() != self._tensors:
            return "a parameter's type, device, hooks or requires_grad"
        return None

    def _assumed(self) -> list[Any]:
        return [
            (inputs.layout(t), [*(t._backward_hooks or ()), *(t._post_accumulate_grad_hooks or ())])
            for t in self.outside
        ]


class Tracer:
    """Traces one training step. Whatever happens, the model and the generators are untouched.

    To learn their strides, it may run single ops on at most `real_bytes` of zeros.
    """

    def __init__(
        self,
        model: Any,
        loss_fn: Callable[..., Any],
        updater: Updater,
        device: Any,
        real_bytes: float,
    ) -> None:
        self.model, self.loss_fn, self.updater = model, loss_fn, updater
        self.params = list(updater.params)
        state = [*self.params, *model.parameters(), *model.buffers()]
        self.dry = any(isinstance(t, FakeTensor) or t.is_meta for t in state)
        self.layouts = Layouts(0 if self.dry else real_bytes)
        modes = [t.fake_mode for t in state if isinstance(t, FakeTensor)]
        self.fakes = modes[0] if modes else FakeTensorMode()
        self.device = _present(device)
        for kind in {t.device.type for t in state if isinstance(t, FakeTensor)}:
            _present(kind)
        if any(t.is_meta for t in state):
            self._leave_meta(state)
        elif device is not None:
            raise TraceError("device= is for a model on the meta device; move a real one with .to")

    def trace(self, args: Any, kwargs: Any) -> Trace:
        watch = Watch(self.model, self.loss_fn)
        _check_modules(watch.modules, self.params)
        try:
            with _untouched():
                recorder, loss, assigned = self._record_forward(watch, args, kwargs)
                try:
                    with self._recording(recorder), torch._C._DisableAutocast():
                        grads = self._backward(recorder, loss)
                    recorder.check_rng()
                finally:
                    _forget_history(recorder)
                if watch.undo_draws():
                    raise TraceError(
                        "it draws from Python's or NumPy's random generator, and every step "
                        "would repeat the draw; use torch.rand, or pass the numbers as an input"
                    )
        except Exception as error:
            raise TraceError(f"the step cannot be traced: {_explain(error)}") from error
        finally:
            watch.undo_draws()
            _restore(watch)
        program = self._with_updates(recorder, loss, grads)
        outside = [t for node, t in recorder.outside.items() if node in program]
        return Trace(
            program, outside, self.dry, Watch(self.model, self.loss_fn), self.layouts, assigned
        )

    def _leave_meta(self, state: list[torch.Tensor]) -> None:
        """Copy the model onto a fake device: PyTorch picks other kernels for the meta device."""
        loose = [v for m in self.model.modules() for v in vars(m).values() if torch.is_tensor(v)]
        twins: dict[int, Any] = {}
        for tensor in (*state, *loose):
            if id(tensor) not in twins:
                twins[id(tensor)] = twin = self._fake(tensor).requires_grad_(tensor.requires_grad)
                twin._is_param = isinstance(tensor, torch.nn.Parameter)
        self.params = [twins[id(param)] for param in self.params]
        self.model = copy.deepcopy(self.model, twins)

    def _fake(self, tensor: torch.Tensor) -> torch.Tensor:
        device = self.device if tensor.is_meta else tensor.device
        with self.fakes:
            return torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device
            )

    @contextlib.contextmanager
    def _recording(self, recorder: Recorder) -> Iterator[None]:
        with self.fakes, recorder, NoPeeking(), torch.enable_grad(), silenced(FAKE_TENSORS):
            yield

    def _forward(self, args: Any, kwargs: Any) -> tuple[Recorder, torch.Tensor]:
        recorder = Recorder(self.dry, self.layouts)
        recorder.placeholder("updater")
        anyone = Storage(0)  # a caller may pass one tensor as two inputs

        def enter(tensor: torch.Tensor) -> torch.Tensor:
            storage = Storage(tensor.nbytes, held=True, like=anyone)
            recorder.bind(twin := self._fake(tensor), recorder.placeholder("input", storage))
            return twin

        args, kwargs = inputs.substitute((args, kwargs), enter)
        torch.clear_autocast_cache()  # a cached cast would be missing from the record
        try:
            with self._recording(recorder):
                loss = self.loss_fn(self.model, *args, **kwargs)
        except BaseException:
            _forget_history(recorder)
            raise
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            shape = f" of shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else ""
            kind = "tensor" if shape else type(loss).__name__
            raise TraceError(f"loss_fn must return one number as a tensor, not a {kind}{shape}")
        return recorder, loss

    def _record_forward(
        self, watch: Watch, args: Any, kwargs: Any
    ) -> tuple[Recorder, torch.Tensor, set[tuple[int, Any]]]:
        """Record the loss, and account for each change that it makes to Python's state."""
        recorder, loss = self._forward(args, kwargs)
        changes = list(watch.changes())
        if not changes:
            return recorder, loss, set()
        first = str(recorder.graph)
        buffers = {id(module._buffers) for module in watch.modules.values()}
        read = set(map(id, recorder.outside.values()))
        assigned, others, rebound = set(), [], []
        for change in changes:
            holder = id(change.place.holder)
            if holder in buffers or (id(change.old) in read and change.place.owned):
                rebound.append(_check_rebinding(change))
                change.place.restore(change.key)
            elif effects.tensors_in(change.new) and not isinstance(change.place.holder, list):
                assigned.add((holder, change.key))
            elif change.place.owned:
                raise TraceError(
                    f"it changes the Python attribute {change.label}, and later steps would not; "
                    "keep the value in a buffer, or if it is set only once, run the model first"
                )
            else:
                others.append(change.label)
        with self._recording(recorder), torch.no_grad():
            values = [change.new.clone() for change in rebound]  # one may be another's old value
            for change, value in zip(rebound, values, strict=True):
                change.old.copy_(value)
        # The next call must do the same, given the state that this one has left.
        with _untouched():
            again, _ = self._forward(args, kwargs)
        _forget_history(again)
        if str(again.graph) != first:
            raise TraceError(
                f"it changes {changes[0].label} and then computes something else at its next "
                "call; keep the value in a buffer, or pass it as a tensor input"
            )
        if others:
            warnings.warn(
                f"loss_fn changes {others[0]}; that happens while tracing, and not at each step",
                stacklevel=6,
            )
        return recorder, loss, assigned

    def _backward(self, recorder: Recorder, loss: torch.Tensor) -> dict[int, torch.Tensor]:
        """Return the gradients by parameter number, as autograd would leave them in `.grad`."""
        _check_history(loss)
        wanted = {at: param for at, param in enumerate(self.params) if param.requires_grad}
        found: Any = [None] * len(wanted)
        if wanted and loss.requires_grad:
            scaled = loss / self.updater.accumulate if self.updater.accumulate > 1 else loss
            found = torch.autograd.grad(scaled, list(wanted.values()), allow_unused=True)
        grads = {at: grad for at, grad in zip(wanted, found, strict=True) if grad is not None}
        if not grads:
            raise TraceError("the loss depends on none of the optimizer's trainable parameters")
        sharers = Counter(map(recorder.storage_of, (loss, *grads.values())))
        for at, grad in grads.items():
            # An optimizer may write to a gradient, and fused ones assume the parameter's layout.
            storage, param = recorder.storage_of(grad), wanted[at]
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

    def _with_updates(
        self, recorder: Recorder, loss: torch.Tensor, grads: dict[int, torch.Tensor]
    ) -> Program:
        updater, handle = self.updater, next(iter(recorder.facts))
        device = self.params[next(iter(grads))].device
        if updater.accumulate > 1:
            sums = Storage(sum(self.params[at].nbytes for at in grads))
            recorder.facts[handle] = Facts((sums,))

        def hand_over(method: Any, numbers: list[int], workspace: int, last: bool) -> None:
            params = [self.params[at] for at in numbers]
            given = [grads[at] for at in numbers]
            facts = Facts(
                writes=tuple(dict.fromkeys(map(recorder.storage_of, (*params, *given)))),
                barrier=last,
                cost=sum(param.numel() for param in params),
                workspace=workspace,
            )
            nodes = [[recorder.node_of(t) for t in tensors] for tensors in (given, params)]
            recorder.call(method, (handle, numbers, *nodes), facts)

        together = updater.tied and updater.accumulate == 1
        for at in () if together else grads:
            hand_over(
                Updater.take, [at], 0 if updater.tied else updater.workspace([at], device), False
            )
        workspace = updater.workspace(list(grads), device) if updater.tied else 0
        hand_over(Updater.finish, list(grads) if together else [], workspace, True)
        recorder.facts[recorder.graph.output((recorder.node_of(loss), handle))] = Facts()
        sum_in_place(recorder.facts, map(recorder.node_of, grads.values()), recorder.values())
        return _without_dead_code(recorder.graph, recorder.facts)


def _present(device: Any) -> torch.device:
    """Return the device, by default the accelerator. Autograd aborts Python on an absent one."""
    default = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(default if device is None else device)
    except (RuntimeError, TypeError):
        raise TraceError(f"{device!r} is not a device") from None
    if device.type not in ("cpu", "meta", default.type):
        raise TraceError(
            f"PyTorch cannot record a backward pass for {device.type} without such a device; "
            "plan where there is one, of any size, or plan for the cpu"
        )
    return device


def _without_dead_code(graph: fx.Graph, facts: Program) -> Program:
    for node in reversed(graph.nodes):
        own = facts[node]
        if node.op == "call_function" and not (
            node.users or own.writes or own.ordered or own.barrier
        ):
            graph.erase_node(node)
    return {node: facts[node] for node in graph.nodes}


@contextlib.contextmanager
def _untouched() -> Iterator[None]:
    state = torch.get_rng_state()
    try:
        yield
    finally:
        torch.set_rng_state(state)
        torch.clear_autocast_cache()


def _restore(watch: Watch) -> None:
    for change in list(watch.changes()):
        if change.place.owned or (
            effects.tensors_in(change.new) and not isinstance(change.place.holder, list)
        ):
            change.place.restore(change.key)


def _forget_history(recorder: Recorder) -> None:
    """A buffer that was written from a value with a gradient has joined the autograd graph."""
    for tensor in recorder.outside.values():
        if tensor.grad_fn is not None:
            tensor.detach_()


def _check_modules(modules: dict[str, torch.nn.Module], params: list[torch.Tensor]) -> None:
    for label, module in modules.items():
        if wrapper := _WRAPPERS & {base.__name__ for base in type(module).__mro__}:
            raise TraceError(f"{label} is a {wrapper.pop()}; a step runs on one device only")
        if any(map(torch.nn.parameter.is_lazy, module._parameters.values())):
            raise TraceError(f"{label} is lazy and has no weights yet; run the model once first")
    if any(param._post_accumulate_grad_hooks for param in params):
        raise TraceError("a parameter has a post-accumulate-grad hook, which would never be called")
    if len(set(map(id, params))) < len(params):
        raise TraceError("the optimizer lists a parameter twice; list each once")


def _check_rebinding(change: Change) -> Change:
    """`self.mean = ...` becomes a copy into the old tensor, if that is the same thing."""
    old, new = change.old, change.new
    kinds = [(t.shape, t.dtype, t.device) for t in (old, new) if isinstance(t, torch.Tensor)]
    if old is ABSENT or len(kinds) < 2 or kinds[0] != kinds[1] or old.requires_grad:
        raise TraceError(
            f"it replaces {change.label} with another kind of value; keep its shape and type, "
            "or if it is set only once, run the model first"
        )
    return change


def _check_history(loss: torch.Tensor) -> None:
    """A reentrant checkpoint hides the parameters inside it, which would get no gradient."""
    stack, seen = [loss.grad_fn], {None}
    while stack:
        if (function := stack.pop()) not in seen:
            seen.add(function)
            if function.name() == "CheckpointFunctionBackward":
                raise TraceError("it uses torch.utils.checkpoint; remove that, and pass budget=")
            stack += [earlier for earlier, _ in function.next_functions]


def _explain(error: Exception) -> str:
    """Name the cause, and the line of the model at which it arose."""
    if isinstance(error, TraceError):
        cause = str(error)
    elif isinstance(error, fake_tensor.DataDependentOutputException):
        cause = (
            "it reads a tensor's value in Python, as .item() and `if tensor` do, which makes "
            "control flow data-dependent; use tensor ops such as torch.where"
        )
    elif isinstance(error, fake_tensor.DynamicOutputShapeException):
        cause = (
            f"the shape of the result of {error.func} is data-dependent; multiply by a mask "
            "instead of selecting with it"
        )
    else:
        cause = f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    ours = (torch.__path__[0], __file__.rpartition("trace.py")[0])
    frames = [frame for frame in frames if not frame.filename.startswith(ours)]
    for frame in reversed(frames):
        if "site-packages" in frame.filename or not in_library(frame.filename):
            return f"{cause}\n  at {frame.filename}:{frame.lineno}: {frame.line}"
    return cause
