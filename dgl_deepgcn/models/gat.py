"""Graph attention networks (Veličković et al., 2018), and GATv2 (Brody et al., 2022)."""

import math
from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Norm
from dgl_deepgcn.errors import InputError, check_count, check_share
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.backbone import chain
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Dense, Part
from dgl_deepgcn.nn.gat_conv import head_products
from dgl_deepgcn.ops.activations import Activation, checked_activation
from dgl_deepgcn.ops.norms import new_norm

_USUAL_HEADS = 8


def count_heads(width: int, heads: int | None) -> int:
    """`heads`, which must divide `width`; by default as many as 8 that do."""
    if heads is None:
        return math.gcd(check_count("The hidden width", width), _USUAL_HEADS)
    if width % check_count("heads", heads):
        raise InputError(f"Attention over {width} columns cannot be shared among {heads} heads.")
    return heads


class Attention(Part, stock=True):
    """H' = dropout(activation(norm(attention(HW) + H W_self + b))).

    The heads' results lie side by side, or are `averaged`. P's entries weigh the softmax's terms.
    """

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        heads: int,
        *,
        averaged: bool = False,
        dynamic: bool = False,
        dropout: float = 0.0,
        bias: bool = True,
        self_weight: bool = False,
        norm: Norm = "none",
    ) -> None:
        super().__init__()
        self.heads, self.averaged = heads, averaged
        self.dropout = check_share("attention_dropout", dropout)
        each = out_feats if averaged else out_feats // heads
        bound = (6 / (in_feats + each)) ** 0.5  # Glorot's, for each head by itself
        self.weight = self.uniform(in_feats, heads * each, bound=bound)
        self.target_weight = self.uniform(in_feats, heads * each, bound=bound) if dynamic else None
        self.vectors = self.uniform(1 if dynamic else 2, heads, each, bound=(6 / (each + 1)) ** 0.5)
        self.self_weight = self.matrix(in_feats, out_feats, "glorot") if self_weight else None
        self.bias = self.uniform(out_feats, bound=0.0) if bias else None
        self.norm = new_norm(norm, out_feats)

    def forward(
        self, adjacency: Adjacency, h: ops.Features, edge_feat: Tensor | None = None, **parts: Any
    ) -> Tensor:
        """`edge_feat` is (edges, 1), and joins the scores."""
        operator, shape = adjacency.as_edges(), (-1, *self.vectors.shape[1:])
        x = ops.evaluated(ops.linear(h, self.weight))
        if self.target_weight is None:
            source, target = head_products(x, self.vectors)
            scores = ops.Scores(source, ops.at_destinations(adjacency, target))
        else:
            target = ops.linear(ops.at_destinations(adjacency, h), self.target_weight)
            scores = ops.Scores(x.view(shape), ops.evaluated(target).view(shape), self.vectors[0])
        dropout = self.dropout if self.training else 0.0
        bias = operator.log_weight
        if edge_feat is not None:
            terms = ops.evaluated(edge_feat)[:, 0]
            if adjacency.diagonal is not None:  # whose entries are edges now, without features
                with_loops = nn.functional.pad(terms, (0, adjacency.num_dst))
                terms = with_loops.index_select(0, adjacency.edges.looped[1])
            bias = bias + terms.to(x.device)
        scores = scores._replace(bias=bias)
        out, _ = ops.attend(operator.edges, x.view(shape), scores, dropout=dropout)
        out = out.mean(1) if self.averaged and self.heads > 1 else out.flatten(1)
        if self.self_weight is not None:
            own = ops.at_destinations(adjacency, h)
            parts["add"] = ops.linear(own, self.self_weight, add=parts.get("add"))
        return ops.convolve(None, out, bias=self.bias, norm=self.norm, **parts)

    def extra_repr(self) -> str:
        return f"{len(self.weight)} -> {self.heads} heads of {self.vectors.shape[2]}"


class GAT(GraphModel, stock=True):
    """The graph attention network. Each node attends to its neighbours and to itself.

        αⱼᵢ = softmaxⱼ(leaky_relu(a_l · W hⱼ + a_r · W hᵢ))
        h'ᵢ = elu(the heads' Σⱼ αⱼᵢ W hⱼ side by side + b)

    The last layer averages its heads, and has no ELU. An edge of weight 2 counts as two edges.

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits. The
            heads share the hidden width.
        num_layers: The attention layers.
        heads: Of a hidden layer; by default as many as 8 that divide its width.
        output_heads: Of the last layer.
        dropout: On each layer's input.
        attention_dropout: On α; by default the same.
        dynamic: Score as GATv2 does, by a · leaky_relu(W hⱼ + W' hᵢ).
        bias: Whether there is a b.
        self_weight: Add the node's own features, through a second matrix.
        norm: "batch" or "layer" puts that norm before each activation.
        activation: Of the hidden layers: a name such as "gelu", or any function or module.
        dense_output: Make all layers hidden ones, and let a dense layer give the logits.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> GAT(4, 64, 3, heads=8)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    takes_sparse = True

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 2,
        *,
        heads: int | None = None,
        output_heads: int = 1,
        dropout: float = 0.6,
        attention_dropout: float | None = None,
        dynamic: bool = False,
        bias: bool = True,
        self_weight: bool = False,
        norm: Norm = "none",
        activation: Activation = "elu",
        dense_output: bool = False,
        **options: Any,
    ) -> None:
        check_count("The number of layers", num_layers)
        options = {"normalization": "random-walk", "dropout": dropout, **options}
        super().__init__(in_feats, out_feats, num_layers, **options)
        self.activation = checked_activation(activation)
        depth = num_layers + 1 if dense_output else num_layers
        *hidden, last = chain(in_feats, hidden_feats, out_feats, depth)
        heads = count_heads(hidden_feats, heads)
        shared: dict[str, Any] = {
            "dynamic": dynamic,
            "dropout": dropout if attention_dropout is None else attention_dropout,
            "bias": bias,
            "self_weight": self_weight,
        }
        self.convs = nn.ModuleList(
            Attention(*shape, heads, norm=norm, **shared) for shape in hidden
        )
        if check_count("output_heads", output_heads) > 1 and dense_output:
            raise InputError("A dense output has no heads. Leave out output_heads.")
        self.dense_output = dense_output
        self.output = (
            Dense(*last)
            if dense_output
            else Attention(*last, output_heads, averaged=True, **shared)
        )

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        if hop == len(self.convs):
            return State(self.output(adjacency, state.h))
        conv = self.convs[hop]
        return State(conv(adjacency, state.h, activation=self.activation, dropout=self.p))

    def decode(self, state: State) -> Tensor:
        return self.output(state.h) if self.dense_output else state.h

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return [part for conv in [*self.convs, self.output][1:] for part in conv.parameters()]
