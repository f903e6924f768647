"""Reused memory. A fresh large array costs far more in page faults than the pass that fills it.

A block returns to the pool only when the array handed out, and so every tensor made from it, is gone.
"""

import math
import weakref
from collections import defaultdict

import numpy as np

_SLACK = 64 * 2**20  # the pool holds at most this many bytes, and a quarter, more than was ever in use at once

_idle: defaultdict[int, list[np.ndarray]] = defaultdict(list)  # by size; the last one freed is still in cache
_lent: dict[int, tuple[weakref.ref, np.ndarray]] = {}
_peak = 0


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An uninitialised array that starts on a cache line. Keep this very object, not a slice, while in use."""
    size = max(math.prod(shape) * dtype.itemsize, 4096)
    step = 1 << (size.bit_length() - 5)  # sizes within a sixteenth of each other share blocks
    size = -(-size // step) * step
    try:
        block = _idle[size].pop()
    except IndexError:
        block = _allocate(size)
    array = np.ndarray(shape, dtype, block)
    watch = weakref.ref(array, _take_back)
    _lent[id(watch)] = watch, block
    return array


def release_buffers() -> None:
    """Give the idle buffers of the fused back end back to the system."""
    global _peak
    _idle.clear()
    _peak = 0


def _take_back(watch: weakref.ref, lent: dict = _lent, idle: dict = _idle) -> None:  # bound early: it runs at exit too
    block = lent.pop(id(watch))[1]
    idle[len(block)].append(block)


def _allocate(size: int) -> np.ndarray:
    global _peak
    in_use = size + sum(len(block) for _, block in _lent.copy().values())
    _peak = max(_peak, in_use)
    idle = _idle.copy()
    excess = in_use + sum(other * len(blocks) for other, blocks in idle.items()) - _peak * 5 // 4 - _SLACK
    for other, blocks in idle.items():
        surplus = min(len(blocks), max(0, -(-excess // other)))
        del blocks[:surplus]
        excess -= surplus * other
    raw = np.empty(size + 64, np.uint8)
    skip = -raw.ctypes.data % 64
    return raw[skip : skip + size]
