"""Watch the ATen ops behind a piece of PyTorch code, on real or fake tensors."""

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from linearize.adapters.torch import effects
from linearize.adapters.torch.scratch import Scratch


def storage_key(tensor: torch.Tensor) -> StorageWeakRef:
    """Return what is equal for tensors that share a storage. It keeps no memory alive."""
    return StorageWeakRef(tensor.untyped_storage())


class Meter(TorchDispatchMode):
    """Sums up the ops run inside it. `peak` is the most bytes that they held at once."""

    supports_higher_order_operators = True

    def __init__(self, scratch: Scratch) -> None:
        super().__init__()
        self._scratch = scratch
        self.ops: list[Any] = []
        self.writes: list[StorageWeakRef] = []
        self.ordered = self.opaque = False
        self.cost = self.peak = 0
        self._live: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if not isinstance(op, torch._ops.OpOverload):  # such as `cond`, with graphs of its own
            self.opaque = True
            return result
        if not (results := effects.tensors_in(result)) and op.namespace == "prim":
            return result
        arguments = effects.named(op, args, kwargs)
        self.ops.append(op)
        self.writes += map(storage_key, effects.written(op, arguments))
        self.ordered |= effects.is_random(op, arguments) or effects.is_foreign(op)
        self.cost += effects.cost(op, args, kwargs, result)
        old = set(map(storage_key, effects.tensors_in(arguments)))
        self._live = {key: size for key, size in self._live.items() if not key.expired()}
        for tensor in results:
            if (key := storage_key(tensor)) not in old:
                self._live[key] = effects.allocation(tensor)
        scratch = self._scratch.of(op, args, kwargs, results)
        self.peak = max(self.peak, sum(self._live.values()) + scratch)
        return result
