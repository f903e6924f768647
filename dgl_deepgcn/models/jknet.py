"""The jumping knowledge network (Xu et al., 2018), as DropEdge frames it."""

from functools import reduce
from typing import Any, Literal

import torch

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_choice, check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import Backbone, chain


class JKNet(Backbone, stock=True):
    """A chain of convolutions, whose outputs are all joined for the output convolution.

        logits = P · join(H₁, …, H_{L−1}) W + b

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: L, 3 or more.
        mode: How they are joined: "cat" side by side, or "max" entry by entry.
        options: Those of `Backbone` and `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> JKNet(4, 8, 3, 6, mode="max")(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 4,
        *,
        mode: Literal["cat", "max"] = "cat",
        **options: Any,
    ) -> None:
        check_choice("JKNet mode", mode, ("cat", "max"))
        check_count("JKNet's number of layers", num_layers, least=3)
        shapes = chain(in_feats, hidden_feats, out_feats, num_layers)
        if mode == "cat":
            shapes[-1] = hidden_feats * (num_layers - 1), out_feats
        super().__init__(shapes, num_layers, **options)
        self.mode = mode

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        if hop == self.num_hops - 1:
            return self.logits(adjacency, state.h)
        h = self.hidden(hop, adjacency, state.h)
        outputs = (*state.kept, h)
        if self.mode == "max":
            outputs = (reduce(torch.maximum, map(ops.evaluated, outputs)),)
        return State(h, outputs) if hop < self.num_hops - 2 else State(ops.concatenate(outputs))
