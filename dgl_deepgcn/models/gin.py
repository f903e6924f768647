"""The graph isomorphism network (Xu et al., 2019)."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Norm
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.adjacency import EdgeKinds
from dgl_deepgcn.models.backbone import chain
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Dense, Part
from dgl_deepgcn.ops.activations import Activation, checked_activation
from dgl_deepgcn.ops.norms import new_norm


class Isomorphism(Part, stock=True):
    """H' = dense(activation(norm(((1 + ε)H + PH) W + b))), with any other parts of `ops`."""

    def __init__(
        self, in_feats: int, hidden_feats: int, out_feats: int, norm: Norm, learn_eps: bool
    ) -> None:
        super().__init__()
        self.weight = self.uniform(in_feats, hidden_feats, bound=in_feats**-0.5)
        self.bias = self.uniform(hidden_feats, bound=in_feats**-0.5)
        self.eps = self.uniform(bound=0.0) if learn_eps else None
        self.norm = new_norm(norm, hidden_feats)
        self.dense = Dense(hidden_feats, out_feats)

    def forward(
        self,
        adjacency: Adjacency,
        h: ops.Features,
        inner: Activation,
        edge_feat: Tensor | EdgeKinds | None = None,
        **parts: Any,
    ) -> Tensor:
        """`inner` is the activation between the two dense layers."""
        weight: Tensor | None = self.weight
        narrows = isinstance(h, ops.SparseFeatures) or self.weight.shape[0] > self.weight.shape[1]
        if narrows and edge_feat is None:
            h, weight = ops.linear(h, self.weight), None  # so that narrow rows cross the edges
        own = ops.at_destinations(adjacency, h)
        if self.eps is not None:
            own = (1 + self.eps) * ops.evaluated(own)
        terms: dict[str, Any] = {"residual": own, "bias": self.bias, "norm": self.norm}
        h = ops.convolve(adjacency, h, weight, **terms, edge_feat=edge_feat, activation=inner)
        return self.dense(h, **parts)


class GIN(GraphModel, stock=True):
    """The graph isomorphism network: sums of neighbours, each followed by two dense layers.

        h'ᵢ = relu(mlp((1 + ε) hᵢ + Σⱼ hⱼ)), without the outer ReLU in the last layer

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The sums.
        learn_eps: Whether ε, which starts at 0, is trained.
        norm: "batch", "layer" or "none", between the two dense layers. Sums grow with the degree,
            and need one.
        activation: Of the hidden layers: a name such as "gelu", or any function or module.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> GIN(4, 8, 3, num_layers=3)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    takes_sparse = True

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 2,
        *,
        learn_eps: bool = False,
        norm: Norm = "layer",
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        check_count("The number of layers", num_layers)
        check_count("The hidden width", hidden_feats)
        super().__init__(in_feats, out_feats, num_layers, **{"normalization": "sum", **options})
        self.activation = checked_activation(activation)
        self.convs = nn.ModuleList(
            Isomorphism(before, hidden_feats, after, norm, learn_eps)
            for before, after in chain(in_feats, hidden_feats, out_feats, num_layers)
        )

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        is_hidden = hop < self.num_hops - 1
        gates = {"activation": self.activation, "dropout": self.p} if is_hidden else {}
        return State(self.convs[hop](adjacency, state.h, self.activation, **gates))

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return self.convs[1:].parameters()
