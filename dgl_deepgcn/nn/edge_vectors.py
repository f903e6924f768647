"""Propagation with a vector for each edge's weight, where the kernels take one number."""

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.convert import EDGE_SCALE, with_edge_list
from dgl_deepgcn.third_party import dgl


def propagate_with_vectors(
    graph: dgl.DGLGraph, operator: Adjacency, x: Tensor, edge_weight: Tensor
) -> Tensor:
    """PX, with each message multiplied by its edge's vector. Axes are aligned from the last.

    `operator` is the graph's matrix scaled by degree. It has weights only on a block whose edges
    were drawn with unequal chances.
    """
    rank = max(x.dim(), edge_weight.dim())

    def aligned(rows: Tensor) -> Tensor:
        return rows.to(x).reshape(len(rows), *[1] * (rank - rows.dim()), *rows.shape[1:])

    x, vectors = aligned(x), aligned(edge_weight)
    sizes = zip(x.shape[1:], vectors.shape[1:], strict=True)
    if len(vectors) != graph.num_edges() or any(a != b and 1 not in (a, b) for a, b in sizes):
        raise InputError(
            f"edge_weight has the shape {tuple(edge_weight.shape)}, but there are "
            f"{graph.num_edges()} edges with messages of the shape {tuple(x.shape[1:])}."
        )
    if not (vectors.detach().sum().isfinite() or vectors.isfinite().all()):
        raise InputError("edge_weight must be finite.")
    if operator.weight is not None:
        vectors = vectors * aligned(graph.edata[EDGE_SCALE])
    if operator.src_scale is not None:
        x = x * aligned(operator.src_scale)
    sums = _summed_products(graph, x, vectors)
    return sums if operator.dst_scale is None else sums * aligned(operator.dst_scale)


def _summed_products(graph: dgl.DGLGraph, x: Tensor, vectors: Tensor) -> Tensor:
    """The sum of x[source] · vectors[edge] at each destination."""
    graph = with_edge_list(graph)
    if x.is_cpu and graph.device == x.device and x.element_size() >= 4:
        return dgl.ops.u_mul_e_sum(graph, x, vectors)
    src, dst = (end.to(x.device, torch.int64) for end in graph.edges())
    messages = x.index_select(0, src) * vectors
    messages = messages.to(torch.promote_types(x.dtype, torch.float32))
    sums = messages.new_zeros(graph.num_dst_nodes(), *messages.shape[1:])
    return sums.index_add_(0, dst, messages).to(x.dtype)
