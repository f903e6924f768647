"""Input features: checked once, and kept sparse where they are mostly zeros, as bags of words are."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.ops.backend import backend_for
from dgl_deepgcn.ops.cpu import sparse
from dgl_deepgcn.ops.mask import Mask

MAX_DENSITY = 0.15  # above this the dense product is faster
_MIN_WIDTH = 300  # narrower inputs are not worth the search


@dataclass(frozen=True, eq=False)
class SparseFeatures:
    """A (nodes, width) matrix held as an operator from feature columns to nodes, so that XW is a propagation of W."""

    edges: Edges
    values: Tensor
    requires_grad: ClassVar[bool] = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges.num_dst, self.edges.num_src

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @cached_property
    def operator(self) -> Adjacency:
        return Adjacency(self.edges, self.values)

    def __len__(self) -> int:
        return self.edges.num_dst

    def __getitem__(self, rows: slice | np.ndarray) -> SparseFeatures:
        edges, positions = self.edges.rows(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)
        return SparseFeatures(edges, torch.from_numpy(self.values.numpy().take(positions)))

    def dropped(self, mask: Mask) -> SparseFeatures:
        values = sparse.drop(self.edges.dst, self.edges.src, self.values.numpy(), *mask)
        return SparseFeatures(self.edges, torch.from_numpy(values))

    def to_dense(self) -> Tensor:
        dense = self.values.new_zeros(self.shape)
        dense.numpy()[self.edges.dst, self.edges.src] = self.values.numpy()
        return dense


Features = Tensor | SparseFeatures


def prepare_features(feat: Features, num_nodes: int, width: int | None = None, first_node: int = 0) -> Features:
    """Check that `feat` is a finite (num_nodes, width) float matrix, and give it in the form that multiplies fastest.

    Nothing is remembered between calls, as a tensor can change unseen. To save the pass, pass the result on instead.
    `first_node` is what a message calls the first row.
    """
    check_form(feat, num_nodes, width)
    if isinstance(feat, SparseFeatures):
        return feat
    compressed = _compress(feat)
    if compressed is None:
        return dense_features(feat, num_nodes, first_node=first_node)
    _check_finite(compressed.values, first_node, compressed.edges)
    return compressed


def dense_features(feat: Features, num_nodes: int, width: int | None = None, first_node: int = 0) -> Tensor:
    """The same checks, for a caller that needs a dense matrix."""
    check_form(feat, num_nodes, width)
    dense = feat if isinstance(feat, Tensor) and feat.layout == torch.strided else feat.to_dense()
    _check_finite(dense, first_node)
    return dense


def check_form(feat: Features, num_nodes: int, width: int | None) -> None:
    if not isinstance(feat, Features):
        raise InputError(f"Features must be a torch tensor, not {type(feat).__name__}.")
    if len(feat.shape) != 2:
        raise InputError(f"Features must have the shape (nodes, width), not {tuple(feat.shape)}.")
    if feat.shape[0] != num_nodes:
        raise InputError(f"The features have {feat.shape[0]} rows, but the graph has {num_nodes} nodes.")
    if width is not None and feat.shape[1] != width:
        raise InputError(f"The features have {feat.shape[1]} columns, but in_feats is {width}.")
    if not feat.dtype.is_floating_point:
        raise InputError(f"Features must be floating point, not {feat.dtype}: pass feat.float().")


def _check_finite(values: Tensor, first_node: int, edges: Edges | None = None) -> None:
    """Refuse NaN and infinity in a matrix, or in the `values` of the entries `edges`."""
    if math.isfinite(values.detach().sum()):
        return
    for place in (~values.isfinite()).nonzero()[:1].tolist():  # none, if the sum merely overflowed
        row, column = (place[0], place[-1]) if edges is None else (edges.dst[place[0]], edges.src[place[0]])
        value = values[tuple(place)].item()
        raise InputError(f"Features must be finite, but node {first_node + row}, column {column} is {value}.")


def _compress(feat: Tensor) -> SparseFeatures | None:
    rows, width = feat.shape
    if feat.requires_grad or not feat.is_cpu or feat.dtype not in (torch.float32, torch.float64):
        return None
    if feat.layout != torch.strided:
        entries = feat.to_sparse_coo().coalesce()
        dst, src = entries.indices().numpy()
        edges, order = Edges.from_pairs(src, dst, width, rows)
        return SparseFeatures(edges, entries.values()[order])
    if width < _MIN_WIDTH or backend_for(feat) != "fused":
        return None
    sample = feat[:: max(1, rows // 16)].numpy()  # spares dense input the full pass
    if np.count_nonzero(sample != 0) > 2 * MAX_DENSITY * sample.size:
        return None
    csr = sparse.compress(np.ascontiguousarray(feat.numpy()), int(MAX_DENSITY * rows * width))
    return None if csr is None else SparseFeatures(Edges(csr[0], csr[1], width), torch.from_numpy(csr[2]))
