"""The frame that GCN and DropEdge's backbones share: convolutions from the input to the logits."""

from collections.abc import Iterable
from functools import partial
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Init, Norm
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Conv
from dgl_deepgcn.ops.activations import Activation, checked_activation


class Backbone(GraphModel):
    """A list of convolutions from the input to the logits. The defaults are DropEdge's.

    Args:
        shapes: Each convolution's (in, out) widths.
        bias: Whether the convolutions have one.
        self_weight: Give each a second matrix, for the node's own features.
        norm: "batch" or "layer" puts that norm before each ReLU.
        output_norm: Put it on the logits too.
        init: "glorot", or "fan-out" for weights uniform in ±1/√out.
        activation: Of the hidden layers: a name such as "gelu", or any function or module.
        options: Those of `GraphModel`.
    """

    takes_sparse = True

    def __init__(
        self,
        shapes: list[tuple[int, int]],
        num_hops: int,
        *,
        bias: bool = True,
        self_weight: bool = False,
        norm: Norm = "none",
        output_norm: bool = False,
        init: Init = "fan-out",
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        super().__init__(
            shapes[0][0], shapes[-1][1], num_hops, **{"input_dropout": False, **options}
        )
        self.activation = checked_activation(activation)
        conv = partial(Conv, bias=bias, self_weight=self_weight, init=init)
        self.convs = nn.ModuleList([conv(*shape, norm=norm) for shape in shapes[:-1]])
        self.output = conv(*shapes[-1], norm=norm if output_norm else "none")

    def hidden(
        self, index: int, adjacency: Adjacency | None, h: ops.Features, **parts: Any
    ) -> Tensor:
        """Convolution `index`, with the activation and dropout."""
        return self.convs[index](adjacency, h, activation=self.activation, dropout=self.p, **parts)

    def logits(self, adjacency: Adjacency, h: ops.Features) -> State:
        """The last convolution."""
        return State(self.output(adjacency, h))

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return [
            parameter for conv in [*self.convs, self.output][1:] for parameter in conv.parameters()
        ]


def chain(
    in_feats: int, hidden_feats: int, out_feats: int, num_layers: int
) -> list[tuple[int, int]]:
    """The (in, out) shapes of `num_layers` layers in a row."""
    widths = [in_feats, *[hidden_feats] * (num_layers - 1), out_feats]
    return list(pairwise(widths))
