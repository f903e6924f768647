"""Copies between the host and a GPU that make neither wait."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

_LARGEST_PINNED = 2**30  # bytes; torch keeps pinned memory for reuse, so more is copied plainly
_copy_stream = cache(torch.cuda.Stream)


def staging(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A host buffer to fill for `upload`. Torch hands it out again once its copy has ended."""
    size = torch.Size(shape).numel() * dtype.itemsize
    return torch.empty(shape, dtype=dtype, pin_memory=size <= _LARGEST_PINNED)


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. To a GPU it goes on a stream of its own, beside the queued kernels."""
    if device.type != "cuda" or not tensor.is_cpu or tensor.requires_grad:
        return tensor.to(device)
    if tensor.nbytes > _LARGEST_PINNED:
        return tensor.to(device)
    if not tensor.is_pinned():
        tensor = staging(tuple(tensor.shape), tensor.dtype).copy_(tensor)
    copying, computing = _copy_stream(device), torch.cuda.current_stream(device)
    with torch.cuda.stream(copying):
        copy = tensor.to(device, non_blocking=True)
    computing.wait_stream(copying)
    copy.record_stream(computing)
    return copy


def download(tensor: Tensor) -> Callable[[], Tensor]:
    """Start a copy to the host. The function returned waits for it, and for no later kernel."""
    if not tensor.is_cuda:
        return tensor.cpu
    copy = tensor.to("cpu", non_blocking=True)
    arrived = torch.cuda.current_stream(tensor.device).record_event()

    def wait() -> Tensor:
        arrived.synchronize()
        return copy

    return wait
