"""A shallow copy of one Python container, which can tell what has changed and put that back.

Entries are compared by identity, and constants by value, so no code of the user's is run.
"""

import contextlib
import enum
import operator
from collections import OrderedDict, deque
from collections.abc import Mapping
from types import CellType
from typing import Any, NamedTuple

import numpy as np
import torch

# Values that cannot change behind our back. A trace holds for one value of each.
CONSTANTS = (
    *(type(None), bool, int, float, complex, str, bytes, range, enum.Enum, np.generic),
    *(torch.dtype, torch.device),
)
ABSENT = object()
COLLECTIONS = (list, set, deque)


class Container:
    """A mapping, collection, array, closure's cell or object with slots, as it was when made.

    `keys` limits it to the entries that the code names. `owned` means part of the model.
    """

    def __init__(self, label: str, holder: Any, owned: bool, keys: Any = None) -> None:
        self.label, self.holder, self.owned, self.keys = label, holder, owned, keys
        self.seen = self._read()
        self._is_plain = keys is None and type(holder) in (dict, OrderedDict)

    def changes(self) -> list["Change"]:
        """List the entries that are no longer what they were. Every call of a model asks this."""
        seen = self.seen
        now = self.holder if self._is_plain else self._read()
        if not (seen or now) or (
            list(seen) == list(now) and all(map(operator.is_, seen.values(), now.values()))
        ):
            return []
        entries = ((key, seen.get(key, ABSENT), now.get(key, ABSENT)) for key in {**seen, **now})
        return [Change(self, key, old, new) for key, old, new in entries if not _same(old, new)]

    def restore(self, key: Any) -> None:
        holder = self.holder
        if isinstance(holder, COLLECTIONS):
            holder.clear()
            (holder.update if isinstance(holder, set) else holder.extend)(self.seen.values())
        else:
            self.put(key, self.seen.get(key, ABSENT))

    def put(self, key: Any, value: Any) -> None:
        """Set or remove one entry, of anything but a collection."""
        holder = self.holder
        if isinstance(holder, CellType):
            holder.cell_contents = None if value is ABSENT else value
        elif isinstance(holder, np.ndarray):
            holder[...] = np.frombuffer(value, holder.dtype).reshape(holder.shape)
        elif not isinstance(holder, dict):
            if value is ABSENT:
                delattr(holder, key)
            else:
                setattr(holder, key, value)
        elif value is ABSENT:
            holder.pop(key, None)
        else:
            holder[key] = value

    def _read(self) -> dict[Any, Any]:
        holder = self.holder
        if isinstance(holder, dict | Mapping):
            if self.keys is None:
                return dict(holder)
            return {key: holder.get(key, ABSENT) for key in self.keys}
        if isinstance(holder, CellType):
            with contextlib.suppress(ValueError):
                return {"": holder.cell_contents}
            return {}
        if isinstance(holder, COLLECTIONS):
            return dict(enumerate(holder))
        if isinstance(holder, np.ndarray):
            return {"": holder.tobytes()}
        return {key: getattr(holder, key, ABSENT) for key in self.keys}


class Change(NamedTuple):
    container: Container
    key: Any
    old: Any
    new: Any

    @property
    def label(self) -> str:
        return f"{self.container.label}.{self.key}".strip(".")


def _same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if type(old) is type(new) and isinstance(old, tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    return type(old) is type(new) and isinstance(old, CONSTANTS) and bool(old == new)
