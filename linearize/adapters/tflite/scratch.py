"""The scratch buffers that TFLite Micro's reference kernels request. They are not in the file.

These sizes only reserve room and predict the arena. The runtime places the real buffers itself,
around any plan, so a kernel that asks for more costs memory and never correctness.
"""

from linearize.adapters.tflite.model import Operator, Subgraph, aligned

_REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"}
_WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
_INT, _POINTER = 4, 8


def scratch_buffers(subgraph: Subgraph, op: Operator) -> list[int]:
    """Return the aligned size of each buffer."""
    try:
        return [aligned(size) for size in _requests(subgraph, op) if size > 0]
    except (KeyError, IndexError):  # a form that the kernel rejects
        return []


def _requests(subgraph: Subgraph, op: Operator) -> list[int]:
    inputs = {slot: subgraph.tensors[n] for slot, n in enumerate(op.inputs) if n >= 0}
    output = subgraph.tensors[op.outputs[0]]
    if op.type in _WEIGHTED and inputs[1].dtype == "INT4":
        return [inputs[1].elements]
    if op.type in _REDUCTIONS:
        sums = op.type in ("MEAN", "SUM") and inputs[0].dtype in ("INT8", "INT16")
        return [
            _INT * n for n in (len(inputs[0].shape), inputs[1].elements, sums * output.elements)
        ]
    if op.type == "TRANSPOSE_CONV" and inputs[2].dtype == "INT8":
        return [4 * output.elements]
    if op.type == "TRANSPOSE_CONV" and inputs[2].dtype == "INT16":
        widened = inputs[3].elements if 3 in inputs and inputs[3].dtype == "INT16" else 0
        return [8 * output.elements, 8 * widened]
    if op.type == "SVDF":
        filters = 4 * inputs[0].shape[0] * inputs[1].shape[0]
        return [filters, 4 * output.elements if inputs[0].dtype == "INT8" else 0]
    if op.type == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return [inputs[19].size] * 4  # the cell state
    if op.type == "SignalRfft":  # a frame of n samples gives n + 2 numbers
        return [(output.shape[-1] - 2) * (output.size // max(output.elements, 1))]
    if op.type == "ADD_N":
        return [_POINTER * len(inputs)]
    if op.type == "MIRROR_PAD":
        return [_INT * len(output.shape)] * 2
    return []
