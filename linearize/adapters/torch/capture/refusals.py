"""The code that a trace could not repeat, and the error that names it.

A trace holds ATen ops and nothing else. Code whose result depends on anything that passes them by
would train differently in silence, so it is refused.
"""

import gc
import operator
import os
import traceback
from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.overrides import TorchFunctionMode

from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture.containers import ABSENT, Change
from linearize.adapters.torch.capture.snapshot import SavedState, in_library, is_library_code
from linearize.errors import LinearizeError

_WRAPPERS = {"DistributedDataParallel", "DataParallel", "FullyShardedDataParallel", "FSDPModule"}
_OWN_KERNEL = (
    "it takes the address of a tensor's data, as a kernel launched by hand does, and a trace "
    "would leave that kernel out; register it with torch.library.custom_op"
)

_hooks_of = operator.attrgetter(*_compat.MODULE_HOOKS)


class TraceError(LinearizeError):
    """The code does something that a traced step would not repeat."""


class CallFilter(TorchFunctionMode):
    """Refuses the calls that reach a tensor's data without an op that could be traced."""

    _READERS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)
    _POINTERS = ("data_ptr", "const_data_ptr", "__dlpack__")
    _RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._READERS and getattr(args[0], "constant", None) is None:
            raise TraceError(
                f"it reads a tensor's values into Python with {func.__name__}(); use tensor ops"
            )
        if getattr(func, "__name__", None) in self._POINTERS:
            raise TraceError(_OWN_KERNEL)
        if func in (torch.Tensor.backward, torch.autograd.backward):
            raise TraceError("it calls backward(), which the step does itself; return the loss")
        if func == torch.Tensor.data.__set__:
            raise TraceError("it assigns to a tensor's .data; use .data.copy_(...) instead")
        if func is torch.autograd.grad:  # stay on, to see the user's own backward functions
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if func in self._RECURRENT:
            # cuDNN's version compares the addresses of weights, and keeps a generator of its own.
            enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
            try:
                return func(*args, **kwargs)
            finally:
                torch.backends.cudnn.enabled = enabled
        return func(*args, **kwargs)


def available_device(device: Any) -> torch.device:
    """Return the device, by default the accelerator. Autograd aborts Python on an absent one."""
    default = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(default if device is None else device)
    except (RuntimeError, TypeError):
        raise TraceError(f"{device!r} is not a device") from None
    if device.type not in ("cpu", "meta", default.type):
        raise TraceError(
            f"PyTorch cannot trace a backward pass for {device.type} without such a device; "
            "plan where there is one, of any size, or plan for the cpu"
        )
    return device


def check_draws(snapshot: SavedState) -> None:
    if snapshot.undo_draws():
        raise TraceError(
            "it draws from Python's or NumPy's random generator, and every step would repeat "
            "the draw; use torch.rand, or pass the numbers as an input"
        )


def check_modules(modules: dict[str, torch.nn.Module]) -> None:
    for label, module in modules.items():
        if wrapper := wrapper_of(module):
            raise TraceError(
                f"{label} is a {wrapper}; a step runs on one device only, and limit_memory "
                "works with DistributedDataParallel"
            )
        if any(map(torch.nn.parameter.is_lazy, module.parameters(recurse=False))):
            raise TraceError(f"{label} is lazy and has no weights yet; run the model once first")


def check_unsharded(model: torch.nn.Module) -> None:
    """A plan needs each weight whole and on its device, from the forward to the backward pass."""
    for name, module in model.named_modules():
        if (wrapper := wrapper_of(module)) not in (None, "DistributedDataParallel"):
            raise LinearizeError(
                f"{name or 'the model'} is a {wrapper}, which moves or frees weights between the "
                "ops of a step; limit_memory works with DistributedDataParallel"
            )


def hooked(model: torch.nn.Module) -> torch.nn.Module | None:
    """Return a module inside a model that has a hook of the user's, if there is one."""
    for module in _compat.modules_in(model):
        for hooks in filter(None, _hooks_of(module)):
            if not all(map(is_library_code, hooks.values())):
                return module
    return None


def check_hooks(model: torch.nn.Module) -> None:
    if (found := hooked(model)) is not None:
        name = next(name for name, module in model.named_modules() if module is found)
        raise TraceError(f"{name} has a hook, which a plan would not call")


def check_side_effects(changes: Sequence[Change]) -> None:
    if changes:
        raise TraceError(f"it changes {changes[0].label} at each call, which a plan would not do")


def wrapper_of(module: torch.nn.Module) -> str | None:
    """Name the class with which a module spreads its work over devices, if it does."""
    return next(
        (base.__name__ for base in type(module).__mro__ if base.__name__ in _WRAPPERS), None
    )


def check_trained(params: Sequence[torch.Tensor]) -> None:
    """Refuse parameters whose gradients something else expects to see in `.grad`."""
    if any(_compat.tensor_hooks(param)[1] for param in params):
        raise TraceError("a parameter has a post-accumulate-grad hook, which would never be called")
    if len(ids := {*map(id, params)}) < len(params):
        raise TraceError("the optimizer lists a parameter twice; list each once")
    # A module does not know what wraps it.
    for each in (
        gc.get_objects()
        if torch.distributed.is_available() and torch.distributed.is_initialized()
        else ()
    ):
        if issubclass(type(each), DistributedDataParallel) and ids & {*map(id, each.parameters())}:
            raise TraceError(
                "the model is inside a DistributedDataParallel, whose ranks would drift apart "
                "since a step exchanges no gradients; use limit_memory"
            )


def check_rebinding(change: Change) -> None:
    """A replaced buffer is copied into the old tensor, which must be the same thing."""
    old, new = change.old, change.new
    kinds = [(t.shape, t.dtype, t.device) for t in (old, new) if isinstance(t, torch.Tensor)]
    if old is ABSENT or len(kinds) < 2 or kinds[0] != kinds[1] or old.requires_grad:
        raise TraceError(
            f"it replaces {change.label} with another kind of value; keep its shape and type, "
            "or if it is set only once, run the model first"
        )


def unsettled(change: Change) -> TraceError:
    return TraceError(
        f"it changes the Python attribute {change.label}, and later steps would not; "
        "keep the value in a buffer, or if it is set only once, run the model first"
    )


def check_history(outputs: Sequence[torch.Tensor]) -> None:
    """A reentrant checkpoint hides the parameters inside it, which would get no gradient."""
    stack, seen = [output.grad_fn for output in outputs], {None}
    while stack:
        if (function := stack.pop()) not in seen:
            seen.add(function)
            if function.name() == "CheckpointFunctionBackward":
                raise TraceError("it uses torch.utils.checkpoint; remove that, and pass budget=")
            stack += [earlier for earlier, _ in function.next_functions]


def explain(error: Exception) -> str:
    """Name the cause, and the line of the model at which it arose."""
    if isinstance(error, TraceError):
        cause = str(error)
    elif isinstance(error, _compat.ValueNeeded):
        cause = (
            "it reads a tensor's value in Python, as .item() and `if tensor` do, which makes "
            "control flow data-dependent; use tensor ops such as torch.where"
        )
    elif isinstance(error, _compat.ShapeUnknown):
        cause = (
            f"the shape of the result of {error.func} is data-dependent; multiply by a mask "
            "instead of selecting with it"
        )
    elif "Cannot access data pointer" in str(error):
        cause = _OWN_KERNEL
    else:
        cause = f"{type(error).__name__}: {error}"
    stack = traceback.extract_tb(error.__traceback__)
    ours = (torch.__path__[0], os.path.dirname(_compat.__file__))
    frames = [frame for frame in stack if not frame.filename.startswith(ours)]
    for frame in reversed(frames):
        if "site-packages" in frame.filename or not in_library(frame.filename):
            return f"{cause}\n  at {frame.filename}:{frame.lineno}: {frame.line}"
    return cause
