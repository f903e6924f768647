"""What a model carries from hop to hop."""

from typing import Any, NamedTuple

from torch import Tensor

from dgl_deepgcn import ops


class State(NamedTuple):
    """Each part has one row a node.

    Args:
        h: What crosses edges. Before the first hop it may be the input features, even sparse ones.
        kept: What stays at its node: H₀, skips, earlier outputs.
    """

    h: Any
    kept: tuple[Tensor, ...] = ()

    def evaluated(self) -> "State":
        return State(ops.evaluated(self.h), tuple(map(ops.evaluated, self.kept)))
