"""What a model is called on, a graph or a list of blocks, as checked matrices."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.convert import EDGE_WEIGHT, check_graph
from dgl_deepgcn.graph.edge_features import with_edge_features
from dgl_deepgcn.graph.pairs import Pairs
from dgl_deepgcn.third_party import dgl

Graph: TypeAlias = dgl.DGLGraph | Adjacency


def whole_matrix(
    model: Any, graph: Graph, edge_weight: Any, edge_feat: Any, device: torch.device
) -> Adjacency:
    """The matrix of a graph that is not a block."""
    matrix = _matrix(graph, edge_weight, edge_feat, device)
    if matrix.is_block:
        raise InputError(
            "A single block holds one hop. Pass the whole graph or, in a call of a model "
            f"with a fixed depth, a list of {model.num_hops} blocks."
        )
    return matrix


def block_matrices(
    model: Any, blocks: Sequence[Graph], edge_weight: Any, edge_feat: Any, device: torch.device
) -> list[Adjacency]:
    """One for each of the model's hops. `edge_weight` and `edge_feat` are lists, or None."""
    if len(blocks) != model.num_hops and not model.needs_whole_graph:  # its step refuses them
        raise InputError(
            f"{type(model).__name__} takes {model.num_hops} hops but got {len(blocks)} blocks. "
            "Sample model.num_hops blocks or, as a deep stack of blocks reaches most of the "
            "graph anyway, train on the subgraphs of a PartitionSampler, or on the whole graph "
            "with checkpoint=True."
        )
    weights = _for_each(blocks, "edge_weight", edge_weight)
    feats = _for_each(blocks, "edge_feat", edge_feat)
    matrices = [_matrix(*parts, device) for parts in zip(blocks, weights, feats, strict=True)]
    if any(first.num_dst != second.num_src for first, second in pairwise(matrices)):
        raise InputError(
            "The blocks do not chain: each one's destinations must be the next one's sources."
        )
    return matrices


def count_edges(graph: Graph) -> int:
    if isinstance(graph, Adjacency):
        return len(graph.edges)
    check_graph(graph)
    return graph.num_edges()


def _for_each(blocks: Sequence[Graph], name: str, given: Any) -> Sequence[Tensor | None]:
    if given is None:
        return [None] * len(blocks)
    if not isinstance(given, Sequence) or len(given) != len(blocks):
        raise InputError(f"With blocks, {name} must be a list that holds each block's.")
    return given


def _matrix(
    graph: Graph, edge_weight: Tensor | None, edge_feat: Tensor | None, device: torch.device
) -> Adjacency:
    if isinstance(graph, Adjacency):
        if edge_weight is not None or edge_feat is not None or graph.loop_count is None:
            raise InputError(
                "A model takes an Adjacency only as adjacency_of(graph, edge_weight) returns it."
            )
        return graph.to(device)
    if edge_weight is None and not isinstance(graph, Pairs):
        check_graph(graph)
        edge_weight = graph.edata.get(EDGE_WEIGHT)  # our samplers' batches carry theirs
    return with_edge_features(adjacency_of(graph, edge_weight, device=device), graph, edge_feat)
