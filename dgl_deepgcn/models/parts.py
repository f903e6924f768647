"""The trainable pieces that models are made of."""

from typing import Any, get_args

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Init, Norm
from dgl_deepgcn.errors import check_choice, check_count
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.norms import new_norm
from dgl_deepgcn.ops.stock import Stock


def new_weight(in_feats: int, out_feats: int, init: Init) -> nn.Parameter:
    """An (in_feats, out_feats) matrix: Glorot's uniform, or uniform in ±1/√out_feats."""
    check_choice("init", init, get_args(Init))
    check_count("The hidden width", min(in_feats, out_feats))
    bound = (6 / (in_feats + out_feats)) ** 0.5 if init == "glorot" else out_feats**-0.5
    return nn.Parameter(torch.empty(in_feats, out_feats).uniform_(-bound, bound))


class Dense(Stock, stock=True):
    """XW + b, with W shaped (in, out) and drawn as in `nn.Linear`. It takes `ops`' parts."""

    def __init__(self, in_feats: int, out_feats: int, bias: bool = True) -> None:
        super().__init__()
        check_count("The hidden width", min(in_feats, out_feats))
        bound = in_feats**-0.5
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(out_feats).uniform_(-bound, bound)) if bias else None

    def forward(self, x: ops.Features, **parts: Any) -> Tensor:
        return ops.linear(x, self.weight, bias=self.bias, **parts)

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]} -> {self.weight.shape[1]}"


class Conv(Stock, stock=True):
    """H' = dropout(relu(norm(PHW + H W_self + b))), with a row for each destination."""

    def __init__(
        self, in_feats: int, out_feats: int, bias: bool, self_weight: bool, norm: Norm, init: Init
    ) -> None:
        super().__init__()
        self.weight = new_weight(in_feats, out_feats, init)
        self.self_weight = new_weight(in_feats, out_feats, init) if self_weight else None
        self.bias = nn.Parameter(torch.zeros(out_feats)) if bias else None
        if self.bias is not None and init == "fan-out":
            nn.init.uniform_(self.bias, -(out_feats**-0.5), out_feats**-0.5)
        self.norm = new_norm(norm, out_feats)

    def forward(
        self,
        adjacency: Adjacency | None,
        h: ops.Features,
        own: ops.Features | None = None,
        *,
        relu: bool = True,
        dropout: float = 0.0,
        **parts: Any,
    ) -> Tensor:
        """If `h` is PH already, pass no adjacency, and H's rows at the destinations as `own`."""
        weight: Tensor | None = self.weight
        if self.self_weight is not None:
            own = at_destinations(adjacency, h) if own is None else own
            parts["add"] = ops.linear(own, self.self_weight)
            whole = adjacency is not None and not adjacency.is_block and "residual" not in parts
            if whole and self.training and self.weight.shape[1] <= self.weight.shape[0]:
                # Backward holds H anyway, and P(HW) adds nothing to that.
                h, weight = ops.linear(h, self.weight), None
        parts.update(bias=self.bias, norm=self.norm, relu=relu, dropout=dropout)
        return ops.convolve(adjacency, h, weight, **parts)

    def extra_repr(self) -> str:
        in_feats, out_feats = self.weight.shape
        return f"{in_feats} -> {out_feats}, self_weight={self.self_weight is not None}"


def at_destinations(adjacency: Adjacency | None, h: Any) -> Any:
    """The rows of `h` that belong to the destinations: on a whole graph, all."""
    return h if adjacency is None or len(h) == adjacency.num_dst else h[: adjacency.num_dst]
