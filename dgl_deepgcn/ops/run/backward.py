"""A program's backward pass on the kernels.

A layer leaves Pᵀ·dS undone, and the kernel of the layer before takes it as its first stage.
"""

from typing import Any

from torch import Tensor

from dgl_deepgcn.ops.layer import Form, Gradient, Norm, Operands, Saved, Targets, Total
from dgl_deepgcn.ops.run.program import Layer, Program

_NONE = Gradient()


class Backward:
    def __init__(self, program: Program, given: dict[int, Tensor]) -> None:
        self.program, self.kernels, self.needs = program, program.kernels, program.needs_grad
        self.gradients = {slot: Gradient(grad) for slot, grad in given.items()}
        self.totals: dict[int, Tensor] = {}  # more of each gradient, in memory that we may add to
        self.unfinished: list[tuple[int, Any]] = []  # the weights' slots and gradients
        self._leaving = set(program.inputs)

    def run(self, saved: list[Saved], norms: list[Norm | None]) -> list[Tensor | None]:
        """The gradient of each input."""
        if not self.gradients:
            return [None] * len(self.program.inputs)
        given: Any = next(iter(self.gradients.values())).direct
        layers = list(zip(self.program.layers, saved, norms, strict=True))
        with self.kernels.launching(given.device):
            for layer, kept, norm in reversed(layers):
                gradient = self._take(layer.out)
                if gradient is _NONE:
                    continue
                if norm is not None:
                    gradient = Gradient(self._through_norm(layer, kept, norm, gradient))
                    kept = Saved(kept.support, kept.weight, None)
                self._layer(layer, kept, gradient)
            finished = self.kernels.weight_gradients([grad for _, grad in self.unfinished])
            for (slot, _), grad in zip(self.unfinished, finished, strict=True):
                self._add(slot, grad)
            return [self._added_up(self._take(slot), True) for slot in self.program.inputs]

    def _layer(self, layer: Layer, saved: Saved, gradient: Gradient) -> None:
        needs, slots, form = self.needs, layer.slots, layer.form
        new_matrix = self.kernels.new_matrix
        like: Any = gradient.direct if gradient.sent is None else gradient.sent
        propagates, is_dense = layer.operator is not None, saved.weight is not None
        needs_x, support_shape = needs[slots.x], (layer.shape[0], layer.depth)

        # Without a weight dS is G. Without a gate or a sum to take, G is at hand.
        passes_on = [slots.add] if needs[slots.add] else []
        if needs_x and not is_dense and not propagates:
            passes_on.append(slots.x)
        is_at_hand = gradient.sent is None and saved.alive is None
        gated = through = total = None
        if not is_at_hand and (passes_on or (needs_x and not is_dense)):
            gated = new_matrix(layer.shape, like, not self._leaving.isdisjoint(passes_on))
        if needs_x and is_dense and propagates:
            through = new_matrix(support_shape, like)
        if needs[slots.residual]:
            total = self._total(slots.residual, form.residual_scale, support_shape, like)
        elif needs_x and is_dense and not propagates:
            total = self._total(slots.x, 1.0, support_shape, like)

        targets = Targets(gated, through, total, needs[slots.weight], needs[slots.bias])
        if is_dense or gated is not None or total is not None or targets.bias:
            weight_grad, bias_grad = self.kernels.backward(gradient, saved, form, targets)
            if targets.weight:
                self.unfinished.append((slots.weight, weight_grad))
            if targets.bias:
                self._add(slots.bias, bias_grad)

        gated = gradient.direct if is_at_hand else gated
        for slot in passes_on:
            self._add(slot, gated)
        if needs_x and layer.operator is not None:
            direct = self._added_up(self.gradients.get(slots.x, _NONE), False)
            transposed = layer.operator().transposed()
            sent = through if is_dense else gated
            self.gradients[slots.x] = Gradient(direct, transposed, sent, form.scale)

    def _through_norm(self, layer: Layer, saved: Saved, norm: Norm, gradient: Gradient) -> Tensor:
        """dZ."""
        kernels, z = self.kernels, saved.z
        grad: Any = self._added_up(gradient, False)
        passes_to = layer.slots.add, 0 if layer.slots.weight else layer.slots.x
        may_leave = not self._leaving.isdisjoint(passes_to)
        out = kernels.new_matrix(layer.shape, grad, may_leave)
        if z is None:
            z, operands = out, Operands(saved.support, saved.weight, bias=saved.bias)  # type: ignore[arg-type]
            kernels.forward(None, operands, layer.form.without_gates(), None, None, z)
        grads = kernels.normalize_backward(grad, z.contiguous(), saved, norm, layer.form, out)
        slots = layer.slots.norm_weight, layer.slots.norm_bias
        for slot, found in zip(slots, grads, strict=True):
            if self.needs[slot]:
                self._add(slot, found)
        return out

    def _total(self, slot: int, factor: float, shape: tuple[int, int], like: Tensor) -> Total:
        is_empty = slot not in self.totals
        if is_empty:
            self.totals[slot] = self.kernels.new_matrix(shape, like, slot in self._leaving)
        return Total(factor, self.totals[slot], is_empty)

    def _add(self, slot: int, grad: Any) -> None:
        before = self.gradients.get(slot)
        if before is None:
            self.gradients[slot] = Gradient(grad)
        else:
            direct = grad if before.direct is None else before.direct + grad
            self.gradients[slot] = before._replace(direct=direct)

    def _take(self, slot: int) -> Gradient:
        """All that later layers left for `slot`."""
        gradient, total = self.gradients.pop(slot, _NONE), self.totals.pop(slot, None)
        if total is None:
            return gradient
        direct = total if gradient.direct is None else total.add_(gradient.direct)
        return Gradient(direct, gradient.transposed, gradient.sent, gradient.scale)

    def _added_up(self, gradient: Gradient, leaves: bool) -> Tensor | None:
        direct, transposed, sent, scale = gradient
        if transposed is None or sent is None:
            return direct
        out = self.kernels.new_matrix((transposed.num_dst, sent.shape[1]), sent, leaves)
        self.kernels.forward(
            transposed, Operands(sent, residual=direct), Form(scale), None, None, out
        )
        return out
