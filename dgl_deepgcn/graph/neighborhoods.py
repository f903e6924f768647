"""Each node's neighbours as a set, and what two nodes have in common."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph.adjacency import Adjacency
from dgl_deepgcn.graph.cpu import paths
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.edges import Edges, kernels_on, on_gpu

HEURISTICS = ("common-neighbors", "adamic-adar", "resource-allocation")


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """The rows of a matrix, each ascending and without repeats.

    Example:
        >>> import dgl
        >>> from dgl_deepgcn.graph import adjacency_of
        >>> star = dgl.to_bidirected(dgl.graph(([0, 0, 0], [1, 2, 3])))
        >>> Neighborhoods.of(adjacency_of(star)).common(torch.tensor([[1, 2], [0, 1]])).indptr
        tensor([0, 1, 1])
    """

    edges: Edges

    @staticmethod
    def of(matrix: Adjacency) -> Neighborhoods:
        """An edge of weight 0 is none."""
        edges, size = matrix.pruned().edges, matrix.num_dst
        if not on_gpu(edges.device) and paths.is_ascending(*_arrays(edges)):
            return Neighborhoods(edges)
        keys = (edges.dst.long() * size + edges.src).unique()
        indptr = torch.searchsorted(keys, torch.arange(size + 1, device=keys.device) * size)
        return Neighborhoods(Edges(indptr, keys % size, size, is_batch=True))

    @cached_property
    def degrees(self) -> Tensor:
        return self.edges.indptr.diff()

    @cached_property
    def heuristic_weights(self) -> Tensor:
        """(nodes, 3): what a common neighbour adds under each of the `HEURISTICS`."""
        degrees = self.degrees.double().clamp(min=2)  # only a node paired with itself meets fewer
        return torch.stack([torch.ones_like(degrees), 1 / degrees.log(), 1 / degrees], dim=1)

    def common(self, pairs: Tensor) -> Edges:
        """A row for each of `pairs`, (count, 2) valid node ids, with its common neighbours."""
        edges, size = self.edges, self.edges.num_src
        if not on_gpu(edges.device):
            indptr, src = map(torch.from_numpy, paths.common(*_arrays(edges), as_array(pairs)))
            return Edges(indptr, src, size, is_batch=True)
        # Each neighbour of the end that has fewer is looked up among those of the other end.
        degrees = self.degrees[pairs]
        fewer, more = torch.where(degrees[:, :1] <= degrees[:, 1:], pairs, pairs.flip(1)).unbind(1)
        tried, _ = edges.rows(fewer)
        wanted = (more * size).index_select(0, tried.dst) + tried.src
        places = torch.searchsorted(self._keys, wanted, out_int32=True).clamp_(max=len(edges) - 1)
        is_common = self._keys.index_select(0, places) == wanted
        indptr, src, _ = kernels_on(edges.device).select(tried.indptr, tried.src, is_common)
        return Edges(indptr, src, size, is_batch=True)

    @cached_property
    def _keys(self) -> Tensor:
        return self.edges.dst.long() * self.edges.num_src + self.edges.src


def _arrays(edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    return as_array(edges.indptr), as_array(edges.src)
