"""Where a sparse matrix has entries: edges grouped by destination, on the host."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numba import njit

from dgl_deepgcn.stack import dgl


@njit("(int32[::1], int64)", cache=True, nogil=True)
def _group(keys: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """A stable counting sort: where each group starts, and the positions of `keys` in sorted order."""
    starts = np.zeros(groups + 2, np.int64)
    for key in keys:
        starts[key + 2] += 1
    for group in range(groups):
        starts[group + 2] += starts[group + 1]
    order = np.empty(len(keys), np.int64)
    for position, key in enumerate(keys):
        order[starts[key + 1]] = position
        starts[key + 1] += 1
    return starts[:-1], order


@dataclass(frozen=True, eq=False)
class Edges:
    """A CSR pattern: node `i` receives from `src[indptr[i]:indptr[i + 1]]`."""

    indptr: np.ndarray  # (num_dst + 1,) int64
    src: np.ndarray  # (E,) int32
    num_src: int

    @staticmethod
    def from_pairs(src: np.ndarray, dst: np.ndarray, num_src: int, num_dst: int) -> tuple[Edges, np.ndarray]:
        """Group pairs of valid node ids. Also returns, for each edge of the result, its position in the input."""
        indptr, order = _group(dst.astype(np.int32), num_dst)
        return Edges(indptr, src.take(order).astype(np.int32, copy=False), num_src), order

    def __len__(self) -> int:
        return len(self.src)

    @property
    def num_dst(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def dst(self) -> np.ndarray:
        return np.repeat(np.arange(self.num_dst, dtype=np.int32), np.diff(self.indptr))

    @cached_property
    def reversed(self) -> tuple[Edges, np.ndarray]:
        """The transposed pattern, and the position here of each of its edges."""
        return Edges.from_pairs(self.dst, self.src, self.num_dst, self.num_src)

    @cached_property
    def twins(self) -> tuple[np.ndarray, np.ndarray]:
        """Edges matched one to one with a reverse, shaped (2, pairs), and those left over."""
        src, dst = self.src.astype(np.int64), self.dst.astype(np.int64)
        key = (np.minimum(src, dst) * self.num_src + np.maximum(src, dst)) * 2 + (src > dst)
        order = np.argsort(key, kind="stable")
        key = key[order]
        copy = np.arange(len(key)) - np.searchsorted(key, key)  # the k-th duplicate pairs with the k-th reverse
        partner = np.searchsorted(key, key ^ 1) + copy
        matched = partner < np.searchsorted(key, key ^ 1, side="right")
        first = matched & (key % 2 == 0)
        return np.stack([order[first], order[partner[first]]]), order[~matched]

    @cached_property
    def graph(self) -> dgl.DGLGraph:
        """The same edges, in the same order, as a bipartite DGL graph."""
        pairs = torch.from_numpy(self.src).long(), torch.from_numpy(self.dst).long()
        return dgl.heterograph({("src", "to", "dst"): pairs}, {"src": self.num_src, "dst": self.num_dst})

    def select(self, keep: np.ndarray) -> tuple[Edges, np.ndarray]:
        """The edges where the mask `keep` is true, and their positions here. Nothing is sorted again."""
        kept = np.flatnonzero(keep)
        before = np.zeros(len(keep) + 1, np.int64)
        np.cumsum(keep, out=before[1:])
        return Edges(before.take(self.indptr), self.src.take(kept), self.num_src), kept

    def rows(self, ids: np.ndarray) -> tuple[Edges, np.ndarray]:
        """The edges into the nodes `ids`, and their positions here. Sources keep their numbers."""
        starts = self.indptr[ids]
        counts = self.indptr[ids + 1] - starts
        indptr = np.concatenate([[0], np.cumsum(counts)])
        positions = np.arange(indptr[-1]) + np.repeat(starts - indptr[:-1], counts)
        return Edges(indptr, self.src.take(positions), self.num_src), positions
