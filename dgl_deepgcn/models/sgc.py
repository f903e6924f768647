"""The simplified graph convolution (Wu et al., 2019)."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.base import GraphModel
from dgl_deepgcn.models.parts import Dense
from dgl_deepgcn.models.state import State

_FEW = 2**20  # entries; sparse features up to this size may be made dense


class SGC(GraphModel):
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
            in_feats, out_feats, check_count("The number of layers", num_layers), dropout=dropout, **options
        )
        self.output = Dense(in_feats, out_feats, bias)

    def encode(self, x: ops.Features) -> State:
        return State(ops.linear(self.drop_input(x), self.output.weight))

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        return State(ops.propagate(adjacency, state.h, bias=self.output.bias if hop == self.num_hops - 1 else None))

    def _bound(self, matrix: Adjacency, x: ops.Features, rows: np.ndarray | None) -> Callable[[], Tensor]:
        too_large = not isinstance(x, Tensor) and math.prod(x.shape) > _FEW
        if too_large or x.requires_grad or matrix.requires_grad or self.input_dropout or self.drop_edge is not None:
            return super()._bound(matrix, x, rows)
        for _ in range(self.num_hops):
            x = ops.propagate(self.operator(matrix), x)
        return partial(self.output, x if rows is None else ops.take_rows(x, rows))
