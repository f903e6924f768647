"""Dropout masks as a hash of (seed, row, column): nothing is stored, and every back end draws the same mask.

The hash is MurmurHash3's 32-bit finaliser. Its steps stand here once, for torch below and for the kernels.
"""

from typing import NamedTuple

from torch import Tensor

from dgl_deepgcn.errors import check_share
from dgl_deepgcn.graph.edges import new_seed

# As signed 32-bit numbers. Each round is x ^= x >> shift; x *= factor.
ROUNDS = ((16, -2048144789), (13, -1028477387), (16, 1))
COLUMN_STEP = -1640531527  # 2³² / the golden ratio
BITS = 24  # of each hash that are compared with the threshold


class Mask(NamedTuple):
    """An entry survives if the low `BITS` of its hash reach `threshold`, and is then multiplied by `scale`."""

    seed: int = 0
    threshold: int = 0
    scale: float = 1.0


KEEP_ALL = Mask()


def draw_mask(p: float) -> Mask:
    """A fresh mask that drops the share `p`, seeded from torch's CPU generator."""
    if p == 0:
        return KEEP_ALL
    check_share("dropout", p)
    return Mask(new_seed(), round(p * 2**BITS), 1 / (1 - p) if p < 1 else 0.0)


def _scramble(x: Tensor) -> Tensor:
    for shift, factor in ROUNDS:
        x = (x ^ ((x >> shift) & ((1 << (32 - shift)) - 1))) * factor
    return x


def survives(mask: Mask, rows: Tensor, columns: Tensor) -> Tensor:
    """Whether each entry is kept, for int32 `rows` and `columns` that broadcast."""
    row_keys = _scramble(_scramble(rows ^ (mask.seed % 2**31)) + (mask.seed >> 31))
    return (_scramble(row_keys + columns * COLUMN_STEP) & (2**BITS - 1)) >= mask.threshold
