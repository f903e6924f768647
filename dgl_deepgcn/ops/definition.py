"""The one op, in DGL's `update_all` and plain torch. Kernels are tested against this, and fall back to it."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.mask import Mask, survives
from dgl_deepgcn.stack import dgl


class Form(NamedTuple):
    """The constants in  Y = dropout(relu(S · (identity·I + gain·W) + add + bias)),  S = scale·PX + residual_scale·R."""

    scale: float
    residual_scale: float
    identity: float
    gain: float
    relu: bool
    mask: Mask


def aggregate(adjacency: Adjacency, x: Tensor) -> Tensor:
    """PX, from (num_src, width) to (num_dst, width)."""

    def column(values: Tensor) -> Tensor:
        return values.to(x, copy=True).unsqueeze(1)  # a copy, as the original may date from inference mode

    edges = adjacency.edges
    sent = x if adjacency.src_scale is None else x * column(adjacency.src_scale)
    if x.is_cpu and x.dtype != torch.float16:
        graph = edges.graph.local_var()
        graph.srcdata["h"] = sent
        message = dgl.function.copy_u("h", "m")
        if adjacency.weight is not None:
            graph.edata["w"] = column(adjacency.weight)
            message = dgl.function.u_mul_e("h", "w", "m")
        graph.update_all(message, dgl.function.sum("m", "h"))
        out = graph.dstdata["h"] if len(edges) else sent[:0].sum(0).repeat(edges.num_dst, 1)
    else:  # PyPI's DGL has kernels for neither other devices nor float16
        src, dst = (torch.from_numpy(end).to(x.device) for end in (edges.src, edges.dst))
        messages = sent[src] if adjacency.weight is None else sent[src] * column(adjacency.weight)
        out = x.new_zeros(edges.num_dst, x.shape[1]).index_add(0, dst, messages)
    if adjacency.dst_scale is not None:
        out = out * column(adjacency.dst_scale)
    if adjacency.diagonal is not None:
        own = x[: len(adjacency.diagonal)] * column(adjacency.diagonal)
        out = out + torch.nn.functional.pad(own, (0, 0, 0, len(out) - len(own)))
    return out


def mapping(weight: Tensor, form: Form) -> Tensor:
    """identity·I + gain·W."""
    return form.gain * weight + form.identity * torch.eye(*weight.shape, dtype=weight.dtype, device=weight.device)


def convolve(
    x: Tensor,
    weight: Tensor | None,
    residual: Tensor | None,
    add: Tensor | None,
    bias: Tensor | None,
    adjacency: Adjacency | None,
    form: Form,
) -> Tensor:
    """See `Form`. A part that is None is left out."""
    if adjacency is not None:
        x = form.scale * aggregate(adjacency, x)
    if residual is not None:
        x = x + form.residual_scale * residual
    if weight is not None:
        x = x @ mapping(weight, form)
    if add is not None:
        x = x + add
    if bias is not None:
        x = x + bias
    if form.relu:
        x = x.relu()
    if form.mask.threshold:
        rows, columns = (torch.arange(size, dtype=torch.int32, device=x.device) for size in x.shape)
        x = x * survives(form.mask, rows.unsqueeze(1), columns) * form.mask.scale
    return x
