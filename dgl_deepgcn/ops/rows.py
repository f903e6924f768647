"""Tables with one row a node: making them, reading rows, and moving rows to a model's device."""

import warnings

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.ops.backend import backend_for
from dgl_deepgcn.ops.features import Features, SparseFeatures
from dgl_deepgcn.ops.fused import buffers

_POOLED: dict[torch.dtype, np.dtype] = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}


def as_table(feat: Features | np.ndarray) -> Features:
    """A tensor over the same memory. A memory-mapped array stays on disk, and may be read-only: we never write."""
    if not isinstance(feat, np.ndarray):
        return feat
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(feat)


def new_table(rows: int, like: Features) -> Tensor:
    """An uninitialised matrix on the host, with the width and the dtype of `like`."""
    shape = rows, like.shape[1]
    if like.dtype not in _POOLED:
        return torch.empty(shape, dtype=like.dtype)
    return torch.from_numpy(buffers.empty(shape, _POOLED[like.dtype]))


def take_rows(table: Features, rows: slice | np.ndarray) -> Features:
    """`table[rows]`, gathered into reused memory."""
    if isinstance(rows, slice) or isinstance(table, SparseFeatures):
        return table[rows]
    if table.requires_grad or backend_for(table) != "fused":
        return table.index_select(0, torch.from_numpy(rows).to(table.device))
    return torch.index_select(table, 0, torch.from_numpy(rows), out=new_table(len(rows), table))


def moved(x: Features, like: Tensor) -> Features:
    """`x` on the device and in the dtype of `like`."""
    if isinstance(x, Tensor):
        return x.to(like)
    if like.is_cpu and like.dtype in _POOLED:
        return x if x.dtype == like.dtype else SparseFeatures(x.edges, x.values.to(like))
    return x.to_dense().to(like)
