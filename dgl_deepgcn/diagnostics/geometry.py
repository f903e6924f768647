"""A graph's symmetric operator P, and the subspace that its powers tend to, in sparse float64."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from dgl_deepgcn.config import Normalization, SelfLoops
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency, adjacency_of
from dgl_deepgcn.graph.convert import to_scipy
from dgl_deepgcn.graph.normalization import is_symmetric, loop_weights

_DENSE_SOLVER = 300  # nodes
_COLUMNS = 32  # at a time, which bounds the float64 copies


def as_array(x: Any) -> np.ndarray:
    """A tensor or an array as a float64 array."""
    return (
        x.detach().to_dense().cpu().double().numpy()
        if isinstance(x, Tensor)
        else np.asarray(x, np.float64)
    )


class Geometry:
    """P = D̃^-½ Ã D̃^-½, and the limit subspace M, which √degree on each connected component spans.

    A directed graph is symmetrised by the larger weight of each pair. Signals `x` have the shape
    (nodes,) or (nodes, width).

    Args:
        graph: A DGL graph.
        edge_weight: (edges,).
        normalization: A model's. If it averages, the constant signal is the smooth one.
        self_loops: A model's.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> geometry = Geometry(path)
        >>> geometry.num_components, round(geometry.gap, 3)
        (1, 0.5)
    """

    def __init__(
        self,
        graph: Any,
        edge_weight: Tensor | None = None,
        normalization: Normalization = "renormalized",
        self_loops: SelfLoops = "one",
    ) -> None:
        raw = graph if isinstance(graph, Adjacency) else adjacency_of(graph, edge_weight)
        if raw.is_block or not raw.num_dst:
            raise InputError(
                "These measures need a whole graph with at least one node, not a block."
            )
        directed = to_scipy(raw, with_diagonal=False)
        self.links = directed.maximum(directed.T).tocsr()
        self.links.eliminate_zeros()
        self.symmetrized = bool((self.links != directed).nnz)
        self.num_nodes, self.degrees = raw.num_dst, np.diff(self.links.indptr)  # neighbours
        sums = np.asarray(self.links.sum(1)).ravel()
        loops = as_array(loop_weights(raw.degrees(outgoing=False), normalization, self_loops))
        loops = np.where(sums + loops > 0, loops, 1)
        root = np.sqrt(sums + loops)
        self.operator = (
            sp.diags(1 / root) @ (self.links + sp.diags(loops)) @ sp.diags(1 / root)
        ).tocsr()
        self.num_components, self.component = connected_components(self.links, directed=False)
        lengths = np.sqrt(np.bincount(self.component, root**2))
        self._basis = sp.csr_matrix(
            (root / lengths[self.component], self.component, np.arange(len(root) + 1))
        )
        self._scale = None if is_symmetric(normalization) else root[:, None]

    @staticmethod
    def of(graph: Any) -> "Geometry":
        """The geometry of a graph. A `Geometry` stands for itself."""
        return graph if isinstance(graph, Geometry) else Geometry(graph)

    def signal(self, x: Any) -> np.ndarray:
        """`x` as a float64 array, if it has a row for each node."""
        array = as_array(x)
        if array.ndim not in (1, 2) or len(array) != self.num_nodes:
            raise InputError(
                f"A signal needs a row for each of the {self.num_nodes} nodes, "
                f"not the shape {array.shape}."
            )
        return array

    def limit(self, x: Any) -> np.ndarray:
        """π, the projection on M. On a connected graph it is ⟨D̃^½1, x⟩ / (2m + n) · D̃^½1."""
        return self._basis @ (self._basis.T @ self.signal(x))

    def smoothness(self, x: Any) -> dict[str, float]:
        """How near the signal X is to the limit subspace.

        distance = d_M(X) = ‖X − π‖
        relative_distance = d_M(X) / ‖X‖
        energy = tr(Xᵀ(I − P)X) / ‖X‖²
        """
        x = (
            x.detach().to_dense()
            if isinstance(x, Tensor)
            else torch.tensor(np.asarray(x, np.float64))
        )
        total = rest = energy = 0.0
        for columns in (x[:, None] if x.dim() == 1 else x).split(_COLUMNS, 1):
            block = self.signal(columns.contiguous()) * (1 if self._scale is None else self._scale)
            # I − P is zero on M, and taking M out first spares a subtraction of near equals.
            residue = block - self.limit(block)
            total, rest = total + np.vdot(block, block), rest + np.vdot(residue, residue)
            energy += np.vdot(residue, residue - self.operator @ residue)
        return {
            "energy": max(float(energy / (total or 1)), 0.0),
            "distance": float(np.sqrt(rest)),
            "relative_distance": float(np.sqrt(rest / (total or 1))),
        }

    @cached_property
    def slowest_mode(self) -> tuple[float, np.ndarray]:
        """The spectral gap and its eigenvector."""
        if self.num_components == self.num_nodes:
            return 1.0, np.zeros(self.num_nodes)
        value, vector = self._outside_limit("LA")
        return 1 - value, vector

    @property
    def gap(self) -> float:
        """The least eigenvalue of I − P above 0. Without edges it is 1."""
        return self.slowest_mode[0]

    @cached_property
    def contraction(self) -> float:
        """λ: the largest magnitude among P's eigenvalues below 1."""
        return 0.0 if self.num_components == self.num_nodes else abs(self._outside_limit("LM")[0])

    def _outside_limit(self, which: Literal["LA", "LM"]) -> tuple[float, np.ndarray]:
        """P's largest eigenpair outside M, by value or by magnitude."""

        def apply(x: np.ndarray) -> np.ndarray:
            return self.operator @ x - (2 if which == "LA" else 1) * self.limit(x)

        nodes = self.num_nodes
        if nodes <= _DENSE_SOLVER:
            values, vectors = np.linalg.eigh(apply(np.eye(nodes)))
        else:
            start = np.random.default_rng(0).normal(size=nodes)
            operator = LinearOperator((nodes, nodes), apply, dtype=np.float64)
            values, vectors = eigsh(operator, 1, which=which, v0=start, ncv=60, tol=1e-11)
        best = (values if which == "LA" else abs(values)).argmax()
        return float(values[best]), vectors[:, best]
