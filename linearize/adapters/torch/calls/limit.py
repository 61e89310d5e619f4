"""`limit_memory`: a model whose `forward` runs by a plan, in whatever loop the user has.

A call that cannot be traced runs eagerly, and the module's children become *regions*, each planned
on its own. A region that cannot be traced is divided in the same way.
"""

import copy
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from linearize.adapters.torch import _compat
from linearize.adapters.torch.calls.planned import PlannedCalls, form_of
from linearize.adapters.torch.capture import refusals
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.structure import Contents
from linearize.adapters.torch.plans.plan import Settings
from linearize.errors import LinearizeError
from linearize.graph.budgets import Budget, Share, is_min, is_share, resolve_share, resolve_size


def limit_memory(
    model: torch.nn.Module,
    budget: Budget,
    *,
    max_extra_cost: Share | None = None,
    time_limit: float | None = None,
    split: bool = True,
    keep_outputs: bool = False,
) -> Any:
    """Make the model's forward and backward pass keep to a budget, and return the model.

    `budget` is the bytes allowed above weights, optimizer state and inputs, gradients included; a
    share such as "25%" of the peak without a plan; or "min". The other arguments are those of
    `train_step`. A large output beside a loss, such as the logits, is made only when it is read,
    unless `keep_outputs` is set. Plans are made as batches arrive, and `model.memory_limit`
    describes the latest.
    """
    if not isinstance(model, torch.nn.Module):
        raise LinearizeError(f"the model must be a torch.nn.Module, not a {type(model).__name__}")
    if budget is None:
        raise LinearizeError('limit_memory needs a budget, such as "2GB", "25%" or "min"')
    settings = Settings(budget, max_extra_cost, time_limit, split).checked()
    module = _compat.uncompiled(model)
    if isinstance(module, DistributedDataParallel):
        module = _compat.uncompiled(module.module)
    refusals.check_unsharded(module)
    for inner in module.modules():
        if limit := _limit_of(inner):
            limit.lift()
    _impose(module, _Whole(_layers(module), settings, keep_outputs), settings)
    return model


@dataclass
class _Whole:
    """What a model shares with its regions."""

    layers: int
    settings: Settings
    keeps_outputs: bool
    has_warned: bool = False

    def settings_for(self, region: torch.nn.Module) -> Settings:
        """Half of the budget is for the region that runs, and half for what all of them hold.

        Each may hold a part of that half by its number of layers.
        """
        budget, part = self.settings.budget, _layers(region) / self.layers
        if budget is None or is_min(budget):
            return self.settings._replace(held_share=1)
        if is_share(budget):  # and then it is one of the region's own peak
            budget = f"{100 * resolve_share(budget) * (1 + part) / (2 * part):.2f}%"
        else:
            budget = int(resolve_size(budget) * (1 + part) / 2)
        return self.settings._replace(budget=budget, held_share=part / (1 + part))


class MemoryLimit(PlannedCalls):
    """The plans of a model under `limit_memory`. A copy of the model has a limit of its own."""

    def __init__(
        self, module: torch.nn.Module, whole: _Whole, settings: Settings, replaced: Any
    ) -> None:
        """`replaced` is the `forward` that a framework has put on the module itself, if any."""
        self._whole, self._replaced = whole, replaced
        function = _own_forward if replaced is None else partial(_other_forward, replaced)
        super().__init__(module, function, settings, whole.keeps_outputs)
        self._eager: set[Hashable] = set()  # the kinds of call that cannot be traced

    def lift(self) -> None:
        """Give the module its own `forward` back."""
        del self._module.memory_limit, self._module.forward
        if self._replaced is not None:
            self._module.forward = self._replaced

    @torch.compiler.disable
    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any], fuses: bool) -> Any:
        module, trains = self._module, torch.is_grad_enabled()
        if not _compat.is_being_transformed():
            has_hook = refusals.hooked(module) is not None
            kind = trains, module.training, form_of(args, kwargs), has_hook
            try:
                if kind not in self._eager and (trains or self._is_evaluation(args, kwargs)):
                    return self.run(args, kwargs, fuses)
            except TraceError as error:
                self._eager.add(kind)
                if trains:
                    self._divide(error)
        return self.function(module, *args, **kwargs)

    def _is_evaluation(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Generation passes a cache that grows with each call, and is left alone."""
        is_whole = self.plans.settings.held_share is None and not self._whole.keeps_outputs
        return is_whole and not Contents((args, kwargs)).structure.has_objects

    def _divide(self, error: TraceError) -> None:
        whole = self._whole
        refusals.check_unsharded(self._module)
        for child in _regions_in(self._module):
            if not _limit_of(child):
                _impose(child, whole, whole.settings_for(child))
        if not whole.has_warned:
            whole.has_warned = True
            warnings.warn(
                f"{error}\nThe modules around that code run eagerly, and what they allocate comes "
                "on top of the budget. The other modules are planned one by one, and share it.",
                stacklevel=2,
            )

    def __deepcopy__(self, memo: dict[int, Any]) -> "MemoryLimit":
        """The module's copy is still empty, and takes its `forward` from the original."""
        module, whole, replaced = copy.deepcopy((self._module, self._whole, self._replaced), memo)
        return MemoryLimit(module, whole, self.plans.settings, replaced)

    def __reduce__(self) -> Any:
        """A pickled model loads with its class's `forward`, and without this library."""
        return type(None), ()


def _impose(module: torch.nn.Module, whole: _Whole, settings: Settings) -> None:
    """`forward` stays a method with its signature, as frameworks inspect and wrap it."""

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.memory_limit.call(args, kwargs, torch.compiler.is_compiling())

    forward.__signature__ = inspect.signature(type(module).forward)  # type: ignore[attr-defined]
    limit = MemoryLimit(module, whole, settings, vars(module).get("forward"))
    vars(module).update(memory_limit=limit, forward=MethodType(forward, module))


def _limit_of(module: torch.nn.Module) -> MemoryLimit | None:
    limit = vars(module).get("memory_limit")
    return limit if isinstance(limit, MemoryLimit) else None


def _own_forward(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return type(module).forward(module, *args, **kwargs)


def _other_forward(forward: Callable[..., Any], _: Any, /, *args: Any, **kwargs: Any) -> Any:
    return forward(*args, **kwargs)


def _regions_in(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """A single layer has nothing to plan, and a list of modules is never called."""
    for child in module.children():
        if type(child).forward is torch.nn.Module.forward:
            yield from _regions_in(child)
        elif _layers(child) > 1:
            yield child


def _layers(module: torch.nn.Module) -> int:
    return sum(next(inner.children(), None) is None for inner in module.modules())
