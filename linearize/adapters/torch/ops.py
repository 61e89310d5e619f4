"""What one ATen op does besides giving its results: its writes, its effect and its cost.

An op's schema and tags declare these. The tables here add what they leave out or overstate.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch.utils.flop_counter import flop_registry

from linearize.adapters.torch._compat import OpOverload, pytree, schema, upper
from linearize.adapters.torch.program import nodes_in

aten = torch.ops.aten

# These update the running statistics in training, and most of their schemas do not say so.
BATCH_NORMS = (aten.native_batch_norm, aten.cudnn_batch_norm, aten.miopen_batch_norm)
STATISTICS = ("running_mean", "running_var")
_HIDDEN_WRITERS = (aten.batch_norm_update_stats, aten.batch_norm_gather_stats_with_counts)

# PyTorch's counter has no formula for these, and its formulas need only the leading arguments.
_COUNTED_AS = {
    aten._scaled_dot_product_flash_attention_for_cpu: aten._scaled_dot_product_flash_attention,
    aten._scaled_dot_product_flash_attention_for_cpu_backward: (
        aten._scaled_dot_product_flash_attention_backward
    ),
}

# An op that does little arithmetic waits for memory. In the time that it moves one element, a
# matrix product does about this many FLOPs.
FLOPS_PER_ELEMENT = 8

NO_REDUCTION, MEAN, SUM = range(3)  # a loss's `reduction`
_UNDECLARED_VIEWS = (aten._unsafe_view, aten.unsafe_split, aten.unsafe_split_with_sizes)


def is_view(op: Any) -> bool:
    return op.is_view or op.overloadpacket in _UNDECLARED_VIEWS


def wide(dtype: torch.dtype) -> torch.dtype:
    """Return the type in which to add up many numbers of this one."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Return the tensors in a nest of lists, tuples and dicts."""
    if isinstance(value, torch.Tensor):
        return [value]
    return [leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def named(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments that were passed, by their names in the op's schema."""
    return {a.name: value for a, value in zip(schema(op).arguments, args, strict=False)} | {
        **kwargs
    }


def written(op: Any, arguments: Mapping[str, Any]) -> list[torch.Tensor]:
    """Return the arguments that the op changes."""
    names = _written_names(op, arguments)
    return tensors_in([arguments.get(name) for name in names]) if names else []


def written_places(node: fx.Node) -> list[int]:
    """Return the places of the nodes that a traced op changes, among those in its arguments."""
    if not isinstance(node.target, OpOverload):
        return []
    arguments = named(node.target, node.args, node.kwargs)
    names = _written_names(node.target, arguments)
    owners = [name for name, value in arguments.items() for _ in nodes_in([value])] if names else []
    return [at for at, name in enumerate(owners) if name in names]


@functools.cache
def out_variant(op: Any) -> Any:
    """Return the overload with which an elementwise op writes into a tensor, and that keyword.

    One that PyTorch has generated would compute a temporary and copy it.
    """
    if torch.Tag.pointwise not in getattr(op, "tags", ()) or len(schema(op).returns) != 1:
        return None
    own = [(a.name, str(a.type)) for a in schema(op).arguments]
    for name in op.overloadpacket.overloads():
        *rest, last = schema(variant := getattr(op.overloadpacket, name)).arguments
        if last.is_out and [(a.name, str(a.type)) for a in rest] == own:
            return None if torch.Tag.generated in variant.tags else (variant, last.name)
    return None


@functools.cache
def functional_variant(op: Any) -> tuple[Any, str | None]:
    """Undo `out_variant`: return the overload that makes a new tensor, and the keyword to drop."""
    packet = getattr(op, "overloadpacket", None)
    for name in packet.overloads() if packet else ():
        variant = out_variant(plain := getattr(packet, name))
        if variant and variant[0] is op:
            return plain, variant[1]
    return op, None


def _written_names(op: Any, arguments: Mapping[str, Any]) -> list[str]:
    names = [a.name for a in schema(op).arguments if a.alias_info and a.alias_info.is_write]
    packet = op.overloadpacket
    if packet in _HIDDEN_WRITERS or (packet in BATCH_NORMS and arguments["training"]):
        names += STATISTICS
    return names


def _is_random(op: Any, arguments: Mapping[str, Any]) -> bool:
    """Tell whether the op draws from a generator. Attention is tagged so even without dropout."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    dropout = next((a for a in schema(op).arguments if a.name == "dropout_p"), None)
    return dropout is None or arguments.get("dropout_p", dropout.default_value) != 0


def effect(op: Any, arguments: Mapping[str, Any]) -> str:
    """Return the op's effect in the graph. Another library's op may do more than it declares."""
    if op.namespace not in ("aten", "prims", "prim"):
        return "ordered"
    return "random" if _is_random(op, arguments) else ""


def cost(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any) -> int:
    """Estimate the op's time, in FLOPs: its arithmetic, or else the elements that it moves."""
    if formula := flop_registry.get(_COUNTED_AS.get(op.overloadpacket, op.overloadpacket)):
        return upper(formula(*args, **kwargs, out_val=result))
    if op.is_view:
        return 0
    return FLOPS_PER_ELEMENT * sum(upper(t.numel()) for t in tensors_in((args, result)))


def indexed(result: Any, index: tuple[int, ...] = ()) -> dict[tuple[int, ...], torch.Tensor]:
    """Return the tensors in an op's result, each by its index."""
    if isinstance(result, list | tuple):
        nested = (indexed(item, (*index, at)) for at, item in enumerate(result))
        return {key: tensor for inside in nested for key, tensor in inside.items()}
    return {index: result} if isinstance(result, torch.Tensor) else {}
