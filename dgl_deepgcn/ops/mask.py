"""Dropout masks as a hash of (seed, row, column): none is stored, and all back ends draw alike."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_deepgcn.errors import check_share
from dgl_deepgcn.runtime.draws import COLUMN_STEP, HASH_ROUNDS, new_seed

BITS = 24  # of each hash that are compared with the threshold


class Mask(NamedTuple):
    """An entry survives if its hash's low `BITS` reach `threshold`, and then grows by `scale`."""

    seed: int = 0
    threshold: int = 0
    scale: float = 1.0


KEEP_ALL = Mask()


def draw_mask(p: float) -> Mask:
    """A fresh mask that drops the share `p`."""
    if p == 0:
        return KEEP_ALL
    if type(p) is not float or not 0 < p < 1:
        p = check_share("dropout", p)
    return Mask(new_seed(), round(p * 2**BITS), 1 / (1 - p) if p < 1 else 0.0)


def _signed(number: int) -> int:
    return (number + 2**31) % 2**32 - 2**31


def _scramble(x: Tensor) -> Tensor:
    for shift, factor in HASH_ROUNDS:
        shifted = (x >> shift) & ((1 << (32 - shift)) - 1)  # torch shifts the sign in
        x = (x ^ shifted) * _signed(factor)
    return x


def survives(mask: Mask, rows: Tensor, columns: Tensor) -> Tensor:
    """Whether each entry is kept, for `rows` and `columns` that broadcast."""
    rows, columns = rows.to(torch.int32), columns.to(torch.int32)
    row_keys = _scramble(_scramble(rows ^ (mask.seed % 2**31)) + (mask.seed >> 31))
    hashes = _scramble(row_keys + columns * _signed(COLUMN_STEP))
    return (hashes & (2**BITS - 1)) >= mask.threshold
