"""GCNII's Theorem 1: the lazy walk ((I + P) / 2)ᴷ x tends to π. `graph` is a DGL graph or its `Geometry`."""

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
    """((I + P) / 2)^steps x."""
    geometry = Geometry.of(graph)
    return next(
        islice(_walk(geometry, geometry.signal(x)), check_count("steps", steps, least=0), None)
    )


def walk_bounds(graph: Any, x: Any, steps: int) -> pd.DataFrame:
    """For K = 0 to `steps`, how far the walk h is from π, beside two bounds in the spectral gap λ.

        largest_error = max |h − π|  ≤  paper_bound = (Σ|x|)(1 − λ² / 2)ᴷ
        error         = ‖h − π‖₂     ≤  tight_bound = ‖x − π‖₂ (1 − λ / 2)ᴷ

    The paper has Σx for x ≥ 0, and one connected, unweighted graph. With Σ|x|, π taken on each component, and λ capped
    at 1, which only weights can exceed, its bound holds for every signal and graph.
    """
    geometry = Geometry.of(graph)
    x, powers = geometry.signal(x), np.arange(check_count("steps", steps, least=0) + 1)
    errors = islice(
        _walk(geometry, x - geometry.limit(x)), len(powers)
    )  # the walk leaves π as it is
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
    """For each node, its `degree` and the `depth` from which its row of the walk stays within ε of π's.

    `most` + 1 stands for more than `most`. Without `x`, random signals estimate the distance of the node's own row of
    ((I + P) / 2)ᴷ from its limit, which depends on the graph alone.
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
