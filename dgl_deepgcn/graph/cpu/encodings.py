"""Kernels for structural encodings, which tell a node what messages cannot: its rings."""

import numpy as np

from dgl_deepgcn.runtime.numba_tools import helper, kernel

_WALKERS = 64  # that start together


@kernel
def return_probabilities(
    indptr: np.ndarray, src: np.ndarray, starts: np.ndarray, steps: int
) -> np.ndarray:
    """(nodes, steps), for graphs that begin at the nodes `starts`. Walks go against the edges."""
    found = np.zeros((len(indptr) - 1, steps), np.float32)
    for graph in range(len(starts) - 1):
        first, size = starts[graph], starts[graph + 1] - starts[graph]
        for begin in range(0, size, _WALKERS):
            width = min(_WALKERS, size - begin)
            # reach[i, k] is the chance that a walk from node i now stands at node begin + k.
            reach, after = np.zeros((size, width), np.float32), np.empty((size, width), np.float32)
            for k in range(width):
                reach[begin + k, k] = 1
            for step in range(steps):
                after[:] = 0
                for node in range(size):
                    low, high = indptr[first + node], indptr[first + node + 1]
                    share = np.float32(1 / max(high - low, 1))
                    for place in range(low, high):
                        other = src[place] - first
                        for k in range(width):
                            after[node, k] += share * reach[other, k]
                reach, after = after, reach
                for k in range(width):
                    found[first + begin + k, step] = reach[begin + k, k]
    return found


@kernel
def count_rings(indptr: np.ndarray, src: np.ndarray, most_steps: int, counts: np.ndarray) -> int:
    """Add each node's chordless cycles of 3, 4, … nodes to its row of `counts`.

    The graph must be undirected and simple. A ring is found from its node of the highest degree,
    so that no search passes through a hub.

    Returns:
        −1, or the node whose search was given up after following `most_steps` edges.
    """
    size, longest = len(counts), counts.shape[1] + 2
    rank = np.diff(indptr) * size + np.arange(size)
    path, places = np.empty(longest, np.int64), np.empty(longest, np.int64)
    closes = np.zeros(size, np.int32)  # 1 beside the path's first node
    touches = np.zeros(size, np.int32)  # of its other nodes, how many are this one or beside it
    for first in range(size):
        steps = _mark(indptr, src, first, closes, 1)
        depth, path[0], places[0] = 0, first, indptr[first]
        while depth >= 0:
            if steps > most_steps:
                return first
            last = path[depth]
            if places[depth] == indptr[last + 1]:
                _mark(indptr, src, last, touches if depth else closes, -1)
                depth -= 1
                continue
            node = src[places[depth]]
            places[depth] += 1
            if rank[node] >= rank[first] or touches[node] > 1:
                continue
            if depth and closes[node]:
                if path[1] < node:  # else it is the same ring, the other way round
                    for member in path[: depth + 1]:
                        counts[member, depth - 1] += 1
                    counts[node, depth - 1] += 1
            elif depth + 2 < longest:
                depth += 1
                path[depth], places[depth] = node, indptr[node]
                steps += _mark(indptr, src, node, touches, 1)
    return -1


@helper
def _mark(indptr: np.ndarray, src: np.ndarray, node: int, marks: np.ndarray, change: int) -> int:
    """Change the marks of a node and of its neighbours, and give their number."""
    marks[node] += change
    for other in src[indptr[node] : indptr[node + 1]]:
        marks[other] += change
    return indptr[node + 1] - indptr[node]
