"""What one ATen op does besides giving its results: its writes, its effect and its cost.

An op's schema and tags declare these. The tables here add what they leave out or overstate.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from linearize.adapters.torch._compat import pytree, schema, upper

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
_FLOPS_PER_ELEMENT = 8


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
    names = [a.name for a in schema(op).arguments if a.alias_info and a.alias_info.is_write]
    packet = op.overloadpacket
    if packet in _HIDDEN_WRITERS or (packet in BATCH_NORMS and arguments["training"]):
        names += STATISTICS
    return tensors_in([arguments.get(name) for name in names]) if names else []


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
    return _FLOPS_PER_ELEMENT * sum(upper(t.numel()) for t in tensors_in((args, result)))
