"""The storage behind a tensor, and the bytes that the device's allocator counts for it."""

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from linearize.adapters.torch._compat import upper

_CUDA_UNIT = 512
_CUDA_SMALL = 1 << 20  # both the largest "small" block and the most that a larger one may waste


def storage_key(tensor: torch.Tensor) -> StorageWeakRef:
    """Return what is equal for tensors that share a storage. It keeps no memory alive."""
    return StorageWeakRef(tensor.untyped_storage())


def storage_size(tensor: torch.Tensor) -> int:
    return upper(tensor.untyped_storage().nbytes())


def allocation(tensor: torch.Tensor) -> int:
    """Return the bytes that the allocator sets aside for a tensor's storage."""
    return rounded(storage_size(tensor), tensor.device)


def rounded(size: int, device: torch.device) -> int:
    """Return the bytes that the allocator sets aside when it is asked for `size`.

    CUDA's rounds up, and hands out a cached block whole if little of it would be left. Few blocks
    waste the most that they could, so a tensor is allowed at most an eighth of its size for that.
    """
    if device.type != "cuda":
        return size
    waste = min(size // 8, _CUDA_SMALL) if size > _CUDA_SMALL else 0
    return -(-size // _CUDA_UNIT) * _CUDA_UNIT + waste
