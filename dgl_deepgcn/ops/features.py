"""Input features: checked once, and kept sparse if they are mostly zeros, as a bag of words is."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.edges import lasting
from dgl_deepgcn.ops.backend import is_transformed, kernels_for
from dgl_deepgcn.ops.cpu import sparse
from dgl_deepgcn.ops.mask import Mask, survives
from dgl_deepgcn.runtime.backend import structure_device
from dgl_deepgcn.runtime.transfer import upload

MAX_DENSITY = 0.15  # above this the dense product is faster
_MIN_WIDTH = 300  # narrower inputs are not worth the search

_patterns = WeakIdKeyDictionary()  # of the CSR tensors seen so far


@dataclass(frozen=True, eq=False)
class SparseFeatures:
    """A (nodes, width) matrix as an operator from columns to nodes, so that XW propagates W."""

    edges: Edges
    values: Tensor
    requires_grad: ClassVar[bool] = False

    @staticmethod
    def of(matrix: Tensor) -> SparseFeatures:
        """From a tensor of any layout."""
        if matrix.layout == torch.sparse_csr:
            return SparseFeatures(_pattern_of(matrix), matrix.values().contiguous())
        entries = matrix.to_sparse_coo().coalesce()
        (rows, width), (dst, src) = matrix.shape, entries.indices()
        _check_indices(((dst >= 0) & (dst < rows) & (src >= 0) & (src < width)).all(), matrix)
        indptr = torch.searchsorted(dst, torch.arange(rows + 1, device=dst.device))
        return SparseFeatures(Edges(indptr, src, width, is_batch=True), entries.values())

    @property
    def shape(self) -> tuple[int, int]:
        return self.edges.num_dst, self.edges.num_src

    @property
    def dtype(self) -> torch.dtype:
        return self.values.dtype

    @property
    def device(self) -> torch.device:
        return self.edges.device

    @property
    def nbytes(self) -> int:
        return self.edges.indptr.nbytes + self.edges.src.nbytes + self.values.nbytes

    @cached_property
    def operator(self) -> Adjacency:
        return Adjacency(self.edges, self.values)

    def __len__(self) -> int:
        return self.edges.num_dst

    def __getitem__(self, rows: Any) -> SparseFeatures:
        if isinstance(rows, slice):
            rows = torch.arange(*rows.indices(len(self)), device=self.device)
        edges, positions = self.edges.rows(rows)
        return SparseFeatures(edges, self.values.index_select(0, positions))

    def to(self, device: torch.device, dtype: torch.dtype) -> SparseFeatures:
        if device == self.device and dtype == self.dtype:
            return self
        return SparseFeatures(self.edges.to(device), upload(self.values, device).to(dtype))

    def kept(self) -> SparseFeatures:
        """The same rows, marked as serving many steps."""
        return SparseFeatures(replace(self.edges, is_batch=False), self.values)

    def beside(self, other: SparseFeatures) -> SparseFeatures:
        """This matrix's columns, and then the other's."""
        (rows, width), edges = self.shape, other.edges
        src = torch.cat([self.edges.src, edges.src + width])
        dst = torch.cat([self.edges.dst, edges.dst])
        joined, order = Edges.from_pairs(src, dst, width + edges.num_src, rows)
        return SparseFeatures(joined, torch.cat([self.values, other.values]).index_select(0, order))

    def dropped(self, mask: Mask) -> SparseFeatures:
        """With the mask that the dense matrix would get."""
        rows, columns = self.edges.dst, self.edges.src
        kernels = kernels_for(self.dtype, self.device)
        if kernels is None or not len(columns):
            values = self.values * survives(mask, rows, columns) * mask.scale
        else:
            with kernels.launching(self.device):
                values = kernels.drop_entries(rows, columns, self.values, mask)
        return SparseFeatures(self.edges, values)

    def to_dense(self) -> Tensor:
        places = self.edges.dst.long(), self.edges.src.long()
        return self.values.new_zeros(self.shape).index_put_(places, self.values)


Features = Tensor | SparseFeatures


def prepare_features(
    feat: Features, num_nodes: int, width: int | None = None, first_node: int = 0
) -> Features:
    """Checked features, in the form that multiplies fastest.

    Every call reads all of them, as a tensor can change unseen. To save that, keep the result.

    Args:
        feat: A finite float matrix of the shape (num_nodes, width), dense or sparse.
        first_node: What a message calls the first row.

    Example:
        >>> type(prepare_features(torch.eye(400), 400)).__name__
        'SparseFeatures'
    """
    check_form(feat, num_nodes, width)
    if isinstance(feat, SparseFeatures):
        return feat
    compressed = _compress(feat)
    if compressed is None:
        return dense_features(feat, num_nodes, first_node=first_node)
    _check_finite(compressed.values, first_node, compressed.edges)
    return compressed


def dense_features(
    feat: Features, num_nodes: int, width: int | None = None, first_node: int = 0
) -> Tensor:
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
        raise InputError(
            f"The features have {feat.shape[0]} rows, but the graph has {num_nodes} nodes."
        )
    if width is not None and feat.shape[1] != width:
        raise InputError(f"The features have {feat.shape[1]} columns, but in_feats is {width}.")
    if not feat.dtype.is_floating_point:
        raise InputError(f"Features must be floating point, not {feat.dtype}: pass feat.float().")


def _check_finite(values: Tensor, first_node: int, edges: Edges | None = None) -> None:
    """Refuse NaN and infinity in a matrix, or in the `values` of the entries `edges`."""
    if is_transformed() or math.isfinite(values.detach().sum()):
        return
    places = (~values.isfinite()).nonzero()  # none, if the sum merely overflowed
    if len(places):
        place = places[0].tolist()
        row, column = place if edges is None else (edges.dst[place[0]], edges.src[place[0]])
        raise InputError(
            f"Features must be finite, but node {first_node + int(row)}, column {int(column)} "
            f"is {values[tuple(place)].item()}."
        )


@lasting
def _pattern_of(matrix: Tensor) -> Edges:
    """A CSR tensor's. Comparing it with the last call's costs less than transposing it again."""
    indptr, src, width = matrix.crow_indices(), matrix.col_indices(), matrix.shape[1]
    known = _patterns.get(matrix)
    is_alike = known is not None and (known.device, known.num_src) == (matrix.device, width)
    if is_alike and torch.equal(known.indptr, indptr) and torch.equal(known.src, src):
        return known
    inside = (indptr.diff() >= 0).all() & (indptr[0] == 0) & (indptr[-1] == len(src))
    if len(src):
        least, most = src.aminmax()
        inside = inside & (least >= 0) & (most < width)
    _check_indices(inside, matrix)
    copies = indptr.to(torch.int64, copy=True), src.to(torch.int32, copy=True)
    _patterns[matrix] = edges = Edges(*copies, width, is_batch=True)
    return edges


def _check_indices(inside: Tensor, matrix: Tensor) -> None:
    """torch does not check them, by default."""
    if not inside:
        shape = tuple(matrix.shape)
        raise InputError(f"The sparse features have an index outside their shape {shape}.")


def _compress(feat: Tensor) -> SparseFeatures | None:
    rows, width = feat.shape
    if feat.requires_grad or feat.dtype not in (torch.float32, torch.float64) or is_transformed():
        return None
    if feat.layout != torch.strided:
        return SparseFeatures.of(feat) if structure_device(feat.device) == feat.device else None
    if width < _MIN_WIDTH or not feat.is_cpu or kernels_for(feat.dtype, feat.device) is None:
        return None  # on a GPU, the search would take longer than one dense product
    sample = feat[:: max(1, rows // 16)]  # spares dense input the full pass
    if sample.count_nonzero() > 2 * MAX_DENSITY * sample.numel():
        return None
    csr = sparse.compress(as_array(feat), int(MAX_DENSITY * rows * width))
    if csr is None:
        return None
    indptr, columns, values = map(torch.from_numpy, csr)
    return SparseFeatures(Edges(indptr, columns, width), values)
