"""The scratch buffers that TFLite Micro's kernels request. They are not in the file.

These sizes only reserve room and predict the arena. The runtime places the real buffers itself,
around any plan, so a kernel that asks for more costs memory and never correctness.
"""

from linearize.adapters.tflite.model import Operator, Subgraph, aligned

CMSIS_NN = "CMSIS-NN"

_REDUCTIONS = {"MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"}
_WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
_INT, _POINTER = 4, 8
_HELIUM_CHANNELS = 124  # CMSIS-NN's CH_IN_BLOCK_MVE


def scratch_buffers(subgraph: Subgraph, op: Operator) -> list[int]:
    """Return the aligned size of each buffer."""
    try:
        sizes = _requests(subgraph, op)
        if subgraph.build.kernels == CMSIS_NN:
            sizes.append(_cmsis_nn_request(subgraph, op))
        return [aligned(size) for size in sizes if size > 0]
    except (KeyError, IndexError, ValueError, AttributeError):  # a form that the kernel rejects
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


def _cmsis_nn_request(subgraph: Subgraph, op: Operator) -> int:
    """Return what CMSIS-NN asks for besides: the more of its DSP and its Helium kernel's need."""
    is_transposed = op.type == "TRANSPOSE_CONV"
    image = subgraph.tensors[op.inputs[2 if is_transposed else 0]]
    output = subgraph.tensors[op.outputs[0]]
    if image.dtype not in ("INT8", "INT16"):
        return 0
    if op.type in ("AVERAGE_POOL_2D", "FULLY_CONNECTED"):  # a sum for each channel
        return _INT * output.shape[-1]
    if op.type not in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"):
        return 0
    weights, item = subgraph.tensors[op.inputs[1]], image.size // max(image.elements, 1)
    _, height, width, depth = weights.shape
    # Up to four patches of the input are unrolled at a time.
    patches = 4 * item * aligned(height * width * image.shape[3])
    if is_transposed:  # as a convolution with reversed weights, or through a rolling buffer
        columns = (image.shape[2] - 1) * op.options.strideW + max(width, op.options.strideH)
        rolling = _INT * columns * output.shape[3] * max(height, op.options.strideH)
        return max(patches + weights.elements, rolling)
    if op.type == "CONV_2D":
        return 0 if height == width == item == 1 else patches
    if depth == image.shape[3]:
        return height * width * item * max(2 * depth, 4 * _HELIUM_CHANNELS)
    return patches + weights.elements if image.shape[3] == 1 else 0  # run as a convolution
