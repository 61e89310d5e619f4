"""What is known of a model's values at every size, and one node's view of that."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from linearize.adapters.onnx.model import Proto
from linearize.adapters.onnx.shapes import tensor_bytes
from linearize.adapters.onnx.symbolic.lengths import Length, sample
from linearize.errors import require

Lengths = tuple[Length, ...]


class UnknownError(Exception):
    """Something that is needed of a node is known only when the model runs."""


class Axis(NamedTuple):
    """One dimension of a value."""

    value: str
    dim: int


@dataclass
class Facts:
    """By value: its type, the formulas of its lengths, and its elements if it is small and known.

    `shapes` has every tensor's shape at the caller's sizes, even if its rank may vary. Integer and
    Boolean `numbers` are arrays of lengths. `constants` depend on no input.
    """

    opset: int
    types: dict[str, Proto] = field(default_factory=dict)
    lengths: dict[str, Lengths] = field(default_factory=dict)
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    numbers: dict[str, np.ndarray[Any, Any]] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)

    def set_lengths(self, name: str, lengths: Lengths) -> None:
        self.lengths[name], self.shapes[name] = lengths, tuple(map(sample, lengths))

    def size(self, name: str) -> int:
        """Return a tensor's bytes at the caller's sizes, and 0 for any other value."""
        kind = self.element_type(name)
        return tensor_bytes(kind, self.shapes[name]) if kind and name in self.shapes else 0

    def element_type(self, name: str) -> int:
        return self.types[name].tensor_type.elem_type if name in self.types else 0


class NodeView:
    """Reads a node's inputs by slot. What is not known raises `UnknownError`."""

    def __init__(self, proto: Proto, facts: Facts) -> None:
        self.proto, self.facts, self.opset = proto, facts, facts.opset
        is_standard = proto.domain in ("", "ai.onnx")
        self.type: str = proto.op_type if is_standard else f"{proto.domain}.{proto.op_type}"
        self.slots = [slot for slot, name in enumerate(proto.input) if name]

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = require("onnx", "onnx").helper.get_attribute_value(attribute)
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default

    def lengths(self, slot: int = 0) -> Lengths:
        return self._known(self.facts.lengths, self.proto.input, slot)

    def result(self) -> Lengths:
        return self._known(self.facts.lengths, self.proto.output, 0)

    def numbers(self, slot: int = 0) -> np.ndarray[Any, Any]:
        return self._known(self.facts.numbers, self.proto.input, slot)

    def listed(self, name: str, slot: int, default: Any = None) -> Any:
        """Return a list that is an attribute in older opsets, and an input in newer ones."""
        if slot in self.slots:
            return self.numbers(slot).ravel().tolist()
        return self.attribute(name, default)

    def axes(self, slot: int, rank: int, default: Any = None) -> Any:
        """Return the node's `axes`, counted from the front."""
        axes = self.listed("axes", slot, default)
        return None if axes is None else [fixed(axis) % rank for axis in axes]

    def axis(self, default: int) -> int:
        return self.attribute("axis", default) % max(len(self.lengths()), 1)

    @staticmethod
    def _known(table: dict[str, Any], names: Any, slot: int) -> Any:
        if slot >= len(names) or names[slot] not in table:
            raise UnknownError
        return table[names[slot]]


def fixed(length: Length) -> int:
    if not isinstance(length, int):
        raise UnknownError
    return length
