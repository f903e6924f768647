"""Graph filters g(L̃)x with L̃ = I − P: exact, by Chebyshev polynomials, and as a GCNII."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.errors import InputError, check_count

Response = Callable[[np.ndarray], np.ndarray]  # g, on frequencies from 0 to 2
MAX_EXACT_NODES = 5000


class LinearWeights(NamedTuple):
    """Of the layers h ← γ(Ph + a·x), from h = 0."""

    gammas: np.ndarray
    residuals: np.ndarray  # a: 1 as in the paper, and 0 where its formula would divide by zero

    @property
    def survives_relu(self) -> bool:
        """Whether ReLU changes nothing for x ≥ 0. It zeroes a layer whose γ is negative."""
        return bool((self.gammas >= 0).all())


def gcnii_weights(theta: Sequence[float]) -> LinearWeights:
    """The len(θ) layers of a linear GCNII that equal the filter Σ θₗ L̃ˡ (its Theorem 2).

    Write the filter as Σ cₗPˡ. The last layer has γ = c₀, and the one l before it γ = cₗ / cₗ₋₁.
    Where a cₗ is zero, that layer has no initial residual and γ = 1, and the next ratio skips it.

    Args:
        theta: The filter's coefficients, from θ₀.

    Example:
        >>> gcnii_weights([1.0, -0.5]).gammas.tolist()
        [1.0, 0.5]
    """
    values = np.asarray(theta, np.float64)
    if values.ndim != 1 or not len(values) or not np.isfinite(values).all():
        raise InputError("theta must be a vector of one or more finite coefficients.")
    powers = Polynomial(values)(Polynomial([1, -1])).coef
    powers = np.pad(powers, (0, len(values) - len(powers)))
    used, gammas = powers != 0, np.ones(len(powers))
    gammas[used] = powers[used] / np.r_[1, powers[used][:-1]][: used.sum()]
    return LinearWeights(gammas[::-1].copy(), used[::-1].astype(np.float64))


def linear_gcnii(graph: Any, x: Any, weights: LinearWeights, relu: bool = False) -> np.ndarray:
    """The output of the layers that `gcnii_weights` describes.

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        x: A signal, (nodes,) or (nodes, width).
        weights: What `gcnii_weights` returned.
        relu: Whether each layer ends in a ReLU.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> linear_gcnii(path, [1, 0, 0], gcnii_weights([1.0, -1.0])).round(2).tolist()  # Px
        [0.5, 0.41, 0.0]
    """
    if not isinstance(weights, LinearWeights):
        raise InputError("weights must be what gcnii_weights(theta) returns.")
    geometry = Geometry.of(graph)
    x = geometry.signal(x)
    h = np.zeros_like(x)
    for gamma, residual in zip(*weights, strict=True):
        h = gamma * (geometry.operator @ h + residual * x)
        h = np.maximum(h, 0) if relu else h
    return h


def exact_filter(graph: Any, x: Any, response: Response) -> np.ndarray:
    """U g(Λ) Uᵀx, by a dense eigendecomposition of up to 5,000 nodes.

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        x: A signal, (nodes,) or (nodes, width).
        response: g, a function of an array of frequencies from 0 to 2.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> exact_filter(path, [1, 1, 0], lambda frequency: 1 - frequency).round(2).tolist()
        [0.91, 0.74, 0.41]
    """
    geometry = Geometry.of(graph)
    if geometry.num_nodes > MAX_EXACT_NODES:
        raise InputError(
            f"The exact filter takes up to {MAX_EXACT_NODES:,} nodes. Use chebyshev_filter."
        )
    values, vectors = np.linalg.eigh(geometry.operator.toarray())
    return (vectors * response(1 - values)) @ (vectors.T @ geometry.signal(x))


def chebyshev_filter(graph: Any, x: Any, response: Response, order: int) -> np.ndarray:
    """Σ cₖTₖ(L̃ − I)x, with g interpolated on [0, 2].

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        x: A signal, (nodes,) or (nodes, width).
        response: g, a function of an array of frequencies from 0 to 2.
        order: The polynomial's degree, and so the number of hops.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> chebyshev_filter(path, [1, 1, 0], lambda frequency: 1 - frequency, 1).round(2).tolist()
        [0.91, 0.74, 0.41]
    """
    geometry = Geometry.of(graph)
    first, *others = Chebyshev.interpolate(
        response, check_count("order", order, least=0), domain=[0, 2]
    ).coef
    term = geometry.signal(x)
    before, total = -(geometry.operator @ term), first * term  # T₋₁ = T₁
    for coefficient in others:
        before, term = term, -2 * (geometry.operator @ term) - before
        total = total + coefficient * term
    return total
