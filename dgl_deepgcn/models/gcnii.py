"""GCNII and GCNII* (Chen et al., 2020)."""

from collections.abc import Iterable
from functools import partial
from typing import Any, Literal, get_args

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Init, Norm, Variant
from dgl_deepgcn.errors import InputError, check_choice, check_count, check_share
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Dense, Part
from dgl_deepgcn.nn.gcn2_conv import gcn2, identity_strength
from dgl_deepgcn.ops.activations import Activation, checked_activation
from dgl_deepgcn.ops.norms import new_norm


class _Layer(Part, stock=True):
    def __init__(
        self, width: int, alpha: float, beta: float, variant: Variant, norm: Norm, init: Init
    ) -> None:
        super().__init__()
        self.alpha, self.beta, self.variant = alpha, beta, variant
        self.weight1 = self.matrix(width, width, init)
        self.weight2 = None if variant == "plain" else self.matrix(width, width, init)
        self.norm = new_norm(norm, width)

    def forward(
        self, adjacency: Adjacency, h: Tensor, h0: Tensor, add: Tensor | None, **gates: Any
    ) -> Tensor:
        operands = adjacency, h, h0, self.weight1, self.weight2, self.alpha, self.beta, self.variant
        norm = self.norm
        if norm is None or add is None:
            return gcn2(*operands, add=add, norm=norm, **gates)
        return ops.add(gcn2(*operands, norm=norm), add, **gates)

    def extra_repr(self) -> str:
        constants = f"alpha={self.alpha}, beta={self.beta:.4g}"
        return f"width={len(self.weight1)}, {constants}, variant={self.variant}"


class GCNII(GraphModel, stock=True):
    """A dense layer to H₀, `num_layers` convolutions, and a dense classifier.

        H' = relu(((1 − α)PH + αH₀)((1 − β)I + βW)),    β = ln(λ / layer + 1)

    Args:
        in_feats, hidden_feats, out_feats: The widths of input, hidden layers and logits.
        num_layers: The convolutions.
        alpha: α, the share of H₀ in each layer.
        lambda_: λ. The smaller it is, the closer the layers' maps stay to the identity.
        dropout: On the input, and before each convolution and the classifier; never on αH₀.
        variant: "plain", or one of the three GCNII* formulas of `nn.gcn2_conv.gcn2`.
        initial_residual: False sets α to 0.
        identity_mapping: False sets β to 1.
        residual: "ppi" adds a layer's input, after dropout, before the ReLU. "arxiv" adds it,
            before dropout, after the ReLU.
        norm: "batch" or "layer" puts that norm on each convolution's output.
        init: "glorot", or "fan-out" for weights uniform in ±1/√width.
        activation: Of the hidden layers: a name such as "gelu", or any function or module.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> model = GCNII(4, 8, 3, num_layers=64, alpha=0.1, lambda_=0.5)
        >>> model(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    takes_sparse = True

    def __init__(
        self,
        in_feats: int,
        hidden_feats: int,
        out_feats: int,
        num_layers: int = 16,
        alpha: float = 0.1,
        lambda_: float = 0.5,
        dropout: float = 0.6,
        *,
        variant: Variant = "plain",
        initial_residual: bool = True,
        identity_mapping: bool = True,
        residual: Literal["none", "ppi", "arxiv"] = "none",
        norm: Norm = "none",
        init: Init = "fan-out",
        activation: Activation = "relu",
        **options: Any,
    ) -> None:
        check_count("The number of layers", num_layers)
        super().__init__(in_feats, out_feats, num_layers, dropout=dropout, **options)
        check_choice("GCNII variant", variant, get_args(Variant))
        check_choice("GCNII residual", residual, ("none", "ppi", "arxiv"))
        if variant in ("star-authors", "star-arxiv") and not initial_residual:
            raise InputError(
                f"The variant {variant} reads H0 whatever alpha is. "
                "To do without, choose plain or star."
            )
        if variant == "star-arxiv" and not identity_mapping:
            raise InputError(
                "The variant star-arxiv has no beta to switch off. "
                "Choose plain, star or star-authors."
            )
        alpha = check_share("alpha", alpha) if initial_residual else 0.0
        betas = [
            identity_strength(lambda_, layer + 1) if identity_mapping else 1.0
            for layer in range(num_layers)
        ]
        self.residual = residual
        self.activation = checked_activation(activation)
        self.input = Dense(in_feats, hidden_feats)
        self.convs = nn.ModuleList(
            [_Layer(hidden_feats, alpha, beta, variant, norm, init) for beta in betas]
        )
        self.output = Dense(hidden_feats, out_feats)

    def encode(self, x: ops.Features) -> State:
        h0 = self.input(self.drop_input(x), activation=self.activation)
        return State(ops.dropout(h0, self.p), (h0, h0) if self.residual == "arxiv" else (h0,))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        conv = partial(self.convs[hop], adjacency, state.h, activation=self.activation)
        h0 = state.kept[0]
        if self.residual == "arxiv":
            h = ops.add(conv(h0, None), state.kept[1])
            return State(ops.dropout(h, self.p), (h0, h))
        skip = ops.at_destinations(adjacency, state.h) if self.residual == "ppi" else None
        return State(conv(h0, skip, dropout=self.p), state.kept)

    def decode(self, state: State) -> Tensor:
        return self.output(state.h)

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        return self.convs.parameters()
