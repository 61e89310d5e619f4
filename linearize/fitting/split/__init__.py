"""Splitting: cut ops into parts, so that the tensors between them are never whole.

The graph's `axes` say how each op can be cut. `regions` finds the ops that can be cut together,
`ranges` and `parts` rewrite them, `trials` prices a cut, `choice` picks the cuts for one target
peak, and `targets` picks that target. `recomputed` first adds the copies that cuts cannot replace.
`Lowering` describes the runtime. The method follows patch-based inference (MCUNetV2), fused
depthwise tiling and AutoChunk, with no pattern for any op.
"""

from linearize.fitting.split.lowering import Lowering, Padding
from linearize.fitting.split.recomputed import split_recomputed
from linearize.fitting.split.splitter import can_be_cut, split_ops
from linearize.fitting.split.steps import Role, Step, Value
from linearize.fitting.split.translation import Box, cuts_of

__all__ = [
    "Box",
    "Lowering",
    "Padding",
    "Role",
    "Step",
    "Value",
    "can_be_cut",
    "cuts_of",
    "split_ops",
    "split_recomputed",
]
