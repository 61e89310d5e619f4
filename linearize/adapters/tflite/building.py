"""Write a graph whose ops have been cut as a TFLite model, with builtin operators only."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from linearize.adapters.tflite.editing import Editor
from linearize.adapters.tflite.model import Model, schema
from linearize.adapters.tflite.reading import op_names
from linearize.adapters.tflite.rules import SAME, VALID, leading_padding
from linearize.fitting.means import Origin, Rewrite
from linearize.fitting.split import Role
from linearize.graph.axes import Shape
from linearize.graph.records import Op

# The operator for each step that moves data, and its version for float, int8 and int16.
MOVERS = {
    Role.SLICE: ("SLICE", (1, 2, 4)),
    Role.PAD: ("PAD", (1, 2, 3)),
    Role.CONCATENATE: ("CONCATENATION", (1, 2, 3)),
}
_TYPES = ("FLOAT32", "INT8", "INT16")


def build(model: Model, rewrite: Rewrite) -> bytes:
    """Return the model with the rewritten graph as its main subgraph, and without a plan."""
    return _ModelBuilder(model, rewrite).finish()


class _ModelBuilder:
    def __init__(self, model: Model, rewrite: Rewrite) -> None:
        self._editor, self._graph = Editor(model), rewrite.listed()
        self._op_origins, self._tensor_origins = rewrite.op_origins, rewrite.tensor_origins
        self._given = given = model.subgraphs[0]
        self._numbers: dict[Hashable, int] = {t.name: n for n, t in enumerate(given.tensors)}
        self._positions: Mapping[Hashable, int] = {
            name: n for n, name in enumerate(op_names(given))
        }
        self._sliced: dict[tuple[int, Shape, Shape], int] = {}

    def finish(self) -> bytes:
        old, operators = self._editor.main.operators, []
        for op in self._graph.ops.values():
            given, (role,) = self._op_origins.get(op.name, Origin(op.name, (Role.WHOLE,)))
            position = self._positions[given]
            for name in op.outputs:
                if name not in self._numbers:
                    self._numbers[name] = self._new_tensor(name)
            if role is Role.WHOLE:
                operators.append(old[position])
            elif role is Role.PART:
                operators.append(
                    self._part(op, old[position], self._given.operators[position].type)
                )
            elif not self._source(op.outputs[0]).constant:
                operators.append(self._mover(op, role))
        self._editor.main.operators = operators
        return self._editor.finish()

    def _source(self, name: Hashable) -> Any:
        return self._given.tensors[
            self._numbers[self._tensor_origins.get(name, Origin(name)).original]
        ]

    def _box(self, name: Hashable) -> tuple[Shape, Shape]:
        """Return where a tensor starts within the given one, and its shape."""
        shape = self._graph.tensors[name].shape or ()
        origin = self._tensor_origins.get(name)
        return origin.steps[0] if origin else ((0,) * len(shape), shape)

    def _new_tensor(self, name: Hashable) -> int:
        """A box of a constant is a constant too, and no operator has to make it."""
        number, (start, shape) = self._numbers[self._tensor_origins[name].original], self._box(name)
        values, key = self._given.tensors[number].values, (number, start, shape)
        if key in self._sliced:
            return self._sliced[key]
        tensor = copy.copy(self._editor.main.tensors[number])
        tensor.name, tensor.shape = str(name), list(shape)
        if tensor.shapeSignature is not None and len(tensor.shapeSignature):
            is_open = tensor.shapeSignature[0] == -1
            tensor.shapeSignature = [-1, *shape[1:]] if is_open else None
        if values is None:
            return self._editor.add_tensor(tensor)
        box = tuple(slice(low, low + length) for low, length in zip(start, shape, strict=True))
        if self._given.tensors[number].scales > 1:
            tensor.quantization = scales = copy.copy(tensor.quantization)
            # Old converters gave a bias the quantized dimension of its weights.
            scales.quantizedDimension = min(scales.quantizedDimension, len(shape) - 1)
            for field in ("scale", "zeroPoint", "min", "max"):
                if np.size(vector := getattr(scales, field)) > 1:
                    setattr(scales, field, vector[box[scales.quantizedDimension]])
        self._sliced[key] = self._editor.add_tensor(tensor, values[box].tobytes())
        return self._sliced[key]

    def _part(self, op: Op, whole: Any, kind: str) -> Any:
        """Copy the operator, and correct whatever in it states a length."""
        part, numbers = copy.copy(whole), (self._numbers[name] for name in op.inputs)
        part.inputs = [-1 if n < 0 else next(numbers) for n in whole.inputs]
        part.outputs = [self._numbers[name] for name in op.outputs]
        part.builtinOptions = options = copy.copy(whole.builtinOptions)
        before, after = self._box(op.inputs[0])[1], self._box(op.outputs[0])[1]
        if kind in ("PAD", "PADV2"):
            part.inputs[1] = self._paddings(op)
        elif kind == "RESHAPE":
            shape = self._editor.main.tensors[part.outputs[0]].shapeSignature
            part.inputs[1:] = [self._editor.integers(after if shape is None else shape)]
            part.builtinOptions, part.builtinOptionsType = None, 0
        elif kind == "SQUEEZE" and len(after) == sum(
            n > 1 for n in self._source(op.inputs[0]).shape
        ):
            # It may have named no dimensions, and a part can have more of length 1.
            dims = [
                dim for dim, length in enumerate(self._source(op.inputs[0]).shape) if length == 1
            ]
            _set_options(part, schema().SqueezeOptionsT(dims))
        elif kind.startswith("RESIZE"):
            part.inputs[1] = self._editor.integers(after[1:3])
        elif op.windows:
            options.padding = _padding_for(op, before, after)
            if kind == "DEPTHWISE_CONV_2D":
                options.depthMultiplier = after[3] // before[3]
        return part

    def _mover(self, op: Op, role: Role) -> Any:
        kind, versions = MOVERS[role]
        version = versions[_TYPES.index(self._source(op.outputs[0]).dtype)]
        inputs, outputs = ([self._numbers[n] for n in names] for names in (op.inputs, op.outputs))
        mover = schema().OperatorT(self._editor.operator_code(kind, version), inputs, outputs)
        (source, before), (start, after) = self._box(op.inputs[0]), self._box(op.outputs[0])
        if role is Role.PAD:
            inputs.append(self._paddings(op))
        elif role is Role.SLICE:
            # A size of -1 means all, which keeps an open batch open.
            sizes = [-1 if new == old else new for old, new in zip(before, after, strict=True)]
            inputs += map(self._editor.integers, (np.subtract(start, source), sizes))
        else:
            axis = next(dim for dim, length in enumerate(before) if length != after[dim])
            _set_options(mover, schema().ConcatenationOptionsT(axis))
        return mover

    def _paddings(self, op: Op) -> int:
        before, after = self._box(op.inputs[0])[1], self._box(op.outputs[0])[1]
        leading = {window.label: window.padding for window in op.windows}
        first = [leading.get(label, 0) for label in op.axes.partition("->")[2]]
        lengths = zip(first, before, after, strict=True)
        return self._editor.integers([(low, new - old - low) for low, old, new in lengths])


def _padding_for(op: Op, before: Shape, after: Shape) -> int:
    """Return the padding under which the kernel slides the part's windows as they are meant."""
    for padding in (VALID, SAME):
        found = (leading_padding(padding, before[dim], w) for dim, w in enumerate(op.windows, 1))
        if list(found) == [(after[dim], w.padding) for dim, w in enumerate(op.windows, 1)]:
            return padding
    raise RuntimeError(f"internal error: no padding suits {op.name}; please report this")


def _set_options(operator: Any, options: Any) -> None:
    operator.builtinOptions = options
    operator.builtinOptionsType = getattr(schema().BuiltinOptions, type(options).__name__[:-1])
