"""Matrices with one row a node: reading rows, and moving them to a model's device."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.backend import autocast_dtype
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.ops.features import Features, SparseFeatures
from dgl_deepgcn.runtime.backend import HOST, structure_device
from dgl_deepgcn.runtime.transfer import staging, upload


def as_table(feat: Features | np.ndarray) -> Features:
    """A tensor over the same memory. A memory-mapped array stays on disk, and may be read-only."""
    if not isinstance(feat, np.ndarray):
        return feat
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(feat)


def graph_device(feat: Any) -> torch.device:
    """Where the graph belongs for these features. What is no tensor is refused elsewhere."""
    return structure_device(feat.device) if isinstance(feat, Features) else HOST


def at_destinations(adjacency: Adjacency | None, h: Any) -> Any:
    """The rows of `h` that belong to the destinations: on a whole graph, all."""
    return h if adjacency is None or h.shape[0] == adjacency.num_dst else h[: adjacency.num_dst]


def take_rows(x: Features, rows: Any, like: Tensor | None = None) -> Features:
    """`x[rows]`, for a slice or for ids, and `moved` to `like` if that is given."""
    if isinstance(rows, slice):
        taken = x[rows]
    elif isinstance(x, SparseFeatures):
        taken = x[upload(torch.as_tensor(rows), x.device)]
    else:
        ids = upload(torch.as_tensor(rows), x.device)
        shape, out = (len(ids), x.shape[1]), None
        if x.is_cpu and not x.requires_grad:  # into reused memory
            for_gpu = like is not None and like.is_cuda
            out = staging(shape, x.dtype) if for_gpu else new_matrix(shape, x)
        taken = torch.index_select(x, 0, ids, out=out)
    return taken if like is None else moved(taken, like)


def moved(x: Features, like: Tensor) -> Features:
    """`x` on the device and in the dtype of `like`. What is in autocast's dtype stays in it."""
    if isinstance(x, Tensor):
        return upload(x, like.device).to(x.dtype if x.dtype == autocast_dtype(like) else like.dtype)
    if like.element_size() >= 4 and structure_device(like.device) == like.device:
        return x.to(like.device, like.dtype)
    return moved(x.to_dense(), like)
