"""Tables with one row a node: making them, reading rows, and moving rows to a model's device."""

import warnings

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.ops.backend import autocast_dtype, backend_for
from dgl_deepgcn.ops.cpu import launch as cpu
from dgl_deepgcn.ops.features import Features, SparseFeatures
from dgl_deepgcn.ops.transfer import upload


def as_table(feat: Features | np.ndarray) -> Features:
    """A tensor over the same memory. A memory-mapped array stays on disk, and may be read-only: we never write."""
    if not isinstance(feat, np.ndarray):
        return feat
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(feat)


def new_table(rows: int, like: Features) -> Tensor:
    """An uninitialised matrix on the host, with the width and the dtype of `like`."""
    if like.dtype in cpu.DTYPES:
        return cpu.new_matrix(rows, like.shape[1], like.dtype)
    return torch.empty(rows, like.shape[1], dtype=like.dtype)


def take_rows(table: Features, rows: slice | np.ndarray) -> Features:
    """`table[rows]`, gathered into reused memory."""
    if isinstance(rows, slice) or isinstance(table, SparseFeatures):
        return table[rows]
    if table.requires_grad or backend_for(table) != "fused":
        return table.index_select(0, torch.from_numpy(rows).to(table.device))
    return torch.index_select(table, 0, torch.from_numpy(rows), out=new_table(len(rows), table))


def moved(x: Features, like: Tensor) -> Features:
    """`x` on the device and in the dtype of `like`. What is in autocast's dtype stays in it."""
    if isinstance(x, Tensor):
        return upload(x, like.device).to(x.dtype if x.dtype == autocast_dtype(like) else like.dtype)
    if like.is_cpu and like.dtype in (torch.float32, torch.float64):
        return x if x.dtype == like.dtype else SparseFeatures(x.edges, x.values.to(like))
    return moved(x.to_dense(), like)
