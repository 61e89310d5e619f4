"""What a traced loss did to Python's state, and how a step does the same without running it.

A replaced buffer becomes a copy into the old tensor, and an attribute that is set once is set by
the step. Any other change to the model would not be repeated, and is refused.
"""

from collections.abc import Iterable
from types import FunctionType

import torch

from linearize.adapters.torch import _compat, ops
from linearize.adapters.torch._compat import pytree
from linearize.adapters.torch.capture import refusals
from linearize.adapters.torch.capture.containers import COLLECTIONS, CONSTANTS, Change
from linearize.adapters.torch.capture.snapshot import SavedState


class Changes:
    """Sorts the changes since `snapshot` was made, given the tensors that the loss has `read`.

    Replaced buffers are put back at once, as the backward pass may read the old ones.
    """

    def __init__(self, snapshot: SavedState, read: Iterable[torch.Tensor]) -> None:
        self.all = list(snapshot.changes())
        self.rebound: list[Change] = []  # buffers that were replaced
        self.assignments: list[Change] = []  # attributes given a tensor that is never read
        self.settings: list[Change] = []  # the model's other attributes
        self.outside: list[Change] = []
        buffers = {id(vars(module)[_compat.BUFFERS]) for module in snapshot.modules.values()}
        read_ids = set(map(id, read))
        for change in self.all:
            holder = id(change.container.holder)
            if holder in buffers or (id(change.old) in read_ids and change.container.owned):
                refusals.check_rebinding(change)
                self.rebound.append(change)
                change.container.restore(change.key)
            elif _is_assignment(change):
                self.assignments.append(change)
            elif not change.container.owned:
                self.outside.append(change)
            elif _is_setting(change):
                self.settings.append(change)
            else:
                raise refusals.unsettled(change)

    def rebind(self) -> None:
        """`self.mean = ...` becomes a copy into the old tensor, once backward has read that."""
        with torch.no_grad():
            values = [change.new.clone() for change in self.rebound]  # one may be another's old
            for change, value in zip(self.rebound, values, strict=True):
                change.old.copy_(value)


def settle(settings: Iterable[Change]) -> None:
    """Set the attributes as the loss would have."""
    for change in settings:
        change.container.put(change.key, change.new)


def undo(snapshot: SavedState) -> None:
    """Put the model back as it was, and take fake tensors out of any other attribute."""
    for change in list(snapshot.changes()):
        if change.container.owned or _is_assignment(change):
            change.container.restore(change.key)


def _is_setting(change: Change) -> bool:
    """A plain value or a hook. Any other object might hide a fake tensor."""
    plain = (
        isinstance(leaf, (*CONSTANTS, FunctionType)) for leaf in pytree.tree_leaves(change.new)
    )
    return all(plain) and not isinstance(change.container.holder, COLLECTIONS)


def _is_assignment(change: Change) -> bool:
    return bool(ops.tensors_in(change.new)) and not isinstance(change.container.holder, COLLECTIONS)
