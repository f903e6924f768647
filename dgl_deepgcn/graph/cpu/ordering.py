"""Walks over a whole pattern, by which its nodes are put in order."""

import numpy as np

from dgl_deepgcn.runtime.numba_tools import kernel


@kernel
def distances(indptr: np.ndarray, src: np.ndarray, targets: np.ndarray, most: int) -> np.ndarray:
    """The hops from each node to the nearest of `targets`, or `most` + 1 if they are more."""
    distance = np.full(len(indptr) - 1, most + 1, np.int32)
    queue, count = np.empty(len(indptr), np.int64), 0
    for node in targets:
        if distance[node]:
            distance[node], queue[count] = 0, node
            count += 1
    for place in range(len(queue)):
        if place == count or distance[queue[place]] == most:
            break
        node = queue[place]
        for edge in range(indptr[node], indptr[node + 1]):
            if distance[src[edge]] > most:
                distance[src[edge]], queue[count] = distance[node] + 1, src[edge]
                count += 1
    return distance


@kernel
def communities(indptr: np.ndarray, src: np.ndarray, largest: int) -> np.ndarray:
    """Four times over, each node joins the community with room that holds most of its sources."""
    nodes = len(indptr) - 1
    community = np.arange(nodes).astype(np.int32)
    size, votes = np.ones(nodes, np.int32), np.zeros(nodes, np.int32)
    for _ in range(4):
        for node in range(nodes):
            own = best = community[node]
            most = 0
            for edge in range(indptr[node], indptr[node + 1]):
                other = community[src[edge]]
                votes[other] += 1
                if votes[other] > most and (size[other] < largest or other == own):
                    best, most = other, votes[other]
            for edge in range(indptr[node], indptr[node + 1]):
                votes[community[src[edge]]] = 0
            size[own] -= 1
            size[best] += 1
            community[node] = best
    return community
