"""The message ops that layers and models call."""

from types import ModuleType
from typing import Any, Literal

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.graph import Edges
from dgl_deepgcn.graph.adjacency import EdgeKinds
from dgl_deepgcn.ops.backend import kernels_for, uncompiled
from dgl_deepgcn.ops.edgewise import Attention, Scores
from dgl_deepgcn.ops.mask import draw_mask
from dgl_deepgcn.ops.messages import definition
from dgl_deepgcn.ops.messages.functions import Aggregate, Attend
from dgl_deepgcn.ops.run import evaluated


@uncompiled
def aggregate(
    edges: Edges,
    x: Tensor,
    weight: Tensor | None = None,
    *,
    edge_feat: Tensor | EdgeKinds | None = None,
    edge_ids: Tensor | None = None,
    reducer: Literal["sum", "max"] = "sum",
) -> Tensor:
    """Each node's sum or maximum of the messages of its edges, or 0 if it has none.

        message(j → i) = weight · xⱼ,    or with edge features    weight · relu(xⱼ + edge_feat)

    Gradients reach all three tensors.

    Args:
        edges: The pattern, whose order the other arguments follow.
        x: (num_src, width).
        weight: (edges,).
        edge_feat: (edges, width), or a row for each kind of edge. Only a sum takes it.
        edge_ids: Each edge's own row in `edge_feat`, if that has another order or more rows.

    Returns:
        (num_dst, width).

    Example:
        >>> import torch
        >>> from dgl_deepgcn.graph import Edges
        >>> edges = Edges(indptr=[0, 2, 2], src=[0, 1], num_src=2)
        >>> aggregate(edges, torch.tensor([[1.0, 5.0], [3.0, 2.0]]), reducer="max")
        tensor([[3., 5.],
                [0., 0.]])
    """
    check_choice("reducer", reducer, ("sum", "max"))
    if reducer == "max" and edge_feat is not None:
        raise InputError("Messages with edge features can only be summed.")
    are_kinds = isinstance(edge_feat, EdgeKinds)
    if isinstance(edge_feat, EdgeKinds):
        edge_feat, edge_ids = edge_feat
    x, edge_feat = evaluated(x), evaluated(edge_feat)
    _check("features", x, (edges.num_src, x.shape[-1]))
    _check("edge weights", weight, edges.src.shape)
    _check("edge ids", edge_ids, edges.src.shape)
    if edge_feat is not None:
        rows = edges.src.shape[0] if edge_ids is None else edge_feat.shape[0]
        _check("edge features", edge_feat, (rows, x.shape[1]))
        edge_feat = edge_feat.to(x).contiguous().unsqueeze(1)
    weight = None if weight is None else _in_full(weight, x).unsqueeze(1)
    tensors = x.contiguous().unsqueeze(1), weight, edge_feat
    kernels = _kernels(edges, x)
    if kernels is None or (are_kinds and not kernels.messages.HAS_KINDS):
        return definition.aggregate(edges, reducer, edge_ids, *tensors).squeeze(1)
    edge_ids = None if edge_ids is None else edge_ids.to(x.device, torch.int32).contiguous()
    constants = kernels, edges.to(x.device), reducer, edge_ids, are_kinds
    return Aggregate.apply(*constants, *tensors).squeeze(1)


@uncompiled
def attend(
    edges: Edges,
    x: Tensor,
    scores: Scores,
    *,
    slope: float = 0.2,
    dropout: float = 0.0,
    weight: Tensor | None = None,
    gives_attention: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Each node's sum of its sources' rows, by a softmax over its edges, for each head.

        score(j → i) = vector · leaky_relu(sourceⱼ + targetᵢ) + bias
        outᵢ = Σⱼ weight · dropout(softmaxⱼ(score)) · xⱼ

    Args:
        edges: The pattern, whose order `weight` and the bias follow.
        x: (num_src, heads, width).
        scores: `source` is (num_src, heads, k), `target` (num_dst, heads, k), `vector` (heads, k)
            and `bias` (edges,). GAT has k = 1 and no vector. A bias of −∞ hides an edge.
        slope: Of the leaky ReLU below zero.
        dropout: The share of the attention that is dropped. Pass 0 in evaluation.
        weight: (edges,).
        gives_attention: Whether to return the factor of each xⱼ, (edges, heads), too.

    Returns:
        The sums, (num_dst, heads, width), and those factors or None.

    Example:
        >>> import torch
        >>> from dgl_deepgcn.graph import Edges
        >>> edges, x = Edges([0, 2], [0, 1], num_src=2), torch.tensor([[[2.0]], [[4.0]]])
        >>> attend(edges, x, Scores(torch.zeros(2, 1, 1), torch.zeros(1, 1, 1)))[0]
        tensor([[[3.]]])
    """
    heads, depth = x.shape[-2], scores.source.shape[-1]
    _check("features", x, (edges.num_src, heads, x.shape[-1]))
    _check("source terms", scores.source, (edges.num_src, heads, depth))
    _check("target terms", scores.target, (edges.num_dst, heads, depth))
    _check("attention's weights", scores.vector, (heads, depth))
    _check("scores' biases", scores.bias, edges.src.shape)
    _check("edge weights", weight, edges.src.shape)
    terms = scores.source.to(x).contiguous(), scores.target.to(x).contiguous()
    scores = Scores(*terms, _in_full(scores.vector, x), _in_full(scores.bias, x))
    constants = float(slope), draw_mask(dropout)
    tensors = x.contiguous(), _in_full(weight, x)
    if (kernels := _kernels(edges, x)) is None or not depth:
        out, attention = definition.attend(Attention(edges, *constants, *tensors, scores))
        return out, attention if gives_attention else None
    return Attend.apply(kernels, edges.to(x.device), *constants, gives_attention, *tensors, *scores)


def _kernels(edges: Edges, x: Tensor) -> ModuleType | None:
    kernels = kernels_for(x.dtype, x.device)
    return None if kernels is None or not (len(edges) and x.numel()) else kernels


def _in_full(tensor: Tensor | None, x: Tensor) -> Any:
    """Beside `x`, and in the precision of its sums."""
    dtype = torch.promote_types(x.dtype, torch.float32)
    return None if tensor is None else tensor.to(x.device, dtype).contiguous()


def _check(name: str, tensor: Tensor | None, shape: tuple[int, ...]) -> None:
    if tensor is not None and tensor.shape != shape:
        raise InputError(f"The {name} have the shape {tuple(tensor.shape)}, not {tuple(shape)}.")
