"""The part of a graph that the logits of some nodes depend on."""

from dataclasses import dataclass

import numpy as np

from dgl_deepgcn.graph import kernels
from dgl_deepgcn.graph.adjacency import Adjacency
from dgl_deepgcn.graph.edges import Edges

_FAR_APART = 16_384  # nodes; the rows of a smaller graph stay in the cache in any order
_COMMUNITY = 4096  # nodes whose rows are to be in the cache together
_WORTH_A_BLOCK = 0.97  # a hop that needs a larger share of the rows that it reads computes them all


@dataclass(frozen=True, eq=False)
class Reach:
    """A graph renumbered by distance to some nodes, so that what each hop must compute is a run of first rows."""

    matrix: Adjacency  # all of the graph, as degrees count every edge
    nodes: np.ndarray  # the old id of each node that the first hop reads
    sizes: list[int]  # hop k reads sizes[k] rows and computes sizes[k + 1]
    targets: np.ndarray  # the new id of each node asked for

    @staticmethod
    def of(matrix: Adjacency, targets: np.ndarray, hops: int) -> "Reach":
        """Nodes equally far away are ordered so that neighbours lie close together in memory."""
        edges = matrix.edges
        distance = kernels.distances(edges.indptr, edges.src, np.ascontiguousarray(targets, np.int64), hops)
        near = _local_order(edges)
        order = near[np.argsort(distance[near], kind="stable")]
        sizes = np.bincount(distance, minlength=hops + 1).cumsum()[hops::-1].tolist()
        for hop in range(1, hops + 1):
            if sizes[hop] > _WORTH_A_BLOCK * sizes[hop - 1]:
                sizes[hop] = sizes[hop - 1]
        return Reach(matrix.induced(order), order[: sizes[0]], sizes, np.argsort(order)[targets])

    def block(self, operator: Adjacency, hop: int) -> Adjacency:
        """What hop `hop` needs of a normalised form of `matrix`."""
        return operator.corner(self.sizes[hop + 1], self.sizes[hop])


def _local_order(edges: Edges) -> np.ndarray:
    if edges.num_dst < _FAR_APART:
        return np.arange(edges.num_dst)
    return np.argsort(kernels.communities(edges.indptr, edges.src, _COMMUNITY), kind="stable")
