"""The arguments or results of a call, taken apart into their tensors and all the rest.

The rest is a `Structure`, and a trace serves the calls whose arguments have the same one. Lists,
dicts and objects are *records*: they have an identity, and a call may change them, as a model does
its cache. Such a change is part of the result's structure, and is made again after each call.
"""

import copy
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from linearize.adapters.torch._compat import pytree
from linearize.adapters.torch.capture.containers import CONSTANTS
from linearize.adapters.torch.capture.refusals import TraceError
from linearize.adapters.torch.capture.symbols import without_sym_ints
from linearize.adapters.torch.lengths import SymbolSizes

_Tree = tuple[Any, ...]  # "tensor" or "record" and a number, "constant", or "container"


class Record(NamedTuple):
    kind: type
    entries: tuple[tuple[Any, _Tree], ...]


class Structure(NamedTuple):
    tree: _Tree
    records: Mapping[int, Record]

    @property
    def has_objects(self) -> bool:
        return any(record.kind not in (list, dict) for record in self.records.values())

    def build(
        self, tensor: Callable[[int], Any], records: Sequence[Any], sizes: SymbolSizes
    ) -> Any:
        """Put a value together. The first records are given, and are changed in place."""
        made = dict(enumerate(records))
        kinds: dict[int, Any] = {at: kind for at, (kind, _) in self.records.items()}
        made |= {at: kind.__new__(kind) for at, kind in kinds.items() if at not in made}
        value = partial(_value, tensor, made, sizes)
        for at, record in reversed(list(self.records.items())):
            _fill(made[at], {key: value(tree) for key, tree in record.entries})
        return value(self.tree)


def _value(
    tensor: Callable[[int], Any], records: Mapping[int, Any], sizes: SymbolSizes, tree: _Tree
) -> Any:
    """A nested function that calls itself would form a cycle, and keep the tensors alive."""
    if tree[0] == "container":
        items = [_value(tensor, records, sizes, item) for item in tree[2:]]
        return pytree.tree_unflatten(items, tree[1])
    if tree[0] == "constant":
        return sizes.of(tree[2])
    return tensor(tree[1]) if tree[0] == "tensor" else records[tree[1]]


class Contents:
    """A value's `structure`, with the `tensors` and the `records` that it numbers.

    `in_objects` has the tensors that only an object holds. With `before`, the numbers go on from
    those of a call's arguments, and the structure has the records among them that have changed.
    """

    def __init__(self, value: Any, before: "Contents | None" = None) -> None:
        self.tensors: list[torch.Tensor] = [*before.tensors] if before else []
        self.records: list[Any] = [*before.records] if before else []
        self.in_objects: set[int] = set()
        self._numbers = {
            id(x): at for xs in (self.tensors, self.records) for at, x in enumerate(xs)
        }
        self._is_result, self._found = before is not None, dict[int, Record]()
        tree = self._visit(value, False)
        for at in range(len(before.records) if before else 0):
            self._describe(at, True)
        old = before.structure.records if before else {}
        self.structure: Structure = Structure(
            tree, {at: new for at, new in sorted(self._found.items()) if old.get(at) != new}
        )

    def copied(self, tensors: Sequence[torch.Tensor]) -> Any:
        """Return the value as it was, around other tensors."""
        return self.structure.build(
            tensors.__getitem__, [*map(copy.copy, self.records)], SymbolSizes()
        )

    def _visit(self, value: Any, in_object: bool) -> _Tree:
        if isinstance(value, torch.Tensor):
            if value.layout != torch.strided or value.is_nested:
                raise TraceError(f"{self._what} is not dense; pass dense tensors")
            # One tensor that is passed twice may be two at the next call.
            if not self._is_result or id(value) not in self._numbers:
                self._numbers[id(value)] = len(self.tensors)
                self.in_objects.add(len(self.tensors))
                self.tensors.append(value)
            if not in_object:
                self.in_objects.discard(self._numbers[id(value)])
            return "tensor", self._numbers[id(value)]
        if isinstance(value, (*CONSTANTS, type, torch.SymInt)):
            return "constant", type(value), without_sym_ints(value)
        if type(value) not in (list, dict):
            items, spec = pytree.tree_flatten(value, lambda item: item is not value)
            if not spec.is_leaf():
                return "container", spec, *(self._visit(item, in_object) for item in items)
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self.records)
            self.records.append(value)
            self._describe(len(self.records) - 1, in_object)
        return "record", self._numbers[id(value)]

    def _describe(self, at: int, in_object: bool) -> None:
        record = self.records[at]
        if (entries := _entries(record)) is None:
            raise TraceError(
                f"{self._what} is a {type(record).__name__}; pass tensors, numbers and strings, "
                "in lists, tuples, dicts or plain objects"
            )
        in_object |= not (isinstance(record, list | Mapping) or dataclasses.is_dataclass(record))
        trees = ((key, self._visit(item, in_object)) for key, item in entries.items())
        self._found[at] = Record(type(record), tuple(trees))

    @property
    def _what(self) -> str:
        return "a result" if self._is_result else "an input"


def layout(tensor: torch.Tensor) -> Hashable:
    """Return all that a trace assumes about a weight."""
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.device, tensor.requires_grad


def _entries(record: Any) -> Mapping[Any, Any] | None:
    if type(record) in (list, dict):
        return record if type(record) is dict else dict(enumerate(record))
    if callable(record) or isinstance(record, list | dict):
        return None
    if isinstance(record, Mapping) and hasattr(record, "data"):  # such as a tokenizer's batch
        return {"data": record.data}
    if hasattr(record, "__dict__"):
        return vars(record)
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return None


def _fill(record: Any, entries: Mapping[Any, Any]) -> None:
    if type(record) is list:
        record[:] = entries.values()
    elif type(record) is dict:
        record.clear()
        record.update(entries)
    else:
        for name, value in entries.items():
            object.__setattr__(record, name, value)
