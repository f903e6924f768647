"""What the numba kernels of `graph` and `ops` share."""

from collections.abc import Callable
from typing import Any

import numba
from numba import uint32
from numba.extending import register_jitable

from dgl_deepgcn.runtime.draws import COLUMN_STEP, HASH_ROUNDS


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """`numba.njit`, without the interpreter's lock, and cached wherever a folder is writable."""
    if function is None:
        return lambda function: kernel(function, **options)
    options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy", **options}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no such folder, so each process compiles
        return numba.njit(function, **options)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call. It has no entry from Python, which compiles faster."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    return register_jitable(forceinline=True, **options)(function)


@helper
def _scramble(x: int) -> int:
    bits = uint32(x)
    for shift, factor in HASH_ROUNDS:
        bits = uint32(uint32(bits ^ (bits >> uint32(shift))) * uint32(factor))
    return bits


@helper
def row_key(seed: int, row: int) -> int:
    """The part of the hash that a row's entries share."""
    return _scramble(_scramble(row ^ (seed & 0x7FFFFFFF)) + (seed >> 31))


@helper
def hashed(key: int, column: int) -> int:
    """32 random bits. No two columns of a row get the same."""
    return _scramble(key + column * COLUMN_STEP)
