"""From a DGL graph or block to its `Adjacency`, with the checks on both."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Adjacency, Degrees, take
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.edges import Edges, lasting
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.third_party import dgl

# The edge field in which a sampled block or subgraph carries its weights.
EDGE_WEIGHT = "_deepgcn_weight"
# Source-node fields of a block: its parent's `degree_table`, without and with edge weights.
PARENT_COUNTS = "_deepgcn_degrees"
PARENT_WEIGHTS = "_deepgcn_weighted_degrees"


class Layout(NamedTuple):
    """A graph's unweighted operator, and where each DGL edge went in it."""

    adjacency: Adjacency
    edge_ids: Tensor  # the DGL id of each of `adjacency.edges`
    loops: Edges
    loop_ids: Tensor  # the DGL id of each of `loops`


def check_graph(graph: dgl.DGLGraph, *, bipartite: bool = False) -> None:
    """Refuse all but a DGL graph with one edge type and, unless `bipartite`, one node type."""
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"Expected a DGL graph, not {type(graph).__name__}.")
    if len(graph.etypes) != 1 or len(set(graph.ntypes)) > (2 if bipartite else 1):
        raise InputError(
            f"The graph is heterogeneous (node types {graph.ntypes}, edge types {graph.etypes}). "
            "Convert it with dgl.to_homogeneous(graph)."
        )


def with_edge_list(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    """The graph, or a copy if it is restricted to formats in which DGL cannot list edges by id."""
    allowed = any("coo" in names for names in graph.formats().values())
    return graph if allowed else graph.formats("coo")


def layout_of(graph: dgl.DGLGraph, device: torch.device = HOST) -> Layout:
    """Group the graph's edges on `device`, once for each structure."""
    # DGL replaces this private dict whenever nodes or edges change. An attribute would go stale.
    cache, key = graph._graph._cache, (__name__, device)
    if key not in cache:
        cache[key] = _group_edges(graph, device)
    return cache[key]


@lasting
def _group_edges(graph: dgl.DGLGraph, device: torch.device) -> Layout:
    num_src, num_dst = graph.num_src_nodes(), graph.num_dst_nodes()
    src, dst = with_edge_list(graph).edges()
    if len(src) and not ((src >= 0) & (src < num_src) & (dst >= 0) & (dst < num_dst)).all():
        raise InputError("The graph has an edge to a node that it does not hold.")
    src, dst = upload(src, device), upload(dst, device)
    has_loops = len(set(graph.ntypes)) == 1
    edges, edge_ids = Edges.from_pairs(src, dst, num_src, num_dst, skip_loops=has_loops)
    loop_ids = ((src == dst) & has_loops).nonzero().flatten()
    size = min(num_src, num_dst)
    loops, order = Edges.from_pairs(src[loop_ids], dst[loop_ids], size, size)
    count = loops.sum_rows(None)
    adjacency = Adjacency(edges, diagonal=count, loop_count=count, is_block=graph.is_block)
    return Layout(adjacency, edge_ids, loops, loop_ids.index_select(0, order))


def checked_weights(graph: dgl.DGLGraph, edge_weight: Tensor, signed: bool = False) -> Tensor:
    """One finite weight an edge, as a float64 vector. Unless `signed`, none may be negative."""
    count, is_tensor = graph.num_edges(), isinstance(edge_weight, Tensor)
    if not is_tensor or edge_weight.shape[:1] != (count,) or edge_weight.numel() != count:
        found = tuple(edge_weight.shape) if is_tensor else type(edge_weight).__name__
        raise InputError(
            f"edge_weight must be a tensor with one number for each of the {count} edges, "
            f"not {found}."
        )
    weight = edge_weight.reshape(count)
    weight = (weight if weight.is_cuda else weight.cpu()).double()
    values = weight.detach()
    sound = (values.abs() < math.inf) if signed else (values >= 0) & (values < math.inf)
    if not sound.all():
        edge = int((~sound).nonzero()[0])
        src, dst = (int(end[edge]) for end in with_edge_list(graph).edges())
        rule = "finite" if signed else "finite and not negative, as degrees are their sums"
        raise InputError(
            f"Edge {edge} ({src} -> {dst}) has the weight {float(values[edge]):g}. "
            f"Weights must be {rule}."
        )
    return weight


def adjacency_of(
    graph: dgl.DGLGraph,
    edge_weight: Tensor | None = None,
    *,
    device: torch.device = HOST,
    bipartite: bool = False,
    signed: bool = False,
) -> Adjacency:
    """The graph's own matrix A, not normalised. Duplicate edges add up.

    Args:
        graph: A DGL graph or block with one edge type, on any device.
        edge_weight: (edges,). Gradients reach it.
        device: Where the result is kept: on the host, or on a GPU that runs Triton.
        bipartite: Allow sources and destinations of two node types.
        signed: Allow negative weights, which no normalisation by weighted degrees can take.

    Example:
        >>> import dgl
        >>> adjacency_of(dgl.graph(([0, 1, 2], [1, 1, 1]))).degrees().incoming.tolist()
        [0.0, 2.0, 0.0]
    """
    check_graph(graph, bipartite=bipartite)
    layout = layout_of(graph, device)
    adjacency = layout.adjacency
    if edge_weight is not None:
        weight = upload(checked_weights(graph, edge_weight, signed), device)
        loops = layout.loops.sum_rows(take(weight, layout.loop_ids))
        adjacency = replace(adjacency, weight=take(weight, layout.edge_ids), diagonal=loops)
    if graph.is_block and PARENT_COUNTS in graph.srcdata:
        return _within_parent(adjacency, graph)
    return adjacency


def _within_parent(adjacency: Adjacency, block: dgl.DGLGraph) -> Adjacency:
    """Give a block its parent's degrees and loops, and scale each sum by neighbours / sampled."""

    def degrees_in(field: str) -> Degrees:
        return Degrees(*upload(block.srcdata[field], adjacency.device).unbind(1))

    counts, rows = degrees_in(PARENT_COUNTS), adjacency.num_dst
    sampled = adjacency.edges.indptr.diff().clamp(min=1)
    adjacency = replace(adjacency, dst_scale=counts.incoming[:rows] / sampled)
    if adjacency.weight is not None and PARENT_WEIGHTS not in block.srcdata:
        return adjacency
    degrees = counts if adjacency.weight is None else degrees_in(PARENT_WEIGHTS)
    return replace(adjacency, diagonal=degrees.loop_weight[:rows], parent_degrees=degrees)


def to_scipy(adjacency: Adjacency, with_diagonal: bool = True) -> sp.csr_matrix:
    """A copy of the operator in float64, with duplicate edges added up."""
    adjacency = adjacency.to(HOST)
    edges, shape = adjacency.edges, (adjacency.num_dst, adjacency.num_src)
    values, diagonal = adjacency.entries(torch.float64)
    parts = as_array(values), as_array(edges.src), as_array(edges.indptr)
    matrix = sp.csr_matrix(parts, shape, copy=True)
    matrix.sum_duplicates()
    if with_diagonal and diagonal is not None:
        return (matrix + sp.diags(as_array(diagonal), shape=shape)).tocsr()
    return matrix
