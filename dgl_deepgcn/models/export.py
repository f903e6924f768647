"""Serving without DGL."""

import copy

from torch import Tensor, nn

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.pairs import Pairs
from dgl_deepgcn.ops.backend import only_torch


class Portable(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(
        self,
        src: Tensor,
        dst: Tensor,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        edge_feat: Tensor | None = None,
    ) -> Tensor:
        extras = {"edge_weight": edge_weight, "edge_feat": edge_feat}
        given = {name: tensor for name, tensor in extras.items() if tensor is not None}
        with only_torch():
            return self.model(Pairs(src, dst, feat.shape[0]), feat, **given)


def portable(model: nn.Module) -> Portable:
    """A copy in evaluation mode that `torch.export` and ONNX can follow, for graphs of any size.

    Call it as `plain(src, dst, feat, edge_weight=None, edge_feat=None)`, with the edges' ends as
    two vectors of node ids and dense features (nodes, in_feats). It checks no value.

    Args:
        model: One of ours, or any module with `forward(graph, feat)` that passes the graph only
            to our layers.

    Example:
        >>> import torch
        >>> from dgl_deepgcn.models import GCNII
        >>> plain, free = portable(GCNII(4, 8, 3, 2)), {0: torch.export.Dim.DYNAMIC}
        >>> inputs = torch.tensor([0, 1, 2]), torch.tensor([1, 2, 3]), torch.ones(5, 4)
        >>> program = torch.export.export(plain, inputs, dynamic_shapes=(free, free, free))
        >>> program.module()(*inputs[:2], torch.ones(9, 4)).shape
        torch.Size([9, 3])
    """
    for module in model.modules():
        if getattr(module, "needs_whole_graph", False):
            raise InputError(
                f"{type(module).__name__} iterates until its result settles, which cannot be "
                "exported. APPNP takes a fixed number of the same steps."
            )
    return Portable(copy.deepcopy(model)).eval()
