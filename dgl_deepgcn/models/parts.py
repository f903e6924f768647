"""The trainable pieces that models are made of."""

from typing import Any, get_args

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Init, Norm
from dgl_deepgcn.errors import check_choice, check_count
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.activations import Activation
from dgl_deepgcn.ops.norms import new_norm
from dgl_deepgcn.ops.stock import Stock


class Part(Stock):
    """A module whose parameters start uniform within bounds, and can be drawn again."""

    def __init__(self) -> None:
        super().__init__()
        self._bounds: list[float] = []  # in the order of `parameters()`

    def uniform(self, *shape: int, bound: float) -> nn.Parameter:
        """A parameter in ±`bound`, for the caller to assign at once."""
        self._bounds.append(bound)
        return nn.Parameter(_draw(torch.empty(shape), bound))

    def matrix(self, in_feats: int, out_feats: int, init: Init) -> nn.Parameter:
        """An (in_feats, out_feats) weight: Glorot's, or for "fan-out" in ±1/√out_feats."""
        check_choice("init", init, get_args(Init))
        check_count("The hidden width", min(in_feats, out_feats))
        bound = (6 / (in_feats + out_feats)) ** 0.5 if init == "glorot" else out_feats**-0.5
        return self.uniform(in_feats, out_feats, bound=bound)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for parameter, bound in zip(self.own_parameters(), self._bounds, strict=True):
            _draw(parameter, bound)

    def own_parameters(self) -> list[nn.Parameter]:
        """Those that `uniform` made, in that order."""
        return list(self.parameters(recurse=False))


def _draw(tensor: Tensor, bound: float) -> Tensor:
    return tensor.uniform_(-bound, bound) if bound else tensor.zero_()


class Dense(Part, stock=True):
    """XW + b, with W shaped (in, out) and drawn as in `nn.Linear`. It takes `ops`' parts."""

    def __init__(self, in_feats: int, out_feats: int, bias: bool = True) -> None:
        super().__init__()
        check_count("The hidden width", min(in_feats, out_feats))
        self.weight = self.uniform(in_feats, out_feats, bound=in_feats**-0.5)
        self.bias = self.uniform(out_feats, bound=in_feats**-0.5) if bias else None

    def forward(self, x: ops.Features, **parts: Any) -> Tensor:
        return ops.linear(x, self.weight, bias=self.bias, **parts)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]} -> {self.weight.shape[1]}"


class Conv(Part, stock=True):
    """H' = dropout(activation(norm(PHW + H W_self + b))), with a row for each destination."""

    def __init__(
        self, in_feats: int, out_feats: int, bias: bool, self_weight: bool, norm: Norm, init: Init
    ) -> None:
        super().__init__()
        self.weight = self.matrix(in_feats, out_feats, init)
        self.self_weight = self.matrix(in_feats, out_feats, init) if self_weight else None
        bound = out_feats**-0.5 if init == "fan-out" else 0.0
        self.bias = self.uniform(out_feats, bound=bound) if bias else None
        self.norm = new_norm(norm, out_feats)

    def forward(
        self,
        adjacency: Adjacency | None,
        h: ops.Features,
        own: ops.Features | None = None,
        *,
        activation: Activation = None,
        **parts: Any,
    ) -> Tensor:
        """If `h` is PH already, pass no adjacency, and H's rows at the destinations as `own`."""
        weight: Tensor | None = self.weight
        if self.self_weight is not None:
            own = ops.at_destinations(adjacency, h) if own is None else own
            parts["add"] = ops.linear(own, self.self_weight, add=parts.get("add"))
            whole = adjacency is not None and not adjacency.is_block
            whole = whole and parts.keys().isdisjoint(("residual", "edge_feat"))
            if whole and self.training and self.weight.shape[1] <= self.weight.shape[0]:
                # Backward holds H anyway, and P(HW) adds nothing to that.
                h, weight = ops.linear(h, self.weight), None
        parts.update(bias=self.bias, norm=self.norm, activation=activation)
        return ops.convolve(adjacency, h, weight, **parts)

    def extra_repr(self) -> str:
        in_feats, out_feats = self.weight.shape
        return f"{in_feats} -> {out_feats}, self_weight={self.self_weight is not None}"
