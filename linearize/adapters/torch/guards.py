"""Follow the branch that eager mode takes on a mask or on labels, and check it at each call.

Code often skips work when a mask allows it: transformers builds no dense attention mask for a
batch without padding. A recording can take such a branch if the condition comes from the inputs
alone, by pure ops with integer or boolean results. Those ops are run on the real inputs, and
become a guard: the recording holds for any inputs that give the same answer.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx

from linearize.adapters.torch.probes import for_real
from linearize.adapters.torch.program import Program, Storage


class Guards:
    """The conditions that one recording has read. `inputs` maps placeholders to real tensors."""

    def __init__(self, program: Program) -> None:
        self.inputs: dict[fx.Node, torch.Tensor] = {}
        self._program = program
        self._computable: set[fx.Node] = set()
        self._written: set[Storage] = set()
        self._checks: list[tuple[Callable[..., Any], bool]] = []

    def note(self, node: fx.Node, results: Sequence[torch.Tensor]) -> None:
        """Take note of an op that has just been recorded."""
        facts = self._program[node]
        self._written.update(storage.group for storage in facts.writes)
        if (
            not (facts.writes or facts.ordered)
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
        graph, copies = fx.Graph(), {}
        for node in self._program:
            if node in needed or node in self.inputs:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output(copies[condition])
        check = fx.GraphModule({}, graph).forward
        with for_real():
            self._checks.append((check, bool(check(*self.inputs.values()))))
        return self._checks[-1][1]

    def hold(self, inputs: Sequence[torch.Tensor]) -> bool:
        """Check in order, since a later condition may be defined only if the earlier ones hold."""
        return all(bool(check(*inputs)) == answer for check, answer in self._checks)


@contextlib.contextmanager
def passing_for_real(has_value: Callable[[torch.Tensor], bool]) -> Iterator[None]:
    """Have transformers treat a fake tensor as real if a guard can give its value."""
    module = sys.modules.get("transformers.utils.import_utils")
    if (is_fake := getattr(module, "is_fake_tensor", None)) is None:
        yield
        return
    with mock.patch.object(module, "is_fake_tensor", lambda x: is_fake(x) and not has_value(x)):
        yield
