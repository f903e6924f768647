"""The propagation of APPNP (Gasteiger et al., 2019)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.nn.common import as_matrix, require_whole_graph, symmetric_operator
from dgl_deepgcn.nn.inputs import are_plain, rate_of
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.third_party import dgl


class APPNPConv(nn.Module):
    """A drop-in for `dgl.nn.APPNPConv`, on H of the shape (nodes, *).

        H ← (1 − α)PH + αH₀,    P = D_in^-½ A D_out^-½

    Args:
        k: The steps.
        alpha: α, the chance of a restart. A tensor may be learned.
        edge_drop: Dropout on P's entries at each step, self-loops included. It is not DropEdge.

    Example:
        >>> import dgl, torch
        >>> graph, feat = dgl.rand_graph(50, 200).add_self_loop(), torch.ones(50, 4)
        >>> APPNPConv(10, 0.1)(graph, feat).shape
        torch.Size([50, 4])
    """

    def __init__(self, k: int, alpha: float | Tensor, edge_drop: float = 0.0) -> None:
        super().__init__()
        self._k, self._alpha = check_count("k", k, least=0), alpha
        self.edge_drop = nn.Dropout(edge_drop)

    @uncompiled
    def forward(
        self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        require_whole_graph(self, graph)
        operator = symmetric_operator(graph, edge_weight, "both", feat)
        h = h0 = as_matrix(feat, operator.num_src)
        operators = [self._dropped(operator) for _ in range(self._k)]
        if isinstance(self._alpha, Tensor):  # the kernels take only constants
            h = h0 = h0.reshape(feat.shape)
            for dropped in operators:
                smoothed = ops.propagate(dropped, h.reshape(h.shape[0], h.shape[1:].numel()))
                h = (1 - self._alpha) * smoothed.reshape(feat.shape) + self._alpha * h0
            return h
        restart = {"scale": 1 - self._alpha, "residual": h0, "residual_scale": self._alpha}
        with ops.one_run():
            for dropped in operators:
                h = ops.propagate(dropped, h, **restart)
            h = ops.evaluated(h)
        return h.reshape(feat.shape)

    def _dropped(self, operator: Adjacency) -> Adjacency:
        if are_plain(nn.Dropout, self.edge_drop) and not rate_of(self.edge_drop):
            return operator
        weight, diagonal = operator.weight, operator.diagonal
        assert diagonal is not None
        if weight is None:
            weight = torch.ones(len(operator.edges), device=operator.device)
        return replace(
            operator,
            weight=weight * self.edge_drop(torch.ones_like(weight)),
            diagonal=diagonal * self.edge_drop(torch.ones_like(diagonal)),
        )

    def extra_repr(self) -> str:
        return f"k={self._k}, alpha={self._alpha}"
