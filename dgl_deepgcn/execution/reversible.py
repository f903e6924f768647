"""Reversible hops: backward rebuilds each state from the next, so that none is kept.

A hop turns (h, kept) into (kept + f(h), h). The two sums are taken exactly, so taking f(h) off
again gives the very bits that forward had, in any precision and at any depth.
"""

from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.errors import DivergedError
from dgl_deepgcn.execution.checkpointed import Checkpointed, Snapshot
from dgl_deepgcn.execution.state import State
from dgl_deepgcn.ops.backend import autocast_dtype, is_transformed
from dgl_deepgcn.ops.exact import add_exactly, exact_sum

_MOST_DRIFT = 1e-5  # of the rebuilt input, as a share of its largest entry


class Reversible(Checkpointed):
    """For a model with `branch` and `reversible_branches`. Where that cannot do, it checkpoints."""

    def over(self, span: range, state: State) -> State:
        branches = self.model.reversible_branches()
        if branches is None or self.visit is not None or is_transformed() or not span:
            return super().over(span, state)
        self.draws.start(2 * span[0])
        adjacency = self.operators(span[0])
        if adjacency.is_block or adjacency.requires_grad:
            return super().over(span, state)
        trained = {id(p): p for hop in span for p in branches[hop].parameters() if p.requires_grad}
        h, (kept,) = state.evaluated()
        h, kept = _Reversed.apply(self, span, h, kept, *trained.values())
        return State(h, (kept,))

    def branch(self, hop: int, h: Tensor) -> Tensor:
        with self.running():
            self.draws.start(2 * hop)
            adjacency = self.operators(hop)
            self.draws.start(2 * hop + 1)
            return ops.evaluated(self.model.branch(hop, adjacency, h))


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, hops: Reversible, span: range, h: Tensor, kept: Tensor, *parameters: Tensor
    ) -> tuple[Tensor, Tensor]:
        ctx.hops, ctx.span, ctx.snapshot = hops, span, Snapshot(hops.model)
        ctx.precision, ctx.places = autocast_dtype(h), {id(p): i for i, p in enumerate(parameters)}
        first_kept, (h_sum, h), (kept_sum, kept) = kept, exact_sum(h), exact_sum(kept)
        for hop in span:
            h, kept = add_exactly(kept_sum, hops.branch(hop, h), 1, h), h
            h_sum, kept_sum = kept_sum, h_sum
        ctx.save_for_backward(first_kept, h_sum, kept_sum)
        return h.clone(), kept.clone()  # out of the pool

    @staticmethod
    def backward(ctx: Any, h_grad: Tensor, kept_grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "Reversible blocks give no gradients of gradients. Build the model with "
                "reversible=False, and checkpoint=True to save memory."
            )
        hops, (first_kept, h_sum, kept_sum) = ctx.hops, ctx.saved_tensors
        h_sum, kept_sum, kept = h_sum.clone(), kept_sum.clone(), kept_sum.to(first_kept.dtype)
        grads: list[Tensor | None] = [None] * len(ctx.places)
        kept_grad, h_grad = kept_grad.clone(), h_grad.clone()
        precision = torch.autocast(kept.device.type, ctx.precision, ctx.precision is not None)
        with ctx.snapshot.restored():
            for hop in reversed(ctx.span):
                own = [p for p in hops.model.branches[hop].parameters() if id(p) in ctx.places]
                with torch.enable_grad(), precision:
                    change = hops.branch(hop, kept.requires_grad_())
                input_grad, *found = torch.autograd.grad(
                    change, [kept, *own], h_grad.to(change.dtype), allow_unused=True
                )
                for parameter, grad in zip(own, found, strict=True):
                    before = grads[place := ctx.places[id(parameter)]]
                    grads[place] = grad if before is None else before + grad
                kept = add_exactly(h_sum, change.detach(), -1, kept)
                h_sum, kept_sum = kept_sum, h_sum
                h_grad, kept_grad = kept_grad.add_(input_grad), h_grad
        _check_drift(kept, first_kept)
        return None, None, h_grad, kept_grad, *grads


def _check_drift(rebuilt: Tensor, original: Tensor) -> None:
    """Only kernels that do not repeat their bits, or sums past 10⁵, can make the two differ."""
    if not original.numel():
        return
    drift = (rebuilt - original).abs().max() / original.abs().max().clamp(min=1)
    if drift > _MOST_DRIFT:
        raise DivergedError(
            f"The reversible blocks' rebuilt input is off by {float(drift):.2g} of its size, so "
            "their gradients would be wrong. Lower the learning rate, or build the model with "
            "reversible=False and checkpoint=True."
        )
