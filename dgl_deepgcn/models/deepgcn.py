"""Pre-activation residual networks (Li et al., 2020), and reversible ones (Li et al., 2021)."""

from collections.abc import Iterable
from typing import Any, get_args

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import ConvName, Norm, Normalization
from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.adjacency import EdgeKinds
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.gat import Attention, count_heads
from dgl_deepgcn.models.gin import Isomorphism
from dgl_deepgcn.models.parts import Conv, Dense, Part
from dgl_deepgcn.ops.activations import Activation, checked_activation
from dgl_deepgcn.ops.norms import new_norm
from dgl_deepgcn.ops.stock import runs_stock_code

_OPERATORS: dict[ConvName, Normalization] = {
    "gcn": "renormalized",
    "sage": "mean",
    "gat": "random-walk",
    "gatv2": "random-walk",
    "gin": "sum",
}
_FULL_STRENGTH = 64  # branches; each of more counts for less, so that a step changes no more


class _Branch(Part, stock=True):
    """What a block adds to its input."""

    def __init__(
        self,
        conv: nn.Module,
        width: int,
        norm: Norm,
        feed_forward: bool,
        edge_feats: int,
        gain: float,
    ) -> None:
        super().__init__()
        self.norm, self.conv, self.gain = new_norm(norm, width), conv, gain
        self.weight = self.uniform(width, width, bound=0.0) if feed_forward else None
        is_scored = isinstance(conv, Attention)
        self.edge_input = Dense(edge_feats, 1 if is_scored else width) if edge_feats else None

    def forward(
        self, adjacency: Adjacency, h: Tensor, activation: Activation, dropout: float
    ) -> Tensor:
        gates: dict[str, Any] = {"activation": activation, "dropout": dropout}
        parts: dict[str, Any] = {"inner": activation} if isinstance(self.conv, Isomorphism) else {}
        if self.edge_input is not None and adjacency.edge_feat is not None:
            parts["edge_feat"] = self._on_edges(self.edge_input, adjacency)
        if self.weight is None:
            out = self.conv(adjacency, ops.convolve(None, h, norm=self.norm, **gates), **parts)
            return out if self.gain == 1 else self.gain * ops.evaluated(out)
        normed = h if self.norm is None else ops.convolve(None, h, norm=self.norm)
        return ops.linear(
            self.conv(adjacency, normed, **parts, **gates), self.weight, gain=self.gain
        )

    def _on_edges(self, dense: Dense, adjacency: Adjacency) -> Tensor | EdgeKinds:
        """dense(eⱼᵢ). On a CPU, a message's is computed once for each kind of edge."""
        like, is_scored = dense.weight, isinstance(self.conv, Attention)
        may_share = not is_scored and ops.backend_for(like) == "fused" and runs_stock_code(self)
        if may_share and (kinds := adjacency.edge_kinds) is not None:
            return kinds._replace(rows=dense(ops.moved(kinds.rows, like)))
        return dense(ops.moved(adjacency.edge_feat, like))  # type: ignore[arg-type]


class DeepGCN(GraphModel, stock=True):
    """A dense layer, `num_layers` residual blocks, a norm and a dense classifier.

        H' = H + f(H)
        f(H) = dropout(relu(conv(norm(H)))) W      with `feed_forward`, where W starts at 0
        f(H) = conv(dropout(relu(norm(H))))        without

    A `reversible` block has a branch for each half of the columns, and so takes two hops:

        H₁' = H₁ + f₁(H₂),    H₂' = H₂ + f₂(H₁')

    Backward then rebuilds each block's input from its output, bit for bit, so that activations
    take the same memory at any depth. On blocks of a sampler, with learned edge weights, or with
    a user's code in the branches, it checkpoints instead.

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The blocks. Past 64 branches, each is scaled by 64 / their number.
        conv: "gcn", "sage", "gat", "gatv2" or "gin".
        reversible: As above. The hidden width must be even.
        feed_forward: As above.
        norm: "layer", "batch" or "none".
        self_weight: Give each convolution a second matrix, for the node's own features. "sage"
            always has one, and "gin" none.
        heads: Of an attention; by default as many as 8 that divide its width.
        edge_feats: The width of the `edge_feat` that each call then passes. A message becomes
            relu(hⱼ + dense(eⱼᵢ)), and an attention's score gains dense(eⱼᵢ). Self-loops have none.
        dropout: In each block, and before the classifier.
        activation: In place of the ReLU: a name such as "gelu", or any function or module.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> model = DeepGCN(4, 8, 3, num_layers=100, conv="sage", reversible=True)
        >>> model(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    takes_sparse = True

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 8,
        conv: ConvName = "gcn",
        reversible: bool = False,
        *,
        feed_forward: bool = True,
        norm: Norm = "layer",
        self_weight: bool = True,
        heads: int | None = None,
        edge_feats: int = 0,
        dropout: float = 0.2,
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        check_choice("convolution", conv, get_args(ConvName))
        if reversible and check_count("The hidden width", hidden_feats) % 2:
            raise InputError(
                f"A reversible block splits its width in two, so {hidden_feats} will not do. "
                f"Choose {hidden_feats + 1}."
            )
        if heads is not None and not conv.startswith("gat"):
            raise InputError(f"The convolution {conv} has no heads. Choose gat or gatv2.")
        groups = 2 if reversible else 1
        hops, width = (
            groups * check_count("The number of layers", num_layers),
            hidden_feats // groups,
        )
        defaults = {"normalization": _OPERATORS[conv], "input_dropout": False, "dropout": dropout}
        super().__init__(in_feats, out_feats, hops, **(defaults | options))  # type: ignore[arg-type]
        self.reversible, self.feed_forward = reversible, feed_forward
        self.edge_feats = check_count("edge_feats", edge_feats, least=0)
        self.activation = checked_activation(activation)

        def new_conv() -> nn.Module:
            if conv == "gin":
                return Isomorphism(width, width, width, norm, learn_eps=False)
            if conv in ("gcn", "sage"):
                return Conv(width, width, True, self_weight or conv == "sage", "none", "glorot")
            count, dynamic = count_heads(width, heads), conv == "gatv2"
            return Attention(width, width, count, dynamic=dynamic, self_weight=self_weight)

        gain = min(1.0, _FULL_STRENGTH / hops)
        self.input = Dense(in_feats, hidden_feats)
        self.branches = nn.ModuleList(
            _Branch(new_conv(), width, norm, feed_forward, edge_feats, gain) for _ in range(hops)
        )
        self.norm, self.output = new_norm(norm, hidden_feats), Dense(hidden_feats, out_feats)

    def encode(self, x: ops.Features) -> State:
        h = self.input(self.drop_input(x))
        h = h.to(self.input.weight.dtype)  # half precision would round a branch's share away
        if not self.reversible:
            return State(h)
        first, second = (half.contiguous() for half in ops.evaluated(h).chunk(2, dim=1))
        return State(second, (first,))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        own, change = ops.at_destinations(adjacency, state.h), self.branch(hop, adjacency, state.h)
        if self.reversible:
            return State(ops.add(state.kept[0], change.to(own.dtype)), (own,))
        return State(ops.add(own, change.to(own.dtype)))

    def branch(self, hop: int, adjacency: Adjacency, h: Tensor) -> Tensor:
        """f(H), with a row for each destination."""
        return self.branches[hop](adjacency, h, self.activation, self.p)

    def decode(self, state: State) -> Tensor:
        h = ops.concatenate([*state.kept, state.h])
        activation = None if self.feed_forward else self.activation
        return self.output(
            ops.convolve(None, h, norm=self.norm, activation=activation, dropout=self.p)
        )

    def reversible_branches(self) -> nn.ModuleList | None:
        kind = type(self)
        inherits = kind.step is DeepGCN.step and kind.branch is DeepGCN.branch
        is_patched = not vars(self).keys().isdisjoint(("step", "branch")) or callable(
            self.activation
        )
        is_ours = inherits and not is_patched and runs_stock_code(self.branches)
        return self.branches if self.reversible and is_ours else None

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return self.branches.parameters()
