"""DropEdge's theorem, and its claim to be unbiased."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from scipy.sparse.linalg import norm
from tqdm.auto import tqdm

from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph import adjacency_of, normalize
from dgl_deepgcn.graph.convert import to_scipy
from dgl_deepgcn.sampling import DropEdge


def relaxed_smoothing_layer(distance: float, epsilon: float, s: float, contraction: float) -> float:
    """⌈log(ε / d_M(X)) / log(sλ)⌉: from this layer on, a GCN without biases is within ε of the limit subspace.

    `s` is the weights' largest singular value. The layer is 0 if X is that close already, else infinite if sλ ≥ 1.
    """
    if not epsilon > 0 or min(distance, s, contraction) < 0:
        raise InputError(
            "epsilon must be above 0, and the distance, s and the contraction must not be negative."
        )
    if distance <= epsilon:
        return 0
    rate = s * contraction
    return (
        math.inf
        if rate >= 1
        else 1
        if rate == 0
        else math.ceil(math.log(epsilon / distance) / math.log(rate))
    )


def as_edges_drop(
    graph: Any,
    x: Any,
    shares: Sequence[float],
    epsilon: float = 1e-3,
    s: float = 1.0,
    seed: int = 0,
) -> pd.DataFrame:
    """For each share of the edges dropped, both ways: M components, the information loss N − M, λ, and that layer."""
    rows = []
    for share in tqdm(shares, desc="dropping", delay=3, leave=False):
        geometry = Geometry(DropEdge(share, symmetric=True).draw(adjacency_of(graph), seed))
        distance = geometry.smoothness(x)["distance"]
        rows.append(
            {
                "dropped": share,
                "components": geometry.num_components,
                "information_loss": geometry.num_nodes - geometry.num_components,
                "contraction": geometry.contraction,
                "distance": distance,
                "relaxed_layer": relaxed_smoothing_layer(
                    distance, epsilon, s, geometry.contraction
                ),
            }
        )
    return pd.DataFrame(rows)


def renormalization_bias(
    graph: Any, shares: Sequence[float], draws: int = 200, symmetric: bool = False
) -> pd.DataFrame:
    """How far the mean of `draws` dropped operators is from P, as a share of ‖P‖ in Frobenius norm.

    `renormalized` drops and then normalises, as the paper does. `rescaled` drops P's own entries and divides by the
    share kept, which is unbiased, so it shows the noise of the draws. `self_weight` is the mean renormalised diagonal.
    """

    raw, rows = adjacency_of(graph), []
    operator, seeds = normalize(raw), range(check_count("draws", draws))
    for share in tqdm(shares, desc="drawing", delay=3, leave=False):
        sampler = DropEdge(share, symmetric)
        mean = sum(to_scipy(normalize(sampler.draw(raw, seed))) for seed in seeds) / draws
        kept = (
            sum(to_scipy(sampler.draw(operator, seed), False) for seed in seeds)
            / draws
            / (1 - share or 1)
        )
        errors = {
            "renormalized": mean - to_scipy(operator),
            "rescaled": kept - to_scipy(operator, with_diagonal=False),
        }
        rows.append(
            {
                "dropped": share,
                **{name: norm(error) / norm(to_scipy(operator)) for name, error in errors.items()},
                "self_weight": mean.diagonal().mean(),  # type: ignore[union-attr]
            }
        )
    return pd.DataFrame(rows)
