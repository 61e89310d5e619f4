"""Turn any FX graph into a `Program`, by running its nodes on fake tensors.

A node may be a whole module or a composite op. The ATen ops behind it show what it writes and
whether it draws, which names and schemas often leave unsaid. A graph without shapes cannot run, so
there `guess` goes by names, and holds in place each node that might write.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch import _compat, ops
from linearize.adapters.torch._compat import FakeTensor, FakeTensorMode, pytree, upper
from linearize.adapters.torch.memory.counter import OpCounter
from linearize.adapters.torch.memory.kernels import Kernels
from linearize.adapters.torch.memory.sizes import allocation, storage_key, storage_size
from linearize.adapters.torch.program import NodeInfo, Program, Storage
from linearize.errors import GraphError

aten = torch.ops.aten

# `reshape`, `contiguous` and `to` run these, or give a view, as the argument's layout has it.
_COPIES = (aten.clone, aten._to_copy, aten._unsafe_view)
_NUMBERS = (int, float, torch.SymInt, torch.SymFloat, torch.SymBool, torch.dtype, torch.device)
_IN_PLACE = re.compile(
    r"^_|_($|\.)|(batch|instance)_norm|^setitem$|^i(add|sub|mul|\w+div|mod|pow|and|x?or|.shift)$"
)
_RANDOM = re.compile(r"rand|drop|bernoulli|normal$|nomial|poisson|rrelu|gumbel|attention", re.I)


def example_values(graph: fx.Graph) -> list[Any] | None:
    """Return values for the placeholders from what tracing left on them, if it left enough."""
    values = []
    for node in graph.find_nodes(op="placeholder"):
        if key := next((key for key in ("val", "example_value") if key in node.meta), None):
            values.append(node.meta[key])
        elif meta := node.meta.get("tensor_meta"):
            values.append(_tensor_from(meta))
        elif node.args or not node.users:
            values.append(node.args[0] if node.args else None)
        else:
            return None
    return values


def interpret(
    module: fx.GraphModule, values: Sequence[Any], kernels: Kernels, held: bool = True
) -> Program:
    """Return the program of `module` for these arguments; `held` if the caller keeps them."""
    interpreter = _Interpreter(module, kernels, held)
    with _compat.faking(interpreter.fakes), torch.no_grad(), _compat.no_autocast():
        interpreter.run(
            *pytree.tree_map(interpreter.fake, list(values)), enable_io_processing=False
        )
    return interpreter.program


def guess(module: fx.GraphModule) -> Program:
    """Without shapes: each node makes a tensor of size 1, and any that may write stays put."""
    program: Program = {}
    for node in module.graph.nodes:
        if not node.op.startswith("call_"):
            program[node] = NodeInfo((Storage(1, held=True),))
            continue
        callee = module.get_submodule(node.target) if node.op == "call_module" else node.target
        name = callee if isinstance(callee, str) else getattr(callee, "__name__", "")
        home = "torch" if isinstance(callee, str) else getattr(callee, "__module__", None) or ""
        writes = (
            not home.startswith(("torch", "_operator", "builtins", "math"))
            or _IN_PLACE.search(name)
            or getattr(callee, "inplace", False)
            or (node.kwargs.get("inplace") or "out" in node.kwargs)
            or (home == "torch.nn.functional" and any(arg is True for arg in node.args))
            or not node.users
        )
        draws: Any = _RANDOM.search(name)
        if node.op == "call_module":  # it may draw, or update statistics that it alone holds
            draws = callee.training and (_RANDOM.search(repr(callee)) or [*callee.buffers()])
        effect = "barrier" if writes else "ordered" if draws else ""
        program[node] = NodeInfo((Storage(1),), effect=effect, cost=1)
    return program


def _tensor_from(meta: Any) -> Any:
    if not hasattr(meta, "stride"):
        return None
    with FakeTensorMode():
        return torch.empty_strided(meta.shape, meta.stride, dtype=meta.dtype)


class _Interpreter(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, kernels: Kernels, held: bool) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.fakes = _compat.fake_mode_for_graphs()
        self.program: Program = {}
        self._kernels, self._held = kernels, held
        self._anyone = Storage(0)  # a caller may pass one tensor as two arguments
        self._storages: dict[Any, Storage] = {}
        self._twins: dict[Any, torch.Tensor] = {}

    def fake(self, value: Any) -> Any:
        """Return a twin with fixed sizes. Twins share a storage where the originals do."""
        if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
            return upper(value) if isinstance(value, torch.SymInt) else value.node.hint
        if not isinstance(value, torch.Tensor) or self.fakes.is_our_fake(value):
            return value
        own_dispatch = type(value).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if value.layout != torch.strided or (own_dispatch and not isinstance(value, FakeTensor)):
            raise GraphError("the graph takes a sparse tensor or a subclass; use dense tensors")
        key = storage_key(value), value.dtype
        if key not in self._twins:
            count = storage_size(value) // value.element_size()
            self._twins[key] = torch.empty(count, dtype=value.dtype, device=value.device)
        shape, stride = ([*map(upper, sizes)] for sizes in (value.shape, value.stride()))
        return self._twins[key].as_strided(shape, stride, upper(value.storage_offset()))

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, self.fake, super().get_attr(target, args, kwargs))

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        module = self.fetch_attr(target)
        return torch.func.functional_call(module, self._state_of(module), args, kwargs)

    def run_node(self, node: fx.Node) -> Any:
        if not node.op.startswith("call_"):
            result = super().run_node(node)
            if node.op == "placeholder":
                results = self._storages_of(result, held=self._held, like=self._anyone)
            else:
                results = self._storages_of(result, held=True)
            self.program[node] = NodeInfo(() if node.op == "output" else results)
            return result
        state = self._state_of(self.fetch_attr(node.target)) if node.op == "call_module" else {}
        own = self._storages_of(state, held=True)
        try:
            with OpCounter(self._kernels) as counter:
                result = super().run_node(node)
        except Exception as error:
            raise GraphError(
                f"node {node.name!r} cannot run on fake tensors ({type(error).__name__}: {error})"
            ) from error
        self.program[node] = self._info(node, result, counter, own)
        return result

    def _info(
        self, node: fx.Node, result: Any, counter: OpCounter, own: tuple[Storage, ...]
    ) -> NodeInfo:
        arguments = [s for arg in node.all_input_nodes for s in self.program[arg].results]
        old = {storage_key(tensor) for tensor in ops.tensors_in(result)} & self._storages.keys()
        copies = arguments and all(op.is_view or op.overloadpacket in _COPIES for op in counter.ops)
        certain = getattr(node.target, "overloadpacket", None) in _COPIES or node.target == "clone"
        writes = [self._storages[key] for key in counter.writes if key in self._storages]
        results = self._storages_of(result, like=arguments[0] if copies and not certain else None)
        made = set(results) - {self._storages[key] for key in old}
        # Such as a switch of grad mode or autocast, which changes what other nodes do.
        silent = not (results or writes or isinstance(node.target, _compat.OpOverload))
        silent = silent and not all(isinstance(x, _NUMBERS) for x in _items(result))
        return NodeInfo(
            results,
            tuple(dict.fromkeys(writes)),
            own,
            effect="barrier" if silent else counter.effect,
            cost=counter.cost,
            workspace=max(counter.peak - sum(storage.size for storage in made), 0),
        )

    def _state_of(self, module: torch.nn.Module) -> dict[str, torch.Tensor]:
        with _compat.for_real(), self.fakes:
            tensors = (*module.named_parameters(), *module.named_buffers())
            return {name: self.fake(tensor) for name, tensor in tensors}

    def _storages_of(
        self, value: Any, held: bool = False, like: Storage | None = None
    ) -> tuple[Storage, ...]:
        found = (
            self._storages.setdefault(storage_key(t), Storage(allocation(t), held=held, like=like))
            for t in ops.tensors_in(value)
        )
        return tuple(dict.fromkeys(found))


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]
