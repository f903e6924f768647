"""Memory for results. A fresh large tensor costs more in page faults than the pass that fills it.

What stays inside a run of layers comes from a pool. What users get is an ordinary tensor.
"""

import ctypes
import math
import mmap
import weakref
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

_SMALL = 2**16  # bytes that the allocator itself reuses well
_HUGE_PAGE = 2**21
_ARRAY_TYPES: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
    torch.bfloat16: np.dtype(np.int16),
}


class Pool:
    """A block comes back only when the array handed out, and so every tensor over it, is gone."""

    def __init__(self, slack: float) -> None:
        self.slack = slack  # it holds this many bytes, and a quarter, more than was ever in use
        self.idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # by size
        self.lent: dict[int, tuple[weakref.ref, np.ndarray]] = {}
        self.in_use = self.peak = 0
        self.kept: list[torch.UntypedStorage] = []

    def keep(self, tensors: Iterable[Tensor | None]) -> None:
        """Hold the memory of those that are not from this pool, for as long as it lasts."""
        own = {block.ctypes.data for _, block in list(self.lent.values())}
        storages = (tensor.untyped_storage() for tensor in tensors if tensor is not None)
        self.kept += [storage for storage in storages if storage.data_ptr() not in own]

    def empty(self, shape: tuple[int, ...], dtype: np.dtype, size: int) -> np.ndarray:
        step = 1 << (size.bit_length() - 5)  # sizes within a sixteenth of each other share blocks
        size = -(-size // step) * step
        self.in_use += size
        try:
            block = self.idle[size].pop()  # the last one freed is still in the cache
        except IndexError:
            block = self._allocate(size)
        array = np.ndarray(shape, dtype, block)
        watch = weakref.ref(array, self._take_back)
        self.lent[id(watch)] = watch, block
        return array

    def _take_back(self, watch: weakref.ref) -> None:
        block = self.lent.pop(id(watch))[1]
        self.in_use -= len(block)
        self.idle[len(block)].append(block)

    def _allocate(self, size: int) -> np.ndarray:
        self.peak = max(self.peak, self.in_use)
        idle = self.idle.copy()
        held = self.in_use + sum(other * len(blocks) for other, blocks in idle.items())
        excess = int(max(0, held - self.peak * 5 // 4 - self.slack))
        for other, blocks in idle.items():
            surplus = min(len(blocks), max(0, -(-excess // other)))
            del blocks[:surplus]
            excess -= surplus * other
        raw = np.empty(size + 64, np.uint8)
        skip = -raw.ctypes.data % 64  # to a cache line
        return raw[skip : skip + size]


_pool = Pool(slack=64 * 2**20)
taped_pool: ContextVar[Pool | None] = ContextVar("pool", default=None)  # see `tape`


def new_matrix(shape: tuple[int, ...], like: Tensor, leaves: bool = False) -> Tensor:
    """An uninitialised matrix like `like`. One that `leaves` our code is an ordinary tensor."""
    dtype = like.dtype
    size = math.prod(shape) * dtype.itemsize
    pool = taped_pool.get()
    if dtype not in _ARRAY_TYPES or (pool is None and (leaves or size <= _SMALL)):
        return _with_huge_pages(like.new_empty(shape), size)
    matrix = torch.from_numpy((pool or _pool).empty(shape, _ARRAY_TYPES[dtype], max(size, 64)))
    return matrix.view(dtype) if dtype is torch.bfloat16 else matrix


def release_buffers() -> None:
    """Give the idle buffers of the fused back end back to the system."""
    _pool.idle.clear()
    _pool.peak = 0


def _with_huge_pages(tensor: Tensor, size: int) -> Tensor:
    """Ask Linux for pages of 2 MB, as NumPy does for its own large arrays."""
    if size >= 2 * _HUGE_PAGE and _madvise is not None:
        start = -(-tensor.data_ptr() // mmap.PAGESIZE) * mmap.PAGESIZE
        length = tensor.data_ptr() + size - start
        _madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
    return tensor


_madvise = ctypes.CDLL(None).madvise if hasattr(mmap, "MADV_HUGEPAGE") else None
