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
from dgl_deepgcn.graph import kernels
from dgl_deepgcn.graph.edges import Cut, Edges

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

    def __post_init__(self) -> None:
        edges = self.edges
        loops = min(edges.num_src, edges.num_dst)
        sizes = {"weight": len(edges), "src_scale": edges.num_src, "dst_scale": edges.num_dst, "diagonal": loops}
        for name, size in sizes.items():  # the kernels rely on these
            if (values := getattr(self, name)) is not None and values.shape != (size,):
                raise InputError(f"An Adjacency's {name} must have the shape ({size},), not {tuple(values.shape)}.")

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

    @staticmethod
    def forgettable(build: Callable[[], Adjacency]) -> Adjacency:
        """`build()`, which backward will call again rather than hold its result. It must always give the same."""
        adjacency = build()
        adjacency._derived["build"] = build
        return adjacency

    def recall(self) -> Callable[[], Adjacency]:
        """What to keep in order to get this operator later."""
        return self._derived.get("build", lambda: self)

    def degrees(self, outgoing: bool = True) -> Degrees:
        """The whole graph's degrees, which a block knows only if it was told. `outgoing` reads every edge."""
        if self.parent_degrees is not None:
            return self.parent_degrees
        if self.is_block:
            raise InputError(
                "This normalisation needs the whole graph's degrees, and a block holds only its own. Sample with "
                "dgl_deepgcn.sampling.NeighborSampler, or add for each batch: blocks = "
                "dgl_deepgcn.sampling.attach_degrees(graph, blocks). Give either one the graph's edge weights, if any."
            )
        return self.derived(("degrees", outgoing), lambda: self.own_degrees(outgoing))

    def own_degrees(self, outgoing: bool = True) -> Degrees:
        """The degrees that count only the edges held here."""
        edges, size = self.edges, max(self.num_src, self.num_dst)

        def padded(values: Tensor | None) -> Tensor:
            values = torch.zeros(0, dtype=torch.float64) if values is None else values
            return values if len(values) == size else torch.cat([values, values.new_zeros(size - len(values))])

        counts = torch.from_numpy(np.diff(edges.indptr).astype(np.float64))
        return Degrees(
            padded(counts) if self.weight is None else sum_by(edges.dst, self.weight, size),
            sum_by(edges.src, self.weight, size) if outgoing else torch.empty(0),
            padded(self.diagonal),
            padded(self.loop_count),
        )

    def scaled(self, src: Tensor | None, dst: Tensor | None, diagonal: Tensor | None) -> Adjacency:
        """diag(dst) · A · diag(src) + diag(diagonal), for an operator that is not normalised yet."""
        if self.dst_scale is not None:  # a sampled block's correction
            dst = self.dst_scale if dst is None else dst * self.dst_scale
        return Adjacency(self.edges, self.weight, src, dst, diagonal, is_block=self.is_block)

    def select(self, keep: np.ndarray) -> Adjacency:
        """The operator with only the edges where the mask `keep` is true. Normalise afterwards."""
        edges, kept = self.edges.select(keep)
        return replace(self, edges=edges, weight=take(self.weight, kept))

    def restrict(self, dst_ids: np.ndarray, fanout: int = -1) -> tuple[Adjacency, np.ndarray]:
        """The rows `dst_ids` of a normalised operator as a block, and the ids of the block's sources.

        With a `fanout`, each row keeps that many edges at random, scaled by degree / kept, which is unbiased.
        """
        cut = self.edges.cut(dst_ids, fanout)
        block = self._part(cut, is_block=True)
        if fanout >= 0:
            degree = self.edges.indptr[dst_ids + 1] - self.edges.indptr[dst_ids]
            scale = torch.from_numpy(np.maximum(degree / max(fanout, 1), 1))
            block = replace(block, dst_scale=scale if block.dst_scale is None else scale * block.dst_scale)
        return block, cut.src_ids

    def induced(self, ids: np.ndarray) -> Adjacency:
        """The subgraph on the distinct nodes `ids`, in their order."""
        return self._part(self.edges.cut(ids, induced=True), is_block=False)

    def corner(self, rows: int, columns: int) -> Adjacency:
        """The first rows and columns of a normalised operator; a block, unless they are as many."""
        if rows == self.num_dst:
            return self
        corner = self.derived((rows, columns), lambda: self._corner(rows, columns))
        if (build := self._derived.get("build")) is not None:
            corner._derived["build"] = lambda: build()._corner(rows, columns)
        return corner

    def _corner(self, rows: int, columns: int) -> Adjacency:
        def first(values: Tensor | None, count: int) -> Tensor | None:
            return None if values is None else values[:count]

        indptr = self.edges.indptr[: rows + 1]
        edges, weight = Edges(indptr, self.edges.src[: indptr[-1]], columns), first(self.weight, indptr[-1])
        if not (inside := edges.src < columns).all():
            edges, kept = edges.select(inside)
            weight = take(weight, kept)
        scales = first(self.src_scale, columns), first(self.dst_scale, rows)
        return Adjacency(edges, weight, *scales, first(self.diagonal, rows), is_block=rows < columns)

    def _part(self, cut: Cut, is_block: bool) -> Adjacency:
        dst_ids = cut.src_ids[: cut.edges.num_dst]
        return Adjacency(
            cut.edges,
            take(self.weight, cut.positions),
            take(self.src_scale, cut.src_ids),
            take(self.dst_scale, dst_ids),
            take(self.diagonal, dst_ids),
            take(self.loop_count, dst_ids),
            is_block,
        )

    def transposed(self) -> Adjacency:
        """Pᵀ. It differs from P on directed graphs, on blocks and under DropEdge."""

        def build() -> Adjacency:
            edges, order = self.edges.reversed
            return Adjacency(edges, take(self.weight, order), self.dst_scale, self.src_scale, self.diagonal)

        return self.derived("transposed", build)

    def csr(self, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Row starts, columns, values with both scales folded in, and the diagonal (empty if there is none)."""

        def build() -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
            def array(values: Tensor | None, kind: Any = np.float64) -> np.ndarray:
                return np.empty(0, kind) if values is None else np.ascontiguousarray(values.detach().numpy(), kind)

            edges = self.edges
            if self.weight is not None and self.src_scale is None and self.dst_scale is None:
                values = array(self.weight, dtype)
            else:
                values = np.empty(len(edges), dtype)
                kernels.fold(
                    edges.indptr, edges.src, *map(array, (self.weight, self.src_scale, self.dst_scale)), values
                )
            return edges.indptr, edges.src, values, array(self.diagonal, dtype)

        return self.derived(dtype, build)
