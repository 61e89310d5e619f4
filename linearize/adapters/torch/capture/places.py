"""Where in the user's model each traced op comes from.

The Python stack gives the module and the line. An op of the backward pass has the place of the
forward op whose gradient it computes.
"""

import os
from typing import Any

import torch

from linearize.adapters.torch import _compat
from linearize.adapters.torch.program import Place

_NOT_THE_MODEL = (torch.__path__[0], os.path.dirname(_compat.__file__))


def run_traced(function: Any, model: Any, args: Any, kwargs: Any) -> Any:
    """Call the user's code. The frames below this one are no part of the model."""
    return function(model, *args, **kwargs)


class Places:
    def __init__(self, model: torch.nn.Module) -> None:
        self.names = {
            id(t): name for name, t in (*model.named_parameters(), *model.named_buffers())
        }
        self._scopes = {id(m): name or type(m).__name__ for name, m in model.named_modules()}
        self._forward: dict[int, Place] = {}  # by the number of the backward function

    def current(self) -> Place:
        number, is_backward = _compat.autograd_number()
        if is_backward:
            return self._forward.get(number, Place())
        scope = source = ""
        for path, line, module in _compat.callers(run_traced):
            if not source and not path.startswith(_NOT_THE_MODEL):
                source = f"{os.path.basename(path)}:{line}"
            if (scope := scope or self._scopes.get(id(module), "")) and source:
                break
        place = Place(scope or "loss", source)
        self._forward.setdefault(number, place)
        return place
