"""The graph convolution of Kipf and Welling (2017)."""

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.graph import adjacency_of
from dgl_deepgcn.graph.normalization import Scaling, scale_by_degree
from dgl_deepgcn.nn.common import Activation, InDegreeGuard, as_matrix, finish
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.third_party import dgl


class GraphConv(InDegreeGuard):
    """A drop-in for `dgl.nn.GraphConv`.

        H' = activation(D_in^-½ A D_out^-½ H W + b)

    `norm="right"` divides by the in-degree instead, `"left"` by the out-degree, `"none"` by nothing. As in DGL, the
    degrees count edges and ignore `edge_weight`. Shapes: H (num_src, *, in_feats), H' (num_dst, *, out_feats).
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        norm: Scaling = "both",
        weight: bool = True,
        bias: bool = True,
        activation: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        if norm not in ("none", "both", "right", "left"):
            raise dgl.DGLError(f"Unknown norm {norm!r}. Choose from: none, both, right, left.")
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats)) if weight else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self._activation = activation
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.weight is not None:
            nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    @uncompiled
    def forward(
        self,
        graph: dgl.DGLGraph,
        feat: Tensor | tuple[Tensor, Tensor],
        weight: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        feat = feat[0] if isinstance(feat, tuple) else feat
        device = ops.graph_device(feat)
        counted = weighted = adjacency_of(graph, device=device, bipartite=True)
        self.check_in_degrees(counted)
        if weight is not None and self.weight is not None:
            raise dgl.DGLError(
                "A weight was passed to a layer that has its own. Build the layer with weight=False."
            )
        weight = self.weight if weight is None else weight
        if edge_weight is not None:
            weighted = adjacency_of(graph, edge_weight, device=device, bipartite=True, signed=True)
        operator = scale_by_degree(weighted, self._norm, counted)
        if isinstance(feat, Tensor) and feat.dim() != 2:
            out = ops.propagate(operator, as_matrix(feat, operator.num_src)).reshape(
                -1, *feat.shape[1:]
            )
            out = out if weight is None else out @ weight
            out = out if self.bias is None else out + self.bias
            return out if self._activation is None else self._activation(out)
        x = ops.prepare_features(feat, operator.num_src, None if weight is None else len(weight))
        return finish(self._activation, ops.convolve, operator, x, weight, bias=self.bias)

    def extra_repr(self) -> str:
        return f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"
