"""Sum up the ATen ops behind a piece of PyTorch code, on real or fake tensors.

A dispatch mode sees each op. Weak references to the storages that the ops make tell which are
still alive, and so what the code holds at each moment.
"""

from typing import Any

from torch.multiprocessing.reductions import StorageWeakRef

from linearize.adapters.torch import _compat, ops
from linearize.adapters.torch._compat import TorchDispatchMode
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.memory.sizes import allocation, storage_key


class OpCounter(TorchDispatchMode):
    """Sums up the ops run inside it. `peak` is the most bytes that they held at once."""

    supports_higher_order_operators = True

    def __init__(self, kernels: Kernels) -> None:
        super().__init__()
        self._kernels = kernels
        self.ops: list[Any] = []
        self.writes: list[StorageWeakRef] = []
        self.effect = ""
        self.cost = self.peak = 0
        self._live: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if not isinstance(op, _compat.OpOverload):  # such as `cond`, with graphs of its own
            self.effect = "barrier"
            return result
        if not (results := ops.tensors_in(result)) and op.namespace == "prim":
            return result
        arguments = ops.named(op, args, kwargs)
        self.ops.append(op)
        self.writes += map(storage_key, ops.written(op, arguments))
        if self.effect != "barrier":
            self.effect = ops.effect(op, arguments) or self.effect
        self.cost += ops.cost(op, args, kwargs, result)
        old = set(map(storage_key, ops.tensors_in(arguments)))
        self._live = {key: size for key, size in self._live.items() if not key.expired()}
        for tensor in results:
            if (key := storage_key(tensor)) not in old:
                self._live[key] = allocation(tensor)
        workspace = self._kernels.correct(op, args, kwargs, result).workspace
        self.peak = max(self.peak, sum(self._live.values()) + workspace)
        return result
