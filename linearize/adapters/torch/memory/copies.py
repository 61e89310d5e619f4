"""Take out of a trace the copies that it need not hold.

PyTorch avoids some writes in place while it is being traced, such as the sum of two gradients.
`write_in_place` brings them back, so that a step holds no more than eager mode. And a model may
compute one value many times, as attention converts one mask in each layer; `share_values` keeps
one of those. Neither changes a result, and neither can raise the peak of the traced order.
"""

import dataclasses
from collections import Counter
from collections.abc import Mapping

import torch
from torch import fx

from linearize.adapters.torch.program import (
    NodeInfo,
    Program,
    Storage,
    calls,
    is_view,
    nodes_in,
    reads,
    spec_of,
)

aten = torch.ops.aten

# The ops that autograd and composite kernels run in place, unless they are being traced.
_IN_PLACE = {
    aten.add.Tensor: aten.add_.Tensor,
    aten.index_add.default: aten.index_add_.default,
    aten.index_put.default: aten.index_put_.default,
    aten.masked_fill.Scalar: aten.masked_fill_.Scalar,
    aten.scatter.src: aten.scatter_.src,
    aten.scatter_add.default: aten.scatter_add_.default,
}


def share_values(program: Program) -> None:
    """Replace a pure op by an earlier one with the same arguments, if that one is still held.

    This is value numbering. Storages that are ever written take no part, so equal numbers mean
    equal values at all times.
    """
    written = {storage.group for info in program.values() for storage in info.writes}
    place = {node: at for at, node in enumerate(program)}
    last_read = {storage: place[node] for node in program for storage in reads(program, node)}
    numbers = {node: node for node in program}  # the first node that has the same value
    first: dict[str, fx.Node] = {}
    holder: dict[fx.Node, fx.Node] = {}
    merged: dict[Storage, Storage] = {}
    for node in calls(program):
        info = program[node]
        touched = (*info.results, *reads(program, node))
        if info.effect or any(s.group in written for s in touched):
            continue
        key = repr((node.target, fx.map_arg((node.args, node.kwargs), numbers.__getitem__)))
        number = numbers[node] = first.setdefault(key, node)
        if len(info.results) == 1 and not is_view(program, node):
            earlier = holder.setdefault(number, node)
            (kept,), (own,) = program[earlier].results, info.results
            if earlier is node or last_read.get(kept, 0) < place[node]:
                holder[number] = node
            else:
                node.replace_all_uses_with(earlier)
                merged[own], last_read[kept] = kept, max(last_read[kept], last_read.get(own, 0))
    _merge(program, merged)


def write_in_place(program: Program) -> None:
    """Have each op in the table overwrite an argument that nothing else reads."""
    readers = Counter(s for n in program if not is_view(program, n) for s in reads(program, n))
    merged: dict[Storage, Storage] = {}
    for node in [node for node in program if node.target in _IN_PLACE]:
        (result,) = program[node].results
        commutes = node.target is aten.add.Tensor and not node.kwargs
        for first, *others in (node.args, node.args[::-1]) if commutes else (node.args,):
            if not isinstance(first, fx.Node) or not _is_alike(program, first, node):
                continue
            (storage,) = program[first].results
            rest = [s for arg in nodes_in(others) for s in program[arg].results]
            only_reader = readers[storage] == 1 and not storage.held and storage not in rest
            if only_reader and storage.size == result.size:
                merged[result] = merged.get(storage, storage)
                with node.graph.inserting_before(node):
                    target = _IN_PLACE[node.target]
                    write = node.graph.call_function(target, (first, *others), node.kwargs)
                info = program[node]
                program[write] = dataclasses.replace(info, results=(), writes=(storage,), specs={})
                # What was the result is now a view of the argument.
                node.target, node.args, node.kwargs = aten.alias.default, (first,), {}
                program[node] = NodeInfo((result,), specs=info.specs, place=info.place)
                break
    _merge(program, merged)


def _merge(program: Program, merged: Mapping[Storage, Storage]) -> None:
    for node, info in program.items():
        results, writes = (
            tuple(merged.get(s, s) for s in storages) for storages in (info.results, info.writes)
        )
        program[node] = dataclasses.replace(info, results=results, writes=writes)


def _is_alike(program: Program, first: fx.Node, second: fx.Node) -> bool:
    a, b = spec_of(program, first), spec_of(program, second)
    return a == b and a.lengths == b.lengths
