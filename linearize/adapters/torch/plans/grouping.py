"""Merge the calls that hand over one gradient each, into groups as large as the memory allows.

Each call of an optimizer costs the host far more than its kernels take on a GPU. Nothing but the
end of the step waits for such a call, so it can always be put off, at the price of its gradient.
"""

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx

from linearize.adapters.torch.program import NodeInfo, Program, calls

# By target, the most bytes of gradients in one group. A target takes a handle, and then lists.
_MOST_BYTES: dict[Callable[..., Any], float] = {}


def allow_groups(target: Callable[..., Any], most_bytes: float) -> None:
    _MOST_BYTES[target] = most_bytes


def grouped(program: Program, profile: Sequence[int], limit: int) -> Program:
    """Return the program, which takes `profile` as it is listed, with a peak within `limit`."""
    in_use = dict(zip(calls(program), profile, strict=True))
    new, group = Program(), list[fx.Node]()
    held = workspace = 0
    for node, info in program.items():
        merges, memory = node.target in _MOST_BYTES, in_use.get(node, 0)
        ends = node.op == "output" or info.effect == "barrier"
        # There must be room to run the group after this step too.
        if group and (
            ends or memory + held + workspace > limit or held > _MOST_BYTES[group[0].target]
        ):
            new |= _merged(program, group)
            group, held, workspace = [], 0, 0
        if merges:
            group.append(node)
            held += sum(storage.size for storage in info.writes if not storage.held)
            workspace += info.workspace
        else:
            new[node] = info
    return new


def _merged(program: Program, group: list[fx.Node]) -> Program:
    first, infos = group[0], [program[node] for node in group]
    if len(group) == 1:
        return {first: infos[0]}
    lists = (
        [x for items in each for x in items]
        for each in zip(*(n.args[1:] for n in group), strict=True)
    )
    node = fx.Graph().call_function(first.target, (first.args[0], *lists))
    info = NodeInfo(
        writes=tuple(dict.fromkeys(storage for info in infos for storage in info.writes)),
        cost=sum(info.cost for info in infos),
        workspace=sum(info.workspace for info in infos),
        place=infos[0].place,
    )
    node.name = first.name
    return {node: info}
