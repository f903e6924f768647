"""Messages as data, for the kernels that `ops.messages` is built from.

A node's features are (nodes, heads, width), and an edge's numbers (edges, heads).
"""

from typing import NamedTuple

from torch import Tensor

from dgl_deepgcn.graph import Edges
from dgl_deepgcn.ops.mask import Mask


class Messages(NamedTuple):
    """The edge j → i carries weight · x[j], changed by whichever other parts are given."""

    edges: Edges
    x: Tensor
    weight: Tensor | None = None
    places: Tensor | None = None  # each edge's row in `weight`, if not its own position
    by_edge: bool = False  # x has a row for each place, not for each source
    # x[j] becomes relu(x[j] + edge_feat[id]); without ids, the edge's position is its id.
    edge_feat: Tensor | None = None
    edge_ids: Tensor | None = None
    # x[j] becomes leaky_relu(x[j] + target[i]) in a dot product, and its derivative in a sum.
    # With edge features it is a gradient, and counts where target[i] + edge_feat[id] is positive.
    target: Tensor | None = None
    slope: float = 0.0
    # Only the entries that a maximum took from this edge count. It has the places of those.
    winners: Tensor | None = None

    def reversed(self, x: Tensor) -> "Messages":
        """`x` sent the other way, with the same weights."""
        edges, positions = self.edges.reversed
        return Messages(edges, x, self.weight, positions)


class Scores(NamedTuple):
    """The score of the edge j → i is vector · leaky_relu(source[j] + target[i]) + bias."""

    source: Tensor
    target: Tensor
    vector: Tensor | None = None  # (heads, width); None stands for ones
    bias: Tensor | None = None  # (edges,)


class Attention(NamedTuple):
    """Σⱼ weight · dropout(softmaxⱼ(score)) · x[j]."""

    edges: Edges
    slope: float
    mask: Mask
    x: Tensor
    weight: Tensor | None  # (edges,)
    scores: Scores
