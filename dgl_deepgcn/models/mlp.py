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
from dgl_deepgcn.ops.stock import Stock


class Perceptron(Stock, stock=True):
    """Dense layers with ReLU and dropout between them, from (nodes, in_feats) to (nodes, out_feats)."""

    def __init__(self, shapes: list[tuple[int, int]], bias: bool, norm: Norm) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            [Conv(*shape, bias, False, norm, "glorot") for shape in shapes[:-1]]
        )
        self.layers.append(Conv(*shapes[-1], bias, False, "none", "glorot"))

    def forward(self, x: ops.Features, dropout: float) -> Tensor:
        *hidden, output = self.layers
        for layer in hidden:
            x = layer(None, x, dropout=dropout)
        return output(None, x, relu=False)

    def later_parameters(self) -> Iterable[nn.Parameter]:
        return self.layers[1:].parameters()


class MLP(GraphModel, stock=True):
    """H' = relu(HW + b) in each of `num_layers` layers, without the ReLU in the last. It takes no hop."""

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
        **options: Any,
    ) -> None:
        super().__init__(in_feats, out_feats, 0, **options)
        shapes = chain(
            in_feats, hidden_feats, out_feats, check_count("The number of layers", num_layers)
        )
        self.dense = Perceptron(shapes, bias, norm)

    def encode(self, x: ops.Features) -> State:
        return State(self.dense(self.drop_input(x), self.p))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        return state

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return self.dense.later_parameters()
