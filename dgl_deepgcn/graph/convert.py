"""From a DGL graph or block to its `Adjacency`, with the checks on both."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Adjacency, Degrees, sum_by, take
from dgl_deepgcn.graph.edges import Edges
from dgl_deepgcn.stack import dgl

EDGE_WEIGHT = "_deepgcn_weight"  # the edge field in which a sampled block or subgraph carries its weights
# Source-node fields of a block: its parent's `Degrees`, one a column, without and with edge weights.
PARENT_COUNTS = "_deepgcn_degrees"
PARENT_WEIGHTS = "_deepgcn_weighted_degrees"


class Layout(NamedTuple):
    """A graph's unweighted operator, and where each DGL edge went in it."""

    adjacency: Adjacency
    edge_ids: np.ndarray  # the DGL id of each of `adjacency.edges`
    loops: Edges
    loop_ids: np.ndarray  # the DGL id of each of `loops`


def check_graph(graph: dgl.DGLGraph, *, bipartite: bool = False) -> None:
    """Refuse all but a DGL graph or block with one edge type and, unless `bipartite`, one node type."""
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"Expected a DGL graph, not {type(graph).__name__}.")
    if len(graph.etypes) != 1 or len(set(graph.ntypes)) > (2 if bipartite else 1):
        raise InputError(
            f"The graph is heterogeneous (node types {graph.ntypes}, edge types {graph.etypes}). "
            "Convert it with dgl.to_homogeneous(graph)."
        )


def with_edge_list(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    """The graph, or a copy if it is restricted to formats in which DGL cannot list edges by id."""
    return graph if any("coo" in names for names in graph.formats().values()) else graph.formats("coo")


def layout_of(graph: dgl.DGLGraph) -> Layout:
    """Group the graph's edges, once for each structure."""
    # DGL replaces this private dict whenever nodes or edges change; an attribute on the graph would go stale.
    cache = graph._graph._cache
    if __name__ not in cache:
        num_src, num_dst = graph.num_src_nodes(), graph.num_dst_nodes()
        src, dst = (end.cpu().numpy() for end in with_edge_list(graph).edges())
        if len(src) and (min(src.min(), dst.min()) < 0 or src.max() >= num_src or dst.max() >= num_dst):
            raise InputError("The graph has an edge to a node that it does not hold.")
        has_loops = len(set(graph.ntypes)) == 1
        edges, edge_ids = Edges.from_pairs(src, dst, num_src, num_dst, skip_loops=has_loops)
        loop_ids = np.flatnonzero((src == dst) & has_loops)
        loops, order = Edges.from_pairs(src[loop_ids], dst[loop_ids], num_src, num_dst)
        count = sum_by(loops.src, None, min(num_src, num_dst))
        adjacency = Adjacency(edges, diagonal=count, loop_count=count, is_block=graph.is_block)
        cache[__name__] = Layout(adjacency, edge_ids, loops, loop_ids[order])
    return cache[__name__]


def checked_weights(graph: dgl.DGLGraph, edge_weight: Tensor) -> Tensor:
    """One finite, non-negative weight an edge, as a float64 vector on the host."""
    count = graph.num_edges()
    if not isinstance(edge_weight, Tensor) or edge_weight.shape[:1] != (count,) or edge_weight.numel() != count:
        found = tuple(edge_weight.shape) if isinstance(edge_weight, Tensor) else type(edge_weight).__name__
        raise InputError(f"edge_weight must be a tensor with one number for each of the {count} edges, not {found}.")
    weight = edge_weight.reshape(count).cpu().double()
    values = weight.detach().numpy()
    if count and not (values.min() >= 0 and values.max() < np.inf):
        edge = int(np.flatnonzero(~(np.isfinite(values) & (values >= 0)))[0])
        src, dst = (int(end[edge]) for end in with_edge_list(graph).edges())
        raise InputError(
            f"Edge {edge} ({src} -> {dst}) has the weight {values[edge]:g}. Weights must be finite and not negative."
        )
    return weight


def adjacency_of(graph: dgl.DGLGraph, edge_weight: Tensor | None = None, *, bipartite: bool = False) -> Adjacency:
    """The graph's own matrix, not normalised. Duplicate edges add up, and gradients reach `edge_weight`."""
    check_graph(graph, bipartite=bipartite)
    layout = layout_of(graph)
    adjacency = layout.adjacency
    if edge_weight is not None:
        weight = checked_weights(graph, edge_weight)
        loops = sum_by(layout.loops.src, take(weight, layout.loop_ids), min(adjacency.num_src, adjacency.num_dst))
        adjacency = replace(adjacency, weight=take(weight, layout.edge_ids), diagonal=loops)
    if graph.is_block and PARENT_COUNTS in graph.srcdata:
        return _within_parent(adjacency, graph)
    return adjacency


def _within_parent(adjacency: Adjacency, block: dgl.DGLGraph) -> Adjacency:
    """Give a block its parent's degrees and self-loops, and scale each sampled sum by neighbours / sampled."""
    counts = Degrees(*block.srcdata[PARENT_COUNTS].cpu().unbind(1))
    sampled = torch.from_numpy(np.diff(adjacency.edges.indptr)).clamp(min=1)
    adjacency = replace(adjacency, dst_scale=counts.incoming[: adjacency.num_dst] / sampled)
    if adjacency.weight is not None and PARENT_WEIGHTS not in block.srcdata:
        return adjacency
    degrees = counts if adjacency.weight is None else Degrees(*block.srcdata[PARENT_WEIGHTS].cpu().unbind(1))
    return replace(adjacency, diagonal=degrees.loop_weight[: adjacency.num_dst], parent_degrees=degrees)
