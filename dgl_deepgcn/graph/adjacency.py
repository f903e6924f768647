"""The sparse operator that every layer and model propagates with."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.cpu import launch as cpu
from dgl_deepgcn.graph.edges import Cut, Edges, kernels_on, lasting, on_gpu
from dgl_deepgcn.graph.pattern import Room
from dgl_deepgcn.runtime.transfer import upload

K = TypeVar("K")
V = TypeVar("V")

_MOST_KINDS = 64  # of edges


class Degrees(NamedTuple):
    """Sums of edge weights at each node. `incoming` and `outgoing` leave the self-loops out."""

    incoming: Tensor
    outgoing: Tensor
    loop_weight: Tensor
    loop_count: Tensor


class Entries(NamedTuple):
    """An operator's numbers as the kernels read them."""

    values: Tensor  # (E,) with both scales folded in
    diagonal: Tensor | None


class EdgeKinds(NamedTuple):
    """Edges' features, where many edges share a row, as a molecule's bonds do."""

    rows: Tensor  # (kinds, width)
    ids: Tensor  # (E,) int32


@dataclass
class _Cache:
    forms: dict[Hashable, Adjacency] = field(default_factory=dict)
    degrees: dict[bool, Degrees] = field(default_factory=dict)
    entries: dict[torch.dtype, Entries] = field(default_factory=dict)
    bands: dict[tuple[int, torch.dtype], list[Adjacency]] = field(default_factory=dict)
    rebuild: Callable[[], Adjacency] | None = None


def take(values: Tensor | None, positions: Tensor) -> Tensor | None:
    """`values[positions]`, where None stands for a constant and stays None."""
    return None if values is None else values.index_select(0, positions)


def _first(values: Tensor | None, count: int) -> Tensor | None:
    return None if values is None else values[:count]


@dataclass(frozen=True, eq=False)
class Adjacency:
    """An immutable (num_dst, num_src) operator, on the host or on a GPU.

        P = diag(dst_scale) · A · diag(src_scale) + diag(diagonal)

    A[i, j] sums the weights of the edges j → i. Self-loops live in `diagonal`, where no sampler can
    drop them. In a block the destinations are the first sources. None means ones, or no diagonal.

    Example:
        >>> import dgl
        >>> from dgl_deepgcn.graph import adjacency_of, normalize
        >>> operator = normalize(adjacency_of(dgl.graph(([0, 1], [1, 2]))))
        >>> block, sources = operator.restrict([2])
        >>> block.num_dst, sources.tolist()
        (1, [2, 1])
    """

    edges: Edges
    weight: Tensor | None = None  # (E,)
    src_scale: Tensor | None = None  # (num_src,)
    dst_scale: Tensor | None = None  # (num_dst,)
    diagonal: Tensor | None = None  # (min(num_src, num_dst),)
    loop_count: Tensor | None = None  # self-loops in each entry of `diagonal`, before normalising
    is_block: bool = False
    parent_degrees: Degrees | None = None  # of a block's sources, in the graph that it came from
    edge_feat: Tensor | None = None  # (E, width), which follows the edges through every selection
    _cache: _Cache = field(default_factory=_Cache, init=False, repr=False)

    def __post_init__(self) -> None:
        sizes = {
            "weight": self.edges.src.shape[0],
            "src_scale": self.num_src,
            "dst_scale": self.num_dst,
            "diagonal": min(self.num_src, self.num_dst),
        }
        for name, size in sizes.items():  # the kernels rely on these
            values = getattr(self, name)
            if values is not None and (values.shape != (size,) or values.device != self.device):
                raise InputError(
                    f"An Adjacency's {name} must have the shape ({size},) on {self.device}, "
                    f"not {tuple(values.shape)} on {values.device}."
                )

    @cached_property
    def num_src(self) -> int:
        return self.edges.num_src

    @cached_property
    def num_dst(self) -> int:
        return self.edges.num_dst

    @cached_property
    def device(self) -> torch.device:
        return self.edges.device

    @cached_property
    def requires_grad(self) -> bool:
        """Whether a derivative passes through its numbers, backwards or forwards."""
        parts = self.weight, self.src_scale, self.dst_scale, self.diagonal, self.edge_feat
        return any(
            part.requires_grad or forward_ad.unpack_dual(part).tangent is not None
            for part in parts
            if part is not None
        )

    def form(self, key: Hashable, build: Callable[[], Adjacency]) -> Adjacency:
        """Another form of this operator, built once for each `key`. For use inside `graph`."""
        return self._cached(self._cache.forms, key, build)

    def _cached(self, cache: dict[K, V], key: K, build: Callable[[], V]) -> V:
        if key in cache:
            return cache[key]
        if self.requires_grad:  # the result belongs to one pass of autograd
            return build()
        with torch.inference_mode(False):
            cache[key] = build()
        return cache[key]

    @staticmethod
    def forgettable(build: Callable[[], Adjacency]) -> Adjacency:
        """`build()`, which backward calls again rather than hold. It must always give the same."""
        adjacency = build()
        adjacency._cache.rebuild = build
        return adjacency

    @property
    def is_forgettable(self) -> bool:
        return self._cache.rebuild is not None

    def recall(self) -> Callable[[], Adjacency]:
        """What to keep in order to get this operator later."""
        return self._cache.rebuild or (lambda: self)

    def to(self, device: torch.device) -> Adjacency:
        """The same operator on `device`, copied once."""
        if device == self.device:
            return self

        def moved(values: Tensor | None) -> Any:
            return None if values is None else upload(values, device)

        def build() -> Adjacency:
            numbers = self.weight, self.src_scale, self.dst_scale, self.diagonal, self.loop_count
            weight, src_scale, dst_scale, diagonal, loop_count = map(moved, numbers)
            return Adjacency(
                self.edges.to(device),
                *(weight, src_scale, dst_scale, diagonal, loop_count),
                self.is_block,
                self.parent_degrees and Degrees(*map(moved, self.parent_degrees)),
                moved(self.edge_feat),
            )

        copy = self.form(device, build)
        if (rebuild := self._cache.rebuild) is not None:
            copy._cache.rebuild = lambda: rebuild().to(device)
        return copy

    def degrees(self, outgoing: bool = True) -> Degrees:
        """The whole graph's degrees, which a block knows only if it was told."""
        if self.parent_degrees is not None:
            return self.parent_degrees
        if self.is_block:
            raise InputError(
                "This normalisation needs the whole graph's degrees, and a block holds only its "
                "own. Sample with dgl_deepgcn.sampling.NeighborSampler, or add for each batch: "
                "blocks = dgl_deepgcn.sampling.attach_degrees(graph, blocks). Give either one the "
                "graph's edge weights, if any, of which none may be negative. For weights that "
                "were trained on DGL's normalisation, build GraphConv with block_degrees=True."
            )
        return self.own_degrees(outgoing)

    def own_degrees(self, outgoing: bool = True) -> Degrees:
        """The degrees that count only the edges held here. `outgoing` reads every edge."""
        size = max(self.num_src, self.num_dst)

        def padded(values: Tensor | None) -> Tensor:
            if values is None:
                return torch.zeros(size, dtype=torch.float64, device=self.device)
            missing = size - values.shape[0]
            return torch.nn.functional.pad(values, (0, missing)) if missing else values

        def build() -> Degrees:
            incoming = padded(self.edges.sum_rows(self.weight))
            sent = padded(self.edges.sum_columns(self.weight)) if outgoing else incoming[:0]
            return Degrees(incoming, sent, padded(self.diagonal), padded(self.loop_count))

        return self._cached(self._cache.degrees, outgoing, build)

    @cached_property
    def degree_table(self) -> Tensor:
        """`degrees()`, one a column."""
        return torch.stack(self.degrees(), dim=1)

    @cached_property
    def has_zero_in_degree(self) -> bool:
        incoming, _, loops, _ = self.own_degrees(outgoing=False)
        return bool(((incoming + loops)[: self.num_dst] == 0).any())

    def scaled(self, src: Tensor | None, dst: Tensor | None, diagonal: Tensor | None) -> Adjacency:
        """diag(dst) · A · diag(src) + diag(diagonal), for an operator not normalised yet."""
        if self.dst_scale is not None:  # a sampled block's correction
            dst = self.dst_scale if dst is None else dst * self.dst_scale
        facts: dict[str, Any] = {"is_block": self.is_block, "edge_feat": self.edge_feat}
        return Adjacency(self.edges, self.weight, src, dst, diagonal, **facts)

    def select(self, keep: Any) -> Adjacency:
        """The operator with only the edges where the mask `keep` is true. Normalise afterwards.

        On a GPU the others stay, with the weight 0, so that nothing is sorted or counted again.
        """
        keep = upload(torch.as_tensor(keep), self.device)
        if on_gpu(self.device):
            self.edges.check_mask(keep)
            return replace(
                self, weight=keep.double() if self.weight is None else self.weight * keep
            )
        edges, kept = self.edges.select(keep)
        return self._with_only(replace(edges, is_batch=True), kept)

    def pruned(self) -> Adjacency:
        """The same operator, without its edges of weight 0."""
        if self.weight is None:
            return self
        return self._with_only(*self.edges.select(self.weight != 0))

    def _with_only(self, edges: Edges, positions: Tensor) -> Adjacency:
        weight, edge_feat = take(self.weight, positions), take(self.edge_feat, positions)
        return replace(self, edges=edges, weight=weight, edge_feat=edge_feat)

    def restrict(self, dst_ids: Any, fanout: int = -1) -> tuple[Adjacency, Tensor]:
        """The rows `dst_ids` of a normalised operator as a block, and the ids of its sources.

        With a `fanout`, each row keeps that many edges at random.
        """
        cut = self.edges.cut(dst_ids, fanout)
        return self.block(cut, fanout), cut.src_ids

    def block(self, cut: Cut, fanout: int = -1) -> Adjacency:
        """A cut of this operator's edges. A sampled row is scaled by degree / kept: unbiased."""
        cut = cut.indexable()
        block = self._part(cut, is_block=True)
        if fanout < 0:
            return block
        dst_ids, indptr = cut.src_ids[: block.num_dst], self.edges.indptr
        degrees = indptr[1:].index_select(0, dst_ids) - indptr.index_select(0, dst_ids)
        scale = (degrees.double() / max(fanout, 1)).clamp_(min=1)
        return replace(
            block, dst_scale=scale if block.dst_scale is None else scale * block.dst_scale
        )

    def induced(self, ids: Any, is_batch: bool = False, room: Room | None = None) -> Adjacency:
        """The subgraph on the distinct nodes `ids`, in their order."""
        return self._part(self.edges.induced(ids, is_batch, room).indexable(), is_block=False)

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
            edge_feat=take(self.edge_feat, cut.positions),
        )

    def corner(self, rows: int, columns: int) -> Adjacency:
        """The first rows and columns of a normalised operator; a block, unless they are as many."""
        if rows == self.num_dst:
            return self
        corner = self.form((rows, columns), lambda: self._corner(rows, columns))
        if (rebuild := self._cache.rebuild) is not None:
            corner._cache.rebuild = lambda: rebuild()._corner(rows, columns)
        return corner

    def _corner(self, rows: int, columns: int) -> Adjacency:
        edges, kept = self.edges.corner(rows, columns)
        weight, edge_feat = (
            _first(values, len(edges)) if kept is None else take(values, kept)
            for values in (self.weight, self.edge_feat)
        )
        return Adjacency(
            edges,
            weight,
            _first(self.src_scale, columns),
            _first(self.dst_scale, rows),
            _first(self.diagonal, rows),
            is_block=rows < columns,
            edge_feat=edge_feat,
        )

    def as_edges(self) -> Adjacency:
        """The same operator with all its numbers in `weight`. The diagonal becomes edges."""

        def build() -> Adjacency:
            edges, weight = self.edges, self.values(torch.float64)
            if self.diagonal is None:
                return Adjacency(edges, weight)
            looped, order = edges.looped
            return Adjacency(looped, torch.cat([weight, self.diagonal]).index_select(0, order))

        return self.form("as edges", build)

    @cached_property
    @lasting
    def edge_kinds(self) -> EdgeKinds | None:
        """`edge_feat`, if it lies on the host, is constant, and has few distinct rows."""
        feat = self.edge_feat
        if feat is None or on_gpu(feat.device) or self.requires_grad:
            return None
        found = cpu.distinct_rows(feat, _MOST_KINDS)
        return None if found is None else EdgeKinds(*found)

    @cached_property
    @lasting
    def log_weight(self) -> Tensor | None:
        """It is −∞, with a finite gradient, where the weight is 0."""
        if self.weight is None:
            return None
        is_there = self.weight > 0
        return self.weight.where(is_there, 1.0).log().where(is_there, -math.inf)

    def values(self, dtype: torch.dtype) -> Tensor:
        """The value of each edge. Unlike `entries`, it passes gradients on."""
        edges = self.edges
        if edges.is_grouped and not self.requires_grad:
            return self.entries(dtype).values
        factors = self.weight, take(self.src_scale, edges.src), take(self.dst_scale, edges.dst)
        ones = torch.ones_like(edges.src, dtype=torch.float64)
        return math.prod((factor for factor in factors if factor is not None), start=ones).to(dtype)

    def transposed(self) -> Adjacency:
        """Pᵀ. It differs from P on directed graphs, on blocks and under DropEdge."""
        return self.form("transposed", self._transposed)

    def _transposed(self) -> Adjacency:
        edges, positions = self.edges.reversed
        weight = take(self.weight, positions)
        return Adjacency(edges, weight, self.dst_scale, self.src_scale, self.diagonal)

    def bands(self, count: int, dtype: torch.dtype) -> list[Adjacency]:
        """`count` operators on the host that add up to this one. Each reads one run of sources."""

        def build() -> list[Adjacency]:
            edges, rows, (values, diagonal) = self.edges, self.num_dst, self._entries(dtype)
            indptr, src, values = cpu.bands(edges.indptr, edges.src, values, self.num_src, count)
            bands = []
            for band in range(count):
                starts = indptr[band * rows : (band + 1) * rows + 1]
                own = slice(int(starts[0]), int(starts[-1]))
                part = Edges(starts - own.start, src[own], self.num_src)
                bands.append(Adjacency(part, values[own], diagonal=None if band else diagonal))
            return bands

        return self._cached(self._cache.bands, (count, dtype), build)

    def entries(self, dtype: torch.dtype) -> Entries:
        """The value of each edge and of the diagonal, contiguous and without gradients."""
        found = self._cache.entries.get(dtype)
        return found or self._cached(self._cache.entries, dtype, lambda: self._entries(dtype))

    def _entries(self, dtype: torch.dtype) -> Entries:
        def plain(values: Tensor) -> Tensor:
            return values.detach().to(dtype).contiguous()

        edges, factors = self.edges, (self.weight, self.src_scale, self.dst_scale)
        if self.weight is not None and self.src_scale is None and self.dst_scale is None:
            values = plain(self.weight)
        else:
            values = kernels_on(self.device).fold(edges.indptr, edges.src, *factors, dtype)
        return Entries(values, None if self.diagonal is None else plain(self.diagonal))
