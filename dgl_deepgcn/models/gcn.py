"""GCN (Kipf and Welling, 2017), and GraphSAGE (Hamilton et al., 2017), which is the same chain."""

from typing import Any

from torch import Tensor

from dgl_deepgcn.errors import check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import Backbone, chain
from dgl_deepgcn.models.parts import Conv


class GCN(Backbone, stock=True):
    """The graph convolutional network.

        H' = relu(PHW), without the ReLU in the last layer

    As in the paper there is no bias, dropout also acts on the input, and the weights start from
    Glorot's.

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The convolutions.
        dense_output: Make them all hidden ones, and let a dense layer give the logits.
        options: Those of `Backbone` and `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> GCN(4, 8, 3, num_layers=2)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 2,
        *,
        dense_output: bool = False,
        **options: Any,
    ) -> None:
        check_count("The number of layers", num_layers)
        depth = num_layers + 1 if dense_output else num_layers
        shapes = chain(in_feats, hidden_feats, out_feats, depth)
        defaults: dict[str, Any] = {"bias": False, "input_dropout": True, "init": "glorot"}
        super().__init__(shapes, num_layers, **(defaults | options))
        self.dense_output = dense_output
        if dense_output:
            self.output = Conv(
                hidden_feats, out_feats, bias=True, self_weight=False, norm="none", init="glorot"
            )

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        if hop == len(self.convs):
            return self.logits(adjacency, state.h)
        return State(self.hidden(hop, adjacency, state.h))

    def decode(self, state: State) -> Tensor:
        return self.output(None, state.h) if self.dense_output else state.h


class GraphSAGE(GCN, stock=True):
    """GraphSAGE with the mean. Like DGL's and PyG's, it does not rescale rows.

        H' = relu(mean of the neighbours' H · W + H W_self + b)

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The convolutions.
        options: Those of `GCN`.

    Example:
        >>> import dgl, torch
        >>> GraphSAGE(4, 8, 3, num_layers=3)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    def __init__(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int = 2, **options: Any
    ) -> None:
        defaults: dict[str, Any] = {
            "normalization": "mean",
            "self_weight": True,
            "bias": True,
            "input_dropout": False,
        }
        super().__init__(in_feats, hidden_feats, out_feats, num_layers, **(defaults | options))
