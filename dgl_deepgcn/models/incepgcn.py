"""The inception backbone of the DropEdge paper."""

from typing import Any

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import Backbone


class IncepGCN(Backbone, stock=True):
    """An input convolution, branches of 1 to B convolutions, and an output convolution.

        logits = P [H₁ ‖ branch₁(H₁) ‖ … ‖ branch_B(H₁)] W + b

    `convs` lists the branches' B(B + 1)/2 convolutions hop by hop, the shortest branch first.

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The convolutions on the longest path, B + 2.
        options: Those of `Backbone` and `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> IncepGCN(4, 8, 3, num_layers=5)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    def __init__(
        self, in_feats: int, hidden_feats: int, out_feats: int, num_layers: int = 4, **options: Any
    ) -> None:
        branches = check_count("IncepGCN's number of layers", num_layers, least=3) - 2
        inner = [(hidden_feats, hidden_feats)] * (branches * (branches + 1) // 2)
        shapes = [(in_feats, hidden_feats), *inner, (hidden_feats * (branches + 1), out_feats)]
        super().__init__(shapes, num_layers, **options)
        self.hidden_feats, self.branches = hidden_feats, branches

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        if hop == 0:
            h = self.hidden(0, adjacency, state.h)
            return State(h, (h,))
        if hop == self.num_hops - 1:
            return self.logits(adjacency, state.h)
        unfinished = self.branches - hop + 1
        first = len(self.convs) - unfinished * (unfinished + 1) // 2
        mixed = ops.evaluated(ops.propagate(adjacency, state.h)).split(self.hidden_feats, dim=1)
        own = ops.evaluated(ops.at_destinations(adjacency, state.h)).split(self.hidden_feats, dim=1)
        if hop == 1:  # every branch starts from H₁
            mixed, own = mixed * unfinished, own * unfinished
        finished, *rest = (
            self.hidden(first + i, None, mixed[i], own=own[i]) for i in range(unfinished)
        )
        kept = (*state.kept, finished)
        return State(ops.concatenate(rest), kept) if rest else State(ops.concatenate(kept))
