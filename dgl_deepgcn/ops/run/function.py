"""A program as one autograd function."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.layer import Saved
from dgl_deepgcn.ops.run.backward import Backward
from dgl_deepgcn.ops.run.forward import Forward
from dgl_deepgcn.ops.run.program import Program
from dgl_deepgcn.ops.run.second_order import DifferentiableBackward

_SAVED = len(Saved._fields)


class _Layers(torch.autograd.Function):
    """All that backward reads is an output too, so that autograd can differentiate backward."""

    @staticmethod
    def forward(
        ctx: Any, program: Program, adjacencies: list[Adjacency | None], *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        forward = Forward(program, inputs)
        outputs = forward.run(adjacencies)
        ctx.program, ctx.slots, ctx.norms = program, list(outputs), forward.norms
        ctx.save_for_backward(*chain.from_iterable(forward.saved))
        ctx.set_materialize_grads(False)
        needs = program.needs_grad
        ctx.mark_non_differentiable(*(out for slot, out in outputs.items() if not needs[slot]))
        return tuple(outputs.values())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        program, flat = ctx.program, ctx.saved_tensors
        saved = [Saved(*flat[first : first + _SAVED]) for first in range(0, len(flat), _SAVED)]
        given = {
            slot: grad for slot, grad in zip(ctx.slots, grads, strict=True) if grad is not None
        }
        is_first_order = not torch.is_grad_enabled() and given.keys() <= set(program.outputs)
        backward = Backward if is_first_order else DifferentiableBackward
        return None, None, *backward(program, given).run(saved, ctx.norms)


def execute(
    program: Program, adjacencies: list[Adjacency | None], inputs: Sequence[Tensor]
) -> Sequence[Tensor]:
    """The tensors of `program.outputs`."""
    with program.kernels.launching(inputs[0].device):
        if any(program.needs_grad):
            return _Layers.apply(program, adjacencies, *inputs)[: len(program.outputs)]
        return list(Forward(program, inputs).run(adjacencies).values())
