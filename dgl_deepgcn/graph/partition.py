"""Cut a graph into parts of equal size with few edges between them."""

import numpy as np
import pymetis
import scipy.sparse as sp
import torch

from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph.edges import Edges

_MAX_EDGES = 10_000_000  # METIS takes about 100 bytes an edge in each direction


def partition(edges: Edges, num_parts: int) -> np.ndarray:
    """Each node's part, by METIS. It ignores directions and weights, and gives the same parts every time.

    Past ten million edges, METIS sees a sample: as many of each node's edges as fit, and at least three.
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
    links = sp.csr_matrix((np.ones(len(edges), bool), np.asarray(edges.src), np.asarray(edges.indptr)), shape=(nodes, nodes))
    links = links + links.T
    pattern = pymetis.CSRAdjacency(*(part.astype(pymetis.zero_copy_dtype()) for part in (links.indptr, links.indices)))
    del edges, links
    # With few nodes a part, only recursive bisection leaves none empty.
    result = pymetis.part_graph(num_parts, pattern, recursive=nodes < 50 * num_parts, options=pymetis.Options(seed=0))
    return np.asarray(result.vertex_part, np.int64)


def members_of(parts: np.ndarray, num_parts: int) -> list[np.ndarray]:
    """The nodes of each part, ascending. A negative part means none."""
    order = np.argsort(parts, kind="stable")
    return np.split(order, np.searchsorted(parts[order], np.arange(num_parts)))[1:]
