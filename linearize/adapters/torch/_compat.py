"""Every private API that the adapter uses, each with the reason that no public one serves.

If a new version of PyTorch breaks the adapter, look here first. ATen ops whose names begin with an
underscore are not listed: they are what any trace consists of.
"""

import contextlib
import itertools
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import fx

# The legacy profiler alone starts in microseconds and prints nothing; see `memory_totals`.
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

# The manual's recipe for a `torch.compile` backend that can train uses these two.
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

# Fake tensors have a shape and a device, but no data. Meta tensors would pick other kernels.
from torch._subclasses import fake_tensor

# With it, fake tensors can have sizes that depend on data, as those of exported programs do.
from torch.fx.experimental.symbolic_shapes import ShapeEnv

# Hooks can be registered, but not listed.
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

# Libraries register their containers here, such as transformers its outputs.
from torch.utils import _pytree as pytree

# Only a dispatch mode sees the ATen ops that autograd and composite ops run.
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

__all__ = ["TorchDispatchMode", "pytree"]

FakeTensor, FakeTensorMode = fake_tensor.FakeTensor, fake_tensor.FakeTensorMode
outside_fake_mode = fake_tensor.unset_fake_temporarily
ValueNeeded = fake_tensor.DataDependentOutputException
ShapeUnknown = fake_tensor.DynamicOutputShapeException
OpOverload = torch._ops.OpOverload  # the class of ATen ops has no public name
no_autocast = torch._C._DisableAutocast  # `torch.autocast` switches one kind of device at a time
autocast_devices = torch._C._autocast_supported_devices
is_profiling = torch.autograd._profiler_enabled
# The attributes of a module that hold its parts and its hooks. The public iterators give copies,
# in which a change could be neither seen nor undone.
BUFFERS = "_buffers"
MODULE_PARTS = {"_parameters", BUFFERS, "_modules"}
MODULE_HOOKS = {"_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"}


def schema(op: Any) -> Any:
    """Return an op's signature, which alone gives its arguments' names and says which it writes."""
    return op._schema


def upper(size: Any) -> int:
    """Return a size as a number. One that depends on data counts as its upper limit, or as 1.

    `int()` would raise on such a size, and would fix any other symbolic size for good.
    """
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    limit = size.node.shape_env.bound_sympy(size.node.expr).upper
    return int(limit) if limit < 2**50 else 1


def tensor_hooks(tensor: torch.Tensor) -> tuple[list[int], list[int]]:
    """Return the ids of its gradient hooks and its post-accumulate hooks, which no call lists."""
    return [*(tensor._backward_hooks or ())], [*(tensor._post_accumulate_grad_hooks or ())]


def has_plain_step(optimizer: Any) -> bool:
    """Tell that `step` has no hook, and no wrapper but a scheduler's. No call lists either."""
    return not (
        ("step" in vars(optimizer) and not hasattr(optimizer.step, "_wrapped_by_lr_sched"))
        or (optimizer._optimizer_step_pre_hooks or _global_optimizer_pre_hooks)
        or (optimizer._optimizer_step_post_hooks or _global_optimizer_post_hooks)
    )


def empty_like(graph: fx.Graph) -> fx.Graph:
    """Return a graph that packs its arguments and results as this one does. That has no getter."""
    copy = fx.Graph()
    copy.set_codegen(graph._codegen)
    return copy


def aot_backend(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """Return a backend that hands each forward and each backward graph of ATen ops to these."""
    return aot_autograd(
        fw_compiler=forward,
        bw_compiler=backward,
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )


def boxed(module: fx.GraphModule) -> Callable[[list[Any]], Any]:
    """Return code that empties its list of arguments. No other can free an argument early."""
    module.graph.set_codegen(fx.graph._BoxedCodeGen())
    module.recompile()

    def run(arguments: list[Any]) -> Any:
        return module.forward(arguments)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def fake_mode_for_graphs() -> Any:
    """Return a mode that fixes dynamic sizes, and allows those that depend on data."""
    return FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_non_fake_inputs=True)


@contextlib.contextmanager
def faking(mode: Any) -> Iterator[None]:
    """Enter a fake mode, apart from any that `torch.compile` has, which would claim our tensors.

    Taking a tensor's address then raises, where it would give null. And the mode does not log a
    traceback before each error. It has no argument for either.
    """
    with (
        outside_fake_mode(),
        torch._guards.tracing(None),
        mock.patch.object(mode, "_allow_unsafe_data_ptr_access", False),
        silenced(fake_tensor.__name__),
        mode,
    ):
        yield


def silenced(logger: str) -> Any:
    return mock.patch.object(logging.getLogger(logger), "disabled", True)


@contextlib.contextmanager
def for_real() -> Iterator[None]:
    """Run kernels as a step does, even in the middle of a trace. Modes have no public pause."""
    no_functions = torch._C.DisableTorchFunction
    with _disable_current_modes(), no_functions(), no_autocast(), torch.enable_grad():
        yield


@contextlib.contextmanager
def memory_totals(device: torch.device, totals: list[int]) -> Iterator[None]:
    """Fill `totals` with the bytes that the block holds on `device` after each allocation or free.

    The CPU's allocator has no statistics, and resetting CUDA's peak would spoil the user's own.
    """
    memory_only = False, True, False, False, False
    config = ProfilerConfig(ProfilerState.CPU, *memory_only, _ExperimentalConfig())
    torch.autograd._enable_profiler_legacy(config)
    try:
        yield
    finally:
        events = itertools.chain(*torch.autograd._disable_profiler_legacy())
        on_cpu = device.type == "cpu"
        changes = (e.cpu_memory_usage() if on_cpu else e.cuda_memory_usage() for e in events)
        totals[:] = itertools.accumulate(changes, initial=0)


def passing_for_real(has_value: Callable[[torch.Tensor], bool]) -> Any:
    """Within this context, transformers takes a fake tensor for real if `has_value` says so.

    It has no setting for that. If it drops this function, it takes its branches for fake tensors,
    which compute the same in more memory.
    """
    module = sys.modules.get("transformers.utils.import_utils")
    if (is_fake := getattr(module, "is_fake_tensor", None)) is None:
        return contextlib.nullcontext()
    return mock.patch.object(module, "is_fake_tensor", lambda x: is_fake(x) and not has_value(x))
