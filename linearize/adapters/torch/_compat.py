"""Every private API that the adapter uses, each with the reason that no public one serves.

If a new version of PyTorch breaks the adapter, look here first. ATen ops whose names begin with an
underscore are not listed: they are what any trace consists of.
"""

import contextlib
import functools
import inspect
import itertools
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from unittest import mock

import sympy
import torch
import torch.utils.checkpoint
from torch import fx

# The legacy profiler alone starts in microseconds and prints nothing; see `memory_totals`.
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

# Many ops have a fake kernel that takes symbolic sizes only under this dispatcher.
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import LocalSource

# Fake tensors have a shape and a device, but no data. Meta tensors would pick other kernels.
from torch._subclasses import fake_tensor

# With it, fake tensors can have sizes that are symbols, or that depend on data.
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

# Hooks can be registered, but not listed.
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

# Libraries register their containers here, such as transformers its outputs.
from torch.utils import _pytree as pytree

# Only a dispatch mode sees the ATen ops that autograd and composite ops run.
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

# It prints the functions of PyTorch's own that symbolic sizes contain.
from torch.utils._sympy.printers import PythonPrinter

__all__ = ["TorchDispatchMode", "enable_python_dispatcher", "pytree"]

FakeTensor, FakeTensorMode = fake_tensor.FakeTensor, fake_tensor.FakeTensorMode
outside_fake_mode = fake_tensor.unset_fake_temporarily
ValueNeeded = fake_tensor.DataDependentOutputException
ShapeUnknown = fake_tensor.DynamicOutputShapeException
OpOverload = torch._ops.OpOverload  # the class of ATen ops has no public name
no_autocast = torch._C._DisableAutocast  # `torch.autocast` switches one kind of device at a time
# Skips autograd's records of views and versions, for ops on tensors that the user never sees.
# `inference_mode` does too, but its results could not become gradients.
untracked = torch._C._AutoDispatchBelowADInplaceOrView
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
    if type(size) is int:
        return size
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


def version(tensor: torch.Tensor) -> int:
    """Return autograd's count of writes to a tensor, which has no getter."""
    return 0 if tensor.is_inference() else tensor._version


@contextlib.contextmanager
def without_hooks(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    """Put the tensors' gradient hooks aside. A handle can remove one, but not bring it back."""
    hooks = [(each, dict(each)) for tensor in tensors if (each := tensor._backward_hooks)]
    try:
        for each, _ in hooks:
            each.clear()
        yield
    finally:
        for each, saved in hooks:
            each.update(saved)


def without_storage(cls: type, shape: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """Return a tensor of a subclass that has no data, and handles every op itself."""
    return torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)


def uncompiled(model: torch.nn.Module) -> torch.nn.Module:
    """Return the module inside what `torch.compile` returns, which has no getter."""
    return getattr(model, "_orig_mod", model)


def is_being_transformed() -> bool:
    """Tell that a tracer or a function transform is running. Few of them say so in public."""
    return (
        torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        or torch._C._are_functorch_transforms_active()
        or torch.jit.is_tracing()
    )


def autocast_state() -> dict[str, torch.dtype]:
    """Return the type for each kind of device on which autocast is on. No call lists the kinds."""
    kinds = filter(torch.is_autocast_enabled, torch._C._autocast_supported_devices())
    return {kind: torch.get_autocast_dtype(kind) for kind in kinds}


@contextlib.contextmanager
def autocast_as(state: Mapping[str, torch.dtype]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for kind in {*state, *autocast_state()}:
            stack.enter_context(torch.autocast(kind, state.get(kind), kind in state))
        yield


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
def as_planned() -> Iterator[None]:
    """Run a planned program, which has its casts in it and none of whose tensors has a gradient.

    Grad mode is on, as some kernels (LSTM) save what their backward needs only then.
    """
    with no_autocast(), torch.enable_grad():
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


def modules_in(model: torch.nn.Module) -> list[torch.nn.Module]:
    """List the modules below a model. Each call of it asks, and `modules()` is far slower."""
    found, seen = [model], {id(model), id(None)}
    for module in found:
        for child in module._modules.values():
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)  # type: ignore[arg-type]
    return found[1:]


def has_gradient(model: torch.nn.Module) -> bool:
    """Tell whether a parameter has one, without the names that `parameters()` builds."""
    held = (p for module in (model, *modules_in(model)) for p in module._parameters.values())
    return any(param is not None and param.grad is not None for param in held)


# These take the arguments of their ATen ops, and cost the host a third as much to call.
_BINDINGS = {
    torch.ops.aten.add_.Tensor: torch.Tensor.add_,
    torch.ops.aten.addmm.default: torch.addmm,
    torch.ops.aten.bmm.default: torch.bmm,
    torch.ops.aten.clone.default: torch.clone,
    torch.ops.aten.expand.default: torch.Tensor.expand,
    torch.ops.aten.mm.default: torch.mm,
    torch.ops.aten.native_dropout.default: torch.native_dropout,
    torch.ops.aten.native_layer_norm.default: torch.native_layer_norm,
    torch.ops.aten.permute.default: torch.Tensor.permute,
    torch.ops.aten.select.int: torch.Tensor.select,
    torch.ops.aten.stack.default: torch.stack,
    torch.ops.aten.t.default: torch.Tensor.t,
    torch.ops.aten.transpose.int: torch.Tensor.transpose,
    torch.ops.aten.unsqueeze.default: torch.Tensor.unsqueeze,
    torch.ops.aten.view.default: torch.Tensor.view,
}


def direct(target: Any) -> Any:
    """Return the quickest way to call an ATen op: at least, without its Python frame."""
    return _BINDINGS.get(target, target._op) if type(target) is OpOverload else target


def callers(outermost: Any) -> Iterator[tuple[str, int, Any]]:
    """Yield the file and line of each frame up to a function, and its module if it is a `forward`.

    Hooks would tell the running module too, but code sees them and takes other branches.
    """
    frame = inspect.currentframe()
    while frame and (code := frame.f_code) is not outermost.__code__:
        module = frame.f_locals.get("self") if code.co_name == "forward" else None
        yield code.co_filename, frame.f_lineno, module
        frame = frame.f_back


def autograd_number() -> tuple[int, bool]:
    """Return the number of the running backward function and True, or else of the latest one.

    An op and its backward function have one number. The profiler links them so, but gives no call.
    """
    if (function := torch._C._current_autograd_node()) is not None:
        return function._sequence_nr(), True
    return torch.autograd._get_sequence_nr() - 1, False


@contextlib.contextmanager
def without_checkpoints() -> Iterator[None]:
    """Make `torch.utils.checkpoint` a plain call, for which it has no switch."""
    module = torch.utils.checkpoint
    with (
        mock.patch.object(module.CheckpointFunction, "apply", lambda call, _, *args: call(*args)),
        mock.patch.object(
            module, "_checkpoint_without_reentrant_generator", lambda *_, **__: iter([0])
        ),
    ):
        yield


class SymbolTable:
    """Makes sizes that are symbols, and keeps the conditions that traced code puts on them."""

    def __init__(self) -> None:
        self._env = ShapeEnv(allow_scalar_outputs=False, allow_dynamic_output_shape_ops=False)
        self.fakes = FakeTensorMode(shape_env=self._env, static_shapes=True)
        self.symbols: dict[str, torch.SymInt] = {}

    def add(self, example: int) -> tuple[str, torch.SymInt]:
        """Return a new symbol's name, and the symbol."""
        source = LocalSource(f"size{len(self.symbols)}")
        symbol = self._env.create_symbol(example, source, DimDynamic.DYNAMIC)
        self.symbols[str(symbol)] = self._env.create_symintnode(symbol, hint=example, source=source)
        return str(symbol), self.symbols[str(symbol)]

    def conditions(self) -> Callable[[list[int]], bool]:
        """Return a test of values for the symbols: whether the code would have done the same."""
        text = self._env.produce_guards_expression([*self.symbols.values()], ignore_static=False)
        code, evaluate = (
            compile(text or "True", "<conditions>", "eval"),
            self._env.evaluate_guards_expression,
        )
        return lambda values: evaluate(code, values)


def factors_of(size: Any) -> tuple[Any, tuple[str, ...]]:
    """Return a symbolic number as a constant and factors, each a Python expression."""
    return _factors(size.node.expr, size.__class__)


@functools.lru_cache(maxsize=4096)
def _factors(expression: Any, kind: Any) -> tuple[Any, tuple[str, ...]]:
    if not expression.free_symbols:
        return {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[kind](expression), ()
    scale, factors = 1, [expression]
    if kind is torch.SymInt and expression.is_polynomial():
        constant, powers = sympy.factor_list(expression)
        if constant.is_Integer:
            scale, factors = int(constant), [base for base, n in powers for _ in range(n)]
    return scale, tuple(sorted(f"({PythonPrinter().doprint(factor)})" for factor in factors))
