"""GCN with skip connections."""

from typing import Any, Literal

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import Backbone, chain


class ResGCN(Backbone, stock=True):
    """An input convolution, residual ones, and an output convolution.

        add     H' = f(H) + H, where f is `block_size` convolutions relu(PHW + b)
        lazy    H' = relu((PH + H)W + b), the lazy walk of the GCNII paper's analysis

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: All the convolutions, 3 or more.
        residual: "add" or "lazy".
        block_size: The convolutions that one skip spans.
        options: Those of `Backbone` and `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> ResGCN(4, 8, 3, num_layers=8)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 4,
        *,
        residual: Literal["add", "lazy"] = "add",
        block_size: int = 1,
        **options: Any,
    ) -> None:
        check_choice("ResGCN residual", residual, ("add", "lazy"))
        check_count("ResGCN's number of layers", num_layers, least=3)
        if check_count("block_size", block_size) > 1 and residual == "lazy":
            raise InputError(
                "The lazy residual acts within each convolution, so its block_size must be 1."
            )
        if (num_layers - 2) % block_size:
            depths = ", ".join(str(2 + blocks * block_size) for blocks in (1, 2, 3))
            raise InputError(
                f"With block_size {block_size}, "
                f"ResGCN can have {depths}, ... layers, not {num_layers}."
            )
        super().__init__(
            chain(in_feats, hidden_feats, out_feats, num_layers), num_layers, **options
        )
        self.residual, self.block_size = residual, block_size

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        if hop == self.num_hops - 1:
            return self.logits(adjacency, state.h)
        if self.residual == "lazy":
            own = ops.at_destinations(adjacency, state.h) if hop else None
            return State(self.hidden(hop, adjacency, state.h, residual=own))
        h = self.hidden(hop, adjacency, state.h)
        if hop % self.block_size:
            return State(h, state.kept)
        h = ops.add(h, state.kept[0]) if hop else h
        return State(h, (h,))
