"""Run the user's own optimizer, on each parameter as soon as its gradient is complete.

No update rule is traced or copied, so state, groups and learning rates are the optimizer's own.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from linearize.adapters.torch.meter import Meter
from linearize.adapters.torch.record import TraceError

# These update each parameter from its own gradient and state alone. A subclass might not.
_SEPARABLE = {
    getattr(torch.optim, name)
    for name in (
        *("SGD", "Adam", "AdamW", "Adadelta", "Adafactor", "Adagrad", "Adamax"),
        *("ASGD", "Muon", "NAdam", "RAdam", "RMSprop", "Rprop"),
    )
    if hasattr(torch.optim, name)
}
_PROBE_SIDE = 64
_PROBE_STEPS = 7  # RAdam changes its rule at the sixth


class Updater:
    """Receives the gradients of a step. Parameters are numbered across the optimizer's groups."""

    def __init__(self, optimizer: Any, accumulate: int, clip: float | None) -> None:
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        if closure is not None and closure.default is closure.empty:
            raise TraceError(
                f"{type(optimizer).__name__} evaluates the loss itself, through a closure; "
                "use an optimizer that takes one gradient a step"
            )
        self.optimizer, self.accumulate, self.clip = optimizer, accumulate, clip
        self.pending = 0  # batches whose gradients wait in `.grad`
        self.grad_norm: torch.Tensor | None = None
        self._ratios: dict[Any, float] = {}
        self.refresh()

    def refresh(self) -> None:
        """Look at the optimizer again: `load_state_dict` and `add_param_group` change it."""
        optimizer = self.optimizer
        self.groups = [group for group in optimizer.param_groups for _ in group["params"]]
        self.params = [param for group in optimizer.param_groups for param in group["params"]]
        self.separable = (
            type(optimizer) in _SEPARABLE
            and ("step" not in vars(optimizer) or hasattr(optimizer.step, "_wrapped_by_lr_sched"))
            # A hook expects one call, with every gradient in place.
            and not (optimizer._optimizer_step_pre_hooks or _global_optimizer_pre_hooks)
            and not (optimizer._optimizer_step_post_hooks or _global_optimizer_post_hooks)
        )

    @property
    def tied(self) -> bool:
        """Whether no parameter can be updated until all gradients are there."""
        return self.clip is not None or not self.separable

    def begin(self) -> None:
        if not self.pending:
            for param in self.params:
                param.grad = None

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
                self._update(number)

    def finish(self, numbers: Sequence[int], grads: Sequence[torch.Tensor], *written: Any) -> None:
        """Accept the last gradients, and end the batch."""
        self.take(numbers, grads)
        self.pending += 1
        if self.pending == self.accumulate:
            self.flush()

    def flush(self) -> None:
        """Update every parameter that has a gradient."""
        if self.clip is not None:
            self.grad_norm = torch.nn.utils.clip_grad_norm_(self.params, self.clip)
        if not self.separable:
            self.optimizer.step()
        for number, param in enumerate(self.params):
            if self.separable and param.grad is not None:
                self._update(number)
            param.grad = None
        self.pending = 0

    def workspace(self, numbers: Sequence[int], device: torch.device) -> int:
        """Return the bytes that the optimizer needs besides gradients, for these parameters."""
        sizes = [self.params[number].nbytes for number in numbers]
        if not self.separable:  # a guess: Adam's, which off the CPU works on all at once
            return 2 * max(sizes, default=0) if device.type == "cpu" else sum(sizes)
        ratios = (self._ratio(number, device) for number in numbers)
        return max((math.ceil(r * size) for r, size in zip(ratios, sizes, strict=True)), default=0)

    def _update(self, number: int) -> None:
        optimizer, param = self.optimizer, self.params[number]
        groups = optimizer.param_groups
        optimizer.param_groups = [{**self.groups[number], "params": [param]}]
        try:
            optimizer.step()
        finally:
            optimizer.param_groups = groups
            param.grad = None

    def _ratio(self, number: int, device: torch.device) -> float:
        """Measure the temporaries of an update, per byte of parameter, on a small stand-in."""
        param, group = self.params[number], self.groups[number]
        key = id(group), param.dtype, param.dim() > 1, device.type
        if key not in self._ratios:
            shape = (_PROBE_SIDE, _PROBE_SIDE) if param.dim() > 1 else (_PROBE_SIDE**2,)
            probe = torch.ones(shape, dtype=param.dtype, device="cpu")
            probe.grad = torch.ones_like(probe)
            options = {k: v.cpu() if torch.is_tensor(v) else v for k, v in group.items()}
            options.pop("param_names", None)
            options |= {"params": [probe], "capturable": False}
            if group.get("foreach") is None and not group.get("fused"):
                options["foreach"] = device.type != "cpu"
            optimizer = type(self.optimizer)([options])
            optimizer.step()  # makes the state, which is no temporary
            with Meter() as meter:
                for _ in range(_PROBE_STEPS):
                    optimizer.step()
            self._ratios[key] = meter.peak / probe.nbytes
        return self._ratios[key]
