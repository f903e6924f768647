"""Many small graphs as one matrix, from which a batch is cut with a few index operations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Adjacency, take
from dgl_deepgcn.graph.edges import Edges
from dgl_deepgcn.runtime.transfer import upload


@dataclass(frozen=True, eq=False)
class PackedGraphs:
    """Graphs that follow one another in a block-diagonal matrix, with their nodes' features.

    The host knows every size, so cutting never waits for a GPU.

    Example:
        >>> import dgl
        >>> from dgl_deepgcn.graph import adjacency_of
        >>> both = dgl.batch([dgl.graph(([0], [1])), dgl.graph(([0, 1], [1, 2]))])
        >>> packed = PackedGraphs.of(adjacency_of(both), both.batch_num_nodes(), torch.ones(5, 1))
        >>> packed.take(np.array([1, 0])).matrix.edges.src.tolist()
        [0, 1, 3]
    """

    matrix: Adjacency
    feat: Tensor
    starts: Tensor  # (graphs + 1,) each graph's first node, beside the matrix
    node_starts: np.ndarray  # the same, on the host
    edge_starts: np.ndarray

    @staticmethod
    def of(matrix: Adjacency, sizes: Tensor, feat: Tensor) -> PackedGraphs:
        """From the matrix of `dgl.batch`, and the number of nodes in each of its graphs."""
        node_starts = _running_total(sizes.cpu().numpy())
        edges, starts = matrix.edges, upload(torch.from_numpy(node_starts), matrix.device)
        graph_of = torch.repeat_interleave(starts.diff())
        if len(graph_of) != matrix.num_dst or not graph_of[edges.src].equal(graph_of[edges.dst]):
            raise InputError(
                "The graph's batch_num_nodes do not cut it into separate graphs. "
                "Join the graphs with dgl.batch."
            )
        return PackedGraphs(matrix, feat, starts, node_starts, edges.indptr[starts].cpu().numpy())

    def __len__(self) -> int:
        return len(self.node_starts) - 1

    def take(self, ids: np.ndarray) -> PackedGraphs:
        """A copy of the graphs `ids`, in that order."""
        matrix, device = self.matrix, self.matrix.device
        node_counts, edge_counts = np.diff(self.node_starts)[ids], np.diff(self.edge_starts)[ids]
        node_starts, edge_starts = _running_total(node_counts), _running_total(edge_counts)
        num_nodes, num_edges = int(node_starts[-1]), int(edge_starts[-1])
        # By how many nodes and edges each graph moves toward the front.
        shifts = self.node_starts[ids] - node_starts[:-1], self.edge_starts[ids] - edge_starts[:-1]
        table = upload(torch.from_numpy(np.stack([*shifts, node_counts, edge_counts])), device)
        at_nodes = table[:2].repeat_interleave(table[2], dim=1, output_size=num_nodes)
        at_edges = table[:2].repeat_interleave(table[3], dim=1, output_size=num_edges)
        nodes = torch.arange(num_nodes, device=device) + at_nodes[0]
        places = torch.arange(num_edges, device=device) + at_edges[1]
        indptr = matrix.edges.indptr.index_select(0, nodes) - at_nodes[1]
        edges = Edges(
            torch.nn.functional.pad(indptr, (0, 1), value=num_edges),
            matrix.edges.src.index_select(0, places) - at_edges[0],
            num_nodes,
            is_batch=True,
        )
        taken = Adjacency(
            edges,
            take(matrix.weight, places),
            diagonal=take(matrix.diagonal, nodes),
            loop_count=take(matrix.loop_count, nodes),
            edge_feat=take(matrix.edge_feat, places),
        )
        feat = self.feat.index_select(0, nodes.to(self.feat.device))
        starts = upload(torch.from_numpy(node_starts), device)
        return PackedGraphs(taken, feat, starts, node_starts, edge_starts)

    def runs(self, bounds: list[int]) -> Iterator[PackedGraphs]:
        """The graphs from each of `bounds` up to the next. Their numbers are not copied."""
        matrix = self.matrix
        for first, last in pairwise(bounds):
            node_starts = self.node_starts[first : last + 1]
            edge_starts = self.edge_starts[first : last + 1]
            nodes = slice(int(node_starts[0]), int(node_starts[-1]))
            places = slice(int(edge_starts[0]), int(edge_starts[-1]))
            edges = Edges(
                matrix.edges.indptr[nodes.start : nodes.stop + 1] - places.start,
                matrix.edges.src[places] - nodes.start,
                nodes.stop - nodes.start,
                is_batch=True,
            )
            part = Adjacency(
                edges,
                _sliced(matrix.weight, places),
                diagonal=_sliced(matrix.diagonal, nodes),
                loop_count=_sliced(matrix.loop_count, nodes),
                edge_feat=_sliced(matrix.edge_feat, places),
            )
            yield PackedGraphs(
                part,
                self.feat[nodes],
                self.starts[first : last + 1] - nodes.start,
                node_starts - nodes.start,
                edge_starts - places.start,
            )

    def with_features(self, feat: Tensor, edge_feat: Tensor | None) -> PackedGraphs:
        """The same graphs. `edge_feat` is in the order of the matrix."""
        return replace(self, feat=feat, matrix=replace(self.matrix, edge_feat=edge_feat))

    @cached_property
    def membership(self) -> Edges:
        """An edge from each node to its graph."""
        num_nodes = self.matrix.num_dst
        nodes = torch.arange(num_nodes, dtype=torch.int32, device=self.matrix.device)
        return Edges(self.starts, nodes, num_nodes, is_batch=True)


def _running_total(counts: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def _sliced(values: Tensor | None, rows: slice) -> Tensor | None:
    return None if values is None else values[rows]
