"""The sparse operator that every layer and model propagates with."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.edges import Edges

T = TypeVar("T")


class Degrees(NamedTuple):
    """Sums of edge weights at each node. `incoming` and `outgoing` leave the self-loops out."""

    incoming: Tensor
    outgoing: Tensor
    loop_weight: Tensor
    loop_count: Tensor


def take(values: Tensor | None, positions: np.ndarray) -> Tensor | None:
    """`values[positions]`, where None stands for a constant and stays None."""
    return None if values is None else values.index_select(0, torch.from_numpy(positions))


def sum_by(index: np.ndarray, weight: Tensor | None, size: int) -> Tensor:
    """Add up `weight` (ones if None) by `index`, in float64."""
    if weight is None:
        return torch.from_numpy(np.bincount(index, minlength=size).astype(np.float64))
    return weight.new_zeros(size).index_add(0, torch.from_numpy(index), weight)


@dataclass(frozen=True, eq=False)
class Adjacency:
    """An immutable (num_dst, num_src) operator.

        P = diag(dst_scale) · A · diag(src_scale) + diag(diagonal)

    A[i, j] sums the weights of the edges j → i. Self-loops live in `diagonal`, where no sampler can drop them. In a
    block the destinations are the first sources. All tensors are on the host; None means ones, or no diagonal.
    """

    edges: Edges
    weight: Tensor | None = None  # (E,)
    src_scale: Tensor | None = None  # (num_src,)
    dst_scale: Tensor | None = None  # (num_dst,)
    diagonal: Tensor | None = None  # (min(num_src, num_dst),)
    loop_count: Tensor | None = None  # how many self-loops each entry of `diagonal` sums; only before normalising
    is_block: bool = False
    parent_degrees: Degrees | None = None  # of a block's sources, in the graph that it was sampled from
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def num_src(self) -> int:
        return self.edges.num_src

    @property
    def num_dst(self) -> int:
        return self.edges.num_dst

    @cached_property
    def requires_grad(self) -> bool:
        parts = self.weight, self.src_scale, self.dst_scale, self.diagonal
        return any(part is not None and part.requires_grad for part in parts)

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """`build()`, computed once for each `key`, unless it belongs to one pass of autograd."""
        if self.requires_grad:
            return build()
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def degrees(self) -> Degrees:
        """The whole graph's degrees, which a block knows only if it was told."""
        if self.parent_degrees is not None:
            return self.parent_degrees
        if self.is_block:
            raise InputError(
                "This normalisation needs the whole graph's degrees, and a block holds only its own. Add this line "
                "for each batch: blocks = dgl_deepgcn.sampling.attach_degrees(graph, blocks). With edge weights, "
                "pass the whole graph's weights as a third argument."
            )
        return self.derived("degrees", self.own_degrees)

    def own_degrees(self) -> Degrees:
        """The degrees that count only the edges held here."""
        size = max(self.num_src, self.num_dst)

        def padded(loops: Tensor | None) -> Tensor:
            return torch.cat([loops, loops.new_zeros(size - len(loops))]) if loops is not None else torch.zeros(size)

        incoming, outgoing = (sum_by(end, self.weight, size) for end in (self.edges.dst, self.edges.src))
        return Degrees(incoming, outgoing, padded(self.diagonal), padded(self.loop_count))

    def scaled(self, src: Tensor | None, dst: Tensor | None, diagonal: Tensor | None) -> Adjacency:
        """diag(dst) · A · diag(src) + diag(diagonal), for an operator that is not normalised yet."""
        if self.dst_scale is not None:  # a sampled block's correction
            dst = self.dst_scale if dst is None else dst * self.dst_scale
        return Adjacency(self.edges, self.weight, src, dst, diagonal, is_block=self.is_block)

    def select(self, keep: np.ndarray) -> Adjacency:
        """The operator with only the edges where the mask `keep` is true. Normalise afterwards."""
        edges, kept = self.edges.select(keep)
        return replace(self, edges=edges, weight=take(self.weight, kept))

    def restrict(self, dst_ids: np.ndarray) -> tuple[Adjacency, np.ndarray]:
        """The rows `dst_ids` (distinct) of a normalised operator as a block, and the ids of the block's sources."""
        rows, positions = self.edges.rows(dst_ids)
        needed = np.zeros(self.num_src, bool)
        needed[rows.src] = True
        needed[dst_ids] = False
        src_ids = np.concatenate([dst_ids, np.flatnonzero(needed)])
        local = np.empty(self.num_src, np.int32)
        local[src_ids] = np.arange(len(src_ids), dtype=np.int32)
        block = Adjacency(
            Edges(rows.indptr, local.take(rows.src), len(src_ids)),
            take(self.weight, positions),
            take(self.src_scale, src_ids),
            take(self.dst_scale, dst_ids),
            take(self.diagonal, dst_ids),
            is_block=True,
        )
        return block, src_ids

    def transposed(self) -> Adjacency:
        """Pᵀ. It differs from P on directed graphs, on blocks and under DropEdge."""

        def build() -> Adjacency:
            edges, order = self.edges.reversed
            return Adjacency(edges, take(self.weight, order), self.dst_scale, self.src_scale, self.diagonal)

        return self.derived("transposed", build)

    def csr(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Row starts, columns, values with both scales folded in, and the diagonal (empty if there is none)."""

        def build() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
            edges = self.edges
            values = np.ones(len(edges), dtype) if self.weight is None else self.weight.detach().numpy()
            if self.src_scale is not None:
                values = values * self.src_scale.detach().numpy().take(edges.src)
            if self.dst_scale is not None:
                values = values * self.dst_scale.detach().numpy().take(edges.dst)
            diagonal = np.empty(0) if self.diagonal is None else self.diagonal.detach().numpy()
            return edges.indptr, edges.src, np.ascontiguousarray(values, dtype), diagonal.astype(dtype)

        return self.derived(dtype, build)
