"""`train_step`: forward, backward and the update as one function, in a low-memory order."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture.changes import settle
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.structure import Contents
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.plans.description import Described, missed
from linearize.adapters.torch.plans.plan import Plan, Settings
from linearize.adapters.torch.plans.store import Plans
from linearize.adapters.torch.train.trace import StepTracer
from linearize.adapters.torch.train.update import Updater
from linearize.errors import LinearizeError
from linearize.graph.budgets import Budget, Share


class TrainStep(Described):
    """Call it with a batch to train on that batch; it returns the loss. See `train_step`."""

    def __init__(
        self,
        model: torch.nn.Module,
        loss_fn: Callable[..., torch.Tensor],
        updater: Updater,
        settings: Settings,
        device: Any,
    ) -> None:
        self._model, self._updater = _compat.uncompiled(model), updater
        self._fuses, model = self._model is not model, self._model
        self.plans = Plans(settings, f"{type(model).__name__} training step")
        options = {"updater": updater, "device": device, **settings.for_tracer}
        self._tracer = partial(StepTracer, model, loss_fn, self.plans.kernels, **options)

    @property
    def state_size(self) -> int:
        """The bytes of weights, buffers and optimizer state. A step needs these and the peak."""
        self._updater.refresh()
        tensors = {*self._updater.params, *self._model.parameters(), *self._model.buffers()}
        return sum(tensor.nbytes for tensor in tensors) + self._updater.state_size()

    @property
    def grad_norm(self) -> torch.Tensor | None:
        """With `clip_grad_norm`, the norm of the gradients at the last update, before clipping."""
        return self._updater.grad_norm

    def __call__(self, /, *args: Any, **kwargs: Any) -> torch.Tensor:
        if self._latest.trace.dry:
            raise LinearizeError(
                "this step was planned on meta or fake tensors, which hold no data; "
                "call train_step on a real model to run it"
            )
        plan, sizes, tensors = self._plan_for(args, kwargs, to_run=True)
        settle(plan.trace.settings)
        self._updater.begin()
        state = [tensor.detach() for tensor in plan.trace.outside]
        with _compat.as_planned():
            return plan.run(sizes, self._updater, *plan.trace.shapes.laid_out(tensors), *state)[0]

    def prepare(self, /, *args: Any, **kwargs: Any) -> None:
        """Plan for a batch like this one, without training on it."""
        self._plan_for(args, kwargs, to_run=False)

    def flush(self) -> None:
        """With `accumulate`, update now from the batches seen since the last update, if any."""
        if self._updater.pending:
            self._updater.refresh()
            self._updater.flush()

    def _plan_for(
        self, args: Any, kwargs: Any, to_run: bool
    ) -> tuple[Plan, SymbolSizes, list[torch.Tensor]]:
        updater, arguments = self._updater, Contents((args, dict(sorted(kwargs.items()))))
        if any(tensor.requires_grad for tensor in arguments.tensors):
            raise TraceError("an input requires a gradient; pass detached tensors")
        updater.refresh()
        mode = [(id(param), param.requires_grad) for param in updater.params], updater.tied
        plan, sizes, excess = self.plans.find(
            arguments, mode, self._tracer, to_run=to_run, fuses=self._fuses
        )
        if excess:
            budget, remedy = self.plans.budget, "use smaller batches with accumulate="
            raise missed("the step", plan, budget, budget + excess, remedy)
        if not updater.separable and not plan.schedule.graph.notes:
            name = type(updater.optimizer).__name__
            note = f"{name} runs once, on all gradients; its workspace is an estimate"
            plan.schedule.graph.notes.append(note)
        return plan, sizes, arguments.tensors


def train_step(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_fn: Callable[..., torch.Tensor],
    example_inputs: Any,
    budget: Budget | None = None,
    *,
    example_kwargs: Mapping[str, Any] | None = None,
    clip_grad_norm: float | None = None,
    accumulate: int = 1,
    grad_scaler: torch.amp.GradScaler | None = None,
    device: torch.device | str | None = None,
    time_limit: float | None = None,
    max_extra_cost: Share | None = None,
    split: bool = True,
) -> TrainStep:
    """Return `step`, such that `step(*inputs)` does what these lines do, in less memory:

        optimizer.zero_grad()
        loss = loss_fn(model, *inputs)
        loss.backward()
        optimizer.step()

    `budget` is the bytes allowed above weights, optimizer state and inputs, or "min". Ops are
    cut into parts and recomputed to meet it, for at most `max_extra_cost`, a share of the step's
    work. Without `split` none is cut, and no sum changes its rounding. `BudgetError` gives the
    lowest peak reached if that fails. Planning uses fake tensors and changes nothing.
    A model on the meta device is planned as if it were on `device`.
    `TraceError` names whatever a traced step could not repeat.
    """
    if not isinstance(model, torch.nn.Module):
        raise LinearizeError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise LinearizeError(f"the optimizer must be PyTorch's, not a {type(optimizer).__name__}")
    if not callable(loss_fn):
        raise LinearizeError("loss_fn must be a function of the model and the inputs")
    if not isinstance(accumulate, int) or accumulate < 1:
        raise LinearizeError(f"accumulate must be a number of batches, not {accumulate!r}")
    if clip_grad_norm is not None and not clip_grad_norm > 0:
        raise LinearizeError(f"clip_grad_norm must be above 0, not {clip_grad_norm!r}")
    if not isinstance(grad_scaler, torch.amp.GradScaler | None):
        raise LinearizeError(f"grad_scaler must be a torch.amp.GradScaler, not {grad_scaler!r}")
    updater = Updater(optimizer, accumulate, clip_grad_norm, grad_scaler)
    settings = Settings(budget, max_extra_cost, time_limit, split).checked()
    step = TrainStep(model, loss_fn, updater, settings, device)
    args, kwargs = _as_call(loss_fn, example_inputs)
    step.prepare(*args, **{**kwargs, **(example_kwargs or {})})
    return step


def _as_call(loss_fn: Callable[..., Any], example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A tuple or list is the arguments, and a mapping the keywords if `loss_fn` takes them."""
    if isinstance(example, tuple | list):
        return tuple(example), {}
    if isinstance(example, Mapping):
        try:
            inspect.signature(loss_fn).bind(None, **example)
        except TypeError:
            pass
        else:
            return (), dict(example)
    return (example,), {}
