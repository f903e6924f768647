"""The message ops with `update_all` and plain torch. It is the kernels' oracle and stand-in."""

import math

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.ops.definition import dropped, runs_dgl
from dgl_deepgcn.ops.edgewise import Attention
from dgl_deepgcn.third_party import dgl


def _reduced(edges: Edges, messages: Tensor, reducer: str) -> Tensor:
    """Each node's "sum" or "max" of the rows of its edges. It is 0 where there are none."""
    if runs_dgl(edges, messages):
        graph = edges.graph.local_var()
        graph.edata["m"] = messages
        graph.update_all(dgl.function.copy_e("m", "m"), getattr(dgl.function, reducer)("m", "h"))
        return graph.dstdata["h"]
    dst = edges.dst.to(messages.device, torch.int64)
    places = dst.view(-1, *[1] * (messages.dim() - 1)).expand_as(messages)
    zeros = messages.new_zeros(edges.num_dst, *messages.shape[1:])
    if reducer == "sum":
        return zeros.scatter_add(0, places, messages)
    return zeros.scatter_reduce(0, places, messages, "amax", include_self=False)


def _rows(x: Tensor, ids: Tensor) -> Tensor:
    """In float32 or more, as all sums are."""
    return x.index_select(0, ids.to(x.device)).to(torch.promote_types(x.dtype, torch.float32))


def aggregate(
    edges: Edges,
    reducer: str,
    edge_ids: Tensor | None,
    x: Tensor,
    weight: Tensor | None,
    edge_feat: Tensor | None,
) -> Tensor:
    messages = _rows(x, edges.src)
    if edge_feat is not None:
        messages = (
            messages + (edge_feat if edge_ids is None else _rows(edge_feat, edge_ids))
        ).relu()
    if weight is not None:
        messages = messages * weight.unsqueeze(2)
    if reducer == "max":  # of equal ones the first edge's counts, and gets the whole gradient
        is_largest = messages == _rows(_reduced(edges, messages.detach(), "max"), edges.dst)
        earliness = torch.arange(messages.shape[0], 0, -1, device=x.device).double().view(-1, 1, 1)
        first = _rows(_reduced(edges, earliness * is_largest, "max"), edges.dst)
        messages = messages * (first == earliness)
    return _reduced(edges, messages, "sum").to(x.dtype)


def attend(parts: Attention) -> tuple[Tensor, Tensor]:
    """The result, and the edges' weights in it."""
    edges, slope, mask, x, weight, scores = parts
    terms = leaky_relu(_rows(scores.source, edges.src) + _rows(scores.target, edges.dst), slope)
    logits = (terms if scores.vector is None else terms * scores.vector).sum(2)
    if scores.bias is not None:
        logits = logits + scores.bias.unsqueeze(1)
    largest = _reduced(edges, logits.detach(), "max")
    shares = (logits - _rows(largest.where(largest > -math.inf, 0.0), edges.dst)).exp()
    totals = _reduced(edges, shares, "sum")
    attention = dropped(shares / _rows(totals.where(totals > 0, 1.0), edges.dst), mask)
    if weight is not None:
        attention = attention * weight.unsqueeze(1)
    return aggregate(edges, "sum", None, x, attention, None), attention
