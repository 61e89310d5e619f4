"""Estimates of an op's workspace: the memory that its kernel takes and gives back while it runs.

They stand in where a kernel has not been probed, as for a large model on the meta device. The rules
follow the profiler's record of common CPU kernels. What cuDNN and cuBLAS take is not known here.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from linearize.adapters.torch._compat import upper
from linearize.adapters.torch.ops import tensors_in

aten = torch.ops.aten

_NEED_CONTIGUOUS = (
    *(aten._softmax, aten._log_softmax, aten._safe_softmax, aten.native_layer_norm),
    *(aten._softmax_backward_data, aten._log_softmax_backward_data),
    *(aten.native_layer_norm_backward, aten.embedding_dense_backward),
)
_SCALAR_BYTES = 16  # a Python number becomes a double, and then a tensor of the right type


def estimate_workspace(op: Any, arguments: Mapping[str, Any], results: Sequence[Tensor]) -> int:
    """Estimate the bytes that `op` holds besides its arguments and results."""
    packet, inputs = op.overloadpacket, tensors_in(arguments)
    if op.is_view or not (inputs and results):
        return 0
    total = 0
    if packet in _NEED_CONTIGUOUS:
        total += sum(_bytes(t) for t in inputs if not _is_contiguous(t))
    elif packet in (aten.mm, aten.addmm):  # BLAS needs rows or columns without gaps
        total += sum(_bytes(t) for t in inputs[-2:] if 1 not in map(upper, t.stride()))
    elif packet is aten._scaled_dot_product_efficient_attention_backward:
        total += 4 * upper(arguments["query"].numel())  # its gradient, summed in single precision
    if results[0].device.type != "cpu":
        return total
    if torch.Tag.pointwise in op.tags:
        # The CPU converts whole operands to the common type first.
        common = max((t.element_size() for t in inputs if t.dim()), default=0)
        narrow = [t for t in inputs if t.element_size() < common and t.dim()]
        if packet not in (aten.where, aten.masked_fill, aten.masked_fill_):
            total += sum(upper(t.numel()) * common for t in narrow)
        return total + _SCALAR_BYTES * sum(type(x) in (int, float) for x in arguments.values())
    if packet in (aten.convolution, aten.convolution_backward):
        return _convolution(arguments, arguments.get("grad_output", results[0]))
    if packet is aten.native_batch_norm:
        return 4 * (2 + torch.get_num_threads()) * upper(inputs[0].shape[1])
    if packet is aten.native_batch_norm_backward:
        return _bytes(arguments["input"])
    if packet is aten.native_layer_norm_backward:
        return total + 8 * torch.get_num_threads() * upper(inputs[0].shape[-1])
    if packet is aten._safe_softmax:
        return total + upper(inputs[0].numel()) * 33 // 32
    if packet is aten._scaled_dot_product_flash_attention_for_cpu:
        return _attention(arguments)
    if packet is aten._scaled_dot_product_flash_attention_for_cpu_backward:
        grad = arguments["grad_out"]
        return 2 * _attention(arguments) + (0 if upper(grad.stride(-1)) == 1 else _bytes(grad))
    return total


def _convolution(arguments: Mapping[str, Any], output: Tensor) -> int:
    """oneDNN copies its operands to and from a blocked layout; a small input is unfolded."""
    image, weight = arguments["input"], arguments["weight"]
    inward, outward, kernel = _bytes(image), _bytes(output), _bytes(weight)
    if upper(image.shape[0]) == 1 and upper(image.numel()) <= 20480:
        positions = upper(output.numel()) // upper(output.shape[1])
        return max(kernel // upper(weight.shape[0]) * positions, outward)
    blocked = _is_contiguous(image) and _is_contiguous(weight)
    if "grad_output" not in arguments:
        return max(outward, inward * 17 // 16 + kernel) if blocked else kernel * 5 // 4
    if not blocked:
        return 2 * kernel
    strided = any(step > 1 for step in arguments["stride"])
    return max(kernel, outward + inward * (2 if strided else 1))


def _attention(arguments: Mapping[str, Any]) -> int:
    """Each thread works on one tile of the scores, in single precision."""
    length, width = map(upper, arguments["query"].shape[-2:])
    rows = min(length, 256 if length >= 768 else 64 if length >= 192 else 32)
    columns = min(upper(arguments["key"].shape[-2]), 512)
    halved = arguments["query"].element_size() == 2
    return torch.get_num_threads() * rows * (columns * (6 if halved else 4) + 4 * width + 8)


def _bytes(tensor: Tensor) -> int:
    return upper(tensor.numel()) * tensor.element_size()


def _is_contiguous(tensor: Tensor) -> bool:
    """Asking a tensor whose shape depends on data would raise."""
    return not all(type(size) is int for size in tensor.shape) or tensor.is_contiguous()
