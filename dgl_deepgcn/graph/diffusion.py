"""Graph diffusion (GDC, Gasteiger et al., 2019), with memory linear in the nodes and the edges."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal

import numpy as np
import scipy.sparse as sp
import torch
from scipy.special import gammainc
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.graph.convert import adjacency_of, to_scipy
from dgl_deepgcn.graph.normalization import normalize
from dgl_deepgcn.third_party import dgl

_TOP_K = 64
_ROWS = 256  # diffused together
_MAX_TERMS = 10_000


def diffuse(
    graph: dgl.DGLGraph,
    kernel: Literal["ppr", "heat"] = "ppr",
    *,
    alpha: float = 0.15,
    time: float = 5.0,
    top_k: int | None = None,
    threshold: float | None = None,
    tolerance: float = 1e-5,
    edge_weight: Tensor | None = None,
) -> tuple[dgl.DGLGraph, Tensor]:
    """The graph of the largest entries of S = Σₖ θₖ Pᵏ, for the renormalised operator P.

        ppr     θₖ = α(1 − α)ᵏ
        heat    θₖ = e⁻ᵗ tᵏ / k!

    Args:
        graph: Its node features and batch sizes carry over.
        kernel: "ppr", with `alpha`, or "heat", with `time`.
        top_k: Each node keeps this many of its strongest incoming edges; by default 64.
        threshold: Or it keeps those of at least this weight.
        tolerance: S is never dense: after each hop, what could add less than this is forgotten.
            Each entry is a lower bound, which tends to the exact value as `tolerance` falls.
        edge_weight: The graph's weights, (edges,).

    Returns:
        The new graph and its weights. Give both to a model, which renormalises.

    Example:
        >>> import dgl
        >>> path = dgl.graph(([0, 1, 1, 2], [1, 0, 2, 1]))
        >>> diffuse(path, "ppr", top_k=2)[0].in_degrees().tolist()
        [2, 2, 2]
    """
    check_choice("diffusion kernel", kernel, ("ppr", "heat"))
    if top_k is not None and threshold is not None:
        raise InputError(
            "Diffusion keeps the top_k edges or those above a threshold. Give only one."
        )
    for name, value in {"time": time, "tolerance": tolerance, "threshold": threshold}.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"The diffusion's {name} must be above 0, not {value!r}.")
    if threshold is not None and threshold >= 1:
        raise InputError(
            f"A diffusion's weights are below 1, so the threshold {threshold:g} would keep no edge."
        )
    if not 0 < alpha <= 1:
        raise InputError(f"The diffusion's alpha must be above 0 and at most 1, not {alpha!r}.")
    top_k = check_count("top_k", _TOP_K if top_k is None else top_k)
    tolerance = min(tolerance, (threshold or 1) / 10)
    hops = np.arange(_MAX_TERMS)
    # For each k, the sum of θₖ, θₖ₊₁, …
    tails = (1 - alpha) ** hops if kernel == "ppr" else np.append(1, gammainc(hops[1:], time))
    if tails[-1] > tolerance:
        raise InputError(
            f"This diffusion needs over {_MAX_TERMS:,} hops. Raise alpha, or lower the time."
        )
    tails = tails[: np.argmax(tails <= tolerance) + 1]

    operator = to_scipy(normalize(adjacency_of(graph, edge_weight)))
    parts = [
        _strongest(rows, top_k) if threshold is None else _at_least(rows, threshold)
        for rows in _diffused_rows(operator.tocsr(), tails, tolerance)
    ]
    kept = sp.vstack(parts or [operator]).tocsr()
    ends = torch.from_numpy(kept.indices), torch.from_numpy(kept.tocoo().row)
    result = dgl.graph(ends, num_nodes=graph.num_nodes(), idtype=graph.idtype, device=graph.device)
    result.ndata.update(graph.ndata)
    if graph.batch_size > 1:
        last_edges = kept.indptr[graph.batch_num_nodes().cumsum(0).cpu().numpy()]
        result.set_batch_num_nodes(graph.batch_num_nodes())
        counts = torch.tensor(np.diff(last_edges, prepend=0))
        result.set_batch_num_edges(counts.to(graph.device, graph.idtype))
    dtype = torch.float32 if edge_weight is None else edge_weight.dtype
    return result, torch.from_numpy(kept.data).to(graph.device, dtype)


def _diffused_rows(
    operator: sp.csr_matrix, tails: np.ndarray, tolerance: float
) -> Iterator[sp.csr_matrix]:
    identity = sp.identity(operator.shape[0], format="csr")
    for first in tqdm(range(0, operator.shape[0], _ROWS), desc="diffusion", delay=2, leave=False):
        walk = identity[first : first + _ROWS]
        total = walk * 0
        for tail, next_tail in pairwise(tails):
            total += (tail - next_tail) * walk
            walk = _at_least(walk, tolerance / max(next_tail, tolerance)) @ operator
            if not walk.nnz:
                break
        yield total


def _at_least(rows: sp.csr_matrix, threshold: float) -> sp.csr_matrix:
    rows.data[rows.data < threshold] = 0
    rows.eliminate_zeros()
    return rows


def _strongest(rows: sp.csr_matrix, top_k: int) -> sp.csr_matrix:
    for start, stop in pairwise(rows.indptr):
        if stop - start > top_k:
            row = rows.data[start:stop]
            row[np.argpartition(row, -top_k)[:-top_k]] = 0
    rows.eliminate_zeros()
    return rows
