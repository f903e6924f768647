"""Kernels that follow short paths: common neighbours and likely links."""

import numpy as np

from dgl_deepgcn.runtime.numba_tools import kernel

_SEARCH_FROM = 16  # a row is searched, not marked, while it is so many times as long as all it met
_SORT_FROM = 16  # entries of the shorter row, on average, from which sorting the pairs pays
_MOST_FRONTIER, _MOST_STEPS = 256, 16_384  # the nodes that one hop starts from, and its edges


@kernel
def is_ascending(indptr: np.ndarray, src: np.ndarray) -> bool:
    """Whether each row rises strictly."""
    for row in range(len(indptr) - 1):
        for place in range(indptr[row] + 1, indptr[row + 1]):
            if src[place - 1] >= src[place]:
                return False
    return True


def common(indptr: np.ndarray, src: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, the entries that both its ascending rows hold, as a CSR pattern."""
    lengths = indptr[pairs + 1] - indptr[pairs]
    longer, shorter = np.where(lengths[:, :1] >= lengths[:, 1:], pairs, pairs[:, ::-1]).T.copy()
    room = np.minimum(*lengths.T).sum()
    order = np.argsort(longer) if room >= _SORT_FROM * len(pairs) else np.arange(len(pairs))
    # NumPy allocates these, since it asks for huge pages.
    met = np.empty(room + 1, np.int32)
    firsts, starts = np.empty(len(pairs), np.int64), np.zeros(len(pairs) + 1, np.int64)
    _intersect(indptr, src, longer, shorter, order, met, firsts, starts[1:])
    found = np.empty(np.cumsum(starts, out=starts)[-1], np.int32)
    _copy_runs(met, firsts, starts, found)
    return starts, found


@kernel
def _intersect(
    indptr: np.ndarray, src: np.ndarray, longer: np.ndarray, shorter: np.ndarray,
    order: np.ndarray, met: np.ndarray, firsts: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """Write each pair's run of `met`. In `order`, a long row is marked once for all its pairs."""
    is_marked, marked, end = np.zeros(len(indptr) - 1, np.uint8), src[:0], 0
    owner, searched = -1, 0
    for number in order:
        short = src[indptr[shorter[number]] : indptr[shorter[number] + 1]]
        long = src[indptr[longer[number]] : indptr[longer[number] + 1]]
        if longer[number] != owner:
            for node in marked:
                is_marked[np.uint32(node)] = 0
            owner, marked, searched = longer[number], src[:0], 0
        searched += len(short)
        if not len(marked) and len(long) <= _SEARCH_FROM * searched:
            marked = long
            for node in marked:
                is_marked[np.uint32(node)] = 1
        firsts[number] = end
        if len(marked):
            for node in short:  # without a branch, which could not be predicted
                met[np.uint64(end)] = node
                end += is_marked[np.uint32(node)]
        else:
            for node in short:
                met[end] = node
                end += long[min(int(np.searchsorted(long, node)), len(long) - 1)] == node
        counts[number] = end - firsts[number]


@kernel
def _copy_runs(values: np.ndarray, firsts: np.ndarray, starts: np.ndarray, out: np.ndarray) -> None:
    for number, first in enumerate(firsts):
        run, target = values[first:], out[starts[number] : starts[number + 1]]
        for place in range(len(target)):
            target[place] = run[place]


@kernel
def shortlists(
    indptr: np.ndarray,
    src: np.ndarray,
    sources: np.ndarray,
    hops: int,
    popular: np.ndarray,
    totals: np.ndarray,
    found: np.ndarray,
) -> None:
    """Fill each source's row of `found` with nodes that it is not linked to; −1 where none is left.

    First come those that `hops` steps of a random walk most likely reach, and then the `popular`.
    `totals` is scratch space, with a 0 for each node.
    """
    size = found.shape[1]
    reached = np.empty(_MOST_STEPS + _MOST_FRONTIER + size, np.int64)
    for row, source in enumerate(sources):
        own = src[indptr[source] : indptr[source + 1]]
        frontier, weights = np.full(1, source, np.int64), np.ones(1, np.float32)
        for hop in range(1, hops + 1):
            is_last = hop == hops
            totals[source] = -np.inf
            if is_last:
                for node in own:
                    totals[node] = -np.inf
            count = _spread(indptr, src, frontier, weights, source, totals, reached)
            for node in popular:
                if not is_last or count >= size:
                    break
                if totals[node] == 0:
                    reached[count] = node
                    count += 1
            frontier = reached[:count].copy()
            weights = totals[frontier]
            totals[frontier] = 0
            if count > (most := size if is_last else _MOST_FRONTIER):
                best = np.argpartition(-weights, most)[:most]
                frontier, weights = frontier[best], weights[best]
        totals[source] = 0
        for node in own:
            totals[node] = 0
        found[row, : len(frontier)] = frontier
        found[row, len(frontier) :] = -1


@kernel
def _spread(
    indptr: np.ndarray,
    src: np.ndarray,
    frontier: np.ndarray,
    weights: np.ndarray,
    turn: int,
    totals: np.ndarray,
    reached: np.ndarray,
) -> int:
    """Share each weight among its node's neighbours, and list those that were at 0 in `reached`.

    Of a hub's neighbours only every k-th is visited, beginning at one that depends on `turn`.
    """
    count, each = 0, _MOST_STEPS // max(len(frontier), 1)
    for number, node in enumerate(frontier):
        low, high = indptr[node], indptr[node + 1]
        if high > low:
            stride, share = -(-(high - low) // each), weights[number] / (high - low)
            for place in range(low + turn % stride, high, stride):
                other = src[place]
                if totals[other] == 0:
                    reached[count] = other
                    count += 1
                totals[other] += share
    return count
