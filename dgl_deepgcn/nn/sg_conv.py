"""The simplified graph convolution of Wu et al. (2019)."""

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.nn.common import Activation, InDegreeGuard, require_whole_graph, symmetric_operator
from dgl_deepgcn.stack import dgl


class SGConv(InDegreeGuard):
    """A drop-in for `dgl.nn.SGConv`.

        H' = norm(Pᵏ H) Wᵀ + b,    P = D^-½ A D^-½

    `cached` is accepted and changes nothing: DGL's cache ignores later graphs and features, and here the product is
    taken in its cheaper order instead. Shapes: H (nodes, in_feats), H' (nodes, out_feats).
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        k: int = 1,
        cached: bool = False,
        bias: bool = True,
        norm: Activation = None,
        allow_zero_in_degree: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        self.fc = nn.Linear(in_feats, out_feats, bias=bias)
        self._k = check_count("k", k, least=0)
        self.norm = norm
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.fc.weight)
        if self.fc.bias is not None:
            nn.init.zeros_(self.fc.bias)

    def forward(self, graph: dgl.DGLGraph, feat: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        require_whole_graph(self, graph)
        self.check_in_degrees(graph, adjacency_of(graph))
        operator = symmetric_operator(graph, edge_weight, "in-both")
        if self.norm is None and self.fc.out_features < self.fc.in_features:
            x = ops.prepare_features(feat, operator.num_src, self.fc.in_features)
            return ops.convolve(None, self._smooth(operator, ops.linear(x, self.fc.weight.T)), bias=self.fc.bias)
        h = self._smooth(operator, ops.dense_features(feat, operator.num_src, self.fc.in_features))
        return ops.linear(h if self.norm is None else self.norm(h), self.fc.weight.T, bias=self.fc.bias)

    def _smooth(self, operator: Adjacency, h: Tensor) -> Tensor:
        for _ in range(self._k):
            h = ops.propagate(operator, h)
        return h

    def extra_repr(self) -> str:
        return f"k={self._k}"
