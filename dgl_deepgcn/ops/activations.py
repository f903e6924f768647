"""Activations, by name or as any function. Only ReLU runs inside the kernels."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from dgl_deepgcn.config import ActivationName
from dgl_deepgcn.errors import check_choice
from dgl_deepgcn.ops.stock import is_watched

Activation = ActivationName | Callable[[Tensor], Tensor] | None

_BY_NAME: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "elu": nn.functional.elu,
    "gelu": nn.functional.gelu,
    "leaky-relu": nn.functional.leaky_relu,
    "silu": nn.functional.silu,
    "tanh": torch.tanh,
}


def is_relu(activation: Activation) -> bool:
    if type(activation) is nn.ReLU:
        return not is_watched(activation)
    return activation in ("relu", torch.relu, nn.functional.relu)


def checked_activation(activation: Activation) -> Activation:
    """ReLU in any form becomes its name, which marks a model as free of a user's code."""
    if activation is not None and not callable(activation):
        check_choice("activation", activation, _BY_NAME)
    return "relu" if is_relu(activation) else activation


def activated(activation: Activation, z: Tensor) -> Tensor:
    if activation is None:
        return z
    return activation(z) if callable(activation) else _BY_NAME[activation](z)
