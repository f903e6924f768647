"""The graph convolution of Kipf and Welling (2017)."""

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.convert import check_graph, edges_of
from dgl_deepgcn.graph.normalization import Scaling, scale_by_degree
from dgl_deepgcn.nn.common import Activation, InDegreeGuard, as_matrix, finish
from dgl_deepgcn.nn.edge_vectors import propagate_with_vectors
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.third_party import dgl


class GraphConv(InDegreeGuard):
    """A drop-in for `dgl.nn.GraphConv`, from (num_src, *, in_feats) to (num_dst, *, out_feats).

        H' = activation(D_in^-½ A D_out^-½ H W + b)

    As in DGL, the degrees count edges and ignore a call's `edge_weight`. That has a number for each
    edge, or a vector that multiplies its message: before W, or after it if W narrows.

    Args:
        norm: "both" as above. "right" divides by the in-degree instead, "left" by the out-degree,
            and "none" by nothing.
        weight: Whether the layer has a W of its own. A call may pass one otherwise.
        bias: Whether there is a b.
        activation: Any function, or None. ReLU runs inside the kernel.
        allow_zero_in_degree: Give a node without incoming edges no message, rather than raise.
        block_degrees: On a block, count only the block's own edges, as DGL does, and not the whole
            graph's. The output then depends on the batch. It suits weights trained that way.

    Example:
        >>> import dgl, torch
        >>> graph, feat = dgl.rand_graph(50, 200).add_self_loop(), torch.ones(50, 4)
        >>> GraphConv(4, 3, activation=torch.relu)(graph, feat).shape
        torch.Size([50, 3])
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
        *,
        block_degrees: bool = False,
    ) -> None:
        super().__init__(allow_zero_in_degree)
        if norm not in ("none", "both", "right", "left"):
            raise dgl.DGLError(f"Unknown norm {norm!r}. Choose from: none, both, right, left.")
        self._in_feats, self._out_feats, self._norm = in_feats, out_feats, norm
        self.weight = nn.Parameter(torch.empty(in_feats, out_feats)) if weight else None
        self.bias = nn.Parameter(torch.empty(out_feats)) if bias else None
        self._activation, self.block_degrees = activation, block_degrees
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
        if weight is not None and self.weight is not None:
            raise dgl.DGLError(
                "A weight was passed to a layer that has its own. "
                "Build the layer with weight=False."
            )
        weight = self.weight if weight is None else weight
        check_graph(graph, bipartite=True)
        has_vectors = isinstance(edge_weight, Tensor) and edge_weight.shape[1:].numel() > 1
        is_dense = isinstance(feat, Tensor) and feat.layout == torch.strided
        if not graph.num_dst_nodes() and is_dense and feat.is_floating_point() and not has_vectors:
            return self._transform(feat[:0], weight)  # as for many relations of a sampled block
        device = ops.graph_device(feat)
        counted = self._matrix(graph, None, device)
        self.check_in_degrees(counted)
        if edge_weight is not None and has_vectors:
            return self._with_edge_vectors(graph, counted, feat, weight, edge_weight)
        weighted = counted if edge_weight is None else self._matrix(graph, edge_weight, device)
        operator = scale_by_degree(weighted, self._norm, counted)
        if isinstance(feat, Tensor) and feat.dim() != 2:
            sums = ops.propagate(operator, as_matrix(feat, operator.num_src))
            return self._transform(sums.reshape(operator.num_dst, *feat.shape[1:]), weight)
        x = ops.prepare_features(feat, operator.num_src, None if weight is None else len(weight))
        return finish(self._activation, ops.convolve, operator, x, weight, bias=self.bias)

    def _uses_own_degrees(self, graph: dgl.DGLGraph) -> bool:
        return self.block_degrees and graph.is_block

    def _matrix(
        self, graph: dgl.DGLGraph, edge_weight: Tensor | None, device: torch.device
    ) -> Adjacency:
        if self._uses_own_degrees(graph):
            return edges_of(graph, edge_weight, device).adjacency
        return adjacency_of(graph, edge_weight, device=device, bipartite=True, signed=True)

    def _with_edge_vectors(
        self,
        graph: dgl.DGLGraph,
        counted: Adjacency,
        feat: Tensor,
        weight: Tensor | None,
        edge_weight: Tensor,
    ) -> Tensor:
        x = as_matrix(feat, counted.num_src).reshape(feat.shape)
        if weight is not None and self._in_feats > self._out_feats:
            x, weight = x @ weight, None
        operator = scale_by_degree(counted, self._norm)
        sums = propagate_with_vectors(graph, operator, x, edge_weight)
        return self._transform(sums, weight)

    def _transform(self, sums: Tensor, weight: Tensor | None) -> Tensor:
        out = sums if weight is None else sums @ weight
        out = out if self.bias is None else out + self.bias
        return out if self._activation is None else self._activation(out)

    def extra_repr(self) -> str:
        text = f"in={self._in_feats}, out={self._out_feats}, normalization={self._norm}"
        return f"{text}, block_degrees=True" if self.block_degrees else text
