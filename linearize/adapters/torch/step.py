"""`train_step`: forward, backward and the update as one function, in a low-memory order."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import unset_fake_temporarily

from linearize._support.units import format_size
from linearize.adapters.torch import inputs, probes
from linearize.adapters.torch.changes import settle
from linearize.adapters.torch.program import Program, graph_of, in_order
from linearize.adapters.torch.scratch import Scratch
from linearize.adapters.torch.trace import Trace, Tracer
from linearize.adapters.torch.update import Updater
from linearize.errors import LinearizeError
from linearize.graph import Graph
from linearize.graph.budgets import Budget, BudgetError, resolve_budget
from linearize.search import Schedule, schedule

_MOST_PLANS = 32
_MANY_TRACES = 8
_SLACK = 200  # one part in so many of the peak is left for scratch memory that we do not know of


@dataclass(eq=False)
class _Plan:
    key: Any
    trace: Trace
    graph: Graph
    schedule: Schedule
    extra_cost: float
    run: Callable[..., Any]


class TrainStep:
    """Call it with a batch to train on that batch; it returns the loss. See `train_step`.

    `graph`, `schedule` and `extra_cost` describe the latest plan. `traces` counts the plans made.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        loss_fn: Callable[..., torch.Tensor],
        updater: Updater,
        budget: Budget | None,
        device: Any,
        time_limit: float | None,
    ) -> None:
        self._model, self._loss_fn, self._updater = model, loss_fn, updater
        self._budget, self._device, self._time_limit = budget, device, time_limit
        self._plans: list[_Plan] = []  # the latest first
        self._scratch = Scratch(probes.PLANNING_BYTES)
        self.traces = 0

    @property
    def graph(self) -> Graph:
        """The ops that run, recomputed ones included. Weights and inputs are persistent."""
        return self._plans[0].graph

    @property
    def schedule(self) -> Schedule:
        """Their order. Its `peak` predicts the bytes above weights, optimizer state and inputs."""
        return self._plans[0].schedule

    @property
    def extra_cost(self) -> float:
        """The estimated work spent on recomputation, as a share of the step without it."""
        return self._plans[0].extra_cost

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
        plan, tensors = self._plan_for(args, kwargs, math.inf)
        if plan.trace.dry:
            raise LinearizeError(
                "this step was planned on meta or fake tensors, which hold no data; "
                "call train_step on a real model to run it"
            )
        too_low = self._scratch.shortfall() > plan.schedule.peak // _SLACK
        if too_low or not plan.trace.layouts.confirm():
            plan.key = None  # it still describes the step if the next plan fails
            plan, tensors = self._plan_for(args, kwargs, math.inf)
        settle(plan.trace.settings)
        self._updater.begin()
        state = [tensor.detach() for tensor in plan.trace.outside]
        # The casts are in the program. Grad mode stays on, as some kernels (LSTM) save what
        # their backward needs only then; no tensor here requires a gradient.
        with torch._C._DisableAutocast(), torch.enable_grad():
            return plan.run(self._updater, *tensors, *state)[0]

    def flush(self) -> None:
        """With `accumulate`, update now from the batches seen since the last update, if any."""
        if self._updater.pending:
            self._updater.refresh()
            self._updater.flush()

    def __repr__(self) -> str:
        recomputed = f", {self.extra_cost:.0%} recomputed" if self.extra_cost else ""
        peak = format_size(self.schedule.peak)
        return f"<TrainStep: {len(self.graph):,} ops, peak {peak}{recomputed}>"

    def _plan_for(
        self, args: Any, kwargs: Any, real_bytes: float
    ) -> tuple[_Plan, list[torch.Tensor]]:
        """Return a plan whose assumptions hold, made now if need be, and the input tensors."""
        updater = self._updater
        updater.refresh()
        tensors: list[torch.Tensor] = []
        kwargs = dict(sorted(kwargs.items()))
        key = (
            inputs.flatten((args, kwargs), tensors),
            [(id(param), param.requires_grad) for param in updater.params],
            updater.tied,
            [
                torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
                for kind in torch._C._autocast_supported_devices()
            ],
        )
        cause = None
        for at, plan in enumerate(self._plans):
            if plan.key == key:
                if not (stale := plan.trace.stale(tensors)):
                    self._plans.insert(0, self._plans.pop(at))
                    return plan, tensors
                cause = cause or stale
        with unset_fake_temporarily():
            tracer = Tracer(
                self._model, self._loss_fn, updater, self._device, real_bytes, self._scratch
            )
            trace = tracer.trace(args, kwargs)
        self._plans = [self._plan(key, trace), *self._plans[: _MOST_PLANS - 1]]
        self.traces += 1
        if self.traces == _MANY_TRACES:
            cause = cause or "an input's shape or a number among the inputs"
            warnings.warn(
                f"the step has been traced {self.traces} times, last because {cause} changed; "
                "pad batches to a few shapes, and pass changing numbers as tensor inputs",
                stacklevel=3,
            )
        return self._plans[0], tensors

    def _plan(self, key: Any, trace: Trace) -> _Plan:
        program, extra_cost = trace.program, 0.0
        graph, best = self._schedule(program)
        if self._budget is not None:
            budget = self._budget = resolve_budget(graph.frozen(), self._budget)
            if best.peak > budget:
                program, extra_cost, graph, best = self._fit(program, budget, best.peak)
        if not self._updater.separable:
            name = type(self._updater.optimizer).__name__
            graph.notes.append(f"{name} runs once, on all gradients; its workspace is an estimate")
        module = fx.GraphModule({}, in_order(next(iter(program)).graph, best.order))
        return _Plan(key, trace, graph, best, extra_cost, module.forward)

    def _fit(
        self, program: Program, budget: int, peak: int
    ) -> tuple[Program, float, Graph, Schedule]:
        """Recompute until a program that takes `peak` fits the budget."""
        from linearize.adapters.torch.recompute import recompute

        target = budget - budget // _SLACK
        while True:
            copied, extra_cost, met = recompute(program, target, self._time_limit)
            graph, best = self._schedule(copied)
            if best.peak <= budget:
                return copied, extra_cost, graph, best
            if not target:
                break
            # The search does not see the copy that saves a tensor from a write in place. Every
            # budget ends with the same last try, so the peak that an error names can be had.
            target = max(target - max(best.peak - budget, budget // 100), 0) if met else 0
        peak = min(peak, best.peak)
        raise BudgetError(
            f"the step does not fit in {format_size(budget)}: the lowest peak reached is "
            f"{format_size(peak)} ({peak:,} bytes); raise the budget, or use smaller batches "
            "with accumulate=",
            peak,
        )

    def _schedule(self, program: Program) -> tuple[Graph, Schedule]:
        graph = graph_of(program, f"{type(self._model).__name__} training step")
        return graph, schedule(graph, time_limit=self._time_limit)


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
) -> TrainStep:
    """Return `step`, such that `step(*inputs)` does what these lines do, in less memory:

        optimizer.zero_grad()
        loss = loss_fn(model, *inputs)
        loss.backward()
        optimizer.step()

    `budget` is the bytes allowed above weights, optimizer state and inputs. Ops are recomputed
    to meet it, and `BudgetError` gives the lowest peak reached if that fails. Planning uses fake
    tensors and changes nothing. A model on the meta device is planned as if it were on `device`.
    `TraceError` names whatever a recorded step could not repeat.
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
    step = TrainStep(model, loss_fn, updater, budget, device, time_limit)
    args, kwargs = _as_call(loss_fn, example_inputs)
    step._plan_for(args, {**kwargs, **(example_kwargs or {})}, probes.PLANNING_BYTES)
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
