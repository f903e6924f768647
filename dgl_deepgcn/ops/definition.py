"""The one op in DGL's `update_all` and plain torch. It is the kernels' oracle and stand-in."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.ops.backend import is_transformed
from dgl_deepgcn.ops.layer import Form, Operands
from dgl_deepgcn.ops.mask import Mask, survives
from dgl_deepgcn.third_party import dgl

WeightedSum = Callable[[Edges, Tensor, Tensor | None], Tensor]


def runs_dgl(edges: Edges, x: Tensor) -> bool:
    """PyPI's DGL has kernels only for the CPU, and no trace or transform can follow them."""
    return x.is_cpu and not is_transformed() and edges.src.is_cpu and len(edges) * x.numel() > 0


def weighted_sum(edges: Edges, x: Tensor, weight: Tensor | None) -> Tensor:
    """AX, for the matrix A with `weight` on the `edges`."""
    weight = None if weight is None else weight.to(x).unsqueeze(1)
    if not runs_dgl(edges, x):
        messages = x.index_select(0, edges.src.to(x.device))
        messages = messages if weight is None else messages * weight
        places = edges.dst.to(x.device, torch.int64).unsqueeze(1).expand_as(messages)
        return x.new_zeros(edges.num_dst, x.shape[1]).scatter_add(0, places, messages)
    graph = edges.graph.local_var()
    graph.srcdata["h"] = x
    message = dgl.function.copy_u("h", "m")
    if weight is not None:
        graph.edata["w"] = weight
        message = dgl.function.u_mul_e("h", "w", "m")
    graph.update_all(message, dgl.function.sum("m", "h"))
    return graph.dstdata["h"]


def aggregate(adjacency: Adjacency, x: Tensor, add_up: WeightedSum = weighted_sum) -> Tensor:
    """PX, from (num_src, width) to (num_dst, width), summed in float32 or more."""
    if x.element_size() < 4:
        return aggregate(adjacency, x.float(), add_up).to(x.dtype)
    if x.is_cpu or x.is_cuda:  # other devices have no float64
        adjacency = adjacency.to(x.device)

    def column(values: Tensor) -> Tensor:
        return values.to(x).unsqueeze(1)

    sent = x if adjacency.src_scale is None else x * column(adjacency.src_scale)
    out = add_up(adjacency.edges, sent, adjacency.weight)
    if adjacency.dst_scale is not None:
        out = out * column(adjacency.dst_scale)
    if adjacency.diagonal is None:
        return out
    missing = adjacency.num_dst - adjacency.num_src
    own = x if missing == 0 else nn.functional.pad(x, (0, 0, 0, missing))  # cut off, or filled up
    diagonal = adjacency.diagonal
    diagonal = diagonal if missing <= 0 else nn.functional.pad(diagonal, (0, missing))
    return torch.addcmul(out, own, column(diagonal))


def mapping(weight: Tensor, form: Form) -> Tensor:
    """identity·I + gain·W."""
    if not form.identity:
        return form.gain * weight
    eye = torch.eye(*weight.shape, device=weight.device)
    return form.gain * weight + form.identity * eye.to(weight.dtype)


def convolve(
    adjacency: Adjacency | None, operands: Operands, form: Form, norm: nn.Module | None
) -> Tensor:
    """The formula of `ops.layer`. A part that is None is left out."""
    x = operands.x
    if adjacency is not None:
        x = form.scale * aggregate(adjacency, x)
    if operands.residual is not None:
        x = x + form.residual_scale * operands.residual
    if operands.weight is not None:
        x = x @ mapping(operands.weight, form)
    if operands.add is not None:
        x = x + operands.add
    if operands.bias is not None:
        x = x + operands.bias
    if norm is not None:
        x = norm(x).to(x.dtype)
    if form.relu:
        x = x.relu()
    return dropped(x, form.mask)


def dropped(x: Tensor, mask: Mask) -> Tensor:
    if not mask.threshold:
        return x
    rows, columns = (torch.arange(size, device=x.device) for size in x.shape)
    return x * survives(mask, rows.unsqueeze(1), columns) * mask.scale
