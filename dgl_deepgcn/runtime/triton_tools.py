"""What the Triton kernels of `graph` and `ops` share. Triton is an extra: import this lazily."""

import torch
import triton
import triton.language as tl

from dgl_deepgcn.runtime import draws

_SHIFT_1, _FACTOR_1 = map(tl.constexpr, draws.HASH_ROUNDS[0])
_SHIFT_2, _FACTOR_2 = map(tl.constexpr, draws.HASH_ROUNDS[1])
_SHIFT_3 = tl.constexpr(draws.HASH_ROUNDS[2][0])
_COLUMN_STEP = tl.constexpr(draws.COLUMN_STEP)


@triton.jit
def _scramble(x):
    x = (x ^ (x >> _SHIFT_1)) * tl.full((), _FACTOR_1, tl.uint32)
    x = (x ^ (x >> _SHIFT_2)) * tl.full((), _FACTOR_2, tl.uint32)
    return x ^ (x >> _SHIFT_3)


@triton.jit
def row_keys(seed, key, rows):
    """The part of the hash that a row's entries share. `key` is `draws.device_key()`."""
    seed = tl.cast(seed, tl.int64)
    if key is not None:
        seed = seed ^ tl.load(key)
    low, high = (seed & 0x7FFFFFFF).to(tl.uint32), (seed >> 31).to(tl.uint32)
    return _scramble(_scramble(rows.to(tl.uint32) ^ low) + high)


@triton.jit
def hashed(keys, columns):
    """32 random bits for each entry."""
    return _scramble(keys + columns.to(tl.uint32) * tl.full((), _COLUMN_STEP, tl.uint32))


@triton.jit
def _square(x):
    places = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tile = tl.load(x + places)
    tl.store(x + places, tl.dot(tile, tile, input_precision="tf32x3"))


def try_a_kernel(device: torch.device) -> None:
    """Raises whatever keeps Triton from compiling and launching a product on `device`."""
    with on(device):
        _square[(1,)](torch.ones(16, 16, dtype=torch.float32, device=device))


def on(device: torch.device) -> torch.cuda.device:
    """Triton launches on the current device, whichever its tensors are on."""
    return torch.cuda.device(device.index if device.type == "cuda" else -1)
