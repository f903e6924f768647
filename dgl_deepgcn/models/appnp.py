"""Predict, then propagate with personalised PageRank (Gasteiger et al., 2019)."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Norm
from dgl_deepgcn.errors import check_count, check_share
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import chain
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.label_propagation import check_solvable, solve
from dgl_deepgcn.models.mlp import Perceptron


class APPNP(GraphModel, stock=True):
    """A two-layer perceptron gives Z₀; then K = `num_layers` steps of Z ← (1 − α)PZ + αZ₀."""

    takes_sparse = True

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 10,
        alpha: float = 0.1,
        *,
        bias: bool = True,
        norm: Norm = "none",
        **options: Any,
    ) -> None:
        super().__init__(
            in_feats, out_feats, check_count("The number of layers", num_layers), **options
        )
        self.alpha = check_share("alpha", alpha)
        self.dense = Perceptron(chain(in_feats, hidden_feats, out_feats, 2), bias, norm)

    def encode(self, x: ops.Features) -> State:
        z0 = self.dense(self.drop_input(x), self.p)
        return State(z0, (z0,))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        z = ops.propagate(
            adjacency,
            state.h,
            scale=1 - self.alpha,
            residual=state.kept[0],
            residual_scale=self.alpha,
        )
        return State(z, state.kept)

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return self.dense.later_parameters()


class PPNP(APPNP, stock=True):
    """APPNP's limit, logits = α(I − (1 − α)P)⁻¹ Z₀, by a sparse solve. It has no depth, and needs the whole graph."""

    needs_whole_graph = True

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        *,
        alpha: float = 0.1,
        **options: Any,
    ) -> None:
        super().__init__(in_feats, hidden_feats, out_feats, 1, alpha, **options)
        check_solvable(self, alpha)

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        return solve(self, adjacency, state, self.alpha)
