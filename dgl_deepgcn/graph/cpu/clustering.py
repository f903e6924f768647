"""Label propagation with a limit on each label's nodes, in one sweep over the edges."""

import numpy as np

from dgl_deepgcn.runtime.numba_tools import hashed, kernel, row_key

_VOTERS = 32  # of a node's neighbours
_BLOCK = 64  # nodes whose neighbours' labels are fetched together, so that cache misses overlap


@kernel
def join_neighbors(
    indptr: np.ndarray,
    src: np.ndarray,
    first: int,
    last: int,
    labels: np.ndarray,
    sizes: np.ndarray,
    largest: int,
) -> None:
    """Each node from `first` to `last` takes its neighbours' commonest label that has room.

    A negative label means none. `sizes` counts each label's nodes.
    """
    votes, ends = np.empty(_BLOCK * _VOTERS, np.int32), np.zeros(_BLOCK + 1, np.int64)
    for block in range(first, last, _BLOCK):
        nodes, count = min(_BLOCK, last - block), 0
        for row in range(nodes):
            start, degree = indptr[block + row], indptr[block + row + 1] - indptr[block + row]
            voters = min(degree, _VOTERS)
            for voter in range(voters):
                votes[count + voter] = src[
                    start + (voter if voters == degree else voter * degree // _VOTERS)
                ]
            count += voters
            ends[row + 1] = count
        for place in range(count):
            votes[place] = labels[votes[place]]
        for row in range(nodes):
            node, own_votes = block + row, votes[ends[row] : ends[row + 1]]
            own = best = labels[node]
            most = 0
            if own >= 0:
                for label in own_votes:
                    most += label == own
            if 2 * most >= len(own_votes):
                continue
            # Ties go to the first, so the voters start at a random one.
            place = hashed(row_key(0, node), 0) % len(own_votes)
            for _ in range(len(own_votes)):
                place = place + 1 if place + 1 < len(own_votes) else 0
                label, agreeing = own_votes[place], 0
                if label < 0 or label in (best, own):
                    continue
                for other in own_votes:
                    agreeing += other == label
                if agreeing > most and sizes[label] < largest:
                    best, most = label, agreeing
            if best != own:
                labels[node] = best
                sizes[best] += 1
                if own >= 0:
                    sizes[own] -= 1
