"""GCNII's Theorem 1: the lazy walk ((I + P) / 2)ᴷ x tends to π."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.errors import check_count

_PROBES = 64


def _walk(geometry: Geometry, h: np.ndarray) -> Iterator[np.ndarray]:
    while True:
        yield h
        h = (h + geometry.operator @ h) / 2


def lazy_walk(graph: Any, x: Any, steps: int) -> np.ndarray:
    """((I + P) / 2)ᴷ x.

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        x: A signal, (nodes,) or (nodes, width).
        steps: K.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> lazy_walk(path, [1, 0, 0], steps=1).round(2).tolist()
        [0.75, 0.2, 0.0]
    """
    geometry = Geometry.of(graph)
    return next(
        islice(_walk(geometry, geometry.signal(x)), check_count("steps", steps, least=0), None)
    )


def walk_bounds(graph: Any, x: Any, steps: int) -> pd.DataFrame:
    """For each K, how far the walk h is from π, beside two bounds in the spectral gap λ.

        largest_error = max |h − π|  ≤  paper_bound = (Σ|x|)(1 − λ² / 2)ᴷ
        error         = ‖h − π‖₂     ≤  tight_bound = ‖x − π‖₂ (1 − λ / 2)ᴷ

    The paper has Σx for x ≥ 0, and one connected, unweighted graph. Its bound holds for every
    signal and graph with Σ|x|, π taken on each component, and λ capped at 1.

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        x: A signal, (nodes,) or (nodes, width).
        steps: The largest K.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> walk_bounds(path, [1, 0, 0], steps=2)["paper_bound"].round(3).tolist()
        [1.0, 0.875, 0.766]
    """
    geometry = Geometry.of(graph)
    x, powers = geometry.signal(x), np.arange(check_count("steps", steps, least=0) + 1)
    # The walk leaves π as it is, so the error walks by itself.
    errors = islice(_walk(geometry, x - geometry.limit(x)), len(powers))
    largest, lengths = zip(
        *((abs(error).max(), np.linalg.norm(error)) for error in errors), strict=True
    )
    return pd.DataFrame(
        {
            "steps": powers,
            "largest_error": largest,
            "paper_bound": abs(x).sum() * (1 - min(geometry.gap, 1) ** 2 / 2) ** powers,
            "error": lengths,
            "tight_bound": lengths[0] * (1 - geometry.gap / 2) ** powers,
        }
    )


def smoothing_depths(
    graph: Any, x: Any = None, epsilon: float = 0.05, most: int = 256
) -> pd.DataFrame:
    """Each node's `degree`, and the `depth` from which its row of the walk stays within ε of π's.

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        x: A signal. Without one, random signals estimate how far the node's own row of
            ((I + P) / 2)ᴷ is from its limit, which depends on the graph alone.
        epsilon: ε.
        most: The most steps. A depth of `most` + 1 stands for any more.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> smoothing_depths(path, [1, 0, 0])["depth"].tolist()
        [9, 3, 8]
    """
    geometry = Geometry.of(graph)
    nodes = geometry.num_nodes
    x = (
        np.random.default_rng(0).normal(0, _PROBES**-0.5, (nodes, _PROBES))
        if x is None
        else geometry.signal(x)
    )
    depths = np.zeros(nodes, np.int64)
    errors = islice(
        _walk(geometry, (x - geometry.limit(x)).reshape(nodes, -1)), check_count("most", most) + 1
    )
    for step, error in enumerate(tqdm(errors, "walking", most + 1, leave=False, delay=3)):
        squares = np.einsum("ij,ij->i", error, error)
        depths[squares > epsilon**2] = step + 1
        if squares.sum() <= epsilon**2:  # the whole error only shrinks
            break
    return pd.DataFrame({"degree": geometry.degrees, "depth": depths})
