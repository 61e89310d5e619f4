"""A module that runs another one without gradients, by a plan within a budget."""

from typing import Any

import torch

from linearize.adapters.torch.calls.planned import PlannedCalls, form_of
from linearize.adapters.torch.capture.structure import Contents
from linearize.adapters.torch.plans.description import Described
from linearize.adapters.torch.plans.plan import Settings
from linearize.errors import LinearizeError


class PlannedModule(Described, torch.nn.Module):
    """Call it as you would `model`. Its budget counts the outputs, and a cache that it fills."""

    def __init__(self, model: torch.nn.Module, settings: Settings) -> None:
        if not isinstance(model, torch.nn.Module):
            raise LinearizeError(f"a budget needs a torch.nn.Module, not a {type(model).__name__}")
        super().__init__()
        self.model = model
        self._calls = PlannedCalls(model, call_module, settings, keeps_outputs=True)
        self.plans = self._calls.plans

    @torch.no_grad()
    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._calls.run(args, kwargs)

    @torch.no_grad()
    def prepare(self, /, *args: Any, **kwargs: Any) -> None:
        """Plan for a call like this one, without running it."""
        self._calls.plan_for(Contents((args, kwargs)), form_of(args, kwargs), to_run=False)


def call_module(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return module(*args, **kwargs)
