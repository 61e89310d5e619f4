"""An estimate of TFLite Micro's whole arena, for where the runtime itself cannot be asked.

The tail holds a record for each tensor and operator, and the data that each kernel prepares. The
sizes were measured with 64-bit pointers and the reference kernels.
"""

from linearize.adapters.tflite.layout import head_size, timeline
from linearize.adapters.tflite.model import Build, Model, Operator, Subgraph, aligned
from linearize.graph.whole_arena import WholeArena

RUNTIME = "TFLite Micro"

# Records that are made of pointers and sizes, in pointers.
_ALLOCATOR, _SUBGRAPH, _TENSOR, _OPERATOR, _INPUT_OR_OUTPUT, _SCRATCH = 63, 2, 3, 8, 8, 1
_QUANTIZATION = 32  # bytes, of an input or output
# Bytes that the runtime's planner borrows while the model loads.
_TO_PLAN_A_TENSOR, _TO_PLAN_A_BUFFER, _TO_REQUEST_SCRATCH = 32, 40, 16

# Bytes of an operator's options and of its kernel's data.
_KERNEL_DATA = {
    **dict.fromkeys(["MAXIMUM", "MINIMUM", "SLICE", "TRANSPOSE", "NEG"], 0),
    **dict.fromkeys(["RESIZE_NEAREST_NEIGHBOR", "SPLIT"], 4),
    **dict.fromkeys(["RELU6", "LOGISTIC", "TANH"], 16),
    **dict.fromkeys(["RELU", "PRELU", "HARD_SWISH", "QUANTIZE", "DEQUANTIZE", "ABS", "RSQRT"], 32),
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "LEAKY_RELU", "DIV"], 36),
    **dict.fromkeys(["MUL", "MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"], 52),
    **dict.fromkeys(["PAD", "PADV2"], 64),
    **dict.fromkeys(["ADD", "SUB", "MAX_POOL_2D", "AVERAGE_POOL_2D"], 72),
    **dict.fromkeys(["SOFTMAX", "CONCATENATION", "SVDF"], 88),
    **dict.fromkeys(["CONV_2D", "DEPTHWISE_CONV_2D"], 108),
    **dict.fromkeys(["FULLY_CONNECTED", "SQUARED_DIFFERENCE"], 112),
    **dict.fromkeys(["STRIDED_SLICE", "TRANSPOSE_CONV"], 120),
}
_OTHER_KERNEL_DATA = 256  # on the safe side for all but kernels that keep tables or state


def estimate(model: Model, build: Build | None = None) -> WholeArena:
    """Estimate the arena of a model as it stands, with its own plan if it has one."""
    pointer_bits, kernels = build or model.build
    live = timeline(model, model.file_orders)
    head = head_size(live, model.usable_plan)
    pointer, main = pointer_bits // 8, model.subgraphs[0]
    scratch = sum(len(sizes) for _, sizes in live.scratch)
    ends = [main.tensors[n] for n in (*main.inputs, *main.outputs)]
    records = _ALLOCATOR + _SUBGRAPH * len(model.subgraphs) + _TENSOR * len(model.tensors)
    records += _INPUT_OR_OUTPUT * len(ends) + _SCRATCH * scratch
    tail = pointer * records + _QUANTIZATION * sum(bool(tensor.scales) for tensor in ends)
    tail += sum(aligned(tensor.size) for tensor in model.tensors if tensor.variable)
    tail += sum(
        operator_bytes(op.type, _scaled_channels(subgraph, op), pointer_bits)
        for subgraph in model.subgraphs
        for op in subgraph.operators
    )
    planning = _TO_PLAN_A_TENSOR * (len(model.tensors) + scratch) + _TO_REQUEST_SCRATCH * scratch
    planning += _TO_PLAN_A_BUFFER * (len(live.tensors) + scratch)
    tail = aligned(tail + 32)  # the runtime aligns each kind of record
    total = tail + max(head, aligned(planning))
    return WholeArena(total, head, tail, RUNTIME, pointer_bits, kernels, measured=False)


def operator_bytes(kind: str, scaled_channels: int, pointer_bits: int) -> int:
    """Return what one operator adds to the tail, with a multiplier and a shift for each channel."""
    data = _KERNEL_DATA.get(kind, _OTHER_KERNEL_DATA) + 2 * aligned(4 * scaled_channels)
    return _OPERATOR * pointer_bits // 8 + data


def tensor_bytes(pointer_bits: int) -> int:
    return _TENSOR * pointer_bits // 8


def is_scaled_by_channel(subgraph: Subgraph, op: Operator) -> bool:
    if len(op.inputs) < 2 or not op.outputs:
        return False
    by_channel = op.type == "FULLY_CONNECTED" and subgraph.tensors[op.inputs[1]].scales > 1
    return by_channel or op.type in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")


def _scaled_channels(subgraph: Subgraph, op: Operator) -> int:
    if not is_scaled_by_channel(subgraph, op):
        return 0
    return (subgraph.tensors[op.outputs[0]].shape or (1,))[-1]
