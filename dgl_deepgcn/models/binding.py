"""A model tied to inputs that will not change, and to the nodes whose logits will be read."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.reach import Reach

Bound = Callable[[], Tensor]
_OUR_PACKAGE = __name__.partition(".")[0] + "."


def rows_of(compute: Bound, rows: np.ndarray | None) -> Bound:
    """`compute()[rows]`; None stands for all."""
    if rows is None:
        return compute
    index_on = cache(torch.from_numpy(rows).to)

    def select() -> Tensor:
        logits = compute()
        return logits.index_select(0, index_on(logits.device))

    return select


def is_ours(model: nn.Module) -> bool:
    """Whether only this package's code runs in `model`. A user's class or hook may depend on the rows that it sees."""
    return all(
        (
            type(module).__module__.startswith(_OUR_PACKAGE)
            or type(module) in (nn.ModuleList, nn.ParameterList, nn.LayerNorm)
        )
        and not (module._forward_hooks or module._forward_pre_hooks or module._backward_hooks)
        for module in model.modules()
    )


def bind_rows(model: Any, matrix: Adjacency, x: ops.Features, rows: np.ndarray) -> Bound:
    """The logits of the nodes `rows`, on a renumbered graph, with no work on a row that they do not depend on."""
    needs_all = model.endless or any(isinstance(module, nn.BatchNorm1d) for module in model.modules())
    reach = Reach.of(matrix, np.arange(len(x)) if needs_all else rows, model.num_hops)
    near = ops.take_rows(x, reach.nodes)

    def compute() -> Tensor:
        operators = model.operators(reach.matrix)
        return model.run(lambda hop: reach.block(operators(hop), hop), near)

    return rows_of(compute, reach.targets[rows] if needs_all else reach.targets)
