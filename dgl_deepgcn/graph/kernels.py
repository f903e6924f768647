"""Serial loops over CSR patterns, safe in forked workers. `Edges` checks their arguments."""

import numpy as np
from numba import njit

_Pattern = tuple[np.ndarray, np.ndarray, np.ndarray]  # row starts, sources, and each edge's position in the input


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def select(indptr: np.ndarray, src: np.ndarray, keep: np.ndarray) -> _Pattern:
    size = np.count_nonzero(keep) + 1  # every edge is written, and a dropped one overwritten: no branch to mispredict
    starts, kept, positions = np.zeros_like(indptr), np.empty(size, np.int32), np.empty(size, np.int32)
    count = 0
    for node in range(len(indptr) - 1):
        for edge in range(indptr[node], indptr[node + 1]):
            kept[count], positions[count] = src[edge], edge
            count += keep[edge] != 0
        starts[node + 1] = count
    return starts, kept[:count], positions[:count]


@njit(cache=True, nogil=True)
def rows(indptr: np.ndarray, src: np.ndarray, ids: np.ndarray, fanout: int, random: np.random.Generator) -> _Pattern:
    """Whole rows, or a uniform sample of each without replacement (Floyd's algorithm)."""
    starts, longest = np.zeros(len(ids) + 1, np.int64), 0
    for row, node in enumerate(ids):
        degree = indptr[node + 1] - indptr[node]
        starts[row + 1] = starts[row] + (degree if fanout < 0 else min(degree, fanout))
        longest = max(longest, degree)
    positions, taken = np.empty(starts[-1], np.int32), np.zeros(longest, np.bool_)
    for row, node in enumerate(ids):
        first, degree, count = indptr[node], indptr[node + 1] - indptr[node], starts[row + 1] - starts[row]
        for i in range(count):
            pick = i
            if count < degree:
                last = degree - count + i
                pick = int(random.random() * (last + 1))
                pick = last if taken[pick] else pick
                taken[pick] = True
            positions[starts[row] + i] = first + pick
        if count < degree:
            for place in range(starts[row], starts[row + 1]):
                taken[positions[place] - first] = False
    return starts, src[positions], positions


@njit(cache=True)  # holds the interpreter's lock, as `numbers` is shared
def renumber(src: np.ndarray, ids: np.ndarray, induced: bool, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number `ids` first, then the other sources as met, or as −1 if `induced`. `numbers` is left all −1."""
    src_ids, count = np.empty(len(ids) + (0 if induced else min(len(src), len(numbers))), np.int64), len(ids)
    for number, node in enumerate(ids):
        numbers[node], src_ids[number] = number, node
    renumbered = np.empty_like(src)
    for edge, node in enumerate(src):
        if not induced and numbers[node] < 0:
            numbers[node], src_ids[count] = count, node
            count += 1
        renumbered[edge] = numbers[node]
    for node in src_ids[:count]:
        numbers[node] = -1
    return renumbered, src_ids[:count]


@njit(cache=True, nogil=True)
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


@njit(cache=True, nogil=True)
def distances(indptr: np.ndarray, src: np.ndarray, targets: np.ndarray, most: int) -> np.ndarray:
    """The hops that a message takes from each node to the nearest of `targets`, or `most` + 1 if it takes more."""
    distance, queue, count = np.full(len(indptr) - 1, most + 1, np.int32), np.empty(len(indptr), np.int64), 0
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


@njit(cache=True, nogil=True)
def communities(indptr: np.ndarray, src: np.ndarray, largest: int) -> np.ndarray:
    """A rough community for each node: four times over, it joins the one with room that most of its sources are in."""
    nodes = len(indptr) - 1
    community, size, votes = np.arange(nodes).astype(np.int32), np.ones(nodes, np.int32), np.zeros(nodes, np.int32)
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
