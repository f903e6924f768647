"""A run of layers as data. Tensors are named by slots, which are numbers; slot 0 means none."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import NamedTuple

from torch import nn

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.layer import Form


class Slots(NamedTuple):
    """Where a layer's `Operands` are."""

    x: int
    weight: int
    residual: int
    add: int
    bias: int
    norm_weight: int
    norm_bias: int


class Layer(NamedTuple):
    operator: Callable[[], Adjacency] | None  # see `Adjacency.recall`
    slots: Slots
    form: Form
    norm: nn.Module | None
    shape: tuple[int, int]  # of Y
    depth: int  # the width of S
    out: int  # the slot of Y; the next two are those of S and Z

    @property
    def support(self) -> int:
        return self.slots.x if self.operator is None else self.out + 1

    @property
    def is_bare(self) -> bool:
        """Whether Z is X itself."""
        return self.operator is None and not (
            self.slots.weight or self.slots.add or self.slots.bias
        )

    @property
    def z(self) -> int:
        return self.slots.x if self.is_bare else self.out + 2


@dataclass(slots=True)
class Program:
    kernels: ModuleType  # `cpu.launch` or `gpu.launch`
    layers: list[Layer] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    needs_grad: list[bool] = field(default_factory=lambda: [False])  # by slot
