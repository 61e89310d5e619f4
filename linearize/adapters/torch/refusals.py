"""What a recorded step could not repeat, and the words for it."""

import os
import traceback
from typing import Any

import torch
from torch._subclasses import fake_tensor

from linearize.adapters.torch.places import ABSENT, Change
from linearize.adapters.torch.record import OWN_KERNEL, TraceError
from linearize.adapters.torch.watch import Watch, in_library

_WRAPPERS = {"DistributedDataParallel", "DataParallel", "FullyShardedDataParallel", "FSDPModule"}


def present(device: Any) -> torch.device:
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


def check_draws(watch: Watch) -> None:
    if watch.undo_draws():
        raise TraceError(
            "it draws from Python's or NumPy's random generator, and every step would repeat "
            "the draw; use torch.rand, or pass the numbers as an input"
        )


def check_modules(modules: dict[str, torch.nn.Module], params: list[torch.Tensor]) -> None:
    for label, module in modules.items():
        if wrapper := _WRAPPERS & {base.__name__ for base in type(module).__mro__}:
            raise TraceError(f"{label} is a {wrapper.pop()}; a step runs on one device only")
        if any(map(torch.nn.parameter.is_lazy, module._parameters.values())):
            raise TraceError(f"{label} is lazy and has no weights yet; run the model once first")
    if any(param._post_accumulate_grad_hooks for param in params):
        raise TraceError("a parameter has a post-accumulate-grad hook, which would never be called")
    if len(set(map(id, params))) < len(params):
        raise TraceError("the optimizer lists a parameter twice; list each once")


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


def check_history(loss: torch.Tensor) -> None:
    """A reentrant checkpoint hides the parameters inside it, which would get no gradient."""
    stack, seen = [loss.grad_fn], {None}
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
    elif "Cannot access data pointer" in str(error):
        cause = OWN_KERNEL
    else:
        cause = f"{type(error).__name__}: {error}"
    stack = traceback.extract_tb(error.__traceback__)
    ours = (torch.__path__[0], os.path.dirname(__file__))
    frames = [frame for frame in stack if not frame.filename.startswith(ours)]
    for frame in reversed(frames):
        if "site-packages" in frame.filename or not in_library(frame.filename):
            return f"{cause}\n  at {frame.filename}:{frame.lineno}: {frame.line}"
    return cause
