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
    """The layer from which a GCN without biases is within ε of the limit subspace.

        ⌈log(ε / d_M(X)) / log(sλ)⌉

    It is 0 if X is that close already, and else infinite if sλ ≥ 1.

    Args:
        distance: d_M(X), of the input.
        epsilon: ε.
        s: The weights' largest singular value.
        contraction: λ, as `Geometry.contraction` gives it.

    Example:
        >>> relaxed_smoothing_layer(1.0, 0.01, s=1.0, contraction=0.5)
        7
    """
    if not epsilon > 0 or min(distance, s, contraction) < 0:
        raise InputError(
            "epsilon must be above 0, and the distance, s and the contraction must not be negative."
        )
    if distance <= epsilon:
        return 0
    rate = s * contraction
    if rate >= 1:
        return math.inf
    return math.ceil(math.log(epsilon / distance) / math.log(rate)) if rate else 1


def as_edges_drop(
    graph: Any,
    x: Any,
    shares: Sequence[float],
    epsilon: float = 1e-3,
    s: float = 1.0,
    seed: int = 0,
) -> pd.DataFrame:
    """How dropping edges delays smoothing: a row for each share.

    The columns are the M `components`, the `information_loss` N − M, the `contraction` λ, the
    `distance` of `x` from the limit subspace, and the `relaxed_layer`.

    Args:
        graph: A DGL graph.
        x: A signal, (nodes,) or (nodes, width).
        shares: Of the edges to drop. An edge and its reverse go together.
        epsilon: As for `relaxed_smoothing_layer`.
        s: Likewise.
        seed: Of the draws.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> as_edges_drop(path, [1, 0, 0], shares=[0, 1])["components"].tolist()
        [1, 3]
    """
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
    """How far the mean of many dropped operators is from P, as a share of ‖P‖ (Frobenius).

    `renormalized` drops and then normalises, as the paper does. `rescaled` drops P's own entries
    and divides by the share kept. That is unbiased, so it shows the noise of the draws.
    `self_weight` is the mean diagonal of the renormalised operators.

    Args:
        graph: A DGL graph.
        shares: Of the edges to drop; a row for each.
        draws: How many operators are averaged.
        symmetric: Whether an edge and its reverse go together.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> renormalization_bias(path, shares=[1], draws=2)["self_weight"].tolist()
        [1.0]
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
