"""`train_step`: forward, backward and the update as one function, in a low-memory order.

A plan is a traced step, scheduled and, under a budget, fitted. Each call runs the plan whose
assumptions still hold, and makes a new one if there is none.
"""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx

from linearize._support.units import format_size
from linearize.adapters.torch import _compat
from linearize.adapters.torch.capture import inputs
from linearize.adapters.torch.capture.changes import settle
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.program import Program, graph_of, in_order
from linearize.adapters.torch.train.blocks import graph_of_blocks
from linearize.adapters.torch.train.rebuild import rebuild, replay_bytes
from linearize.adapters.torch.train.trace import StepTracer, Trace
from linearize.adapters.torch.train.update import Updater
from linearize.engine.deadline import Deadline
from linearize.errors import LinearizeError
from linearize.fitting.api import closest_fit
from linearize.fitting.means import total_cost
from linearize.graph import Graph
from linearize.graph.budgets import (
    Budget,
    BudgetError,
    Share,
    is_min,
    resolve_budget,
    resolve_share,
)
from linearize.search import Schedule, schedule

_MOST_PLANS = 32
_MANY_TRACES = 8  # so many bring a warning
_SLACK = 200  # a fit leaves one part in so many of the budget for errors in the workspaces
# The shares of the time left that go to a first order, and then to the fit, if there is a budget.
_TIME_FOR_ORDER, _TIME_FOR_FIT = 0.2, 0.9


@dataclass(eq=False)
class _Plan:
    key: Any
    trace: Trace
    graph: Graph
    schedule: Schedule
    extra_cost: float
    headroom: int  # the bytes by which a workspace may exceed its estimate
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
        max_extra_cost: Share | None = None,
    ) -> None:
        self._model, self._loss_fn, self._updater = model, loss_fn, updater
        self._budget, self._device, self._time_limit = budget, device, time_limit
        self._plans: list[_Plan] = []  # the latest first
        self._max_extra_cost, self._kernels = max_extra_cost, Kernels()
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
        if self._plans[0].trace.dry:
            raise LinearizeError(
                "this step was planned on meta or fake tensors, which hold no data; "
                "call train_step on a real model to run it"
            )
        if not self._kernels.confirm(min(plan.headroom for plan in self._plans)):
            for plan in self._plans:
                plan.key = None  # it still describes the step if the next plan fails
        plan, tensors = self._plan_for(args, kwargs)
        settle(plan.trace.settings)
        self._updater.begin()
        state = [tensor.detach() for tensor in plan.trace.outside]
        # The casts are in the program. Grad mode stays on, as some kernels (LSTM) save what
        # their backward needs only then; no tensor here requires a gradient.
        with _compat.no_autocast(), torch.enable_grad():
            return plan.run(self._updater, *tensors, *state)[0]

    def prepare(self, /, *args: Any, **kwargs: Any) -> None:
        """Plan for a batch like this one, without training on it."""
        self._plan_for(args, kwargs)

    def flush(self) -> None:
        """With `accumulate`, update now from the batches seen since the last update, if any."""
        if self._updater.pending:
            self._updater.refresh()
            self._updater.flush()

    def __repr__(self) -> str:
        recomputed = f", {self.extra_cost:.0%} recomputed" if self.extra_cost else ""
        peak = format_size(self.schedule.peak)
        return f"<TrainStep: {len(self.graph):,} ops, peak {peak}{recomputed}>"

    def _plan_for(self, args: Any, kwargs: Any) -> tuple[_Plan, list[torch.Tensor]]:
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
                for kind in _compat.autocast_devices()
            ],
        )
        cause = None
        for at, plan in enumerate(self._plans):
            if plan.key == key:
                if not (stale := plan.trace.stale(tensors)):
                    self._plans.insert(0, self._plans.pop(at))
                    return plan, tensors
                cause = cause or stale
        with _compat.outside_fake_mode():
            tracer = StepTracer(self._model, self._loss_fn, updater, self._device, self._kernels)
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
        deadline, asked = Deadline(self._time_limit), self._budget
        program, extra_cost = trace.program, 0.0
        graph, best = self._schedule(
            program, deadline.share(1 if asked is None else _TIME_FOR_ORDER)
        )
        budget = math.inf if asked is None else resolve_budget(graph.frozen(), asked)
        if best.peak > budget:
            fitted, its_cost = self._fit(program, int(budget), deadline.share(_TIME_FOR_FIT))
            # The graph that is fitted errs on the high side, so the program has the last word.
            its_graph, its_best = self._schedule(fitted, deadline)
            if its_best.peak < best.peak:
                program, extra_cost, graph, best = fitted, its_cost, its_graph, its_best
        headroom = best.peak // _SLACK
        if asked is not None and not is_min(asked):
            self._budget = int(budget)  # a share is one of the first plan's peak
            _check_budget(self._budget, best.peak)
            headroom = min(headroom, self._budget - best.peak)
        if not self._updater.separable:
            name = type(self._updater.optimizer).__name__
            graph.notes.append(f"{name} runs once, on all gradients; its workspace is an estimate")
        module = fx.GraphModule({}, in_order(next(iter(program)).graph, best.order))
        return _Plan(key, trace, graph, best, extra_cost, headroom, module.forward)

    def _fit(self, program: Program, budget: int, deadline: Deadline) -> tuple[Program, float]:
        """Return the program that comes closest to the budget, and its share of extra cost."""
        graph, blocks = graph_of_blocks(program)
        fitted = closest_fit(
            graph,
            max(budget - budget // _SLACK - replay_bytes(program), 0),
            max_extra_cost=self._max_extra_cost,
            time_limit=deadline.left,
            means=("order", "recomputation"),  # those whose results `rebuild` can run
        )
        return rebuild(program, blocks, fitted), fitted.extra_cost / total_cost(graph)

    def _schedule(self, program: Program, deadline: Deadline) -> tuple[Graph, Schedule]:
        graph = graph_of(program, f"{type(self._model).__name__} training step")
        return graph, schedule(graph, time_limit=deadline.left)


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
) -> TrainStep:
    """Return `step`, such that `step(*inputs)` does what these lines do, in less memory:

        optimizer.zero_grad()
        loss = loss_fn(model, *inputs)
        loss.backward()
        optimizer.step()

    `budget` is the bytes allowed above weights, optimizer state and inputs, or "min". Ops are
    recomputed to meet it, for at most `max_extra_cost`, a share of the step's work. `BudgetError`
    gives the lowest peak reached if that fails. Planning uses fake tensors and changes nothing.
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
    if max_extra_cost is not None:
        resolve_share(max_extra_cost)
    updater = Updater(optimizer, accumulate, clip_grad_norm, grad_scaler)
    step = TrainStep(model, loss_fn, updater, budget, device, time_limit, max_extra_cost)
    args, kwargs = _as_call(loss_fn, example_inputs)
    step.prepare(*args, **{**kwargs, **(example_kwargs or {})})
    return step


def _check_budget(budget: int, peak: int) -> None:
    if peak > budget:
        raise BudgetError(
            f"the step does not fit in {format_size(budget)}: the lowest peak reached is "
            f"{format_size(peak)} ({peak:,} bytes); raise the budget, or use smaller batches "
            "with accumulate=",
            peak,
        )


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
