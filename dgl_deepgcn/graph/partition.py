"""Cut a graph into parts of equal size with few edges between them."""

from importlib.util import find_spec

import numpy as np
import scipy.sparse as sp
import torch

from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph.edges import Edges

_MAX_EDGES = 10_000_000  # METIS takes about 100 bytes an edge in each direction
_SMOOTHING_STEPS = 60


def partition(edges: Edges, num_parts: int) -> np.ndarray:
    """Each node's part, by METIS. It ignores directions and weights, and always gives the same.

    Past ten million edges METIS sees a sample: as many of each node's edges as fit, and at least
    three. Without pymetis, as on Windows and on Linux for Arm, recursive bisection stands in.
    """
    nodes = edges.num_dst
    if check_count("The number of parts", num_parts) > nodes:
        raise InputError(f"A graph of {nodes} nodes can have 1 to {nodes} parts, not {num_parts}.")
    if num_parts == 1 or not len(edges):
        return np.arange(nodes) * num_parts // nodes
    if len(edges) > _MAX_EDGES:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            edges = edges.rows(np.arange(nodes), max(3, _MAX_EDGES // nodes))[0]
    entries = np.ones(len(edges), bool), np.asarray(edges.src), np.asarray(edges.indptr)
    links = sp.csr_matrix(entries, shape=(nodes, nodes))
    links = links + links.T
    del edges, entries
    return _metis(links, num_parts) if find_spec("pymetis") else _bisect(links, num_parts)


def _metis(links: sp.csr_matrix, num_parts: int) -> np.ndarray:
    import pymetis

    kind = pymetis.zero_copy_dtype()
    pattern = pymetis.CSRAdjacency(links.indptr.astype(kind), links.indices.astype(kind))
    recursive = links.shape[0] < 50 * num_parts  # only that leaves no small part empty
    options = pymetis.Options(seed=0)
    result = pymetis.part_graph(num_parts, pattern, recursive=recursive, options=options)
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
