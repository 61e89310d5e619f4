"""Run the user's own optimizer, on each parameter as soon as its gradient is complete.

No update rule is traced or copied, so state, groups and learning rates are the optimizer's own.
To update some parameters, `step()` is called with only those in `param_groups`. That is correct
for the separable optimizers listed here. Any other is called once, on all gradients.
"""

import inspect
import math
import operator
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.memory.counter import OpCounter
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.memory.sizes import rounded
from linearize.adapters.torch.ops import tensors_in
from linearize.adapters.torch.plans.grouping import allow_groups
from linearize.adapters.torch.train.slices import update_in_slices

# These update each parameter from its own gradient and state alone. A subclass might not.
_SEPARABLE = {
    getattr(torch.optim, name)
    for name in (
        *("SGD", "Adam", "AdamW", "Adadelta", "Adafactor", "Adagrad", "Adamax"),
        *("ASGD", "Muon", "NAdam", "RAdam", "RMSprop", "Rprop"),
    )
    if hasattr(torch.optim, name)
}
_BY_MATRIX = ("Adafactor", "Muon")  # the others treat each element alone
# Each slice costs a call of the optimizer. So a slice is this share of the largest parameter,
# which keeps its temporaries well below that parameter's gradient, and never tiny.
_SLICE_SHARE = 8
_SMALLEST_SLICE = 1 << 20
_SMALLEST_ACCELERATOR_SLICE = 32 << 20  # updating less takes the host longer than the device
_TRIAL_SIDE = 64
_TRIAL_STEPS = 7  # RAdam changes its rule at the sixth


class Updater:
    """Receives the gradients of a step. Parameters are numbered across the optimizer's groups."""

    def __init__(self, optimizer: Any, accumulate: int, clip: float | None, scaler: Any) -> None:
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise TraceError(
                f"{type(optimizer).__name__} evaluates the loss itself, through a closure; "
                "use an optimizer that takes one gradient a step"
            )
        _check_wrappers(optimizer)
        self.optimizer, self.accumulate, self.clip = optimizer, accumulate, clip
        self.scaler: Any = scaler if scaler is not None and scaler.is_enabled() else None
        self.pending = 0  # batches whose gradients wait in `.grad`
        self.grad_norm: torch.Tensor | None = None
        self._trials: dict[Any, _UpdateTrial] = {}
        self.refresh()
        largest = max((p.nbytes for p in self.params if _is_sized(p)), default=0)
        on_cpu = all(param.device.type in ("cpu", "meta") for param in self.params)
        smallest = _SMALLEST_SLICE if on_cpu else _SMALLEST_ACCELERATOR_SLICE
        self._slice = max(largest // _SLICE_SHARE, smallest)

    def refresh(self) -> None:
        """Look at the optimizer again: `load_state_dict` and `add_param_group` change it."""
        optimizer = self.optimizer
        self.groups = [group for group in optimizer.param_groups for _ in group["params"]]
        self.params = [param for group in optimizer.param_groups for param in group["params"]]
        # A hook expects one call, with every gradient in place.
        self.separable = type(optimizer) in _SEPARABLE and _compat.has_plain_step(optimizer)

    @property
    def tied(self) -> bool:
        """Whether no parameter can be updated until all gradients are there."""
        return self.clip is not None or self.scaler is not None or not self.separable

    def begin(self) -> None:
        if not self.pending:
            for param in self.params:
                param.grad = None

    def loss_scale(self, device: torch.device) -> torch.Tensor:
        return self.scaler.scale(torch.ones((), dtype=torch.float32, device=device))

    def take(self, numbers: Sequence[int], grads: Sequence[torch.Tensor], *written: Any) -> None:
        """Accept finished gradients. `written` is there for the graph's sake."""
        for number, grad in zip(numbers, grads, strict=True):
            param = self.params[number]
            if param.grad is not None:
                param.grad.add_(grad)
            else:
                # While accumulating, the graph counts the sum apart from this batch's gradient.
                param.grad = grad.clone() if self.accumulate > 1 else grad
        if not self.tied and self.pending + 1 == self.accumulate:
            self._update(numbers)

    def finish(self, numbers: Sequence[int], grads: Sequence[torch.Tensor], *written: Any) -> None:
        """Accept the last gradients, and end the batch."""
        self.take(numbers, grads)
        self.pending += 1
        if self.pending == self.accumulate:
            self.flush()

    def flush(self) -> None:
        """Update every parameter that has a gradient, unless a scaled one has overflowed."""
        # The scaler would have the optimizer update all at once, with temporaries for all.
        ours = SimpleNamespace(param_groups=self.optimizer.param_groups, step=self._update_all)
        if self.scaler is not None:
            self.scaler.unscale_(ours)
        if self.clip is not None:
            self.grad_norm = torch.nn.utils.clip_grad_norm_(self.params, self.clip)
        if self.scaler is None:
            self._update_all()
        else:
            self.scaler.step(ours)
            self.scaler.update()
        for param in self.params:
            param.grad = None
        self.pending = 0

    def workspace(self, numbers: Sequence[int], device: torch.device) -> int:
        """Return the bytes that the optimizer needs besides gradients, for these parameters."""
        sizes = [self.params[number].nbytes for number in numbers]
        if not self.separable:  # a guess: Adam's, which off the CPU works on all at once
            return 2 * max(sizes, default=0) if device.type == "cpu" else sum(sizes)
        for at, number in enumerate(numbers):
            if rows := self._rows(number):
                sizes[at] = self.params[number].nbytes // len(self.params[number]) * rows
        ratios = (self._trial(number, device).temporaries for number in numbers)
        needs = [ratio * rounded(size, device) for ratio, size in zip(ratios, sizes, strict=True)]
        most = max(needs, default=0)
        if len(numbers) > 1:  # those that `_update_all` takes together
            together = min(self._slice, sum(sizes)) / sum(sizes) * sum(needs)
            # Otherwise the optimizer loops, and frees each temporary only as it makes the next.
            in_turn = max(map(operator.add, needs[1:], sizes))
            most = max(most, together if self._at_once(device) else in_turn)
        # Clipping holds a norm for each gradient, and scaling a few flags.
        return max(math.ceil(most), self.tied * (len(numbers) + 8) * rounded(8, device))

    def _at_once(self, device: torch.device) -> bool:
        """Tell whether one call of the optimizer makes temporaries for all its parameters."""
        return device.type != "cpu" or any(
            group.get("foreach") for group in self.optimizer.param_groups
        )

    def state_size(self) -> int:
        """Return the bytes of the optimizer's state, with what its first update will add."""
        total = 0
        for number, param in enumerate(self.params):
            if state := self.optimizer.state.get(param):
                total += sum(tensor.nbytes for tensor in tensors_in(state))
            elif self.separable and param.requires_grad:
                made = self._trial(number, param.device).state
                total += sum(_scaled(tensor, param) * tensor.element_size() for tensor in made)
        return total

    def _rows(self, number: int) -> int:
        """Return how many rows of a parameter to update at a time, or 0 for all."""
        param = self.params[number]
        if (
            param.nbytes <= self._slice
            or not param.is_contiguous()
            or self.groups[number].get("fused")  # makes no temporaries
            or type(self.optimizer).__name__ in _BY_MATRIX
        ):
            return 0
        return math.ceil(len(param) / math.ceil(param.nbytes / self._slice))

    def _update_all(self) -> None:
        if not self.separable:
            self.optimizer.step()
            self.optimizer.zero_grad()
            # A wrapper that accumulates keeps the gradients of the updates that it puts off.
            if any(param.grad is not None and param.grad.any() for param in self.params):
                raise TraceError(_puts_off(self.optimizer))
            return
        group, room = list[int](), self._slice
        for number, param in enumerate(self.params):
            if param.grad is not None:
                if group and param.nbytes > room:
                    self._update(group)
                    group, room = [], self._slice
                group.append(number)
                room -= param.nbytes
        self._update(group)

    def _update(self, numbers: Sequence[int]) -> None:
        """Update these parameters: each large one in slices, and the rest in one call."""
        optimizer, groups = self.optimizer, self.optimizer.param_groups

        def update(chosen: Sequence[int], tensors: Sequence[torch.Tensor]) -> None:
            narrowed: dict[int, dict[str, Any]] = {}
            for number, tensor in zip(chosen, tensors, strict=True):
                if id(group := self.groups[number]) not in narrowed:
                    narrowed[id(group)] = {**group, "params": []}
                narrowed[id(group)]["params"].append(tensor)
            optimizer.param_groups = [*narrowed.values()]
            optimizer.step()

        try:
            rows = {number: self._rows(number) for number in numbers}
            if whole := [number for number in numbers if not rows[number]]:
                update(whole, [self.params[number] for number in whole])
            for number in filter(rows.get, numbers):
                param = self.params[number]
                update_in_slices(optimizer.state, param, rows[number], partial(update, [number]))
        finally:
            optimizer.param_groups = groups
            for number in numbers:
                self.params[number].grad = None

    def _trial(self, number: int, device: torch.device) -> "_UpdateTrial":
        """Try the optimizer on a small stand-in for a parameter."""
        param, group = self.params[number], self.groups[number]
        key = id(group), param.dtype, param.dim() > 1, device.type
        if key not in self._trials:
            with _compat.outside_fake_mode():
                self._trials[key] = _try(type(self.optimizer), group, param, device)
        return self._trials[key]


allow_groups(Updater.take, math.inf)


def _check_wrappers(optimizer: Any) -> None:
    """Accelerate's wrapper, at any depth, must leave accumulation and scaling to the step."""
    if hasattr(optimizer, "gradient_state"):
        if optimizer.gradient_state.num_steps > 1:
            raise TraceError(_puts_off(optimizer))
        if optimizer.scaler is not None:
            raise TraceError(
                f"{type(optimizer).__name__} unscales gradients that the step has not scaled; "
                "pass the optimizer inside it, and its scaler as grad_scaler="
            )
    for inner in vars(optimizer).values():
        if isinstance(inner, torch.optim.Optimizer) and inner is not optimizer:
            _check_wrappers(inner)


def _puts_off(optimizer: Any) -> str:
    return (
        f"{type(optimizer).__name__} accumulates gradients itself, and a step would lose the "
        "updates that it puts off; pass the optimizer inside it, with accumulate="
    )


class _UpdateTrial(NamedTuple):
    temporaries: float  # per byte of the parameter
    state: list[torch.Tensor]


def _try(
    kind: Any, group: dict[str, Any], param: torch.Tensor, device: torch.device
) -> _UpdateTrial:
    shape = (_TRIAL_SIDE, _TRIAL_SIDE) if param.dim() > 1 else (_TRIAL_SIDE**2,)
    options = {key: value for key, value in group.items() if key != "param_names"}
    if device.type in ("cpu", "meta"):
        device, options["capturable"] = torch.device("cpu"), False
        options |= {key: value.cpu() for key, value in options.items() if torch.is_tensor(value)}
    stand_in = torch.ones(shape, dtype=param.dtype, device=device)
    stand_in.grad, options["params"] = torch.ones_like(stand_in), [stand_in]
    optimizer = kind([options])
    optimizer.step()  # makes the state, which is no temporary
    with OpCounter(Kernels(0)) as counter:
        for _ in range(_TRIAL_STEPS):
            optimizer.step()
    return _UpdateTrial(counter.peak / stand_in.nbytes, tensors_in(optimizer.state[stand_in]))


def _scaled(state: torch.Tensor, param: torch.Tensor) -> int:
    """Return the elements of a stand-in's state at full size. Adafactor's is by row or column."""
    if state.dim() < 2:
        return param.numel() if state.dim() else 1
    sides = [
        1 if side == 1 else full for side, full in zip(state.shape, param.shape[-2:], strict=True)
    ]
    return math.prod((*param.shape[:-2], *sides))


def _is_sized(param: torch.Tensor) -> bool:
    """Tracing refuses the other parameters, and says why."""
    return not torch.nn.parameter.is_lazy(param) and param.layout == torch.strided
