"""Copies to a device that do not make the host wait."""

from functools import cache

import torch
from torch import Tensor

_LARGEST_PINNED = 2**28  # bytes; torch keeps pinned memory for good, so a whole graph's table is copied plainly
_copy_stream = cache(torch.cuda.Stream)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. To a GPU it goes on a stream of its own, beside the kernels that are still queued."""
    if device.type != "cuda" or not tensor.is_cpu or tensor.requires_grad or tensor.nbytes > _LARGEST_PINNED:
        return tensor.to(device)
    copying, computing = _copy_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        copy = tensor.contiguous().pin_memory().to(device, non_blocking=True)
    computing.wait_stream(copying)
    copy.record_stream(computing)
    return copy
