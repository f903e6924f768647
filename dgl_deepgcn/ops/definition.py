"""The one op in DGL's `update_all` and plain torch. Kernels are tested against it, and fall back."""

import torch
from torch import Tensor, nn

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.backend import is_transformed
from dgl_deepgcn.ops.layer import Form, Operands
from dgl_deepgcn.ops.mask import survives
from dgl_deepgcn.third_party import dgl


def aggregate(adjacency: Adjacency, x: Tensor) -> Tensor:
    """PX, from (num_src, width) to (num_dst, width), summed in float32 or more."""
    if x.element_size() < 4:
        return aggregate(adjacency, x.float()).to(x.dtype)
    if x.is_cpu or x.is_cuda:  # other devices have no float64
        adjacency = adjacency.to(x.device)

    def column(values: Tensor) -> Tensor:
        return values.to(x).unsqueeze(1)

    sent = x if adjacency.src_scale is None else x * column(adjacency.src_scale)
    weight = None if adjacency.weight is None else column(adjacency.weight)
    edges = adjacency.edges
    if x.is_cpu and len(edges) and not is_transformed():
        graph = edges.graph.local_var()
        graph.srcdata["h"] = sent
        message = dgl.function.copy_u("h", "m")
        if weight is not None:
            graph.edata["w"] = weight
            message = dgl.function.u_mul_e("h", "w", "m")
        graph.update_all(message, dgl.function.sum("m", "h"))
        out = graph.dstdata["h"]
    else:  # PyPI's DGL has no kernels for other devices
        messages = sent.index_select(0, edges.src.to(x.device))
        messages = messages if weight is None else messages * weight
        out = x.new_zeros(edges.num_dst, x.shape[1]).index_add(0, edges.dst.to(x.device), messages)
    if adjacency.dst_scale is not None:
        out = out * column(adjacency.dst_scale)
    if adjacency.diagonal is not None:
        loops = min(edges.num_src, edges.num_dst)
        own = x[:loops] * column(adjacency.diagonal)
        out = out + torch.nn.functional.pad(own, (0, 0, 0, edges.num_dst - loops))
    return out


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
    if form.mask.threshold:
        rows, columns = (torch.arange(size, device=x.device) for size in x.shape)
        x = x * survives(form.mask, rows.unsqueeze(1), columns) * form.mask.scale
    return x
