"""Where a sparse matrix has entries: edges grouped by destination, on the host."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import kernels
from dgl_deepgcn.stack import dgl

MAX_SIZE = 2**31 - 3  # nodes, and edges
_UNUSED = np.random.default_rng(0)


def new_seed() -> int:
    """A seed from torch's CPU generator, which each loader worker has its own of, and checkpointing replays."""
    return int(torch.randint(2**62, (), device="cpu"))


class Cut(NamedTuple):
    edges: Edges  # between renumbered nodes
    positions: np.ndarray  # of those edges in the whole
    src_ids: np.ndarray  # of the renumbered nodes in the whole; the destinations come first


@dataclass(frozen=True, eq=False)
class Edges:
    """A CSR pattern: node `i` receives from `src[indptr[i]:indptr[i + 1]]`."""

    indptr: np.ndarray  # (num_dst + 1,) int64
    src: np.ndarray  # (E,) int32
    num_src: int

    @staticmethod
    def from_pairs(
        src: np.ndarray, dst: np.ndarray, num_src: int, num_dst: int, skip_loops: bool = False
    ) -> tuple[Edges, np.ndarray]:
        """Group pairs of valid node ids. Also returns, for each edge of the result, its position in the input."""
        if max(num_src, num_dst, len(src)) > MAX_SIZE:
            raise InputError(f"The limit is {MAX_SIZE:,} nodes and as many edges.")
        indptr, grouped, order = kernels.group(
            np.ascontiguousarray(src), np.ascontiguousarray(dst), num_dst, skip_loops
        )
        return Edges(indptr, grouped, num_src), order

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
        if keep.shape != self.src.shape:
            raise InputError(f"The mask must have one entry for each of the {len(self)} edges.")
        indptr, src, kept = kernels.select(self.indptr, self.src, keep)
        return Edges(indptr, src, self.num_src), kept

    def checked_ids(self, ids: Any) -> np.ndarray:
        """Node ids as a vector that the kernels may index with."""
        array = np.asarray(ids.cpu() if isinstance(ids, torch.Tensor) else ids)
        if array.ndim != 1 or (len(array) and array.dtype.kind not in "iu"):
            raise InputError("Nodes must be given as a vector of ids. For a mask, pass mask.nonzero().flatten().")
        for node in array[(array < 0) | (array >= self.num_dst)][:1]:
            raise InputError(f"Node {node} is out of range: the graph's nodes are 0 to {self.num_dst - 1}.")
        return np.ascontiguousarray(array, np.int64)

    def rows(self, ids: np.ndarray, fanout: int = -1) -> tuple[Edges, np.ndarray]:
        """The edges into the nodes `ids`, or `fanout` of each one's at random, and their positions here."""
        ids = self.checked_ids(ids)
        random = _UNUSED if fanout < 0 else np.random.default_rng(new_seed())
        indptr, src, positions = kernels.rows(self.indptr, self.src, ids, fanout, random)
        return Edges(indptr, src, self.num_src), positions

    def cut(self, ids: np.ndarray, fanout: int = -1, induced: bool = False) -> Cut:
        """`rows`, with the sources renumbered. If `induced`, edges from outside `ids` are left out."""
        rows, positions = self.rows(ids, fanout)
        src, src_ids = kernels.renumber(rows.src, np.ascontiguousarray(ids, np.int64), induced, self._numbers)
        edges = Edges(rows.indptr, src, len(src_ids))
        if induced:
            edges, kept = edges.select(src >= 0)
            positions = positions.take(kept)
        return Cut(edges, positions, src_ids)

    @cached_property
    def _numbers(self) -> np.ndarray:
        """Scratch space for `cut`, so that a batch costs its own size and not the graph's."""
        return np.full(max(self.num_src, self.num_dst), -1, np.int32)
