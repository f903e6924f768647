"""A score for each pair of nodes, from any of our node models and a decoder."""

from collections.abc import Callable
from typing import Any, get_args

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Decoder
from dgl_deepgcn.errors import InputError, check_choice, check_count, check_share
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.edges import on_gpu
from dgl_deepgcn.graph.neighborhoods import HEURISTICS, Neighborhoods
from dgl_deepgcn.models.base import Graph, GraphModel
from dgl_deepgcn.models.graph_predictor import check_encoder, encode
from dgl_deepgcn.models.parts import Dense
from dgl_deepgcn.ops.pairs import common_sum, pair_product
from dgl_deepgcn.ops.stock import Stock, runs_stock_code

Scorer = Callable[[Tensor], Tensor]  # from (pairs, 2) node ids to (pairs,) logits

PAIRS_AT_ONCE = 32_768  # without gradients


class LinkPredictor(nn.Module):
    """logit(i, j) = decoder(hᵢ, hⱼ), where H = encoder(graph, feat). The order of i and j is free.

        "dot"    hᵢ · hⱼ
        "mlp"    mlp(hᵢ ⊙ hⱼ)
        "ncn"    mlp(mlp(hᵢ ⊙ hⱼ) + mlp(Σᵤ (hᵤ + mlp(hᵤ))) + W log(1 + c))

    The last is the neural common neighbour decoder (Wang et al., 2024), where u runs over the
    common neighbours. c holds their count, Adamic-Adar and resource allocation. W starts at 0.

    Args:
        encoder: Gives each node a vector, of the width `encoder.out_feats`.
        decoder: As above.
        num_nodes: Learn a vector for each of so many nodes, as the encoder's input.
        embedding_feats: Their width, if the rest of the input is features.
        dropout: In the decoder. None takes the encoder's.

    Example:
        >>> import dgl
        >>> from dgl_deepgcn.models import GCN
        >>> model = LinkPredictor(GCN(16, 16, 16), "ncn", num_nodes=50)
        >>> model(dgl.rand_graph(50, 200), None, torch.tensor([[0, 1], [7, 3]])).shape
        torch.Size([2])
    """

    def __init__(
        self,
        encoder: GraphModel,
        decoder: Decoder = "ncn",
        *,
        num_nodes: int = 0,
        embedding_feats: int | None = None,
        dropout: float | None = None,
    ) -> None:
        super().__init__()
        check_choice("decoder", decoder, get_args(Decoder))
        check_encoder(encoder)
        self.encoder, self.embedding = encoder, None
        if check_count("num_nodes", num_nodes, least=0):
            table = torch.empty(num_nodes, embedding_feats or encoder.in_feats)
            self.embedding = nn.Parameter(nn.init.xavier_uniform_(table))
        self.dropout = encoder.dropout if dropout is None else check_share("dropout", dropout)
        self.decoder = {"dot": _Dot, "mlp": _MLP, "ncn": _NCN}[decoder](encoder.out_feats)

    @property
    def num_hops(self) -> int:
        return self.encoder.num_hops

    def forward(self, graph: Graph, feat: ops.Features | None, pairs: Tensor) -> Tensor:
        """(pairs,) logits.

        Args:
            graph: With each link in both directions. In training it should not hold the `pairs`.
            feat: (nodes, width), or None if all the input is learned.
            pairs: (pairs, 2) node ids.
        """
        return self.scorer(graph, feat)(pairs)

    def scorer(self, graph: Graph, feat: ops.Features | None) -> Scorer:
        """Encode the nodes once. The function returned scores any pairs, as `forward` does."""
        matrix, h = self._encoded(graph, feat)
        decode = self.decoder(matrix, h, self.dropout if self.training else 0.0)

        def score(pairs: Tensor) -> Tensor:
            pairs = _checked(pairs, matrix)
            if torch.is_grad_enabled():
                return decode(pairs)
            return torch.cat([decode(chunk) for chunk in pairs.split(PAIRS_AT_ONCE)])

        return score

    def embed(self, graph: Graph, feat: ops.Features | None) -> Tensor:
        """H, (nodes, encoder.out_feats)."""
        return self._encoded(graph, feat)[1]

    def _encoded(self, graph: Graph, feat: ops.Features | None) -> tuple[Adjacency, Tensor]:
        encoder, embedding = self.encoder, self.embedding
        if embedding is None and feat is None:
            raise InputError("Without features, build the LinkPredictor with num_nodes.")
        device = ops.graph_device(feat if embedding is None else embedding)
        matrix = encoder.whole_graph(graph, None, device)
        if embedding is None:
            return matrix, encode(encoder, matrix, encoder.prepare(feat, matrix.num_src))  # type: ignore[arg-type]
        if len(embedding) != matrix.num_src:
            raise InputError(
                f"The model has vectors for {len(embedding):,} nodes, "
                f"but the graph has {matrix.num_src:,}."
            )
        if embedding.shape[1] == encoder.in_feats and (feat is None or not feat.shape[1]):
            return matrix, encode(encoder, matrix, embedding)
        width = encoder.in_feats - embedding.shape[1]
        given = ops.dense_features(feat, matrix.num_src, width)  # type: ignore[arg-type]
        return matrix, encode(encoder, matrix, torch.cat([given, embedding], dim=1))


def _checked(pairs: Tensor, matrix: Adjacency) -> Tensor:
    pairs = torch.as_tensor(pairs)
    if pairs.dim() != 2 or pairs.shape[1] != 2:
        raise InputError(f"Pairs must have the shape (pairs, 2), not {tuple(pairs.shape)}.")
    if pairs.device == matrix.device and on_gpu(matrix.device):
        # A check would wait for the device. There, torch asserts on an id that is out of range.
        nodes = torch.arange(matrix.num_dst, device=matrix.device)
        return nodes.index_select(0, pairs.flatten()).view(-1, 2)
    return matrix.edges.checked_ids(pairs.flatten()).view(-1, 2)


# A decoder takes the graph, H and the share of dropout, and gives a `Scorer`.


class _Dot(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, matrix: Adjacency, h: Tensor, dropout: float) -> Scorer:
        return lambda pairs: pair_product(h, pairs).sum(1)


class _MLP(Stock, stock=True):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.output = Dense(width, width), Dense(width, 1)

    def forward(self, matrix: Adjacency, h: Tensor, dropout: float) -> Scorer:
        def score(pairs: Tensor) -> Tensor:
            product = pair_product(h, pairs)
            with ops.one_run(runs_stock_code(self)):
                logits = ops.evaluated(
                    self.output(self.hidden(product, relu=True, dropout=dropout))
                )
            return logits.flatten()

        return score


class _Layer(Stock, stock=True):
    """dropout(relu(norm(XW + b + add)))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense, self.norm = Dense(width, width), nn.LayerNorm(width)

    def forward(self, x: Tensor, dropout: float, add: Tensor | None = None) -> Tensor:
        return self.dense(x, add=add, norm=self.norm, relu=True, dropout=dropout)


class _NCN(Stock, stock=True):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.node_input, self.node = Dense(width, width), _Layer(width)
        self.common_input, self.common = Dense(width, width), _Layer(width)
        self.common_output = Dense(width, width, bias=False)
        self.heuristics = nn.Parameter(torch.zeros(len(HEURISTICS), width))
        self.product, self.join, self.hidden = _Layer(width), _Layer(width), _Layer(width)
        self.output = Dense(width, 1)

    def forward(self, matrix: Adjacency, h: Tensor, dropout: float) -> Scorer:
        neighborhoods = Neighborhoods.of(matrix)
        weights = neighborhoods.heuristic_weights.to(self.heuristics)
        sent = h + self.node(self.node_input(h, relu=True, dropout=dropout), dropout)
        gates: dict[str, Any] = {"relu": True, "dropout": dropout}
        is_ours = runs_stock_code(self)
        if is_ours:  # the first dense layer on a sum costs less on the nodes than on the pairs
            sent = ops.linear(sent, self.common_input.weight)

        def score(pairs: Tensor) -> Tensor:
            shared, product = neighborhoods.common(pairs), pair_product(h, pairs)
            sums, counts = common_sum(sent, shared), common_sum(weights, shared).log1p()
            with ops.one_run(is_ours):
                if is_ours:
                    common = ops.convolve(None, sums, bias=self.common_input.bias, **gates)
                else:
                    common = self.common_input(sums, **gates)
                common = self.common_output(
                    self.common(common, dropout), add=ops.linear(counts, self.heuristics)
                )
                joined = self.join(self.product(product, dropout), dropout, add=common)
                logits = ops.evaluated(self.output(self.hidden(joined, dropout)))
            return logits.flatten()

        return score
