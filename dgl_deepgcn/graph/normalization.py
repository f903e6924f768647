"""The operators that the papers build from a graph's matrix A."""

from typing import NamedTuple

import torch
from torch import Tensor

from dgl_deepgcn.config import Normalization, SelfLoops
from dgl_deepgcn.errors import check_choice
from dgl_deepgcn.graph.adjacency import Adjacency, Degrees


class _Rule(NamedTuple):
    loops: bool  # self-loops join A before degrees are taken
    symmetric: bool  # D^-½ A D^-½, else D^-1 A
    identity: bool = False  # I is added afterwards


_RULES: dict[Normalization, _Rule] = {
    "renormalized": _Rule(loops=True, symmetric=True),
    "renormalized-plus-identity": _Rule(loops=True, symmetric=True, identity=True),
    "random-walk": _Rule(loops=True, symmetric=False),
    "symmetric": _Rule(loops=False, symmetric=True),
    "symmetric-plus-identity": _Rule(loops=False, symmetric=True, identity=True),
    "mean": _Rule(loops=False, symmetric=False),
}


def check_normalization(normalization: Normalization, self_loops: SelfLoops) -> None:
    check_choice("normalization", normalization, _RULES)
    check_choice("self_loops", self_loops, ("one", "add"))


def inverse_power(degree: Tensor, power: float) -> Tensor:
    """degree^-power, and 0 with a finite gradient where the degree is 0."""
    positive = degree > 0
    return torch.where(positive, degree, 1.0).pow(-power) * positive


def is_symmetric(normalization: Normalization) -> bool:
    return _RULES[normalization].symmetric


def loop_weights(degrees: Degrees, normalization: Normalization, self_loops: SelfLoops) -> Tensor:
    """The weight of each node's self-loop before scaling."""
    check_normalization(normalization, self_loops)
    added, weight, count = _RULES[normalization].loops, degrees.loop_weight, degrees.loop_count
    return weight + added if self_loops == "add" else torch.where(count > 0, weight / count.clamp(min=1), 1.0) * added


def normalize(
    adjacency: Adjacency, normalization: Normalization = "renormalized", self_loops: SelfLoops = "one"
) -> Adjacency:
    """Build a paper's operator; by default the renormalisation trick, P = D̃^-½ (A + I) D̃^-½.

    Degrees are weighted in-degrees, on both sides. With `self_loops="one"` a loop of the graph takes the place of
    the added one and keeps its weight, and an operator that adds none ignores it. With `"add"` it stays in A.
    """

    def build() -> Adjacency:
        degrees = adjacency.degrees(outgoing=False)
        incoming, loops = degrees.incoming, loop_weights(degrees, normalization, self_loops)
        rule, rows = _RULES[normalization], adjacency.num_dst
        scale = inverse_power(incoming + loops, 0.5 if rule.symmetric else 1.0)
        diagonal = (loops * scale * scale if rule.symmetric else loops * scale) + rule.identity
        return adjacency.scaled(scale if rule.symmetric else None, scale[:rows], diagonal[:rows])

    return adjacency.derived((normalization, self_loops), build)
