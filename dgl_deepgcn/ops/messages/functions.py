"""The message ops on the kernels, with their gradients. Nothing of edges × width is formed."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.ops.edgewise import Messages, Scores
from dgl_deepgcn.ops.layer import Form, Operands
from dgl_deepgcn.ops.mask import Mask
from dgl_deepgcn.ops.messages import definition

Gradients = tuple[Tensor | None, ...]


class Aggregate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        kernels: ModuleType,
        edges: Edges,
        reducer: str,
        edge_ids: Tensor | None,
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
        ctx.constants = kernels, edges, reducer, edge_ids
        ctx.save_for_backward(x, weight, edge_feat, winners)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        (kernels, edges, reducer, edge_ids), unused = ctx.constants, (None,) * 4
        x, weight, edge_feat, winners = ctx.saved_tensors
        *_, needs_x, needs_weight, needs_edge_feat = ctx.needs_input_grad
        if torch.is_grad_enabled():
            return unused + _by_definition(
                lambda *leaves: [definition.aggregate(edges, reducer, edge_ids, *leaves)],
                (x, weight, edge_feat),
                [grad],
            )
        launch, grad = kernels.messages, grad.contiguous()
        messages = Messages(edges, x, weight, edge_feat=edge_feat, edge_ids=edge_ids)
        x_grad = weight_grad = edge_grad = None
        with kernels.launching(x.device):
            if needs_weight:
                weight_grad = launch.dots(messages._replace(winners=winners), grad, leaves=True)
            if edge_feat is not None and (needs_x or needs_edge_feat):
                edge_grad = launch.edge_gradients(messages, grad)
            if needs_x and edge_grad is None:
                back = messages.reversed(grad)._replace(winners=winners)
                x_grad = launch.total(back, leaves=True)
            elif needs_x:
                back_edges, places = edges.reversed
                places = places if edge_ids is None else edge_ids.index_select(0, places)
                back = Messages(back_edges, edge_grad, places=places, by_edge=True)
                x_grad = launch.total(back, leaves=True)
        return (*unused, x_grad, weight_grad, edge_grad)


class Attend(torch.autograd.Function):
    """It keeps nothing for each edge. Backward computes the attention again."""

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
        *parts: Any,
    ) -> tuple[Tensor, Tensor | None]:
        steps = _Attention(kernels, edges, slope, mask, weight, Scores(*parts))
        with kernels.launching(x.device):
            attention = steps.logits(leaves=gives_attention)
            log_totals = steps.softmax(attention)
            steps.thin(attention, out=attention)
            out = kernels.messages.total(Messages(edges, x, attention), leaves=True)
        ctx.constants = kernels, edges, slope, mask
        ctx.save_for_backward(x, weight, *parts, log_totals)
        ctx.set_materialize_grads(False)
        return out, attention if gives_attention else None

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None, attention_grad: Tensor | None) -> Gradients:
        (kernels, edges, slope, mask), unused = ctx.constants, (None,) * 5
        x, weight, *parts, log_totals = ctx.saved_tensors
        needs_weight, needs_bias = ctx.needs_input_grad[len(unused) + 1], ctx.needs_input_grad[-1]
        if torch.is_grad_enabled():
            return unused + _by_definition(
                lambda x, w, *parts: definition.attend(edges, slope, mask, x, w, Scores(*parts)),
                (x, weight, *parts),
                [grad, attention_grad],
            )
        grad = x.new_zeros(edges.num_dst, *x.shape[1:]) if grad is None else grad.contiguous()
        launch = kernels.messages
        steps = _Attention(kernels, edges, slope, mask, weight, Scores(*parts))
        with kernels.launching(x.device):
            attention = steps.logits()
            launch.subtract(edges, attention, log_totals)
            attention.exp_()
            x_grad = launch.total(Messages(edges, x, steps.thin(attention)).reversed(grad), True)

            # One table of (edges, heads) is the gradient of each stage in turn.
            edge_grad = launch.dots(Messages(edges, x), grad)
            if attention_grad is not None:
                edge_grad += attention_grad
            weight_grad = None
            if needs_weight:
                weight_grad = (steps.drop(edge_grad) * attention).sum(1)
            steps.thin(edge_grad, out=edge_grad)
            launch.subtract(edges, edge_grad, steps.sums(edge_grad, attention))
            edge_grad *= attention
            del attention
            bias_grad = edge_grad.sum(1) if needs_bias else None
            return (*unused, x_grad, weight_grad, *steps.through_scores(edge_grad), bias_grad)


class _Attention:
    """The stages of an attention, on tables of (edges, heads)."""

    def __init__(
        self,
        kernels: ModuleType,
        edges: Edges,
        slope: float,
        mask: Mask,
        weight: Tensor | None,
        scores: Scores,
    ) -> None:
        self.kernels, self.launch, self.edges = kernels, kernels.messages, edges
        self.mask, self.weight, self.scores = mask, weight, scores
        self.terms = Messages(edges, scores.source, target=scores.target, slope=slope)

    def logits(self, leaves: bool = False) -> Tensor:
        vector, bias = self.scores.vector, self.scores.bias
        logits = self.launch.dots(self.terms, None if vector is None else vector[None], leaves)
        return logits if bias is None else logits.add_(bias.unsqueeze(1))

    def softmax(self, logits: Tensor) -> Tensor:
        """In place, over each node's edges. Returns what was taken off before the exponential."""
        messages = Messages(self.edges, logits.unsqueeze(2), by_edge=True)
        largest = self.launch.maximum(messages, gives_winners=False)[0].squeeze(2)
        self.launch.subtract(self.edges, logits, largest)
        totals = self.sums(logits.exp_()).clamp_(min=1)  # less only where there is no edge
        self.launch.divide(self.edges, logits, totals)
        return largest.add_(totals.log_())

    def sums(self, table: Tensor, weight: Tensor | None = None) -> Tensor:
        messages = Messages(self.edges, table.unsqueeze(2), weight, by_edge=True)
        return self.launch.total(messages).squeeze(2)

    def drop(self, table: Tensor, out: Tensor | None = None) -> Tensor:
        if not self.mask.threshold:
            return table
        out = self.kernels.new_matrix(table.shape, table) if out is None else out
        self.kernels.forward(None, Operands(table), Form(mask=self.mask), None, None, out)
        return out

    def thin(self, table: Tensor, out: Tensor | None = None) -> Tensor:
        """After dropout and the edges' weights. `out` is None, or `table` itself."""
        table = self.drop(table, out)
        if self.weight is None:
            return table
        return torch.mul(table, self.weight.unsqueeze(1), out=out)

    def through_scores(self, logit_grad: Tensor) -> Gradients:
        """The gradients of the source, the target and the vector."""
        source, target, vector, _ = self.scores
        onward = self.terms._replace(weight=logit_grad)
        back = onward.reversed(target)._replace(target=source, slope=onward.slope)
        by_source, by_target = self.launch.total(back, True), self.launch.total(onward, True)
        if vector is None:
            return by_source, by_target, None
        # leaky_relu(z) is its derivative times z, and z is source + target.
        vector_grad = sum(
            (sums * part).sum(0, dtype=vector.dtype)
            for sums, part in ((by_source, source), (by_target, target))
        )
        return by_source.mul_(vector), by_target.mul_(vector), vector_grad  # type: ignore[return-value]


def _by_definition(
    define: Callable[..., Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    grads: Sequence[Tensor | None],
) -> Gradients:
    """Gradients that can be differentiated again."""
    # Views, so that what reaches one input by way of another is not counted twice.
    views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
    wanted = [view for view in views if view is not None and view.requires_grad]
    given = [
        (out, grad) for out, grad in zip(define(*views), grads, strict=True) if grad is not None
    ]
    outs, out_grads = zip(*given, strict=True)
    found = torch.autograd.grad(outs, wanted, out_grads, create_graph=True, allow_unused=True)
    by_id = dict(zip(map(id, wanted), found, strict=True))
    return tuple(by_id.get(id(view)) for view in views)
