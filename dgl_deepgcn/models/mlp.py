"""The baseline that ignores the graph."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Norm
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import chain
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Conv
from dgl_deepgcn.ops.activations import Activation, checked_activation
from dgl_deepgcn.ops.stock import Stock


class Perceptron(Stock, stock=True):
    """Dense layers of the given (in, out) `shapes`, with an activation and dropout between."""

    def __init__(self, shapes: list[tuple[int, int]], bias: bool, norm: Norm) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [Conv(*shape, bias, False, norm, "glorot") for shape in shapes[:-1]]
        )
        self.layers.append(Conv(*shapes[-1], bias, False, "none", "glorot"))

    def forward(self, x: ops.Features, activation: Activation, dropout: float) -> Tensor:
        *hidden, output = self.layers
        for layer in hidden:
            x = layer(None, x, activation=activation, dropout=dropout)
        return output(None, x)

    def later_parameters(self) -> Iterable[nn.Parameter]:
        return self.layers[1:].parameters()


class MLP(GraphModel, stock=True):
    """A perceptron, which takes no hop.

        H' = relu(HW + b), without the ReLU in the last layer

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The dense layers.
        bias: Whether they have one.
        norm: "batch" or "layer" puts that norm before each ReLU.
        activation: Of the hidden layers: a name such as "gelu", or any function or module.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> MLP(4, 8, 3)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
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
        bias: bool = True,
        norm: Norm = "none",
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        super().__init__(in_feats, out_feats, 0, **options)
        check_count("The number of layers", num_layers)
        shapes = chain(in_feats, hidden_feats, out_feats, num_layers)
        self.activation = checked_activation(activation)
        self.dense = Perceptron(shapes, bias, norm)

    def encode(self, x: ops.Features) -> State:
        return State(self.dense(self.drop_input(x), self.activation, self.p))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        return state

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return self.dense.later_parameters()
