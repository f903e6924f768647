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
from dgl_deepgcn.ops.activations import Activation, checked_activation


class APPNP(GraphModel, stock=True):
    """A two-layer perceptron gives Z₀, which is then propagated.

        Z ← (1 − α)PZ + αZ₀

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The steps of propagation.
        alpha: α, the chance of a restart.
        bias, norm: Of the perceptron; `norm` is "none", "batch" or "layer".
        activation: Of the hidden layers: a name such as "gelu", or any function or module.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> APPNP(4, 8, 3, num_layers=10)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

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
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        super().__init__(
            in_feats, out_feats, check_count("The number of layers", num_layers), **options
        )
        self.alpha = check_share("alpha", alpha)
        self.activation = checked_activation(activation)
        self.dense = Perceptron(chain(in_feats, hidden_feats, out_feats, 2), bias, norm)

    def encode(self, x: ops.Features) -> State:
        z0 = self.dense(self.drop_input(x), self.activation, self.p)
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
    """APPNP's limit, by a sparse solve. It has no depth, and needs the whole graph.

        logits = α(I − (1 − α)P)⁻¹ Z₀

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        alpha: α, above 0.
        options: Those of `APPNP`.

    Example:
        >>> import dgl, torch
        >>> PPNP(4, 8, 3, alpha=0.2)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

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
