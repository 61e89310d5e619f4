"""What a model needs before it can be cut: a recent form, and the shapes that only a run tells."""

from functools import cached_property

import numpy as np

from linearize.adapters.onnx.cutting.arithmetic import LEAST_OPSET
from linearize.adapters.onnx.cutting.editing import keep, needed_in_order
from linearize.adapters.onnx.model import OnnxModel, weights
from linearize.adapters.onnx.runtime import trace
from linearize.adapters.onnx.shapes import Feeds
from linearize.adapters.onnx.symbolic.inference import opset_of
from linearize.errors import GraphError, require

_LEAST_IR_VERSION = 6  # that of opset 11
_IR_VERSION_WITH_CONSTANTS = 4  # before it, every weight had to be listed as an input


def prepared(model: OnnxModel) -> tuple[OnnxModel, list[str]]:
    """Return a copy without functions and unused nodes, in an opset that has the loops' operators.

    The notes tell of a change that could be more than one of form.
    """
    onnx, proto, notes = require("onnx", "onnx"), model.edited().proto, []
    nodes = needed_in_order(proto.graph.node, {value.name for value in proto.graph.output})
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    if proto.ir_version < _IR_VERSION_WITH_CONSTANTS:
        stored = weights(proto.graph)
        keep(proto.graph.input, lambda value: value.name not in stored)
    proto.ir_version = max(proto.ir_version, _LEAST_IR_VERSION)
    opset = opset_of(proto)
    try:
        if proto.functions:
            proto = require("onnx.inliner", "onnx").inline_local_functions(proto)
        if 0 < opset < LEAST_OPSET:
            proto = onnx.version_converter.convert_version(proto, LEAST_OPSET)
            notes.append(f"the model was converted from opset {opset} to {LEAST_OPSET}")
    except (RuntimeError, ValueError, onnx.version_converter.ConvertError) as error:
        raise GraphError(
            f"only a model of opset {LEAST_OPSET} or later without functions can be cut, and this "
            f"one cannot be converted ({' '.join(str(error).split()):.300}); export it again"
        ) from None
    return OnnxModel(proto, model.folder), notes


class ShapeObserver:
    """Tells a tensor's element type and shape. It runs the model when it is first asked."""

    def __init__(self, model: OnnxModel, feeds: Feeds) -> None:
        self._model, self._feeds, self.ran = model, feeds, False

    def __call__(self, name: str) -> tuple[int, tuple[int, ...]] | None:
        if name not in self._seen:  # the profiler does not see the nodes that the runtime replaces
            is_result = any(value.name == name for value in self._model.proto.graph.output)
            value = trace(self._model, self._feeds, fetch=[name] * (not is_result)).outputs[name]
            if not isinstance(value, np.ndarray):
                return None
            return require("onnx", "onnx").helper.np_dtype_to_tensor_dtype(value.dtype), value.shape
        return self._seen[name]

    @cached_property
    def _seen(self) -> dict[str, tuple[int, tuple[int, ...]] | None]:
        self.ran, nodes = True, self._model.proto.graph.node
        types = {
            k.lower(): code for k, code in require("onnx", "onnx").TensorProto.DataType.items()
        }
        seen: dict[str, tuple[int, tuple[int, ...]] | None] = {}
        for step in trace(self._model, self._feeds).steps:
            names = list(filter(None, nodes[step.node].output))
            if not step.outputs:  # sequences or maps
                seen |= dict.fromkeys(names)
            elif len(names) == len(step.outputs):
                for name, (kind, shape) in zip(names, step.outputs, strict=True):
                    if kind.lower() in types:
                        seen[name] = types[kind.lower()], tuple(shape)
        return seen
