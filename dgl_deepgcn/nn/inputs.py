"""How the layers that extend DGL's own read a call. What they do not take, DGL's code computes."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.stock import is_watched

Pair: TypeAlias = Tensor | tuple[Tensor, Tensor]


def are_plain(kind: type[nn.Module], *modules: Any) -> bool:
    """Whether these parts are absent or just a `kind`, which kernels may read rather than call."""
    return all(
        module is None or (type(module) is kind and not is_watched(module)) for module in modules
    )


def is_scalar(edge_weight: Tensor | None) -> bool:
    """Whether there is at most one number for each edge."""
    return not isinstance(edge_weight, Tensor) or edge_weight.shape[1:].numel() == 1


def sources_of(feat: Pair) -> Tensor:
    return feat[0] if isinstance(feat, tuple) else feat


def has_matrices(feat: Pair) -> bool:
    """Whether no features have more axes than (nodes, width)."""
    parts = feat if isinstance(feat, tuple) else (feat,)
    return not any(isinstance(part, Tensor) and part.dim() != 2 for part in parts)


def both_ends(
    adjacency: Adjacency, feat: Pair, prepare: Callable[[Tensor, int], Any]
) -> tuple[Any, Any]:
    """The sources' and the destinations' rows, each through `prepare(rows, count)`."""
    if isinstance(feat, tuple):
        return prepare(feat[0], adjacency.num_src), prepare(feat[1], adjacency.num_dst)
    sources = prepare(feat, adjacency.num_src)
    return sources, ops.at_destinations(adjacency, sources)


def transformed(linear: Any, x: ops.Features, **parts: Any) -> Tensor:
    """A plain `nn.Linear` on `x`, with any other `parts` of `ops.convolve`."""
    return ops.linear(x, linear.weight.T, **{"bias": linear.bias, **parts})


def rate_of(dropout: nn.Dropout) -> float:
    return dropout.p if dropout.training else 0.0
