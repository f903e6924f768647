"""GCN (Kipf and Welling, 2017), and GraphSAGE (Hamilton et al., 2017), which is the same chain."""

from typing import Any

from torch import Tensor

from dgl_deepgcn.errors import check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import Backbone, chain
from dgl_deepgcn.models.parts import Conv


class GCN(Backbone, stock=True):
    """H' = relu(PHW) in each of `num_layers` layers, without the ReLU in the last.

    As in the paper there is no bias, dropout also acts on the input, and weights start from Glorot's. Other options
    are those of `Backbone` and `GraphModel`. With `dense_output` all the convolutions are hidden, and a dense layer
    gives the logits.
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
        shapes = chain(
            in_feats,
            hidden_feats,
            out_feats,
            check_count("The number of layers", num_layers) + dense_output,
        )
        super().__init__(
            shapes,
            num_layers,
            **{"bias": False, "input_dropout": True, "init": "glorot", **options},
        )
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
        return self.output(None, state.h, relu=False) if self.dense_output else state.h


class GraphSAGE(GCN, stock=True):
    """H' = relu(mean of the neighbours' H · W + H W_self + b). Like DGL's and PyG's, it does not rescale rows."""

    def __init__(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int = 2, **options: Any
    ) -> None:
        defaults = {
            "normalization": "mean",
            "self_weight": True,
            "bias": True,
            "input_dropout": False,
        }
        super().__init__(in_feats, hidden_feats, out_feats, num_layers, **{**defaults, **options})
