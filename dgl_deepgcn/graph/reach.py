"""The part of a graph that the logits of some nodes depend on."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph.adjacency import Adjacency
from dgl_deepgcn.graph.cpu import ordering
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.edges import on_gpu
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.runtime.transfer import upload

_LARGE = 16_384  # nodes; the rows of a smaller graph stay in the cache in any order
_COMMUNITY = 4096  # nodes whose rows are to be in the cache together
_WORTH_A_BLOCK = 0.97  # a hop that needs a larger share of the rows that it reads computes them all


@dataclass(frozen=True, eq=False)
class Reach:
    """A graph renumbered by distance to some nodes, so that each hop computes only first rows.

    For one target on a ring and three hops, `sizes` is [7, 5, 3, 1].
    """

    matrix: Adjacency  # all of the graph, as degrees count every edge
    nodes: Tensor  # the old id of each node that the first hop reads
    sizes: list[int]  # hop k reads sizes[k] rows and computes sizes[k + 1]
    targets: Tensor  # the new id of each node asked for

    @staticmethod
    def of(matrix: Adjacency, targets: Tensor, hops: int) -> "Reach":
        """Nodes equally far away are ordered so that neighbours lie close together in memory."""
        edges, device = matrix.edges.to(HOST), matrix.device
        indptr, src, ids = as_array(edges.indptr), as_array(edges.src), as_array(targets.cpu())
        distance = ordering.distances(indptr, src, ids, hops)
        is_large = edges.num_dst >= _LARGE
        keys = (
            (ordering.communities(indptr, src, _COMMUNITY), distance) if is_large else (distance,)
        )
        order = np.lexsort(keys)
        sizes = np.bincount(distance, minlength=hops + 1).cumsum()[hops::-1].tolist()
        # A GPU takes all of a small graph's rows at once, and gains nothing by leaving some out.
        worth = 0 if on_gpu(device) and sizes[0] < _LARGE else _WORTH_A_BLOCK
        for hop in range(1, hops + 1):
            if sizes[hop] > worth * sizes[hop - 1]:
                sizes[hop] = sizes[hop - 1]
        nodes = upload(torch.from_numpy(order), device)
        new_ids = upload(torch.from_numpy(np.argsort(order)[ids]), device)
        return Reach(matrix.induced(nodes), nodes[: sizes[0]], sizes, new_ids)

    def block(self, operator: Adjacency, hop: int) -> Adjacency:
        """What hop `hop` needs of a normalised form of `matrix`."""
        return operator.corner(self.sizes[hop + 1], self.sizes[hop])
