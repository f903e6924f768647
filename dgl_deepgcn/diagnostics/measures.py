"""Measures of one matrix of features, and of a graph's reach."""

from typing import Any

import numpy as np
import pandas as pd
import torch

from dgl_deepgcn.diagnostics.geometry import Geometry, as_array
from dgl_deepgcn.errors import check_count
from dgl_deepgcn.graph.cpu.ordering import distances

_ROWS = 16_384  # at a time, which bounds the float64 copies
_LAST_BUCKET = 5  # degrees of 2⁵ and more


def effective_rank(x: Any) -> float:
    """exp of the entropy of the singular values' shares (Roy and Vetterli, 2007).

    Args:
        x: (nodes, width). Its rank is 1 if all rows point one way, and 0 if all are zero.

    Example:
        >>> round(effective_rank(torch.eye(4)), 6)
        4.0
    """
    x = torch.as_tensor(x).detach().to_dense().reshape(len(x), -1)
    tall = x if len(x) >= x.shape[1] else x.T
    gram = sum(rows.T @ rows for rows in (part.cpu().double() for part in tall.split(_ROWS)))
    if not gram.isfinite().all():  # type: ignore[union-attr]
        return float("nan")
    squares = torch.linalg.eigvalsh(gram)
    values = squares[squares > 1e-14 * squares.max()].sqrt()
    return float(torch.special.entr(values / values.sum()).sum().exp()) if len(values) else 0.0


def accuracy_by_degree(graph: Any, nodes: Any, correct: Any) -> pd.DataFrame:
    """The accuracy of some nodes by their number of neighbours, in powers of two.

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        nodes: Node ids.
        correct: For each of them, 1 if it is predicted right and else 0.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> accuracy_by_degree(path, [0, 1, 2], [1, 1, 0]).values.tolist()
        [['1', 2, 0.5], ['2–3', 1, 1.0]]
    """
    degrees = Geometry.of(graph).degrees[as_array(nodes).astype(np.int64)]
    bucket = np.minimum(np.frexp(degrees)[1], _LAST_BUCKET + 1)
    names = [
        "0",
        "1",
        *(f"{2**k}–{2 ** (k + 1) - 1}" for k in range(1, _LAST_BUCKET)),
        f"{2**_LAST_BUCKET}+",
    ]
    groups = pd.Series(as_array(correct)).groupby(bucket).agg(nodes="size", accuracy="mean")
    return groups.rename(index=dict(enumerate(names))).rename_axis("degree").reset_index()


def share_within(graph: Any, hops: int, samples: int = 200) -> pd.DataFrame:
    """The mean share of the graph that lies within 0, 1, 2, ... hops of a node.

    Args:
        graph: A DGL graph or, for edge weights, its `Geometry`.
        hops: The most.
        samples: The most nodes to average over.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1], [1, 2]))
        >>> share_within(path, 2)["share"].round(2).tolist()
        [0.33, 0.78, 1.0]
    """
    geometry, counts = Geometry.of(graph), np.zeros(check_count("hops", hops, least=0) + 2)
    indptr, columns = (
        geometry.links.indptr.astype(np.int64),
        geometry.links.indices.astype(np.int32),
    )
    starts = np.random.default_rng(0).permutation(geometry.num_nodes)[:samples]
    for start in starts:
        counts += np.bincount(
            distances(indptr, columns, np.array([start]), hops), minlength=hops + 2
        )
    return pd.DataFrame(
        {"hops": range(hops + 1), "share": counts[:-1].cumsum() / len(starts) / geometry.num_nodes}
    )
