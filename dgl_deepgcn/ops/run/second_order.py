"""A program's backward pass in torch's own ops, for gradients of gradients."""

from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.ops.definition import aggregate, mapping
from dgl_deepgcn.ops.layer import Norm, Saved
from dgl_deepgcn.ops.run.program import Layer, Program


class DifferentiableBackward:
    def __init__(self, program: Program, given: dict[int, Tensor]) -> None:
        self.program, self.gradients = program, given

    def run(self, saved: list[Saved], norms: list[Norm | None]) -> list[Tensor | None]:
        """The gradient of each input."""
        for layer, kept, norm in zip(
            self.program.layers[::-1], saved[::-1], norms[::-1], strict=True
        ):
            self._to_z(layer, kept, norm)
            self._to_support(layer, kept)
            self._to_sources(layer)
        return [self.gradients.get(slot) for slot in self.program.inputs]

    def _to_z(self, layer: Layer, saved: Saved, norm: Norm | None) -> None:
        if (grad := self.gradients.pop(layer.out, None)) is None:
            return
        if (alive := saved.alive) is not None:
            places = torch.arange(8 * alive.element_size(), device=alive.device)
            bits = ((alive.unsqueeze(2) >> places) & 1).flatten(1)
            grad = grad * bits[:, : grad.shape[1]] * layer.form.mask.scale
        self._add(layer.z, grad if norm is None else self._through_norm(layer, saved, norm, grad))

    def _through_norm(self, layer: Layer, saved: Any, norm: Norm, grad: Tensor) -> Tensor:
        z = saved.z
        if z is None:
            z = saved.support @ mapping(saved.weight, layer.form).to(grad)
            z = z if saved.bias is None else z + saved.bias
        moments, scaled = norm.moments, grad * saved.norm_weight
        if moments is not None and not moments.of_batch:
            unit, z_grad = (z - moments.mean) * moments.inverse_std, scaled * moments.inverse_std
        else:
            axis = 1 if moments is None else 0
            variance, mean = torch.var_mean(z, axis, correction=0, keepdim=True)
            inverse_std = (variance + norm.eps).rsqrt()
            unit = (z - mean) * inverse_std
            along_unit = unit * (scaled * unit).mean(axis, keepdim=True)
            z_grad = inverse_std * (scaled - scaled.mean(axis, keepdim=True) - along_unit)
        self._add(layer.slots.norm_weight, (grad * unit).sum(0))
        self._add(layer.slots.norm_bias, grad.sum(0))
        return z_grad.to(grad.dtype)

    def _to_support(self, layer: Layer, saved: Saved) -> None:
        if (grad := self.gradients.pop(layer.z, None)) is None:
            return
        self._add(layer.slots.add, grad)
        self._add(layer.slots.bias, grad.sum(0))
        if saved.support is not None:
            self._add(layer.slots.weight, layer.form.gain * saved.support.T @ grad)
        if saved.weight is not None:
            grad = grad @ mapping(saved.weight, layer.form).T.to(grad)
        self._add(layer.support, grad)

    def _to_sources(self, layer: Layer) -> None:
        if layer.operator is None or (grad := self.gradients.pop(layer.support, None)) is None:
            return
        self._add(layer.slots.residual, layer.form.residual_scale * grad)
        if self.program.needs_grad[layer.slots.x]:
            sent = aggregate(layer.operator().transposed(), grad)
            self._add(layer.slots.x, layer.form.scale * sent)

    def _add(self, slot: int, grad: Tensor) -> None:
        if self.program.needs_grad[slot]:
            before = self.gradients.get(slot)
            self.gradients[slot] = grad if before is None else before + grad
