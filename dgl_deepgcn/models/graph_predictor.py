"""A prediction for each whole graph, from any of our node models."""

from collections.abc import Callable
from typing import get_args

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Pooling
from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.execution.hops import visiting
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.packed import PackedGraphs
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Dense
from dgl_deepgcn.ops.stock import Stock, runs_stock_code
from dgl_deepgcn.third_party import dgl


class GraphPredictor(nn.Module):
    """outputs = dense(relu(pool(encoder(graph, feat)))), with a row for each graph of a batch.

    A virtual node (Gilmer et al., 2017) joins all nodes of a graph. Between two hops:

        v' = mlp(v + Σᵢ hᵢ),    h'ᵢ = hᵢ + v'

    Args:
        encoder: Gives each node a vector, of the width `encoder.out_feats`.
        out_feats: The outputs for a graph.
        pooling: "mean", "sum" or "max". A graph without nodes pools to 0.
        virtual_node: As above. The encoder's hidden width must equal its `out_feats`.

    Example:
        >>> import torch
        >>> from dgl_deepgcn.models import GIN
        >>> graphs = dgl.batch([dgl.rand_graph(5, 10), dgl.rand_graph(8, 20)])
        >>> GraphPredictor(GIN(4, 16, 16), out_feats=3)(graphs, torch.ones(13, 4)).shape
        torch.Size([2, 3])
    """

    def __init__(
        self,
        encoder: GraphModel,
        out_feats: int,
        pooling: Pooling = "mean",
        virtual_node: bool = False,
    ) -> None:
        super().__init__()
        check_choice("pooling", pooling, get_args(Pooling))
        check_encoder(encoder)
        if virtual_node and (encoder.checkpoint or encoder.reversible):
            raise InputError(
                "A virtual node keeps a state between the hops, so they cannot be run again in "
                "backward. Leave out checkpoint and reversible."
            )
        if virtual_node and encoder.num_hops < 2:
            raise InputError("A virtual node acts between two hops, so the encoder needs two.")
        width = encoder.out_feats
        self.encoder, self.pooling = encoder, pooling
        self.output = Dense(width, check_count("out_feats", out_feats))
        gaps = encoder.num_hops - 1 if virtual_node else 0
        self.virtual_node = nn.ModuleList(_VirtualStep(width) for _ in range(gaps))

    @property
    def num_hops(self) -> int:
        return self.encoder.num_hops

    def forward(
        self,
        graph: dgl.DGLGraph | PackedGraphs,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        edge_feat: Tensor | None = None,
    ) -> Tensor:
        """(graphs, out_feats).

        Args:
            graph: What `dgl.batch` gives, or a batch of `GraphDataset.batches`, which carries its
                edges' weights and features.
            feat: (nodes, in_feats).
            edge_weight, edge_feat: As for the encoder.
        """
        return self.output(self.embed(graph, feat, edge_weight, edge_feat=edge_feat).relu())

    def embed(
        self,
        graph: dgl.DGLGraph | PackedGraphs,
        feat: Tensor,
        edge_weight: Tensor | None = None,
        *,
        edge_feat: Tensor | None = None,
    ) -> Tensor:
        """Each graph's pooled vector. The arguments are those of `forward`."""
        encoder = self.encoder
        if not isinstance(graph, PackedGraphs):
            matrix = encoder.whole_graph(graph, edge_weight, ops.graph_device(feat), edge_feat)
            feat = ops.dense_features(feat, matrix.num_src, encoder.in_feats)
            graph = PackedGraphs.of(matrix, graph.batch_num_nodes(), feat)
        elif edge_weight is not None or edge_feat is not None:
            raise InputError(
                "A batch of GraphDataset.batches carries its edges' weights and features. "
                "To pass your own, join the graphs with dgl.batch."
            )
        if not self.virtual_node:
            return _pooled(graph, encode(encoder, graph.matrix, feat), self.pooling)
        with visiting(self._virtual_visit(graph), takes_pending=runs_stock_code(self.virtual_node)):
            return _pooled(graph, encode(encoder, graph.matrix, feat), self.pooling)

    def _virtual_visit(self, graphs: PackedGraphs) -> Callable[[int, State], State | None]:
        to_graphs = Adjacency(graphs.membership)
        virtual: Tensor | None = None

        def visit(hops: int, state: State) -> State | None:
            nonlocal virtual
            if not 0 < hops < self.num_hops:
                return None
            h = state.h
            if h.shape[1] != self.encoder.out_feats:
                raise InputError(
                    f"A virtual node needs hidden layers as wide as the encoder's "
                    f"{self.encoder.out_feats} outputs, but hop {hops} gives {h.shape[1]}."
                )
            total = ops.propagate(to_graphs, h, residual=virtual)
            virtual = self.virtual_node[hops - 1](total, self.encoder.p).to(h.dtype)
            return State(ops.propagate(to_graphs.transposed(), virtual, add=h), state.kept)

        return visit


class _VirtualStep(Stock, stock=True):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.norm = Dense(width, width), nn.LayerNorm(width)
        self.output = Dense(width, width)

    def forward(self, total: Tensor, dropout: float) -> Tensor:
        return self.output(self.hidden(total, norm=self.norm, relu=True), dropout=dropout)


def _pooled(graphs: PackedGraphs, h: Tensor, pooling: Pooling) -> Tensor:
    total = ops.aggregate(graphs.membership, h, reducer="max" if pooling == "max" else "sum")
    if pooling != "mean":
        return total
    return total / graphs.starts.diff().clamp(min=1).to(total)[:, None]


def check_encoder(encoder: GraphModel) -> None:
    if not isinstance(encoder, GraphModel) or encoder.reads_labels:
        raise InputError(
            f"The encoder must be a GraphModel that reads features, not {type(encoder).__name__}."
        )


def encode(encoder: GraphModel, matrix: Adjacency, x: ops.Features) -> Tensor:
    """The encoder's pass on features that have been checked, which spares a wait for a GPU."""
    if not encoder.is_its_hops:
        return encoder(matrix, x)
    return encoder.run(encoder.operators(matrix), x)
