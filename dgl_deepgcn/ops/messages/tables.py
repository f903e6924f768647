"""An attention stage by stage, on tables of (edges, heads)."""

from types import ModuleType

import torch
from torch import Tensor

from dgl_deepgcn.ops.edgewise import Attention, Messages
from dgl_deepgcn.ops.layer import Form, Operands


class Tables:
    def __init__(self, kernels: ModuleType, parts: Attention) -> None:
        self.kernels, self.launch = kernels, kernels.messages
        self.edges, slope, self.mask, self.x, self.weight, self.scores = parts
        self.terms = Messages(
            self.edges, self.scores.source, target=self.scores.target, slope=slope
        )

    def forward(self, leaves: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The sums, the logarithm of each softmax's denominator, and the edges' factors."""
        edges, launch, table = self.edges, self.launch, self._logits(leaves)
        by_edge = Messages(edges, table.unsqueeze(2), by_edge=True)
        largest = launch.maximum(by_edge, gives_winners=False)[0].squeeze(2)
        launch.subtract(edges, table, largest)
        totals = self._sums(table.exp_()).clamp_(min=1)  # less only where there is no edge
        launch.divide(edges, table, totals)
        out = launch.total(Messages(edges, self.x, self._thinned(table, out=table)), leaves=True)
        return out, largest.add_(totals.log_()), table

    def backward(
        self,
        shifts: Tensor,
        grad: Tensor,
        factor_grad: Tensor | None,
        needs_weight: bool,
        needs_bias: bool,
    ) -> tuple[Tensor | None, ...]:
        """The gradients of x, of the edges' weights, and of each part of the scores."""
        edges, launch, attention = self.edges, self.launch, self._logits()
        launch.subtract(edges, attention, shifts)
        attention.exp_()
        x_grad = launch.total(
            Messages(edges, self.x, self._thinned(attention)).reversed(grad), True
        )

        table = launch.dots(Messages(edges, self.x), grad)  # the gradient of each stage in turn
        if factor_grad is not None:
            table += factor_grad
        weight_grad = (self._dropped(table) * attention).sum(1) if needs_weight else None
        self._thinned(table, out=table)
        launch.subtract(edges, table, self._sums(table, attention))
        table *= attention
        del attention
        bias_grad = table.sum(1) if needs_bias else None
        return x_grad, weight_grad, *self._through_scores(table), bias_grad

    def _logits(self, leaves: bool = False) -> Tensor:
        vector, bias = self.scores.vector, self.scores.bias
        logits = self.launch.dots(self.terms, None if vector is None else vector[None], leaves)
        return logits if bias is None else logits.add_(bias.unsqueeze(1))

    def _sums(self, table: Tensor, weight: Tensor | None = None) -> Tensor:
        messages = Messages(self.edges, table.unsqueeze(2), weight, by_edge=True)
        return self.launch.total(messages).squeeze(2)

    def _dropped(self, table: Tensor, out: Tensor | None = None) -> Tensor:
        if not self.mask.threshold:
            return table
        out = self.kernels.new_matrix(table.shape, table) if out is None else out
        self.kernels.forward(None, Operands(table), Form(mask=self.mask), None, None, out)
        return out

    def _thinned(self, table: Tensor, out: Tensor | None = None) -> Tensor:
        """After dropout and the edges' weights. `out` is None, or `table` itself."""
        table = self._dropped(table, out)
        if self.weight is None:
            return table
        return torch.mul(table, self.weight.unsqueeze(1), out=out)

    def _through_scores(self, logit_grad: Tensor) -> tuple[Tensor | None, ...]:
        """The gradients of the source terms, the target terms and the vector."""
        source, target, vector, _ = self.scores
        onward = self.terms._replace(weight=logit_grad)
        back = onward.reversed(target)._replace(target=source, slope=onward.slope)
        by_source, by_target = self.launch.total(back, True), self.launch.total(onward, True)
        if vector is None:
            return by_source, by_target, None
        # leaky_relu(z) is its derivative times z, and z is source + target.
        vector_grad = (by_source * source).sum(0, dtype=vector.dtype)
        vector_grad += (by_target * target).sum(0, dtype=vector.dtype)
        return by_source.mul_(vector), by_target.mul_(vector), vector_grad
