"""A tensor whose values are made only when something reads them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from linearize.adapters.torch import _compat
from linearize.adapters.torch._compat import pytree

aten = torch.ops.aten

# Training frameworks apply these to all outputs, whether or not the user reads any.
_PUT_OFF = (aten._to_copy.default, aten.clone.default, aten.detach.default, aten.alias.default)


class LazyTensor(torch.Tensor):
    """It has a shape, a type and a gradient function like any other, and is contiguous."""

    made: Callable[[], torch.Tensor]

    @staticmethod
    def __new__(
        cls: Any, shape: Any, dtype: torch.dtype, device: Any, make: Callable[[], torch.Tensor]
    ) -> "LazyTensor":
        tensor: LazyTensor = _compat.without_storage(cls, shape, dtype, device)
        tensor.made = cache(lambda: make().contiguous())
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        if op in _PUT_OFF and kwargs.get("memory_format") in (None, torch.preserve_format):
            tensor, made = args[0], args[0].made
            dtype, device = (
                kwargs.get("dtype") or tensor.dtype,
                kwargs.get("device") or tensor.device,
            )
            return cls(tensor.shape, dtype, device, lambda: op(made(), **kwargs))
        args, kwargs = pytree.tree_map_only(cls, lambda tensor: tensor.made(), (args, kwargs))
        return op(*args, **kwargs)

    def __repr__(self, **_: Any) -> str:
        return f"<{self.dtype} tensor of shape {[*self.shape]}, made when it is read>"


def _on_values(name: str) -> Callable[..., Any]:
    return lambda tensor, *args, **kwargs: getattr(tensor.made(), name)(*args, **kwargs)


# These reach a tensor's data without an op.
for _name in (
    "tolist",
    "numpy",
    "data_ptr",
    "__array__",
    "__dlpack__",
    "__reduce_ex__",
    "__deepcopy__",
):
    setattr(LazyTensor, _name, _on_values(_name))
