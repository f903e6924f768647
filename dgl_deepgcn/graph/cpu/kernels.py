"""Serial loops over CSR patterns, safe in forked workers. `Edges` checks their arguments."""

import numpy as np

from dgl_deepgcn.graph.pattern import UNNUMBERED
from dgl_deepgcn.runtime.numba_tools import hashed, helper, kernel, row_key

_Pattern = tuple[np.ndarray, np.ndarray, np.ndarray]  # the fields of a `Pattern`


@kernel
def group(src: np.ndarray, dst: np.ndarray, num_dst: int, skip_loops: bool) -> _Pattern:
    """A stable counting sort by destination."""
    starts = np.zeros(num_dst + 2, np.int64)
    for edge in range(len(dst)):
        starts[dst[edge] + 2] += not (skip_loops and src[edge] == dst[edge])
    for node in range(num_dst):
        starts[node + 2] += starts[node + 1]
    grouped, order = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32)
    for edge in range(len(dst)):
        if not (skip_loops and src[edge] == dst[edge]):
            place = starts[dst[edge] + 1]
            grouped[place], order[place] = src[edge], edge
            starts[dst[edge] + 1] = place + 1
    return starts[:-1], grouped, order


@kernel
def select(indptr: np.ndarray, src: np.ndarray, keep: np.ndarray) -> _Pattern:
    """Every edge is written, and a dropped one overwritten: there is no branch to mispredict."""
    size, starts = np.count_nonzero(keep) + 1, np.zeros_like(indptr)
    kept, positions = np.empty(size, np.int32), np.empty(size, np.int32)
    count = 0
    for node in range(len(indptr) - 1):
        for edge in range(indptr[node], indptr[node + 1]):
            kept[count], positions[count] = src[edge], edge
            count += keep[edge] != 0
        starts[node + 1] = count
    return starts, kept[:count], positions[:count]


@kernel
def bands(
    indptr: np.ndarray, src: np.ndarray, values: np.ndarray, num_src: int, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A CSR matrix cut into `count` bands of columns, which are put one below the other."""
    rows, scale = len(indptr) - 1, (count << 32) // num_src
    starts = np.zeros(count * rows + 2, np.int64)
    for node in range(rows):
        for edge in range(indptr[node], indptr[node + 1]):
            starts[(src[edge] * scale >> 32) * rows + node + 2] += 1
    starts = starts.cumsum()
    new_src, new_values = np.empty_like(src), np.empty_like(values)
    for node in range(rows):
        for edge in range(indptr[node], indptr[node + 1]):
            row = (src[edge] * scale >> 32) * rows + node
            new_src[starts[row + 1]], new_values[starts[row + 1]] = src[edge], values[edge]
            starts[row + 1] += 1
    return starts[:-1], new_src, new_values


@kernel
def rows(
    indptr: np.ndarray, src: np.ndarray, ids: np.ndarray, fanout: int, seed: int, like: np.ndarray
) -> _Pattern:
    """Whole rows, or a uniform sample of each without replacement (Floyd's algorithm).

    The positions have the type of `like`.
    """
    starts, longest = np.zeros(len(ids) + 1, np.int64), 0
    for row, node in enumerate(ids):
        degree = indptr[node + 1] - indptr[node]
        starts[row + 1] = starts[row] + (degree if fanout < 0 else min(degree, fanout))
        longest = max(longest, degree)
    positions, taken = np.empty(starts[-1], like.dtype), np.zeros(longest, np.bool_)
    for row, node in enumerate(ids):
        first, degree = indptr[node], indptr[node + 1] - indptr[node]
        start, count, key = starts[row], starts[row + 1] - starts[row], row_key(seed, node)
        if count == degree:
            for place in range(count):
                positions[start + place] = first + place
            continue
        for place in range(count):
            last = degree - count + place
            pick = (np.int64(hashed(key, place)) * (last + 1)) >> 32
            pick = last if taken[pick] else pick
            positions[start + place], taken[pick] = first + pick, True
        for place in range(count):
            taken[positions[start + place] - first] = False
    return starts, src[positions], positions


@kernel
def lots(size: int, seed: int, stream: int) -> np.ndarray:
    drawn, key = np.empty(size, np.int32), row_key(seed, stream)
    for place in range(size):
        drawn[place] = hashed(key, place)
    return drawn


@kernel(nogil=False)  # threads share `numbers`
def renumber(
    src: np.ndarray, ids: np.ndarray, induced: bool, numbers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    count = len(ids)
    src_ids = np.empty(count + (0 if induced else min(len(src), len(numbers))), np.int64)
    for number, node in enumerate(ids):
        numbers[node], src_ids[number] = min(number, numbers[node]), node
    renumbered = np.empty_like(src)
    for edge, node in enumerate(src):
        if not induced and numbers[node] == UNNUMBERED:
            numbers[node], src_ids[count] = count, node
            count += 1
        renumbered[edge] = numbers[node]
    for node in src_ids[:count]:
        numbers[node] = UNNUMBERED
    return renumbered, src_ids[:count]


@kernel
def distinct_rows(table: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and which one each row is. It stops past `most`."""
    firsts, keys, count = np.empty(most + 1, np.int64), np.empty(most + 1), 0
    kinds, factors = np.empty(len(table), np.int32), np.sqrt(np.arange(table.shape[1]) + np.pi)
    for number, row in enumerate(table):
        key = 0.0  # spares most comparisons
        for column, value in enumerate(row):
            key += factors[column] * value
        kind = 0
        while kind < count and not (keys[kind] == key and _equal(table[firsts[kind]], row)):
            kind += 1
        if kind == count:
            firsts[kind], keys[kind] = number, key
            count += 1
            if count > most:
                break
        kinds[number] = kind
    return firsts[:count], kinds


@helper
def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    differences = 0
    for column in range(len(first)):
        differences += first[column] != second[column]
    return not differences


@kernel
def fold(
    indptr: np.ndarray,
    src: np.ndarray,
    weight: np.ndarray,
    src_scale: np.ndarray,
    dst_scale: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = weight · src_scale[src] · dst_scale[dst], where an empty array stands for ones."""
    for node in range(len(indptr) - 1):
        scale = dst_scale[node] if len(dst_scale) else 1.0
        for edge in range(indptr[node], indptr[node + 1]):
            value = weight[edge] if len(weight) else 1.0
            out[edge] = (value * src_scale[src[edge]] if len(src_scale) else value) * scale
