"""From a DGL graph or block to its `Adjacency`, with the checks on both."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, NamedTuple

import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Adjacency, Degrees, take
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.edges import Edges, lasting
from dgl_deepgcn.graph.pairs import Pairs
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.third_party import dgl

# The edge field in which a sampled block or subgraph carries its weights.
EDGE_WEIGHT = "_deepgcn_weight"
# Node fields of a block, one for each relation: its parent's `degree_table`, without and with edge
# weights. The sources carry them, and so do destinations of another node type.
PARENT_COUNTS = "_deepgcn_degrees"
PARENT_WEIGHTS = "_deepgcn_weighted_degrees"
# What makes a sampled sum unbiased: a factor for each destination's edges and self-loops, or one
# for each edge. A block with neither holds a uniform sample of each destination's edges.
ROW_SCALE = "_deepgcn_row_scale"
EDGE_SCALE = "_deepgcn_edge_scale"

CanonicalType = tuple[str, str, str]  # DGL's name of a relation: source, edge and destination type


class Layout(NamedTuple):
    """A graph's unweighted operator, and where each DGL edge went in it."""

    adjacency: Adjacency
    edge_ids: Tensor  # the DGL id of each of `adjacency.edges`
    loops: Any = None  # their `Edges`, unless they are among the others
    loop_ids: Any = None  # the DGL id of each of `loops`


def field_of(name: str, relation: CanonicalType) -> str:
    """The name of one relation's node field. Relations share their nodes."""
    return ":".join([name, *relation])


def check_is_graph(graph: dgl.DGLGraph) -> None:
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"Expected a DGL graph, not {type(graph).__name__}.")


def check_graph(graph: dgl.DGLGraph, *, bipartite: bool = False) -> None:
    """Refuse all but a DGL graph with one edge type and, unless `bipartite`, one node type."""
    if isinstance(graph, Pairs):
        return
    check_is_graph(graph)
    ntypes = graph.ntypes
    has_two_sides = len(ntypes) == 2 and graph.is_unibipartite
    if len(graph.etypes) == 1 and (len(set(ntypes)) == 1 or (bipartite and has_two_sides)):
        return
    if bipartite:
        remedy = "Wrap the layer in dgl.nn.HeteroGraphConv, or pass it one relation, graph[etype]."
    elif graph.is_block:
        remedy = "Sample from dgl.to_homogeneous(graph) instead."
    else:
        remedy = "Convert it with dgl.to_homogeneous(graph)."
    raise InputError(
        f"The graph is heterogeneous (node types {sorted(set(ntypes))}, "
        f"edge types {graph.etypes}). {remedy}"
    )


def is_within(ids: Tensor, count: int) -> bool:
    """Whether all `ids` lie from 0 to `count` − 1."""
    if not ids.numel():
        return True
    least, most = ids.aminmax()
    return int(least) >= 0 and int(most) < count


def with_edge_list(graph: dgl.DGLGraph) -> dgl.DGLGraph:
    """The graph, or a copy if it is restricted to formats in which DGL cannot list edges by id."""
    allowed = any("coo" in names for names in graph.formats().values())
    return graph if allowed else graph.formats("coo")


def layout_of(graph: dgl.DGLGraph, device: torch.device = HOST, plain: bool = False) -> Layout:
    """Group the graph's edges on `device`, once for each structure. For `plain` see `edges_of`."""
    # DGL replaces this private dict whenever nodes or edges change. An attribute would go stale.
    cache, key = graph._graph._cache, (__name__, device, plain)
    if key not in cache:
        cache[key] = _group_edges(graph, device, plain)
    return cache[key]


@lasting
def _group_edges(graph: dgl.DGLGraph, device: torch.device, plain: bool) -> Layout:
    num_src, num_dst = graph.num_src_nodes(), graph.num_dst_nodes()
    src, dst = with_edge_list(graph).edges()
    if not (is_within(src, num_src) and is_within(dst, num_dst)):
        raise InputError("The graph has an edge to a node that it does not hold.")
    src, dst = upload(src, device), upload(dst, device)
    if plain:
        edges, edge_ids = Edges.from_pairs(src, dst, num_src, num_dst)
        return Layout(Adjacency(edges), edge_ids.int())
    has_loops = len(set(graph.ntypes)) == 1
    edges, edge_ids = Edges.from_pairs(src, dst, num_src, num_dst, skip_loops=has_loops)
    size = min(num_src, num_dst)
    if len(edges) == len(src):
        loops, loop_ids = (
            Edges(edges.indptr.new_zeros(size + 1), edges.src[:0], size),
            edges.indptr[:0],
        )
    else:
        loop_ids = (src == dst).nonzero().flatten()
        loops, order = Edges.from_pairs(src[loop_ids], dst[loop_ids], size, size)
        loop_ids = loop_ids.index_select(0, order)
    count = loops.sum_rows(None)
    adjacency = Adjacency(edges, diagonal=count, loop_count=count, is_block=graph.is_block)
    return Layout(adjacency, edge_ids, loops, loop_ids)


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
    if isinstance(graph, Pairs):
        return graph.adjacency(edge_weight)
    check_graph(graph, bipartite=bipartite)
    layout = layout_of(graph, device)
    adjacency, weight = layout.adjacency, None
    if edge_weight is not None:
        weight = upload(checked_weights(graph, edge_weight, signed), device)
        loops = layout.loops.sum_rows(take(weight, layout.loop_ids))
        adjacency = replace(adjacency, weight=take(weight, layout.edge_ids), diagonal=loops)
    if graph.is_block and field_of(PARENT_COUNTS, graph.canonical_etypes[0]) in graph.srcdata:
        return _within_parent(adjacency, graph, layout, weight)
    return adjacency


def edges_of(
    graph: dgl.DGLGraph, edge_weight: Tensor | None = None, device: torch.device = HOST
) -> Layout:
    """The graph as DGL's layers read it, with weights of any sign.

    A self-loop is an edge like any other, and a block is a bipartite graph with its own degrees.
    """
    if isinstance(graph, Pairs):
        return Layout(graph.plain(edge_weight), torch.arange(graph.num_edges()))
    check_graph(graph, bipartite=True)
    layout = layout_of(graph, device, plain=True)
    if edge_weight is None:
        return layout
    weight = upload(checked_weights(graph, edge_weight, signed=True), device)
    adjacency = Adjacency(layout.adjacency.edges, take(weight, layout.edge_ids))
    return Layout(adjacency, layout.edge_ids)


def _within_parent(
    adjacency: Adjacency, block: dgl.DGLGraph, layout: Layout, edge_weight: Tensor | None
) -> Adjacency:
    """Give a block its parent's degrees and self-loops, and make its sampled sums unbiased."""
    relation, device, rows = block.canonical_etypes[0], adjacency.device, adjacency.num_dst
    counts = degrees = _parent_degrees(block, PARENT_COUNTS, device)
    weight, loops, dst_scale, scale = adjacency.weight, adjacency.diagonal, None, None
    assert counts is not None and loops is not None and adjacency.loop_count is not None
    size = len(loops)

    if (row_scale := block.dstdata.get(field_of(ROW_SCALE, relation))) is not None:
        dst_scale = upload(row_scale, device)
    elif EDGE_SCALE in block.edata:
        scale = upload(block.edata[EDGE_SCALE], device)
        scale = scale if edge_weight is None else edge_weight * scale
        weight = take(scale, layout.edge_ids)
    else:
        sampled = adjacency.edges.sum_rows(None)
        sampled[:size].add_(adjacency.loop_count)
        dst_scale = (counts.incoming + counts.loop_count)[:rows] / sampled.clamp_(min=1)

    if edge_weight is None:
        diagonal = counts.loop_weight[:size]
    elif (degrees := _parent_degrees(block, PARENT_WEIGHTS, device)) is not None:
        has_all_loops = layout.loops.sum_rows(None) == counts.loop_count[:size]
        diagonal = torch.where(has_all_loops, loops, degrees.loop_weight[:size])
    elif dst_scale is not None:  # the weights of loops that were not drawn are unknown
        diagonal = loops * dst_scale[:size]
    else:
        diagonal = layout.loops.sum_rows(take(scale, layout.loop_ids))
    return replace(
        adjacency, weight=weight, dst_scale=dst_scale, diagonal=diagonal, parent_degrees=degrees
    )


def _parent_degrees(block: dgl.DGLGraph, name: str, device: torch.device) -> Degrees | None:
    src_type, _, dst_type = relation = block.canonical_etypes[0]
    field = field_of(name, relation)
    if field not in block.srcdata:
        return None
    sources = Degrees(*upload(block.srcdata[field], device).unbind(1))
    if src_type == dst_type:
        return sources
    destinations = Degrees(*upload(block.dstdata[field], device).unbind(1))
    both = torch.nn.utils.rnn.pad_sequence([destinations.incoming, sources.outgoing])
    no_loops = both.new_zeros(len(both))
    return Degrees(both[:, 0], both[:, 1], no_loops, no_loops)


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
