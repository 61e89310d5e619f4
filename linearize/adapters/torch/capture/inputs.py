"""The tensors in a step's arguments, however they are nested.

All else about the arguments becomes part of the key under which a trace is kept, so a call reuses
a trace only if it differs in nothing but the values in its tensors.
"""

import copy
import dataclasses
from collections import UserDict
from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import torch

from linearize.adapters.torch._compat import pytree
from linearize.adapters.torch.capture.containers import CONSTANTS
from linearize.adapters.torch.capture.refusals import TraceError


def layout(tensor: torch.Tensor) -> Hashable:
    """Return all that a trace assumes about a tensor."""
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad


def flatten(value: Any, tensors: list[torch.Tensor]) -> Any:
    """Append the tensors in `value` to `tensors`, and return a description of all else."""
    leaves, structure = pytree.tree_flatten(value)
    parts: list[Any] = [structure]
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            if leaf.requires_grad or leaf.layout != torch.strided or leaf.is_nested:
                raise TraceError(
                    "an input requires a gradient or is not dense; pass dense, detached tensors"
                )
            tensors.append(leaf)
            parts.append(layout(leaf))
        elif isinstance(leaf, CONSTANTS):
            parts.append((type(leaf), leaf))
        elif _is_record(leaf):
            parts.append((type(leaf), flatten(_fields(leaf), tensors)))
        else:
            raise TraceError(
                f"an input is a {type(leaf).__name__}; pass tensors, numbers and strings, in "
                "lists, tuples, dicts or dataclasses"
            )
    return parts


def substitute(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """Copy `value` with its tensors changed, in the order in which `flatten` lists them."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, torch.Tensor):
            return change(leaf)
        if _is_record(leaf):
            leaf = copy.copy(leaf)
            for name, field in substitute(_fields(leaf), change).items():
                object.__setattr__(leaf, name, field)
        return leaf

    return pytree.tree_map(visit, value)


def _is_record(value: Any) -> bool:
    return isinstance(value, UserDict | SimpleNamespace) or dataclasses.is_dataclass(type(value))


def _fields(record: Any) -> dict[str, Any]:
    if isinstance(record, UserDict):  # such as a tokenizer's batch
        return {"data": record.data}
    if isinstance(record, SimpleNamespace):
        return dict(vars(record))
    return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
