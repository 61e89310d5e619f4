"""Trace the ATen ops that PyTorch code runs into a `Program`, without running them.

A dispatch mode sees every op, those of the backward pass included. The code gets the user's own
parameters, so ties, hooks and closures work as they do in eager mode. Each op is handed fake twins
of them, so none is read or changed.
"""

import dataclasses
import operator
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import generators, ops
from linearize.adapters.torch._compat import FakeTensor, TorchDispatchMode, for_real, pytree, upper
from linearize.adapters.torch.capture.decompositions import Decompositions
from linearize.adapters.torch.capture.guards import Guards
from linearize.adapters.torch.capture.places import Places
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.memory.sizes import allocation, rounded, storage_key, storage_size
from linearize.adapters.torch.program import NodeInfo, Place, Program, Storage
from linearize.adapters.torch.specs import TensorSpec, filled

aten = torch.ops.aten

# These read only the shape of their argument, which need not be kept alive for them.
_FILLS = {
    aten.empty_like: None,
    aten.new_empty: None,
    aten.new_empty_strided: None,
    aten._efficientzerotensor: 0,  # has no storage, which few kernels expect
    aten.zeros_like: 0,
    aten.new_zeros: 0,
    aten.ones_like: 1,
    aten.new_ones: 1,
}
# These change a tensor's shape in place. Traced as views, they leave earlier uses alone.
_RESHAPES = {aten.squeeze_: aten.squeeze, aten.unsqueeze_: aten.unsqueeze, aten.t_: aten.t}
_RESHAPES |= {aten.transpose_: aten.transpose, aten.as_strided_: aten.as_strided}
_PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor)


class Tracer(TorchDispatchMode):
    """Enter it inside a fake mode. `outside` lists the tensors met that no traced op has made.

    With `dry`, the model itself is fake and the program will never run.
    """

    def __init__(
        self, dry: bool, kernels: Kernels, places: Places, decompositions: Decompositions
    ) -> None:
        super().__init__()
        self._places, self._decompositions = places, decompositions
        self.graph = fx.Graph()
        self.program: Program = {}
        self.outside: dict[fx.Node, torch.Tensor] = {}
        self._dry, self._kernels = dry, kernels
        self._nodes: dict[int, tuple[fx.Node, torch.Tensor]] = {}  # the tensor keeps its id taken
        self._storages: dict[Any, Storage] = {}
        self.guards = Guards(self.program)
        self._generators = generators.devices()
        self._advance_generators()

    def placeholder(
        self, name: str, *results: Storage, like: torch.Tensor | None = None
    ) -> fx.Node:
        """Add an argument to the program, which stands for the tensor `like` if there is one."""
        node = self.graph.placeholder(f"{name}_{len(self.program)}")
        self.program[node] = NodeInfo(results, specs=_specs(like))
        if like is not None:
            self.bind(like, node)
        return node

    @property
    def handle(self) -> fx.Node:
        """The program's first argument, through which it calls back."""
        return next(iter(self.program))

    def reserve(self, tensors: Sequence[torch.Tensor], more: int = 0) -> None:
        """Count tensors like these, and `more` bytes, for as long as the handle is used."""
        size = sum(rounded(upper(t.numel()) * t.element_size(), t.device) for t in tensors)
        self.program[self.handle] = NodeInfo((Storage(size + more),))

    def call(self, target: Any, args: Sequence[Any], info: NodeInfo, **kwargs: Any) -> fx.Node:
        node = self.graph.call_function(target)
        node.args, node.kwargs = (
            tuple(args),
            kwargs,
        )  # given at once, a symbolic size brings a warning
        if info.place == Place():
            info = dataclasses.replace(info, place=self._places.current())
        self.program[node] = info
        return node

    def add(
        self,
        target: Any,
        refs: Any,
        keyword_refs: Any,
        result: Any,
        info: NodeInfo,
        changed: Sequence[torch.Tensor] = (),
    ) -> fx.Node:
        """Trace a call. What it changed in place keeps its node; other results are new."""
        found = ops.indexed(result).items()
        new = {index: t for index, t in found if not any(t is old for old in changed)}
        storages = {id(tensor): Storage(allocation(tensor)) for tensor in new.values()}
        specs = {index: TensorSpec.of(tensor) for index, tensor in new.items()}
        info = dataclasses.replace(info, results=tuple(storages.values()), specs=specs)
        node = self.call(target, refs, info, **keyword_refs)
        self.guards.note(node, [*new.values()])
        self._bind_results(node, result, storages)
        return node

    def bind(self, tensor: torch.Tensor, node: fx.Node) -> None:
        self._nodes[id(tensor)] = node, tensor

    def node_of(self, tensor: torch.Tensor) -> fx.Node:
        """Return the node that stands for a tensor; one from outside gets a placeholder."""
        if id(tensor) not in self._nodes:
            self._check_outside(tensor)
            storage = self._storages.setdefault(
                storage_key(tensor), Storage(storage_size(tensor), held=True)
            )
            name = self._places.names.get(id(tensor), "state")
            self.outside[self.placeholder(name, storage, like=tensor)] = tensor
        return self._nodes[id(tensor)][0]

    def storage_of(self, tensor: torch.Tensor) -> Storage:
        return self.program[self.node_of(tensor)].results[0]

    def has_value(self, tensor: torch.Tensor) -> bool:
        """Tell whether a guard can give the value of a tensor."""
        return id(tensor) in self._nodes and self.guards.can_compute(self.node_of(tensor))

    def check_rng(self) -> None:
        """Fake ops draw nothing, so the generator has moved only if the code has set it."""
        if self._rng_state() != self._rng:
            raise TraceError(
                "it sets the state of the random generator, as torch.manual_seed and "
                "torch.utils.checkpoint do; remove that, and pass budget= to recompute"
            )

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        if "c10d" in op.namespace:
            raise TraceError(f"it calls the collective {op}; a trace runs in one process")
        if (result := self._decomposed(op, args, kwargs)) is not NotImplemented:
            return result
        refs, keyword_refs = pytree.tree_map_only(torch.Tensor, self.node_of, (args, kwargs))
        if op is aten.lift_fresh.default:  # a literal: each run needs its own, to write to
            result, op = op(*args), aten.clone.default
            self.add(op, refs, {}, result, NodeInfo())
            return result
        reads_value = op is aten._local_scalar_dense.default and args[0].dtype == torch.bool
        if reads_value and self.has_value(args[0]):
            return self.guards.decide(refs[0])
        twins, keyword_twins = pytree.tree_map_only(torch.Tensor, self._twin, (args, kwargs))
        arguments = ops.named(op, args, kwargs)
        changed = ops.written(op, arguments)
        shapes = [tensor.shape for tensor in changed]
        result = self._kernels.fake_result(op, twins, keyword_twins)
        packet, results = op.overloadpacket, ops.tensors_in(result)
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in results):
            raise TraceError(f"{op} makes a sparse or nested tensor; use dense ones")
        if packet in (aten.detach, aten.detach_, aten.alias) or _is_whole_slice(op, args):
            self.bind(result, refs[0])
        elif packet in _RESHAPES and twins[0] is args[0]:
            self._add_view(_RESHAPES[packet], refs, keyword_refs, result)
        elif torch.Tag.inplace_view in op.tags or shapes != [t.shape for t in changed]:
            raise TraceError(f"{op} resizes a tensor in place; make a new tensor instead")
        elif ops.is_view(op) and torch.is_tensor(args[0]):
            # The test is for `to`, which the backward pass of `sgn` applies to plain numbers.
            if packet is aten.as_strided and arguments.get("storage_offset") is not None:
                self._check_offset(args[0])
            self._add_view(op, refs, keyword_refs, result)
        elif packet in _FILLS and not kwargs.get("pin_memory"):
            layout = tuple(result.shape), result.stride(), result.dtype, result.device
            info = NodeInfo(cost=upper(result.numel()))
            self.add(filled, (*layout, _FILLS[packet]), {}, result, info)
        elif results or result is None:  # else a number, which the shapes or a literal fix
            if (effect := ops.effect(op, arguments)) == "random":
                self._draw(op, arguments)
            if len(set(map(id, results))) < len(results):  # an LSTM's two bias gradients, if fake
                result = pytree.tree_map_only(torch.Tensor, torch.empty_like, result)
            result, workspace, put_off = self._kernels.correct(op, twins, keyword_twins, result)
            info = NodeInfo(
                writes=tuple(dict.fromkeys(map(self.storage_of, changed))),
                effect=effect or ("" if results or changed else "ordered"),  # such as an assert
                cost=ops.cost(op, args, kwargs, result),
                workspace=workspace,
                probe=put_off,
            )
            is_norm = packet is aten.native_batch_norm_backward and arguments["train"]
            if is_norm or packet is aten.cudnn_batch_norm_backward:
                # It ignores the running statistics, and reading them would fix its place.
                refs = (*refs[:3], None, None, *refs[5:])
            self.add(op, refs, keyword_refs, result, info, [*map(self._twin, changed)])
        return result

    def _decomposed(self, op: Any, args: Any, kwargs: Any) -> Any:
        """Trace an op's decomposition, within which that op is traced as it is."""
        if (decomposition := self._decompositions.pop(op, None)) is None:
            return NotImplemented
        try:
            with self:
                return decomposition(op, *args, **kwargs)
        finally:
            self._decompositions[op] = decomposition

    def _add_view(self, op: Any, refs: Any, keyword_refs: Any, result: Any) -> None:
        base = self.program[refs[0]].results
        node = self.call(op, refs, NodeInfo(base, specs=_specs(result)), **keyword_refs)
        self.guards.note(node, ops.tensors_in(result))
        self._bind_results(node, result, {id(t): base[0] for t in ops.tensors_in(result)})

    def _bind_results(self, node: fx.Node, result: Any, storages: dict[int, Storage]) -> None:
        if id(result) in storages:
            self.bind(result, node)
        elif isinstance(result, list | tuple):
            for at, item in enumerate(result):
                inside = [storages[id(t)] for t in ops.tensors_in(item) if id(t) in storages]
                if inside:
                    info = NodeInfo(tuple(inside), specs=_specs(item))
                    pick = self.call(operator.getitem, (node, at), info)
                    self.guards.note(pick, ops.tensors_in(item))
                    self._bind_results(pick, item, storages)

    def _twin(self, tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, FakeTensor):
            return tensor
        key = -id(tensor)
        if key not in self._nodes:
            twin = torch.empty_strided(
                tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
            )
            if offset := tensor.storage_offset():  # autograd builds views from it
                whole = twin.new_empty(storage_size(tensor) // tensor.element_size())
                twin = whole.as_strided(tensor.shape, tensor.stride(), offset)
            self._nodes[key] = self.node_of(tensor), twin
            self.bind(twin, self.node_of(tensor))
        return self._nodes[key][1]

    def _check_outside(self, tensor: torch.Tensor) -> None:
        if type(tensor) not in _PLAIN or tensor.layout != torch.strided or tensor.is_quantized:
            what = type(tensor).__name__ if type(tensor) not in _PLAIN else "sparse or quantized"
            raise TraceError(f"it uses a {what} tensor; only plain, dense tensors can be traced")
        if isinstance(tensor, FakeTensor) and not self._dry:
            raise TraceError(
                "it reads a tensor that an earlier call left in a Python attribute; keep state "
                "in a buffer of fixed shape or pass it as an input, and fill a cache by running "
                "the model once beforehand"
            )
        if tensor.grad_fn is not None:
            raise TraceError(
                "it reads a tensor with autograd history from outside the step; detach that "
                "tensor, or compute it inside loss_fn"
            )

    def _check_offset(self, tensor: torch.Tensor) -> None:
        storage = self.storage_of(tensor)
        if storage.held and storage.group is not storage:
            raise TraceError(
                "it calls as_strided with an offset on an input, whose own offset differs from "
                "batch to batch; clone the input first"
            )

    def _draw(self, op: Any, arguments: dict[str, Any]) -> None:
        if arguments.get("generator") is not None:
            raise TraceError(f"{op} is given its own generator; use PyTorch's default one")
        self.check_rng()
        self._advance_generators()

    def _advance_generators(self) -> None:
        """Draw once from each, so that a return to a seed or to an earlier state shows."""
        with for_real():
            for device in self._generators:
                if device.type == "cpu" or device.index == torch.accelerator.current_device_index():
                    torch.empty((), device=device).uniform_()
        self._rng = self._rng_state()

    def _rng_state(self) -> list[bytes]:
        with for_real():
            return [generators.rng_state(device).numpy().tobytes() for device in self._generators]


def _specs(result: Any) -> dict[tuple[int, ...], TensorSpec]:
    return {index: TensorSpec.of(tensor) for index, tensor in ops.indexed(result).items()}


def _is_whole_slice(op: Any, args: Sequence[Any]) -> bool:
    """Indexing skips a `:` only if it knows the length, so two traces could differ in these."""
    return op is aten.slice.Tensor and [*map(repr, args[2:])] == ["0", str(sys.maxsize)]
