"""A TFLite flatbuffer, read into the few facts that bear on memory."""

import math
import struct
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linearize._support.files import PathLike
from linearize.adapters._files import read_model
from linearize.errors import GraphError, require

PLAN_KEY = b"OfflineMemoryAllocation"
ALIGNMENT = 16  # TFLite Micro rounds every buffer up to this

# TFLite Micro gives each element of a narrower type a whole byte.
_ITEM_BYTES = {
    **dict.fromkeys(["BOOL", "INT2", "INT4", "UINT4", "INT8", "UINT8"], 1),
    **dict.fromkeys(["FLOAT8_E4M3FN", "FLOAT8_E5M2"], 1),
    **dict.fromkeys(["INT16", "UINT16", "FLOAT16", "BFLOAT16"], 2),
    **dict.fromkeys(["INT32", "UINT32", "FLOAT32"], 4),
    **dict.fromkeys(["INT64", "UINT64", "FLOAT64", "COMPLEX64"], 8),
    "COMPLEX128": 16,
}
_PLAIN = ("INT8", "INT16", "INT32", "INT64", "FLOAT16", "FLOAT32")
# The subgraphs that TFLite Micro enters, in the order in which its planner walks them.
_CALLS = {
    "IF": ("thenSubgraphIndex", "elseSubgraphIndex"),
    "WHILE": ("condSubgraphIndex", "bodySubgraphIndex"),
    "CALL_ONCE": ("initSubgraphIndex",),
}
_MOST_NESTING = 32


class Build(NamedTuple):
    """The firmware for which an arena is stated. The default can be run on this machine."""

    pointer_bits: int = 64
    kernels: str = "reference"


HOST = Build()


class ModelTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    constant: bool
    variable: bool
    fixed: bool  # whether the file settles its size
    scales: int = 0  # of its quantization: one, or one a channel
    values: Any = None  # of a constant that is stored plainly, as an array of its shape

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> int:
        return self.elements * _ITEM_BYTES.get(self.dtype, 0)

    @property
    def in_arena(self) -> bool:
        return self.size > 0 and not self.constant and not self.variable


class Operator(NamedTuple):
    type: str
    custom: bool
    inputs: tuple[int, ...]  # -1 for one that is absent
    outputs: tuple[int, ...]
    calls: tuple[int, ...]
    options: Any


class Subgraph(NamedTuple):
    tensors: list[ModelTensor]
    operators: list[Operator]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    build: Build


@dataclass(frozen=True)
class Model:
    data: bytes
    subgraphs: list[Subgraph]
    metadata: set[bytes]
    plan: list[int] | None  # an offset or -1 for each tensor of each subgraph
    external_files: bool
    outer_data: bool  # weights or options follow the flatbuffer, as in a very large model

    @property
    def build(self) -> Build:
        return self.subgraphs[0].build

    @cached_property
    def tensors(self) -> list[ModelTensor]:
        """The tensors of all subgraphs, as a plan numbers them."""
        return [tensor for subgraph in self.subgraphs for tensor in subgraph.tensors]

    @property
    def usable_plan(self) -> list[int] | None:
        return self.plan if len(self.plan or ()) == len(self.tensors) else None

    @property
    def file_orders(self) -> list[list[int]]:
        return [list(range(len(subgraph.operators))) for subgraph in self.subgraphs]

    def callees_first(self) -> list[int]:
        """Return the subgraphs' numbers, each after those that it calls."""
        calls = [{n for op in graph.operators for n in op.calls} for graph in self.subgraphs]
        done: dict[int, None] = {}
        for _ in range(_MOST_NESTING):
            done |= {n: None for n, callees in enumerate(calls) if callees <= done.keys()}
        if len(done) < len(calls):
            raise GraphError(f"subgraphs call themselves, or nest over {_MOST_NESTING} deep")
        return list(done)


def schema() -> Any:
    return require("ai_edge_litert.schema_py_generated", "tflite")


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def load(source: PathLike | bytes, build: Build = HOST) -> Model:
    is_content = isinstance(source, bytes | bytearray)
    return parse(bytes(source) if is_content else read_model(source), build)  # type: ignore[arg-type]


def parse(data: bytes, build: Build = HOST) -> Model:
    """Read a model, or raise `GraphError` if it is none or is damaged."""
    if data[4:8] != b"TFL3":
        raise GraphError(
            "not a TFLite model (it lacks the mark 'TFL3'); export one with tf.lite.TFLiteConverter"
        )
    unpack = schema().ModelT.InitFromPackedBuf
    try:
        return _model(data, unpack(_Bounded(data), 0), build)
    except GraphError:
        raise
    except (struct.error, ValueError, IndexError, TypeError, AttributeError, OverflowError):
        raise GraphError("the model is truncated or damaged; copy or convert it again") from None


class _Bounded(bytes):
    """The flatbuffer reader slices strings out, which would hide a truncation inside one."""

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice) and at.stop >= len(self):  # a string ends in a zero byte
            raise IndexError(at)
        return super().__getitem__(at)


def _model(data: bytes, root: Any, build: Build) -> Model:
    if not root.subgraphs:
        raise GraphError("the model has no subgraph; convert it again")
    buffers = root.buffers or []
    if any(buffer.offset > 1 and buffer.offset + buffer.size > len(data) for buffer in buffers):
        raise IndexError("a buffer lies past the end")
    dtypes, builtins = _names(schema().TensorType), _names(schema().BuiltinOperator)
    filled = {n for n, b in enumerate(buffers) if _length(b.data) or (b.offset > 1 and b.size)}

    def operator(op: Any, tensors: int) -> Operator:
        code = root.operatorCodes[op.opcodeIndex]
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        kind = builtins.get(number, f"BUILTIN_{number}")
        calls = [getattr(op.builtinOptions, field) for field in _CALLS.get(kind, ())]
        return Operator(
            _text(code.customCode) if kind == "CUSTOM" else kind,
            kind == "CUSTOM" or number not in builtins,
            _indices(op.inputs, -1, tensors),
            tuple(n for n in _indices(op.outputs, -1, tensors) if n >= 0),
            _indices(calls, 0, len(root.subgraphs)),
            op.builtinOptions,
        )

    subgraphs = []
    for graph in root.subgraphs:
        stored = graph.tensors or []
        operators = [operator(op, len(stored)) for op in graph.operators or []]
        from_custom = {n for op in operators if op.custom for n in op.outputs}
        tensors = []
        for n, (tensor, name) in enumerate(zip(stored, _unique_names(stored), strict=True)):
            shape, dtype = _indices(tensor.shape, -1, 1 << 31), dtypes.get(tensor.type, "")
            # The first dimension is the batch, which stays as stored unless the caller resizes it.
            varies = -1 in shape or -1 in _indices(tensor.shapeSignature, -1, 1 << 31)[1:]
            unstated = not shape and n in from_custom
            sized = dtype in _ITEM_BYTES or dtype == "RESOURCE"
            tensors.append(
                ModelTensor(
                    name,
                    tuple(map(abs, shape)),
                    dtype,
                    constant=tensor.buffer in filled or bool(getattr(tensor, "externalBuffer", 0)),
                    variable=bool(tensor.isVariable),
                    fixed=sized and not varies and not unstated,
                    scales=_length(tensor.quantization and tensor.quantization.scale),
                    values=_values(tensor, buffers, shape, dtype),
                )
            )
        inputs, outputs = (_indices(ends, 0, len(stored)) for ends in (graph.inputs, graph.outputs))
        subgraphs.append(Subgraph(tensors, operators, inputs, outputs, build))

    metadata = {entry.name: buffers[entry.buffer].data for entry in root.metadata or []}
    plan = None
    if PLAN_KEY in metadata:
        content = b"" if metadata[PLAN_KEY] is None else metadata[PLAN_KEY].tobytes()
        words = np.frombuffer(content, "<i4", len(content) // 4).tolist()
        plan = words[3 : 3 + words[2]] if len(words) > 2 else []
    external = bool(getattr(root, "externalBuffers", None))
    stored_ops = (op for graph in root.subgraphs for op in graph.operators or [])
    outer = any(buffer.offset > 1 for buffer in buffers)
    outer = outer or any(op.largeCustomOptionsOffset > 1 for op in stored_ops)
    return Model(data, subgraphs, set(metadata), plan, external, outer)


def _values(tensor: Any, buffers: list[Any], shape: tuple[int, ...], dtype: str) -> Any:
    content: Any = buffers[tensor.buffer].data if tensor.buffer < len(buffers) else None
    if dtype not in _PLAIN or tensor.sparsity or getattr(tensor.quantization, "details", None):
        return None
    if not 0 < _length(content) == math.prod(shape) * _ITEM_BYTES[dtype]:
        return None
    return content.view(dtype.lower()).reshape(shape)


def _unique_names(tensors: list[Any]) -> list[str]:
    names = [_text(tensor.name) or "tensor" for tensor in tensors]
    uses = Counter(names)
    return [
        f"{name}#{n}" if uses[name] > 1 or "#" in name else name for n, name in enumerate(names)
    ]


def _indices(vector: Any, low: int, end: int) -> tuple[int, ...]:
    values = tuple(map(int, () if vector is None else vector))
    if not all(low <= value < end for value in values):
        raise IndexError(values)
    return values


def _names(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name[0] != "_"}


def _length(vector: Any) -> int:
    return 0 if vector is None else len(vector)


def _text(name: bytes | None) -> str:
    return (name or b"").decode(errors="replace")
