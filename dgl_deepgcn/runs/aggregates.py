"""A node's neighbourhood as columns, for an estimator that knows no graph."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
import torch

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency

_MOST_RELATIONS = 12
_RELATION_WIDTH = 8  # the first columns, which each relation averages


def aggregates(matrix: Adjacency, x: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """(nodes, columns) from the nodes within two hops. A mean of no neighbours is NaN.

    Args:
        matrix: The graph. Each feature of its edges gives two relations: its positive part, and
            its negative part.
        x: (nodes, width), the most telling columns first.
        labels: (nodes, width), NaN where unknown. No row of the result depends on its own.
    """
    matrix = matrix.pruned()
    links = _links(matrix, 1.0)
    degree = _sums(links)
    walk = sp.diags(1 / np.where(degree > 0, degree, 1)) @ links
    found = [degree, _mean(links, np.log1p(degree)[:, None])]
    if x.shape[1]:
        near = _mean(links, x)
        values = torch.from_numpy(np.hstack([x, -x], dtype=np.float32))
        extremes = ops.aggregate(matrix.edges, values, reducer="max").numpy()
        found += [near, x - near, _mean(links, np.nan_to_num(near)), extremes]
    if labels is not None:
        known = np.hstack([np.nan_to_num(labels), ~np.isnan(labels)])
        returning = _sums(walk.multiply(walk.T))[:, None]
        for sums in (links @ known, walk @ (walk @ known) - returning * known):
            found += _label_means(sums)
    for relation in _relations(matrix):
        found += [_sums(relation), _mean(relation, x[:, :_RELATION_WIDTH])]
        if labels is not None:
            found += _label_means(relation @ known)
    return np.column_stack(found).astype(np.float32)


def _links(matrix: Adjacency, factors: np.ndarray | float) -> sp.csr_matrix:
    """Without the diagonal."""
    edges = matrix.edges
    values = matrix.values(torch.float64).numpy() * factors
    parts = values, edges.src.numpy(), edges.indptr.numpy()
    return sp.csr_matrix(parts, (edges.num_dst, edges.num_src), copy=True)


def _relations(matrix: Adjacency) -> Iterator[sp.csr_matrix]:
    if matrix.edge_feat is None:
        return
    for column in matrix.edge_feat.numpy().T[:_MOST_RELATIONS]:
        yield _links(matrix, column.clip(min=0))
        yield _links(matrix, -column.clip(max=0))


def _sums(links: sp.spmatrix) -> np.ndarray:
    return np.asarray(links.sum(1)).ravel()


def _mean(links: sp.csr_matrix, x: np.ndarray) -> np.ndarray:
    return _divided(links @ x, _sums(links)[:, None])


def _label_means(sums: np.ndarray) -> list[np.ndarray]:
    """From the sums of labels beside their counts: the means, and one count."""
    totals, counts = np.hsplit(sums.round(9), 2)  # no trace stays of a label that was subtracted
    return [_divided(totals, counts), counts.max(1)]


def _divided(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.divide(totals, counts, out=np.full(totals.shape, np.nan), where=counts > 0)
