"""ChebNet (Defferrard et al., 2016)."""

from collections.abc import Iterable
from typing import Any

from torch import nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.normalization import rescaled_laplacian
from dgl_deepgcn.models.backbone import chain
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Part
from dgl_deepgcn.nn.cheb_conv import clenshaw_step
from dgl_deepgcn.ops.activations import Activation, checked_activation


class _Filter(Part, stock=True):
    def __init__(self, in_feats: int, out_feats: int, order: int, bias: bool) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            [self.matrix(in_feats, out_feats, "glorot") for _ in range(order + 1)]
        )
        self.bias = self.uniform(out_feats, bound=0.0) if bias else None

    def own_parameters(self) -> list[nn.Parameter]:
        return [*self.weights, *super().own_parameters()]

    def forward(self, h: ops.Features) -> State:
        *terms, latest = (ops.linear(h, weight) for weight in self.weights)
        return State(latest, tuple(terms))


class ChebNet(GraphModel, stock=True):
    """Polynomial filters. It takes `num_layers` × `order` hops.

        H' = relu(Σₖ Tₖ(L̂) H Wₖ + b),    L̂ = 2(I − D^-½ A D^-½) / λ_max − I

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The filters.
        order: Their degree.
        lambda_max: λ_max, a bound on the Laplacian's eigenvalues.
        bias: Whether there is a b.
        activation: Of the hidden layers: a name such as "gelu", or any function or module.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> ChebNet(4, 8, 3, order=3)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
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
        order: int = 2,
        lambda_max: float = 2.0,
        bias: bool = True,
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        hops = check_count("The number of layers", num_layers) * check_count("order", order)
        super().__init__(in_feats, out_feats, hops, **{"normalization": "symmetric", **options})
        if not lambda_max > 0:
            raise InputError(f"lambda_max must be above 0, not {lambda_max!r}.")
        self.order, self.lambda_max = order, lambda_max
        self.activation = checked_activation(activation)
        shapes = chain(in_feats, hidden_feats, out_feats, num_layers)
        self.filters = nn.ModuleList([_Filter(*shape, order, bias) for shape in shapes])

    def encode(self, x: ops.Features) -> State:
        return self.filters[0](self.drop_input(x))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        """`state.kept` holds the terms that are left and, after a filter's first hop, Bₖ₊₂."""
        layer, done = divmod(hop, self.order)
        is_hidden, left = layer < len(self.filters) - 1, self.order - done - 1
        h = clenshaw_step(
            rescaled_laplacian(adjacency, self.lambda_max),
            state.h,
            state.kept[-1] if done else None,
            state.kept[left],
            is_last=not left,
            bias=self.filters[layer].bias,
            activation=self.activation if is_hidden else None,
            dropout=self.p if is_hidden else 0.0,
        )
        if left:
            return State(h, (*state.kept[:left], ops.at_destinations(adjacency, state.h)))
        return self.filters[layer + 1](h) if is_hidden else State(h)

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return self.filters[1:].parameters()
