"""The draws that `Edges.rows` does not make. They are serial, and so safe in forked workers."""

import numpy as np

from dgl_deepgcn.runtime.numba_tools import hashed, helper, kernel, row_key


@kernel
def draw(
    indptr: np.ndarray,
    ids: np.ndarray,
    fanout: int,
    replace: bool,
    chances: np.ndarray,
    excluded: np.ndarray,
    seed: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`fanout` edges of each of the rows `ids`, or all for −1, as if `excluded` did not exist.

    `excluded` holds ascending positions. `chances` are positive, or empty for a uniform draw.
    Gives the sample's `indptr`, its positions and, with `chances`, the factors that make its sums
    unbiased. An edge's rank is its place among those of its row that are not excluded.
    """
    starts, gaps = np.zeros(len(ids) + 1, np.int64), np.zeros((len(ids), 2), np.int64)
    longest = 0
    for row, node in enumerate(ids):
        low = high = np.searchsorted(excluded, indptr[node])
        while high < len(excluded) and excluded[high] < indptr[node + 1]:
            high += 1
        degree = indptr[node + 1] - indptr[node] - (high - low)
        count = degree if fanout < 0 else fanout if replace and degree else min(degree, fanout)
        starts[row + 1], longest = starts[row] + count, max(longest, degree)
        gaps[row, 0], gaps[row, 1] = low, high

    positions = np.empty(starts[-1], np.int32)
    scales = np.ones(starts[-1] if len(chances) else 0)
    taken, scratch = np.zeros(longest, np.bool_), np.empty((2, longest + 1))
    for row, node in enumerate(ids):
        first, low, high, key = indptr[node], gaps[row, 0], gaps[row, 1], row_key(seed, node)
        degree, start, stop = indptr[node + 1] - first - (high - low), starts[row], starts[row + 1]
        if fanout < 0 or (stop - start == degree and not replace):
            for rank in range(degree):
                positions[start + rank] = rank
        elif not len(chances):
            _uniformly(key, degree, replace, taken, positions, start, stop)
        elif stop > start:
            own = scratch[0, :degree]
            for rank in range(degree):
                own[rank] = chances[_position(first + rank, excluded, low, high)]
            if replace:
                _independently(key, own, scratch[1], positions[start:stop], scales[start:stop])
            else:
                _by_race(key, own, scratch[1], positions[start:stop], scales[start:stop])
        for place in range(start, stop):
            positions[place] = _position(first + positions[place], excluded, low, high)
    return starts, positions, scales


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
        attempt += 1
        if replace or not taken[rank]:
            ranks[place], taken[rank] = rank, True
            place += 1
    for place in range(start, stop):
        taken[ranks[place]] = False


@helper
def _independently(
    key: int, chances: np.ndarray, sums: np.ndarray, ranks: np.ndarray, scales: np.ndarray
) -> None:
    """In proportion to `chances`, with replacement."""
    total = 0.0
    for rank in range(len(chances)):
        total += chances[rank]
        sums[rank] = total
    for place in range(len(ranks)):
        rank = np.searchsorted(sums[: len(chances) - 1], total * _fraction(key, place))
        ranks[place], scales[place] = rank, total / (len(ranks) * chances[rank])


@helper
def _by_race(
    key: int, chances: np.ndarray, times: np.ndarray, ranks: np.ndarray, scales: np.ndarray
) -> None:
    """In proportion to `chances`, without replacement.

    Each edge arrives after an exponential time of that rate, and the first ones are kept. Given the
    time t of the next, an edge is kept with the probability 1 − exp(−chance · t).
    """
    count = len(ranks)
    times[: count + 1] = np.inf  # ascending
    for rank in range(len(chances)):
        fraction = _fraction(key, rank)
        if fraction >= chances[rank] * times[count]:  # late, as −log(1 − x) ≥ x
            continue
        time, place = -np.log1p(-fraction) / chances[rank], count
        if time >= times[count]:
            continue
        while place and times[place - 1] > time:
            times[place] = times[place - 1]
            if place < count:
                ranks[place] = ranks[place - 1]
            place -= 1
        times[place] = time
        if place < count:
            ranks[place] = rank
    for place in range(count):
        scales[place] = -1 / np.expm1(-chances[ranks[place]] * times[count])
