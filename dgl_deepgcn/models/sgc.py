"""The simplified graph convolution (Wu et al., 2019)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.execution import Bound, State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Dense
from dgl_deepgcn.ops.stock import runs_stock_code

_FEW = 2**20  # entries; sparse features up to this size may be made dense


class SGC(GraphModel, stock=True):
    """A linear model on smoothed features.

        logits = Pᴷ X W + b

    `forward` takes Pᴷ(XW), which is narrow and keeps sparse features sparse. On dense or few
    features `bind`, and so `fit`, takes PᴷX once, unless edges or features are dropped.

    Args:
        in_feats, out_feats: The widths of the input and the logits.
        num_layers: K.
        dropout: On the input.
        bias: Whether there is a b.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> SGC(4, 3, num_layers=2)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 3])
    """

    takes_sparse = True

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        num_layers: int = 2,
        *,
        dropout: float = 0.0,
        bias: bool = True,
        **options: Any,
    ) -> None:
        check_count("The number of layers", num_layers)
        super().__init__(in_feats, out_feats, num_layers, dropout=dropout, **options)
        self.output = Dense(in_feats, out_feats, bias)

    def encode(self, x: ops.Features) -> State:
        x = self.drop_input(x)
        return State(ops.linear(x, self.output.weight) if self._narrows_first else x.to_dense())

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        adds_bias = hop == self.num_hops - 1 and self._narrows_first
        return State(
            ops.propagate(adjacency, state.h, bias=self.output.bias if adds_bias else None)
        )

    def decode(self, state: State) -> Tensor:
        return state.h if self._narrows_first else self.output(state.h)

    @property
    def _narrows_first(self) -> bool:
        """Whether W may come before the hops. A hooked or replaced `output` is called on PᴷX."""
        return runs_stock_code(self.output)

    def _hidden(self, compute_logits: Callable[[], Tensor]) -> Tensor:
        """It has no hidden layer."""
        return compute_logits()

    def precomputed(self, matrix: Adjacency, x: ops.Features, rows: Tensor | None) -> Bound | None:
        too_large = not isinstance(x, Tensor) and math.prod(x.shape) > _FEW
        if too_large or self.input_dropout or self.drop_edge is not None:
            return None
        for _ in range(self.num_hops):
            x = ops.propagate(self.operator(matrix), x)
        return partial(self.output, x if rows is None else ops.take_rows(x, rows))
