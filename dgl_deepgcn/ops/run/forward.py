"""A program's forward pass. For backward it keeps S and one bit an entry."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.layer import Norm, Operands, Saved
from dgl_deepgcn.ops.norms import norm_of
from dgl_deepgcn.ops.run.program import Layer, Program

_NOTHING = Saved(None, None, None)


class Forward:
    def __init__(self, program: Program, inputs: Sequence[Tensor]) -> None:
        self.program, self.kernels = program, program.kernels
        self.values: list[Any] = [None] * len(program.needs_grad)
        for slot, tensor in zip(program.inputs, inputs, strict=True):
            self.values[slot] = tensor
        self.saved: list[Saved] = []  # for each layer
        self.norms: list[Norm | None] = []
        self.outputs: dict[int, Any] = dict.fromkeys(program.outputs)
        self._leaving = set(program.outputs)

    def run(self, adjacencies: list[Adjacency | None]) -> dict[int, Tensor]:
        """By slot: the program's outputs, and then the results that backward reads."""
        layers, values = self.program.layers, self.values
        last_reader = {slot: layer for layer in layers for slot in layer.slots}
        for layer, adjacency in zip(layers, adjacencies, strict=True):
            values[layer.out] = self._layer(layer, adjacency)
            for slot in layer.slots:
                if last_reader[slot] is layer:
                    values[slot] = None
        for slot in self.program.inputs:
            self.outputs.pop(slot, None)
        return self.outputs

    def _layer(self, layer: Layer, adjacency: Adjacency | None) -> Tensor:
        kernels, needs, form, slots = self.kernels, self.program.needs_grad, layer.form, layer.slots
        operands = Operands(*map(self.values.__getitem__, slots))
        x, trains, leaves = operands.x, needs[layer.out], layer.out in self._leaving
        out = kernels.new_matrix(layer.shape, x, leaves)
        if leaves:
            self.outputs[layer.out] = out
        support = None
        if needs[slots.weight] and adjacency is not None:
            support = kernels.new_matrix((layer.shape[0], layer.depth), x)
        alive = kernels.new_bits(layer.shape, x) if trains and form.has_gates else None

        z = norm = None
        if layer.norm is None:
            kernels.forward(adjacency, operands, form, support, alive, out)
        else:
            # Where Z follows from what is saved anyway, backward computes it again.
            keeps_z = trains and not (needs[slots.weight] and operands.add is None)
            if layer.is_bare:
                linear = x.contiguous()
            else:
                linear = kernels.new_matrix(layer.shape, x) if keeps_z else out
                kernels.forward(adjacency, operands, form.without_gates(), support, None, linear)
            norm = norm_of(layer.norm, linear)
            kernels.normalize(
                linear, operands.norm_weight, operands.norm_bias, norm, form, alive, out
            )
            if keeps_z:
                z = self.outputs[layer.z] = x if layer.is_bare else linear

        if needs[slots.weight]:
            support = self.outputs[layer.support] = x if adjacency is None else support
        if not trains:
            self.saved.append(_NOTHING)
        elif norm is None:
            self.saved.append(Saved(support, operands.weight, alive))
        else:
            self.saved.append(
                Saved(support, operands.weight, alive, z, operands.bias, operands.norm_weight)
            )
        self.norms.append(norm)
        return out
