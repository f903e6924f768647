"""A model tied to a graph that will not change, and to the nodes whose logits will be read."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.reach import Reach
from dgl_deepgcn.ops.stock import runs_stock_code

Bound = Callable[[], Tensor]


def rows_of(compute: Bound, rows: Tensor | None) -> Bound:
    """`compute()[rows]`; None stands for all."""
    if rows is None:
        return compute
    index_on = cache(rows.to)

    def select() -> Tensor:
        logits = compute()
        return logits.index_select(0, index_on(logits.device))

    return select


def mixes_rows(model: nn.Module) -> bool:
    """Whether one of our models lets each row of a layer depend on all the others."""
    return any(isinstance(module, nn.BatchNorm1d) for module in model.modules())


class Binding:
    """Gives the logits of the nodes `rows`, with no work on a row that they do not depend on.

    A user's class or hook may depend on the rows that it sees, so it gets the whole graph.
    """

    def __init__(self, model: Any, matrix: Adjacency, rows: Tensor | None) -> None:
        self.model, self.matrix, self.rows = model, matrix, rows

    def to(self, x: ops.Features) -> Bound:
        """The pass on the checked features `x`."""
        model, matrix, rows = self.model, self.matrix, self.rows
        plain = rows_of(partial(model.run_whole, matrix, x), rows)
        if not runs_stock_code(model) or matrix.requires_grad or x.requires_grad:
            return plain
        if (shortcut := model.precomputed(matrix, x, rows)) is not None:
            return shortcut
        if rows is None or not len(rows):
            return plain
        (reach, targets), near = self._reach, ops.take_rows(x, self._reach[0].nodes)
        if isinstance(near, ops.SparseFeatures):
            near = near.kept()

        def compute() -> Tensor:
            operators = model.operators(reach.matrix)
            return model.run(
                lambda hop: reach.block(operators(hop), hop), near, matrix=reach.matrix
            )

        return rows_of(compute, targets)

    @cached_property
    def _reach(self) -> tuple[Reach, Tensor]:
        """Also the new ids of `rows`."""
        assert self.rows is not None
        if self.model.needs_whole_graph or self.model.reversible or mixes_rows(self.model):
            reach = Reach.of(self.matrix, torch.arange(self.matrix.num_dst), self.model.num_hops)
            return reach, reach.targets[self.rows]
        reach = Reach.of(self.matrix, self.rows, self.model.num_hops)
        return reach, reach.targets
