"""One relation's part of a block, on the host. The loops are serial, and so safe in workers.

`excluded` holds ascending positions of edges that are treated as missing. An edge's rank is its
place among the remaining edges of its row.
"""

import numpy as np

from dgl_deepgcn.graph.cpu.kernels import renumber
from dgl_deepgcn.graph.pattern import UNNUMBERED
from dgl_deepgcn.runtime.numba_tools import hashed, helper, kernel, row_key

_Arrays = tuple[np.ndarray, ...]
_COLUMNS = 4  # of a `degree_table`
_INCOMING, _OUTGOING, _LOOP_WEIGHT, LOOP_COUNT = range(_COLUMNS)


@kernel(nogil=False)  # threads share `numbers`
def sample(
    edges: _Arrays,
    has_loops: bool,
    excluded: np.ndarray,
    chances: np.ndarray,
    dst_ids: np.ndarray,
    src_ids: np.ndarray,
    numbers: np.ndarray,
    fanout: int,
    replace: bool,
    seed: int,
) -> _Arrays:
    """The fields of a `Sample`. `edges` holds an `indptr`, sources and edge ids."""
    indptr, sources, ids = edges
    rows, positions, scales = draw(indptr, dst_ids, fanout, replace, chances, excluded, seed)
    drawn = sources[positions]
    src, src_ids = renumber(drawn, src_ids, False, numbers)
    if has_loops:  # those of a repeated seed must not start from its first row
        for place, row in enumerate(rows):
            if drawn[place] == dst_ids[row]:
                src[place] = row
    edge_ids = ids[positions].astype(np.int64)
    return src_ids, src.astype(np.int64), rows.astype(np.int64), edge_ids, scales


@kernel
def draw(
    indptr: np.ndarray,
    ids: np.ndarray,
    fanout: int,
    replace: bool,
    chances: np.ndarray,
    excluded: np.ndarray,
    seed: int,
) -> _Arrays:
    """The rows and positions of `fanout` edges into each of `ids`, or of all for −1.

    `chances` are positive, or empty for a uniform draw. With them, each edge also gets the factor
    that makes a sum over the sample unbiased.
    """
    spans = np.empty((len(ids), 4), np.int64)  # a row's start and degree, and its part of excluded
    total = longest = 0
    for row, node in enumerate(ids):
        first, last = indptr[node], indptr[node + 1]
        low = high = _count_below(excluded, len(excluded), first)
        while high < len(excluded) and excluded[high] < last:
            high += 1
        degree = last - first - (high - low)
        spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3] = first, degree, low, high
        total, longest = total + _sample_size(degree, fanout, replace), max(longest, degree)

    rows, positions = np.empty(total, np.int32), np.empty(total, np.int32)
    scales = np.ones(total if len(chances) else 0)
    taken, own, sums = np.zeros(longest, np.bool_), np.empty(longest), np.empty(longest)
    stop = 0
    for row, node in enumerate(ids):
        first, degree, low, high = spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3]
        start, stop, key = stop, stop + _sample_size(degree, fanout, replace), row_key(seed, node)
        if fanout < 0 or (stop - start == degree and not replace):
            for rank in range(degree):
                positions[start + rank] = rank
        elif not len(chances):
            _uniformly(key, degree, replace, taken, positions, start, stop)
        elif stop > start:
            for rank in range(degree):
                own[rank] = chances[_position(first + rank, excluded, low, high)]
            parts = key, own[:degree], sums, positions[start:stop], scales[start:stop]
            if replace:
                _independently(*parts)
            else:
                _in_turn(*parts)
        for place in range(start, stop):
            position = _position(first + positions[place], excluded, low, high)
            rows[place], positions[place] = row, position
    return rows, positions, scales


@kernel(nogil=False)
def locate(edges: _Arrays, has_loops: bool, positions: np.ndarray, numbers: np.ndarray) -> _Arrays:
    """Which degrees count the edges at `positions`, where −1 stands for none.

    Gives the ascending positions, their nodes, and two cells for each in those nodes' flat
    `degree_table`: first all that count them as incoming, then all that count them as outgoing.
    A self-loop's are its weight and its count instead.
    """
    indptr, sources, _ = edges
    positions = np.unique(positions[positions >= 0]).astype(np.int64)
    count, src = len(positions), sources[positions]
    dst = np.empty(count, np.int32)
    for place, position in enumerate(positions):
        dst[place] = _count_below(indptr, len(indptr), position + 1) - 1
    rows, nodes = renumber(np.concatenate((dst, src)), positions[:0], False, numbers)
    cells = rows.astype(np.int64) * _COLUMNS
    for place in range(count):
        is_loop = has_loops and src[place] == dst[place]
        cells[place] += _LOOP_WEIGHT if is_loop else _INCOMING
        cells[count + place] += LOOP_COUNT if is_loop else _OUTGOING
    return positions, nodes, cells


@kernel(nogil=False)
def matches(ids: np.ndarray, nodes: np.ndarray, numbers: np.ndarray) -> _Arrays:
    """The places in `ids` that hold one of `nodes`, and the place in `nodes` of each."""
    places, _ = renumber(ids, nodes, True, numbers)
    found = np.nonzero(places != UNNUMBERED)[0]
    return found, places[found]


@helper
def _sample_size(degree: int, fanout: int, replace: bool) -> int:
    if fanout < 0 or degree == 0:
        return degree
    return fanout if replace else min(degree, fanout)


@helper
def _count_below(ascending: np.ndarray, size: int, value: float) -> int:
    """A binary search of the first `size` entries, with no branch to mispredict."""
    count = 0
    while size > 1:
        half = size >> 1
        count += half * (ascending[count + half - 1] < value)
        size -= half
    return count + (size == 1 and ascending[count] < value)


@helper
def _position(position: int, excluded: np.ndarray, low: int, high: int) -> int:
    """Step over the row's excluded edges, which are `excluded[low:high]`."""
    while low < high and excluded[low] <= position:
        position, low = position + 1, low + 1
    return position


@helper
def _fraction(key: int, column: int) -> float:
    """Uniform between 0 and 1, and never either."""
    return (hashed(key, column) + 0.5) / 2**32


@helper
def _uniformly(
    key: int,
    degree: int,
    replace: bool,
    taken: np.ndarray,
    ranks: np.ndarray,
    start: int,
    stop: int,
) -> None:
    place, attempt = start, 0
    while place < stop:
        rank = (np.int64(hashed(key, attempt)) * degree) >> 32
        is_new = replace or not taken[rank]
        ranks[place], taken[rank] = rank, True
        place, attempt = place + is_new, attempt + 1
    for place in range(start, stop):
        taken[ranks[place]] = False


@helper
def _accumulate(chances: np.ndarray, sums: np.ndarray) -> float:
    total = 0.0
    for rank in range(len(chances)):
        total += chances[rank]
        sums[rank] = total
    return total


@helper
def _independently(
    key: int, chances: np.ndarray, sums: np.ndarray, ranks: np.ndarray, scales: np.ndarray
) -> None:
    """In proportion to `chances`, with replacement."""
    total = _accumulate(chances, sums)
    for place in range(len(ranks)):
        rank = _count_below(sums, len(chances) - 1, total * _fraction(key, place))
        ranks[place], scales[place] = rank, total / (len(ranks) * chances[rank])


@helper
def _in_turn(
    key: int, chances: np.ndarray, sums: np.ndarray, ranks: np.ndarray, scales: np.ndarray
) -> None:
    """In proportion to `chances`, without replacement. A drawn edge's chance is set to 0.

    It is as if each edge arrived after an exponential time of that rate, and the first ones were
    kept. Given the time t of the next arrival, an edge is kept with the probability
    1 − exp(−chance · t), whose inverse is its scale.
    """
    total = left = _accumulate(chances, sums)
    time, attempt = -np.log(_fraction(key, 0)) / left, 1
    for place in range(len(ranks)):
        chance = 0.0
        while chance == 0:
            rank = _count_below(sums, len(chances) - 1, total * _fraction(key, attempt))
            chance, attempt = chances[rank], attempt + 1
        ranks[place], scales[place], chances[rank] = rank, chance, 0
        left -= chance
        if left < total / 2:  # or most attempts would fail
            total = left = _accumulate(chances, sums)
        time, attempt = time - np.log(_fraction(key, attempt)) / left, attempt + 1
    for place in range(len(ranks)):
        scales[place] = -1 / np.expm1(-scales[place] * time)
