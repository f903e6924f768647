"""The operators that the papers build from a graph's matrix A."""

from dataclasses import replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from dgl_deepgcn.config import Normalization, SelfLoops
from dgl_deepgcn.errors import check_choice
from dgl_deepgcn.graph.adjacency import Adjacency, Degrees


class _Rule(NamedTuple):
    loops: bool  # self-loops join A before degrees are taken
    symmetric: bool  # D^-½ A D^-½, else D^-1 A
    identity: bool = False  # I is added afterwards
    divides: bool = True  # by degrees at all


_RULES: dict[Normalization, _Rule] = {
    "renormalized": _Rule(loops=True, symmetric=True),
    "renormalized-plus-identity": _Rule(loops=True, symmetric=True, identity=True),
    "random-walk": _Rule(loops=True, symmetric=False),
    "symmetric": _Rule(loops=False, symmetric=True),
    "symmetric-plus-identity": _Rule(loops=False, symmetric=True, identity=True),
    "mean": _Rule(loops=False, symmetric=False),
    "sum": _Rule(loops=False, symmetric=False, divides=False),
}


Scaling = Literal["none", "left", "right", "both", "in-both"]
# The powers of the source's and the destination's degree. "in-both" reads in-degrees on both sides.
_POWERS = {
    "none": (0, 0),
    "left": (1, 0),
    "right": (0, 1),
    "both": (0.5, 0.5),
    "in-both": (0.5, 0.5),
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
    adds_loops, weight, count = _RULES[normalization].loops, degrees.loop_weight, degrees.loop_count
    if self_loops == "add":
        return weight + 1 if adds_loops else weight
    if not adds_loops:
        return torch.zeros_like(weight)
    return torch.where(count > 0, weight / count.clamp(min=1), 1.0)


def normalize(
    adjacency: Adjacency,
    normalization: Normalization = "renormalized",
    self_loops: SelfLoops = "one",
) -> Adjacency:
    """Build a paper's operator; by default the renormalisation trick, P = D̃^-½ (A + I) D̃^-½.

    Degrees are weighted in-degrees, on both sides.

    Args:
        adjacency: A, as `adjacency_of` gives it.
        normalization: Which operator; the manual's page on models lists them.
        self_loops: With `"one"`, a loop of the graph takes the place of the added one and keeps
            its weight, and an operator that adds none ignores it. With `"add"` it stays in A.

    Example:
        >>> import dgl
        >>> from dgl_deepgcn.graph import adjacency_of
        >>> normalize(adjacency_of(dgl.graph(([0], [1]))), "random-walk").diagonal.tolist()
        [1.0, 0.5]
    """

    def build() -> Adjacency:
        degrees = adjacency.degrees(outgoing=False)
        incoming, loops = degrees.incoming, loop_weights(degrees, normalization, self_loops)
        rule, rows = _RULES[normalization], adjacency.num_dst
        has_diagonal = rule.loops or rule.identity or self_loops == "add"
        if not rule.divides:
            return adjacency.scaled(None, None, loops[:rows] if has_diagonal else None)
        scale = inverse_power(incoming + loops, 0.5 if rule.symmetric else 1.0)
        diagonal = loops * scale * scale if rule.symmetric else loops * scale
        if rule.identity:
            diagonal = diagonal + 1
        src_scale = scale if rule.symmetric else None
        return adjacency.scaled(src_scale, scale[:rows], diagonal[:rows] if has_diagonal else None)

    return adjacency.form((normalization, self_loops), build)


def scale_by_degree(
    adjacency: Adjacency, scaling: Scaling, counted: Adjacency | None = None
) -> Adjacency:
    """Scale as DGL does, by the degrees of `counted`, or else its own.

    Self-loops count, and a degree of zero counts as 1.
    """
    source = counted or adjacency

    def build() -> Adjacency:
        src_power, dst_power = _POWERS[scaling]
        needs_parent = src_power or source.parent_degrees is not None
        reads_outgoing = scaling in ("left", "both")
        degrees = source.degrees if needs_parent else source.own_degrees
        incoming, outgoing, loops, _ = degrees(reads_outgoing)

        def scale(degree: Tensor, power: float) -> Tensor:
            total = degree + loops
            return total.masked_fill(total == 0, 1).pow(-power)

        src = scale(outgoing if reads_outgoing else incoming, src_power)[: adjacency.num_src]
        dst = scale(incoming, dst_power)[: adjacency.num_dst]
        diagonal = adjacency.diagonal
        if diagonal is not None:
            diagonal = diagonal * src[: diagonal.shape[0]] * dst[: diagonal.shape[0]]
        return adjacency.scaled(src if src_power else None, dst if dst_power else None, diagonal)

    return adjacency.form(scaling, build)


def mean_by_count(adjacency: Adjacency, own: int = 0, loops: bool = False) -> Adjacency:
    """Each row divided by its number of edges plus `own`. With `loops`, I joins A first."""

    def build() -> Adjacency:
        scale = 1 / (adjacency.edges.sum_rows(None) + own).clamp(min=1)
        return adjacency.scaled(None, scale, scale if loops else None)

    return adjacency.form(("mean by count", own, loops), build)


def rescaled_laplacian(operator: Adjacency, lambda_max: float | Tensor) -> Adjacency:
    """L̂ = 2(I − P) / λ_max − I, for one λ_max or one for each destination."""

    def build() -> Adjacency:
        twos = torch.full((operator.num_dst,), 2.0, dtype=torch.float64, device=operator.device)
        ratio = twos / lambda_max
        dst_scale = -ratio if operator.dst_scale is None else -ratio * operator.dst_scale
        loops = 0 if operator.diagonal is None else operator.diagonal
        return replace(operator, dst_scale=dst_scale, diagonal=ratio * (1 - loops) - 1)

    if isinstance(lambda_max, Tensor):
        return build()
    return operator.form(("laplacian", lambda_max), build)
