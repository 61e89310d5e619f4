"""Write down the ATen ops that PyTorch code runs, as a `Program`, without running them.

The code gets the user's own parameters, so ties, hooks and closures work as they do in eager
mode. Each op is handed fake twins of them, so none is read or changed.
"""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from linearize.adapters.torch import effects, generators
from linearize.adapters.torch.effects import allocation, storage_size
from linearize.adapters.torch.guards import Guards
from linearize.adapters.torch.layouts import Layouts
from linearize.adapters.torch.meter import storage_key
from linearize.adapters.torch.probes import for_real
from linearize.adapters.torch.program import Facts, Program, Storage
from linearize.adapters.torch.scratch import Scratch
from linearize.errors import LinearizeError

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
# These change a tensor's shape in place. Recorded as views, they leave earlier uses alone.
_RESHAPES = {aten.squeeze_: aten.squeeze, aten.unsqueeze_: aten.unsqueeze, aten.t_: aten.t}
_RESHAPES |= {aten.transpose_: aten.transpose, aten.as_strided_: aten.as_strided}
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)
_PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor)
OWN_KERNEL = (
    "it takes the address of a tensor's data, as a kernel launched by hand does, and a recording "
    "would leave that kernel out; register it with torch.library.custom_op"
)


class TraceError(LinearizeError):
    """The code does something that a recorded step would not repeat."""


def filled(shape: Any, stride: Any, dtype: Any, device: Any, value: Any) -> torch.Tensor:
    """Return a new tensor, left uninitialised if `value` is None."""
    tensor = torch.empty_strided(shape, stride, dtype=dtype, device=device)
    return tensor if value is None else tensor.fill_(value)


class Recorder(TorchDispatchMode):
    """Enter it inside a fake mode. `outside` lists the tensors met that no recorded op has made.

    With `dry`, the model itself is fake and the program will never run.
    """

    def __init__(self, dry: bool, layouts: Layouts, scratch: Scratch) -> None:
        super().__init__()
        self.graph = fx.Graph()
        self.facts: Program = {}
        self.outside: dict[fx.Node, torch.Tensor] = {}
        self._dry, self._layouts, self._scratch = dry, layouts, scratch
        self._nodes: dict[int, tuple[fx.Node, torch.Tensor]] = {}  # the tensor keeps its id taken
        self._storages: dict[Any, Storage] = {}
        self.guards = Guards(self.facts)
        self._generators = generators.devices()
        self._advance_generators()

    def placeholder(self, name: str, *results: Storage) -> fx.Node:
        node = self.graph.placeholder(f"{name}_{len(self.facts)}")
        self.facts[node] = Facts(results)
        return node

    def call(self, target: Any, args: Sequence[Any], facts: Facts, **kwargs: Any) -> fx.Node:
        node = self.graph.call_function(target, tuple(args), kwargs)
        self.facts[node] = facts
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
            self.bind(tensor, node := self.placeholder("state", storage))
            self.outside[node] = tensor
        return self._nodes[id(tensor)][0]

    def values(self) -> dict[fx.Node, torch.Tensor]:
        """Return a tensor that each node stands for."""
        return dict(reversed(self._nodes.values()))

    def storage_of(self, tensor: torch.Tensor) -> Storage:
        return self.facts[self.node_of(tensor)].results[0]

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
            raise TraceError(f"it calls the collective {op}; a step runs in one process")
        refs, keyword_refs = tree_map_only(torch.Tensor, self.node_of, (args, kwargs))
        if op is aten.lift_fresh.default:  # a literal: each run needs its own, to write to
            result, op = op(*args), aten.clone.default
            self._add(op, refs, {}, result, Facts())
            return result
        reads_value = op is aten._local_scalar_dense.default and args[0].dtype == torch.bool
        if reads_value and self.has_value(args[0]):
            return self.guards.decide(refs[0])
        twins, keyword_twins = tree_map_only(torch.Tensor, self._twin, (args, kwargs))
        arguments = effects.named(op, args, kwargs)
        changed = effects.written(op, arguments)
        shapes = [tensor.shape for tensor in changed]
        result = self._layouts.result(op, twins, keyword_twins)
        packet, results = op.overloadpacket, effects.tensors_in(result)
        if any(tensor.layout != torch.strided or tensor.is_nested for tensor in results):
            raise TraceError(f"{op} makes a sparse or nested tensor; use dense ones")
        if packet in (aten.detach, aten.detach_, aten.alias):
            self.bind(result, refs[0])
        elif packet in _RESHAPES and twins[0] is args[0]:
            self._add_view(_RESHAPES[packet], refs, keyword_refs, result)
        elif torch.Tag.inplace_view in op.tags or shapes != [t.shape for t in changed]:
            raise TraceError(f"{op} resizes a tensor in place; make a new tensor instead")
        elif op.is_view or packet in _UNDECLARED_VIEWS:
            if packet is aten.as_strided and arguments.get("storage_offset") is not None:
                self._check_offset(args[0])
            self._add_view(op, refs, keyword_refs, result)
        elif packet in _FILLS and not kwargs.get("pin_memory"):
            layout = tuple(result.shape), result.stride(), result.dtype, result.device
            self._add(filled, (*layout, _FILLS[packet]), {}, result, Facts(cost=result.numel()))
        elif results or result is None:  # else a number, which the shapes or a literal fix
            random = effects.is_random(op, arguments)
            if random:
                self._draw(op, arguments)
            elif not op._schema.is_mutable:
                result = self._layouts.corrected(op, twins, keyword_twins, result)
                results = effects.tensors_in(result)
            facts = Facts(
                writes=tuple(dict.fromkeys(map(self.storage_of, changed))),
                ordered=random or effects.is_foreign(op) or not (results or changed),
                cost=effects.cost(op, args, kwargs, result),
                workspace=self._scratch.of(op, twins, keyword_twins, results),
            )
            if packet is aten.native_batch_norm_backward and arguments["train"]:
                refs = (*refs[:3], None, None, *refs[5:])  # unused, and would pin the order
            if packet is aten.cudnn_batch_norm_backward:
                refs = (*refs[:3], None, None, *refs[5:])
            node = self._add(op, refs, keyword_refs, result, facts, [*map(self._twin, changed)])
            if random:
                node.meta["draws_on"] = results[0].device
        return result

    def _add(
        self,
        target: Any,
        refs: Any,
        keyword_refs: Any,
        result: Any,
        facts: Facts,
        changed: Sequence[torch.Tensor] = (),
    ) -> fx.Node:
        """Record an op. What it changed in place keeps its node; other results are new."""
        new = [t for t in effects.tensors_in(result) if not any(t is old for old in changed)]
        storages = {id(tensor): Storage(allocation(tensor)) for tensor in new}
        facts = Facts(**{**vars(facts), "results": tuple(storages.values())})
        node = self.call(target, refs, facts, **keyword_refs)
        self.guards.note(node, new)
        self._bind_results(node, result, storages)
        return node

    def _add_view(self, op: Any, refs: Any, keyword_refs: Any, result: Any) -> None:
        base = self.facts[refs[0]].results
        node = self.call(op, refs, Facts(base), **keyword_refs)
        self.guards.note(node, effects.tensors_in(result))
        self._bind_results(node, result, {id(t): base[0] for t in effects.tensors_in(result)})

    def _bind_results(self, node: fx.Node, result: Any, storages: dict[int, Storage]) -> None:
        if id(result) in storages:
            self.bind(result, node)
        elif isinstance(result, list | tuple):
            for at, item in enumerate(result):
                inside = [storages[id(t)] for t in effects.tensors_in(item) if id(t) in storages]
                if inside:
                    pick = self.call(operator.getitem, (node, at), Facts(tuple(inside)))
                    self.guards.note(pick, effects.tensors_in(item))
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


class NoPeeking(TorchFunctionMode):
    """Refuses the calls that reach a real tensor's data without an op that could be recorded."""

    _READERS = (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__)
    _POINTERS = ("data_ptr", "const_data_ptr", "__dlpack__")
    _RECURRENT = (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in self._READERS and getattr(args[0], "constant", None) is None:
            raise TraceError(
                f"it reads a tensor's values into Python with {func.__name__}(); use tensor ops"
            )
        if getattr(func, "__name__", None) in self._POINTERS:
            raise TraceError(OWN_KERNEL)
        if func in (torch.Tensor.backward, torch.autograd.backward):
            raise TraceError("it calls backward(), which the step does itself; return the loss")
        if func == torch.Tensor.data.__set__:
            raise TraceError("it assigns to a tensor's .data; use .data.copy_(...) instead")
        if func is torch.autograd.grad:  # stay on, to see the user's own backward functions
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        if func in self._RECURRENT:
            # cuDNN's version compares the addresses of weights, and keeps a generator of its own.
            enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
            try:
                return func(*args, **kwargs)
            finally:
                torch.backends.cudnn.enabled = enabled
        return func(*args, **kwargs)
