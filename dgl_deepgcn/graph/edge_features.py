"""Edges' features, from a graph's order into its `Adjacency`."""

from dataclasses import replace

from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Adjacency
from dgl_deepgcn.graph.convert import layout_of
from dgl_deepgcn.graph.pairs import Pairs
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.third_party import dgl


def with_edge_features(
    adjacency: Adjacency, graph: dgl.DGLGraph, edge_feat: Tensor | None
) -> Adjacency:
    """The graph's `adjacency` with `edge_feat`, (edges, width). Self-loops' rows are not read."""
    if edge_feat is None:
        return adjacency
    if isinstance(graph, Pairs):
        return replace(adjacency, edge_feat=edge_feat)
    check_edge_features(edge_feat, graph.num_edges())
    edge_ids = layout_of(graph, adjacency.device).edge_ids
    return replace(
        adjacency, edge_feat=upload(edge_feat, adjacency.device).index_select(0, edge_ids)
    )


def check_edge_features(edge_feat: Tensor, num_edges: int) -> None:
    is_tensor = isinstance(edge_feat, Tensor)
    if not is_tensor or edge_feat.dim() != 2 or len(edge_feat) != num_edges:
        found = tuple(edge_feat.shape) if is_tensor else type(edge_feat).__name__
        raise InputError(
            f"edge_feat must be a tensor of the shape ({num_edges}, width), not {found}."
        )
    if not edge_feat.is_floating_point():
        raise InputError(
            f"edge_feat must be floating point, not {edge_feat.dtype}. Make categories one-hot."
        )
    if not edge_feat.isfinite().all():
        edge, column = (~edge_feat.isfinite()).nonzero()[0].tolist()
        value = edge_feat[edge, column].item()
        raise InputError(f"edge_feat must be finite, but edge {edge}, column {column} is {value}.")
