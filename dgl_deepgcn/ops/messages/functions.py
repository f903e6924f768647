"""The message ops on the kernels, with their gradients. Nothing of edges × width is formed."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.ops.edgewise import Attention, Messages, Scores
from dgl_deepgcn.ops.mask import Mask
from dgl_deepgcn.ops.messages import definition
from dgl_deepgcn.ops.messages.tables import Tables

Gradients = tuple[Tensor | None, ...]


class Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernels: ModuleType,
        edges: Edges,
        reducer: str,
        edge_ids: Tensor | None,
        are_kinds: bool,
        x: Tensor,
        weight: Tensor | None,
        edge_feat: Tensor | None,
    ) -> Tensor:
        messages = Messages(edges, x, weight, edge_feat=edge_feat, edge_ids=edge_ids)
        with kernels.launching(x.device):
            if reducer == "max":
                out, winners = kernels.messages.maximum(messages)
            else:
                out, winners = kernels.messages.total(messages, leaves=True), None
        ctx.constants = kernels, edges, reducer, edge_ids, are_kinds
        ctx.save_for_backward(x, weight, edge_feat, winners)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        kernels, edges, reducer, edge_ids, are_kinds = ctx.constants
        x, weight, edge_feat, winners = ctx.saved_tensors
        *_, needs_x, needs_weight, needs_edge_feat = ctx.needs_input_grad
        unused = None, None, None, None, None
        if torch.is_grad_enabled():
            return unused + _by_definition(
                lambda *leaves: [definition.aggregate(edges, reducer, edge_ids, *leaves)],
                (x, weight, edge_feat),
                [grad],
            )
        launch, grad = kernels.messages, grad.contiguous()
        messages = Messages(
            edges, x, weight, edge_feat=edge_feat, edge_ids=edge_ids, winners=winners
        )
        x_grad = weight_grad = edge_grad = None
        with kernels.launching(x.device):
            if needs_weight:
                weight_grad = launch.dots(messages, grad, leaves=True)
            if needs_edge_feat and not are_kinds:
                edge_grad = kernels.new_matrix(edge_feat.shape, edge_feat, leaves=True)
                if len(edge_feat) > len(edges) or edges.has_slack:
                    edge_grad.zero_()
            if needs_x and winners is not None:
                x_grad = launch.to_winners(messages, grad)
            elif needs_edge_feat and are_kinds:
                x_grad, edge_grad = launch.total_by_kind(_back_through_relu(messages, grad))
            elif needs_x or needs_edge_feat:
                x_grad = launch.total(_back_through_relu(messages, grad), True, edge_grad)
        return (*unused, x_grad, weight_grad, edge_grad)


def _back_through_relu(messages: Messages, grad: Tensor) -> Messages:
    """`grad` sent the other way, where the ReLU of any edge features let a message through."""
    back = messages.reversed(grad)
    if messages.edge_feat is None:
        return back
    ids = back.places if messages.edge_ids is None else messages.edge_ids[back.places]
    return back._replace(edge_feat=messages.edge_feat, edge_ids=ids, target=messages.x)


class Attend(torch.autograd.Function):
    """It keeps nothing for each edge. Backward computes the attention again.

    On a CPU, GAT's scores need no `Tables` either, unless something is wanted for each edge.
    """

    @staticmethod
    def forward(
        ctx: Any,
        kernels: ModuleType,
        edges: Edges,
        slope: float,
        mask: Mask,
        gives_attention: bool,
        x: Tensor,
        weight: Tensor | None,
        source: Tensor,
        target: Tensor,
        vector: Tensor | None,
        bias: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        parts = Attention(edges, slope, mask, x, weight, Scores(source, target, vector, bias))
        attention = None
        with kernels.launching(x.device):
            if _is_fused(kernels, parts) and not gives_attention:
                out, shifts = kernels.messages.attend(parts)
            else:
                out, shifts, attention = Tables(kernels, parts).forward(gives_attention)
        ctx.kernels, ctx.constants = kernels, (edges, slope, mask)
        ctx.save_for_backward(x, weight, source, target, vector, bias, shifts)
        ctx.set_materialize_grads(False)
        return out, attention if gives_attention else None

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, attention_grad: Tensor | None) -> Gradients:
        def with_tensors(x: Tensor, weight: Tensor | None, *scores: Any) -> Attention:
            return Attention(*ctx.constants, x, weight, Scores(*scores))  # type: ignore[call-arg]

        *tensors, shifts = ctx.saved_tensors
        *_, needs_weight, _, _, _, needs_bias = ctx.needs_input_grad
        unused = None, None, None, None, None
        if torch.is_grad_enabled():
            return unused + _by_definition(
                lambda *leaves: definition.attend(with_tensors(*leaves)),
                tensors,
                [grad, attention_grad],
            )
        kernels, parts = ctx.kernels, with_tensors(*tensors)
        if grad is None:
            grad = parts.x.new_zeros(parts.edges.num_dst, *parts.x.shape[1:])
        with kernels.launching(grad.device):
            if (
                needs_weight
                or needs_bias
                or attention_grad is not None
                or not _is_fused(kernels, parts)
            ):
                grads = grad.contiguous(), attention_grad
                return unused + Tables(kernels, parts).backward(
                    shifts, *grads, needs_weight, needs_bias
                )
            x_grad, *term_grads = kernels.messages.attend_backward(parts, shifts, grad.contiguous())
        return (*unused, x_grad, None, *term_grads, None, None)


def _is_fused(kernels: ModuleType, parts: Attention) -> bool:
    is_additive = parts.scores.vector is None and parts.scores.source.shape[2] == 1
    return is_additive and kernels.messages.HAS_ATTEND


def _by_definition(
    define: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
) -> Gradients:
    """Gradients that can be differentiated again."""
    # Views, so that what reaches one input by way of another is not counted twice.
    views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
    wanted = [view for view in views if view is not None and view.requires_grad]
    given = [pair for pair in zip(define(*views), grads, strict=True) if pair[1] is not None]
    outs, out_grads = zip(*given, strict=True)
    found = torch.autograd.grad(outs, wanted, out_grads, create_graph=True, allow_unused=True)
    by_id = dict(zip(map(id, wanted), found, strict=True))
    return tuple(by_id.get(id(view)) for view in views)
