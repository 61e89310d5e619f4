"""Update a large parameter a few rows at a time, so that the optimizer's temporaries stay small.

Adam makes two of the parameter's size, and for an embedding table those can set a step's peak.
"""

from collections.abc import Callable
from typing import Any

import torch


def update_in_slices(
    states: dict[Any, Any],
    param: torch.Tensor,
    rows: int,
    update: Callable[[list[torch.Tensor]], None],
) -> None:
    """Call `update` on views of `rows` rows, each with its part of the gradient and the state.

    The rule must treat each element alone. State that is not per element, such as the count of
    steps, starts from the same value for each view.
    """
    state = states[param]
    before = dict(state)
    for start in range(0, len(param), rows):
        span = slice(start, start + rows)
        part = param.detach()[span]
        part.grad = param.grad[span]
        last = start + rows >= len(param)
        given = {
            key: value[span] if _is_per_element(value) else value if last else _copy(value)
            for key, value in before.items()
        }
        states[part] = dict(given)
        try:
            update([part])
        finally:
            after = states.pop(part)
        for key, value in after.items():
            if not _is_per_element(value):
                state[key] = value
            elif value is not given.get(key):  # made by the first update
                if start == 0:
                    state[key] = torch.empty_like(param, dtype=value.dtype)
                state[key][span] = value
    if not state:
        del states[param]


def _is_per_element(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) else value
