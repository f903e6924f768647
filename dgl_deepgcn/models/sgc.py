"""The simplified graph convolution (Wu et al., 2019)."""

import math
from functools import partial
from typing import Any

from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.execution import Bound, State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Dense

_FEW = 2**20  # entries; sparse features up to this size may be made dense


class SGC(GraphModel, stock=True):
    """logits = Pᴷ X W + b, with K = `num_layers`.

    `forward` takes Pᴷ(XW), which is narrow and keeps sparse features sparse. On dense or few features `bind`, and so
    `fit`, takes PᴷX once ahead of training, unless edges or features are dropped.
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
        super().__init__(
            in_feats,
            out_feats,
            check_count("The number of layers", num_layers),
            dropout=dropout,
            **options,
        )
        self.output = Dense(in_feats, out_feats, bias)

    def encode(self, x: ops.Features) -> State:
        return State(ops.linear(self.drop_input(x), self.output.weight))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        return State(
            ops.propagate(
                adjacency, state.h, bias=self.output.bias if hop == self.num_hops - 1 else None
            )
        )

    def precomputed(self, matrix: Adjacency, x: ops.Features, rows: Tensor | None) -> Bound | None:
        too_large = not isinstance(x, Tensor) and math.prod(x.shape) > _FEW
        if too_large or self.input_dropout or self.drop_edge is not None:
            return None
        for _ in range(self.num_hops):
            x = ops.propagate(self.operator(matrix), x)
        return partial(self.output, x if rows is None else ops.take_rows(x, rows))
