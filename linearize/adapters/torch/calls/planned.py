"""Find the plan for each call of a module, and run it."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import torch

from linearize._support.units import format_size
from linearize.adapters.torch import _compat
from linearize.adapters.torch.calls.replay import Replay
from linearize.adapters.torch.calls.run import run_call
from linearize.adapters.torch.calls.trace import ModuleTracer
from linearize.adapters.torch.capture.snapshot import Unwatched
from linearize.adapters.torch.capture.structure import Contents
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.plans.description import Described, missed
from linearize.adapters.torch.plans.plan import Plan, Settings
from linearize.adapters.torch.plans.store import Plans
from linearize.errors import LinearizeError
from linearize.graph.budgets import is_share


class PlannedCalls(Described, Unwatched):
    """Runs `function(module, ...)` by plans. `TraceError` comes before anything has run."""

    def __init__(
        self,
        module: torch.nn.Module,
        function: Callable[..., Any],
        settings: Settings,
        keeps_outputs: bool,
    ) -> None:
        self._module, self.function, self._keeps_outputs = module, function, keeps_outputs
        self.plans = Plans(settings, type(module).__name__)
        self._accumulates = self._has_warned = False
        self._seeded: dict[Hashable, frozenset[int]] = {}

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any], fuses: bool = False) -> Any:
        arguments, form = Contents((args, kwargs)), form_of(args, kwargs)
        plan, sizes = self.plan_for(arguments, form, to_run=True, fuses=fuses)
        if plan.trace.dry:
            raise LinearizeError("a model on the meta device holds no data, and cannot run")
        replay = partial(Replay, self._module, self.function, plan.trace, arguments)
        return run_call(plan, sizes, arguments, replay, partial(self._expect, form))

    def plan_for(
        self, arguments: Contents, form: Hashable, **options: bool
    ) -> tuple[Plan, SymbolSizes]:
        trains, plans = torch.is_grad_enabled(), self.plans
        if trains and not self._accumulates:
            in_inputs = any(t.is_leaf and t.grad is not None for t in arguments.tensors)
            self._accumulates = in_inputs or _compat.has_gradient(self._module)
        mode: dict[str, Any] = {
            "trains": trains,
            "accumulates": trains and self._accumulates,
            "seeded": self._seeded.get(form, frozenset()),
        }
        tracer = partial(
            ModuleTracer,
            *(self._module, self.function, plans.kernels),
            keeps_outputs=self._keeps_outputs,
            **mode,
            **plans.settings.for_tracer,
        )
        with torch.inference_mode(False):
            plan, sizes, excess = plans.find(arguments, mode, tracer, **options)
        if excess and plans.settings.held_share is None:
            self._miss(plan, plans.budget + excess)
        return plan, sizes

    def _miss(self, plan: Plan, peak: int) -> None:
        """A share follows the batches. So a small first batch may miss it, and do no harm."""
        budget = self.plans.budget
        if not is_share(self.plans.settings.budget):
            raise missed("the model", plan, budget, peak, "use smaller batches")
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"the model needs {format_size(peak)} for this batch, and the budget of "
                f"{self.plans.settings.budget} comes to {format_size(budget)}",
                stacklevel=2,
            )

    def _expect(self, form: Hashable, seeds: Mapping[int, Any]) -> None:
        known = self._seeded.get(form, frozenset())
        if not known >= seeds.keys():
            self._seeded[form] = known.union(seeds)
            warnings.warn(
                "the loss reads more of the model's outputs than was planned for, so this "
                "backward pass runs eagerly and outside the budget; later ones are planned for it",
                stacklevel=2,
            )


def form_of(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Hashable:
    """Tell calls apart by the arguments that they pass, such as labels, whatever their values."""
    return len(args), *(key for key, value in kwargs.items() if value is not None)
