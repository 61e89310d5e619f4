"""Follow the branch that eager mode takes on a mask or on labels, and check it at each call.

Code often skips work when a mask allows it: transformers builds no dense attention mask for a
batch without padding. A trace can take such a branch if the condition comes from the inputs
alone, by pure ops with integer or boolean results. Those ops are run on the real inputs, and
become a guard: the trace holds for any inputs that give the same answer.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import fx

from linearize.adapters.torch._compat import for_real
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.symbols import without_sym_ints
from linearize.adapters.torch.codegen import Line, function_of
from linearize.adapters.torch.lengths import SymbolSizes
from linearize.adapters.torch.program import Program, Storage, calls


class Guards:
    """The conditions that one trace has read. `inputs` maps placeholders to real tensors."""

    def __init__(self, program: Program) -> None:
        self.inputs: dict[fx.Node, torch.Tensor] = {}
        self.sizes = SymbolSizes()  # those of the real tensors
        self._program = program
        self._computable: set[fx.Node] = set()
        self._written: set[Storage] = set()
        self._checks: list[tuple[Callable[..., Any], bool]] = []

    def note(self, node: fx.Node, results: Sequence[torch.Tensor]) -> None:
        """Take note of an op that has just been traced."""
        info = self._program[node]
        self._written.update(storage.group for storage in info.writes)
        if (
            not (info.writes or info.effect)
            and not any(t.is_floating_point() or t.is_complex() for t in results)
            and all(map(self.can_compute, node.all_input_nodes))
        ):
            self._computable.add(node)

    def can_compute(self, node: fx.Node) -> bool:
        known = node in self._computable or node in self.inputs
        return known and not any(s.group in self._written for s in self._program[node].results)

    def decide(self, condition: fx.Node) -> bool:
        """Return the value of a condition for the example inputs, and keep a check of it."""
        needed = {condition}
        for node in reversed(self._program):
            if node in needed:
                needed.update(node.all_input_nodes)
        lines = [Line.of(node) for node in calls(self._program) if node in needed]
        lines = [Line(*line[:2], *without_sym_ints(line[2:])) for line in lines]
        check = function_of([*self.inputs], lines, condition)
        with for_real():
            self._checks.append((check, bool(check(self.sizes, *self.inputs.values()))))
        return self._checks[-1][1]

    def require_all_true(self) -> None:
        """Raise if a shortcut, such as that for a mask of ones, was not taken."""
        if not all(answer for _, answer in self._checks):
            raise TraceError("a trace with no conditions would serve more batches")

    def hold(self, inputs: Sequence[torch.Tensor], sizes: SymbolSizes) -> bool:
        """Check in order, since a later condition may be defined only if the earlier ones hold."""
        return all(bool(check(sizes, *inputs)) == answer for check, answer in self._checks)
