"""The kernel of `ops.exact`."""

from typing import Any

import numpy as np
from numba import prange

from dgl_deepgcn.ops.cpu.simd import matrix_at
from dgl_deepgcn.runtime.numba_tools import kernel


@kernel
def add(part: int, parts: int, count: int, sign: float, rounding: float, addresses: Any) -> None:
    total_at, term_at, out_at = addresses
    total, term = (
        matrix_at(total_at, 1, count, 0.0)[0],
        matrix_at(term_at, 1, count, np.float32(0))[0],
    )
    out = matrix_at(out_at, 1, count, np.float32(0))[0]
    for entry in range(np.uint64(count * part // parts), np.uint64(count * (part + 1) // parts)):
        total[entry] += sign * ((term[entry] + rounding) - rounding)
        out[entry] = total[entry]


@kernel(parallel=True)
def add_threaded(parts: int, count: int, sign: float, rounding: float, addresses: Any) -> None:
    for part in prange(parts):
        add(np.int64(part), parts, count, sign, rounding, addresses)
