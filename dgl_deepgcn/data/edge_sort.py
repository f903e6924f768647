"""From a list of edges on disk to their CSR pattern on disk, by an external sort.

An edge is the key destination · 2³² + source.
"""

from itertools import pairwise

import numpy as np

from dgl_deepgcn.data.stages import Form, Stages, mapped, pieces_of

SORTING, MERGING = "sorting edges", "merging edges"
_PAIR_BYTES = 16  # an edge's keys in both directions
_SAMPLES = 1024  # keys of each run, by which the nodes are cut into ranges of equal work


def sort_runs(stages: Stages, edge_index: np.ndarray, nodes: int) -> None:
    """Write `runs`: each piece of `edge_index`, (2, edges), in both directions and sorted."""
    count = edge_index.shape[1]
    pieces, runs = pieces_of(count, _PAIR_BYTES), Form((2 * count,), np.int64)
    for piece, files in stages.run(SORTING, pieces, runs=runs):
        ends = edge_index[:, piece].astype(np.int64)
        if ends.min() < 0 or ends.max() >= nodes:
            edge = int(((ends < 0) | (ends >= nodes)).any(0).argmax())
            raise IndexError(
                f"edge {piece.start + edge} joins {ends[0, edge]} and {ends[1, edge]}, "
                f"but the nodes are 0 to {nodes - 1}"
            )
        keys = ((ends << 32) | ends[::-1]).ravel()
        keys.sort()
        files["runs"].write(2 * piece.start, keys)


def merge_runs(stages: Stages, nodes: int) -> None:
    """Write `indptr`, `src` and `loop_count`. An edge that is listed twice counts once.

    `src` has room for every key, and only its first `indptr[-1]` entries are edges.
    """
    keys = mapped(stages.path("runs"))
    runs = [keys[2 * p.start : 2 * p.stop] for p in pieces_of(len(keys) // 2, _PAIR_BYTES)]
    forms = {
        "indptr": Form((nodes + 1,), np.int64),
        "src": Form((len(keys),), np.int32),
        "loop_count": Form((nodes,), np.float64),
    }
    for (first, last), files in stages.run(MERGING, _ranges(keys, len(runs), nodes), **forms):
        slices = [run[slice(*run.searchsorted([first << 32, last << 32]))] for run in runs]
        merged = np.concatenate([keys[:0], *slices])
        merged.sort()
        src, dst = merged.astype(np.int32), (merged >> 32).astype(np.int32)
        is_kept, loop_count = src != dst, np.zeros(last - first)
        loop_count[dst[~is_kept] - first] = 1
        is_kept[1:] &= merged[1:] != merged[:-1]
        start = int(mapped(stages.path("indptr"))[first]) if first else 0
        ends = dst[is_kept].searchsorted(np.arange(first, last, dtype=np.int32), side="right")
        files["indptr"].write(first + 1, start + ends)
        files["src"].write(start, src[is_kept])
        files["loop_count"].write(first, loop_count)


def _ranges(keys: np.ndarray, count: int, nodes: int) -> list[tuple[int, int]]:
    """About `count` ranges of nodes, with equally many keys."""
    samples = np.sort(keys[:: max(1, len(keys) // max(1, count * _SAMPLES))]) >> 32
    bounds = samples[np.arange(1, count) * len(samples) // max(1, count)]
    return list(pairwise(np.unique([0, *bounds, nodes]).tolist()))
