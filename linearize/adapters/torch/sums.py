"""Add up the gradients of a shared weight in place.

Eager autograd does so, but not while it is being recorded. For a tied embedding table, the
third copy would set the peak.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

import torch
from torch import fx

from linearize.adapters.torch.program import Facts, Program, Storage, reads
from linearize.adapters.torch.tasks import is_view

aten = torch.ops.aten


def sum_in_place(
    program: Program, grads: Iterable[fx.Node], values: Mapping[fx.Node, torch.Tensor]
) -> None:
    """Have each sum behind `grads` overwrite a term that nothing else reads."""
    sums, stack = set(), list(grads)
    while stack:
        node = stack.pop()
        plain = node.target is aten.add.Tensor and not node.kwargs
        if plain and len(node.all_input_nodes) == 2 and node not in sums:
            sums.add(node)
            stack += node.args
    readers = Counter(s for n in program if not is_view(program, n) for s in reads(program, n))
    merged: dict[Storage, Storage] = {}
    for node in [node for node in program if node in sums]:
        (total,) = program[node].results
        for term, other in (node.args, node.args[::-1]):
            (storage,) = program[term].results
            if (
                not storage.held
                and (readers[storage], storage.size) == (1, total.size)
                and storage not in program[other].results
                and _is_alike(values.get(term), values.get(node))
            ):
                merged[total] = merged.get(storage, storage)
                with node.graph.inserting_before(node):
                    write = node.graph.call_function(aten.add_.Tensor, (term, other))
                program[write] = Facts(writes=(storage,), cost=program[node].cost)
                # What was the sum is now a view of the term.
                node.target, node.args = aten.alias.default, (term,)
                program[node] = Facts((total,))
                break
    for node, facts in program.items():
        results, writes = (
            tuple(merged.get(s, s) for s in storages) for storages in (facts.results, facts.writes)
        )
        program[node] = dataclasses.replace(facts, results=results, writes=writes)


def _is_alike(a: torch.Tensor | None, b: torch.Tensor | None) -> bool:
    if a is None or b is None:
        return False
    return (a.shape, a.stride(), a.dtype) == (b.shape, b.stride(), b.dtype)
