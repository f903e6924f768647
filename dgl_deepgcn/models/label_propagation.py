"""Label propagation (Zhou et al., 2004)."""

from typing import Any

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.execution import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.base import GraphModel


class LabelPropagation(GraphModel, stock=True):
    """Spreads the training labels, by a sparse solve on the whole graph. Nothing is trained.

        scores = α(I − (1 − α)P)⁻¹ Y

    The input Y, which `fit` builds, is one-hot on the training nodes and zero elsewhere. The
    scores are not logits: their largest is the prediction.

    Args:
        out_feats: The classes.
        alpha: α, above 0.
        options: Those of `GraphModel`.

    Example:
        >>> import dgl, torch
        >>> LabelPropagation(4)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 4])
    """

    reads_labels = needs_whole_graph = True

    def __init__(self, out_feats: int, *, alpha: float = 0.1, **options: Any) -> None:
        super().__init__(out_feats, out_feats, 1, **options)
        check_solvable(self, alpha)
        self.alpha = alpha

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        return solve(self, adjacency, state, self.alpha)


def check_solvable(model: GraphModel, alpha: float) -> None:
    name = type(model).__name__
    if not 0 < alpha <= 1:
        raise InputError(f"{name}'s alpha must be above 0 and at most 1, not {alpha!r}.")
    if model.normalization.endswith("plus-identity"):
        raise InputError(
            f"{name} has no limit under {model.normalization}. "
            "Choose from: renormalized, random-walk, symmetric, mean."
        )


def solve(model: GraphModel, adjacency: Adjacency, state: State, alpha: float) -> State:
    """The one step of a model that propagates without end."""
    if adjacency.is_block:
        raise InputError(
            f"{type(model).__name__} has no fixed number of hops, "
            "so it needs the whole graph, not blocks."
        )
    start = ops.dense_features(ops.evaluated(state.h), adjacency.num_src)
    return State(ops.personalized_pagerank(adjacency, start, alpha))
