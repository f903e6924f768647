"""Cut a graph into parts of equal size with few edges between them."""

from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse as sp

from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph.cpu.clustering import join_neighbors
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.edges import Edges
from dgl_deepgcn.runtime.progress import progress

_MAX_EDGES = 10_000_000  # METIS takes about 100 bytes an edge in each direction
_MAX_CLUSTERS, _CLUSTERS_A_PART = 1_000_000, 32
_GROWING_PASSES, _REFINING_PASSES = 4, 3
_IMBALANCE = 1.03  # as METIS allows
_NODES_A_CALL = 2**18
_SMOOTHING_STEPS = 60


def partition(edges: Edges, num_parts: int) -> np.ndarray:
    """Each node's part, by METIS. It ignores directions and weights, and always gives the same.

    Past ten million edges METIS cuts a graph of small clusters, and the edges are only read in
    their order, so they may be mapped from disk. Without pymetis, as on Windows and on Linux for
    Arm, recursive bisection stands in.
    """
    nodes = edges.num_dst
    if check_count("The number of parts", num_parts) > nodes:
        raise InputError(f"A graph of {nodes} nodes can have 1 to {nodes} parts, not {num_parts}.")
    if num_parts == 1 or not len(edges):
        return np.arange(nodes) * num_parts // nodes
    indptr, src = as_array(edges.indptr), as_array(edges.src)
    if len(edges) > _MAX_EDGES:
        return _by_clusters(indptr, src, num_parts)
    links = sp.csr_matrix((np.ones(len(edges), bool), src, indptr), shape=(nodes, nodes))
    links = links + links.T
    return _metis(links, num_parts) if find_spec("pymetis") else _bisect(links, num_parts)


def _by_clusters(indptr: np.ndarray, src: np.ndarray, num_parts: int) -> np.ndarray:
    """Grow clusters by label propagation, cut the graph of those, and let single nodes move."""
    nodes = len(indptr) - 1
    even = -(-nodes // num_parts)
    with progress("partitioning", (_GROWING_PASSES + _REFINING_PASSES + 1) * nodes) as bar:

        def propagate(labels: np.ndarray, sizes: np.ndarray, largest: int, passes: int) -> None:
            for _ in range(passes):
                for first in range(0, nodes, _NODES_A_CALL):
                    last = min(first + _NODES_A_CALL, nodes)
                    join_neighbors(indptr, src, first, last, labels, sizes, largest)
                    bar.update(last - first)

        clusters, sizes = np.arange(nodes, dtype=np.int32), np.ones(nodes, np.int32)
        propagate(clusters, sizes, max(1, even // _CLUSTERS_A_PART), _GROWING_PASSES)
        # The nodes of the smallest clusters get no part yet, and join their neighbours' later.
        count = min(max(_MAX_CLUSTERS, num_parts), int(np.count_nonzero(sizes)))
        chosen = np.argsort(-sizes, kind="stable")[:count]
        numbers = np.full(nodes, -1, np.int32)
        numbers[chosen] = np.arange(count)
        clusters = numbers[clusters]
        links = _links_between(indptr, src, clusters, count)
        parts = np.append(_cut_clusters(links, sizes[chosen], num_parts), -1).astype(np.int32)
        parts = parts[clusters]
        bar.update(nodes)
        sizes = np.bincount(parts + 1, minlength=num_parts + 1)[1:].astype(np.int32)
        propagate(parts, sizes, int(_IMBALANCE * even), _REFINING_PASSES)
    left = np.flatnonzero(parts < 0)
    room = np.maximum(even - sizes, 0).cumsum()
    parts[left] = room.searchsorted(np.arange(len(left)) * room[-1] // max(1, len(left)), "right")
    return parts.astype(np.int64)


def _links_between(
    indptr: np.ndarray, src: np.ndarray, clusters: np.ndarray, count: int
) -> sp.csr_matrix:
    """How many edges of an even sample join each two clusters."""
    step = -(-len(src) // _MAX_EDGES)
    taken = np.diff(-(-indptr // step))  # of each row
    ends = np.repeat(clusters, taken), clusters[src[::step]]
    crosses = (ends[0] != ends[1]) & (ends[0] >= 0) & (ends[1] >= 0)
    rows, columns = (end[crosses] for end in ends)
    links = sp.csr_matrix((np.ones(len(rows), np.int32), (rows, columns)), shape=(count, count))
    return links + links.T


def _cut_clusters(links: sp.csr_matrix, sizes: np.ndarray, num_parts: int) -> np.ndarray:
    if find_spec("pymetis") and links.nnz:
        return _metis(links, num_parts, sizes)
    order = np.argsort(_bisect(links, num_parts), kind="stable")
    before = sizes[order].cumsum(dtype=np.int64) - sizes[order]
    parts = np.empty(len(sizes), np.int64)
    parts[order] = before * num_parts // sizes.sum()
    return parts


def _metis(links: sp.csr_matrix, num_parts: int, sizes: np.ndarray | None = None) -> np.ndarray:
    """With the nodes' `sizes`, the values of `links` are weights."""
    import pymetis

    kind = pymetis.zero_copy_dtype()
    pattern = pymetis.CSRAdjacency(links.indptr.astype(kind), links.indices.astype(kind))
    weights: dict[str, Any] = {}
    if sizes is not None:
        weights = {"vweights": sizes.astype(kind), "eweights": links.data.astype(kind)}
    recursive = links.shape[0] < 50 * num_parts  # only that leaves no small part empty
    options = pymetis.Options(seed=0)
    result = pymetis.part_graph(num_parts, pattern, recursive=recursive, options=options, **weights)
    return np.asarray(result.vertex_part, np.int64)


def _bisect(links: sp.csr_matrix, num_parts: int) -> np.ndarray:
    """Halve the graph along a signal that neighbours share, then each half, and so on."""
    nodes = links.shape[0]
    parts = np.zeros(nodes, np.int64)
    if num_parts == 1:
        return parts
    walk = (links + sp.identity(nodes, format="csr")).astype(np.float32)
    degree = np.asarray(walk.sum(1)).ravel()
    signal = np.random.default_rng(0).standard_normal(nodes, np.float32)
    first_parts = num_parts // 2
    cut = nodes * first_parts // num_parts
    for step in range(_SMOOTHING_STEPS):
        signal = walk @ signal / degree
        signal -= np.partition(signal, cut)[cut]
        # Bounding the signal keeps a few loosely tied nodes from taking it over.
        scale = np.median(np.abs(signal)) or 1
        signal = np.tanh(signal / scale * (step + 1) / _SMOOTHING_STEPS)
    first, second = map(np.sort, np.split(np.argsort(signal, kind="stable"), [cut]))
    parts[first] = _bisect(links[first][:, first], first_parts)
    parts[second] = first_parts + _bisect(links[second][:, second], num_parts - first_parts)
    return parts


def members_of(parts: np.ndarray, num_parts: int) -> list[np.ndarray]:
    """The nodes of each part, ascending. A negative part means none."""
    order = np.argsort(parts, kind="stable")
    return np.split(order, np.searchsorted(parts[order], np.arange(num_parts)))[1:]
