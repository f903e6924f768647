"""A layer as data. Every layer is this formula, with parts left out:

S = scale·PX + residual_scale·R
Z = S(identity·I + gain·W) + add + bias
Y = dropout(relu(norm(Z)))
"""

from typing import NamedTuple

from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.mask import KEEP_ALL, Mask


class Operands(NamedTuple):
    """The tensors of a layer that gradients can reach."""

    x: Tensor
    weight: Tensor | None = None
    residual: Tensor | None = None
    add: Tensor | None = None
    bias: Tensor | None = None
    norm_weight: Tensor | None = None
    norm_bias: Tensor | None = None


class Form(NamedTuple):
    """The constants of a layer."""

    scale: float = 1.0
    residual_scale: float = 1.0
    identity: float = 0.0
    gain: float = 1.0
    relu: bool = False
    mask: Mask = KEEP_ALL

    @property
    def has_gates(self) -> bool:
        return self.relu or self.mask.threshold > 0

    def without_gates(self) -> "Form":
        return Form(self.scale, self.residual_scale, self.identity, self.gain)


class Moments(NamedTuple):
    """What BatchNorm takes from each column, and what it then multiplies it by."""

    mean: Tensor
    inverse_std: Tensor
    of_batch: bool  # else they are the running ones, which no gradient reaches


class Norm(NamedTuple):
    """LayerNorm, or with `moments` BatchNorm."""

    eps: float
    moments: Moments | None


class Gradient(NamedTuple):
    """The gradient of a layer's output, scale·Pᵀ·sent + direct, left for one kernel to add up."""

    direct: Tensor | None = None
    transposed: Adjacency | None = None
    sent: Tensor | None = None
    scale: float = 1.0


class Total(NamedTuple):
    """Asks a kernel to add factor·dS to a gradient that several layers share, as H₀'s."""

    factor: float
    tensor: Tensor
    is_empty: bool  # so its contents are not read


class Targets(NamedTuple):
    """What a layer's backward kernel writes, with G the gradient before ReLU and dropout."""

    gated: Tensor | None = None  # G
    through: Tensor | None = None  # dS = G·Mᵀ, for a layer with a weight
    total: Total | None = None
    weight: bool = False  # whether to return dW, in a form that `weight_gradients` finishes
    bias: bool = False


class Saved(NamedTuple):
    """What backward reads of a layer."""

    support: Tensor | None  # S
    weight: Tensor | None
    alive: Tensor | None  # a bit for each entry that ReLU and dropout let through
    z: Tensor | None = None  # with a norm, unless it follows from S, the weight and the bias
    bias: Tensor | None = None
    norm_weight: Tensor | None = None
