"""Where a sparse matrix has entries: edges grouped by destination, on the host or on a GPU."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.cpu import launch as cpu
from dgl_deepgcn.graph.pattern import UNNUMBERED, Room, Schedule
from dgl_deepgcn.runtime.backend import runs_triton
from dgl_deepgcn.runtime.draws import new_seed
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.third_party import dgl

MAX_SIZE = 2**31 - 3  # nodes, and edges
TILE_ROWS = 16  # of the GPU kernel that takes a small graph's layer in one launch

# What is cached may later be saved for backward, which no tensor of inference mode can be.
lasting = torch.inference_mode(False)


def on_gpu(device: torch.device) -> bool:
    """Whether edges on `device` take the GPU's kernels."""
    return device.type == "cuda" or runs_triton(device)


def kernels_on(device: torch.device) -> ModuleType:
    return import_module("dgl_deepgcn.graph.gpu.launch") if on_gpu(device) else cpu


class Cut(NamedTuple):
    """Some rows of a pattern, between renumbered nodes."""

    edges: Edges
    positions: Tensor  # of those edges in the whole
    src_ids: Tensor  # of the renumbered nodes in the whole; the destinations come first

    def indexable(self) -> Cut:
        """With node 0 standing in for each unused one."""
        return self._replace(src_ids=self.src_ids.clamp(min=0)) if self.edges.has_slack else self

    def overflows(self) -> Tensor:
        """Whether a cut with a `Room` has filled it, and so may have lost edges."""
        return (self.edges.indptr[-1] == len(self.edges)) | (self.src_ids[-1] >= 0)


@dataclass(frozen=True, eq=False)
class Edges:
    """A CSR pattern: node `i` receives from `src[indptr[i]:indptr[i + 1]]`."""

    indptr: Tensor  # (num_dst + 1,) int64
    src: Tensor  # (E,) int32
    num_src: int
    is_batch: bool = False  # made for one step, so not worth inspecting or sorting again
    has_slack: bool = False  # cut with a `Room`
    _copies: dict[torch.device, Edges] = field(default_factory=dict, init=False, repr=False)
    _corners: dict[tuple[int, int], tuple[Edges, Tensor | None]] = field(
        default_factory=dict, init=False, repr=False
    )

    is_grouped: ClassVar[bool] = True  # see `PairEdges`

    def __post_init__(self) -> None:
        for name, dtype in (("indptr", torch.int64), ("src", torch.int32)):
            as_kernels_read_it = torch.as_tensor(getattr(self, name), dtype=dtype).contiguous()
            object.__setattr__(self, name, as_kernels_read_it)

    @staticmethod
    def from_pairs(
        src: Tensor, dst: Tensor, num_src: int, num_dst: int, skip_loops: bool = False
    ) -> tuple[Edges, Tensor]:
        """Group pairs of valid node ids. Also gives each edge's position in the input."""
        if max(num_src, num_dst, len(src)) > MAX_SIZE:
            raise InputError(f"The limit is {MAX_SIZE:,} nodes and as many edges.")
        indptr, grouped, positions = kernels_on(src.device).group(src, dst, num_dst, skip_loops)
        return Edges(indptr, grouped, num_src), positions

    def __len__(self) -> int:
        return self.src.shape[0]

    @cached_property
    def num_dst(self) -> int:
        return self.indptr.shape[0] - 1

    @cached_property
    def device(self) -> torch.device:
        return self.src.device

    def to(self, device: torch.device) -> Edges:
        """The same edges on `device`, copied once."""
        if device == self.device:
            return self
        if device not in self._copies:
            with torch.inference_mode(False):
                indptr, src = upload(self.indptr, device), upload(self.src, device)
            self._copies[device] = Edges(indptr, src, self.num_src, self.is_batch)
        return self._copies[device]

    @cached_property
    @lasting
    def dst(self) -> Tensor:
        return kernels_on(self.device).destinations(self.indptr, len(self))

    @cached_property
    @lasting
    def reversed(self) -> tuple[Edges, Tensor]:
        """The transposed pattern, and the position here of each of its edges."""
        src = self.src
        if self.has_slack:
            src = torch.where(self.dst < self.num_dst, src, self.num_src)
        indptr, dst, positions = kernels_on(self.device).group(self.dst, src, self.num_src, False)
        return Edges(indptr, dst, self.num_dst, self.is_batch, self.has_slack), positions

    @cached_property
    @lasting
    def looped(self) -> tuple[Edges, Tensor]:
        """With a self-loop first in each row, and each edge's place in (old edges, loops)."""
        rows = torch.arange(self.num_dst + 1, device=self.device)
        indptr, old = self.indptr + rows, torch.arange(len(self), device=self.device)
        places = torch.cat([old + (self.dst + 1).clamp_(max=self.num_dst), indptr[:-1]])
        order = torch.empty_like(places)
        order.scatter_(0, places, torch.arange(len(places), device=self.device))
        src = torch.cat([self.src, rows[:-1].int()]).index_select(0, order)
        return replace(self, indptr=indptr, src=src), order

    @cached_property
    def twins(self) -> tuple[Tensor, Tensor]:
        """Edges matched one to one with a reverse, shaped (2, pairs), and those left over."""
        src, dst = self.src.long(), self.dst.long()
        pair = torch.minimum(src, dst) * self.num_src + torch.maximum(src, dst)
        key, order = (2 * pair + (src > dst)).sort(stable=True)
        # The k-th duplicate of an edge pairs with the k-th duplicate of its reverse.
        copy = torch.arange(len(key), device=self.device) - torch.searchsorted(key, key)
        partner = torch.searchsorted(key, key ^ 1) + copy
        matched = partner < torch.searchsorted(key, key ^ 1, right=True)
        first = matched & (key % 2 == 0)
        return torch.stack([order[first], order[partner[first]]]), order[~matched]

    @cached_property
    def graph(self) -> dgl.DGLGraph:
        """The same edges, in the same order, as a bipartite DGL graph."""
        pairs = {("src", "to", "dst"): (self.src.long(), self.dst.long())}
        return dgl.heterograph(pairs, {"src": self.num_src, "dst": self.num_dst})

    @cached_property
    def schedule(self) -> Schedule:
        return import_module("dgl_deepgcn.graph.gpu.schedule").schedule(self.indptr, len(self))

    @cached_property
    def busiest_tile(self) -> int:
        """The most edges in one run of `TILE_ROWS` rows; for a batch, all edges."""
        if self.is_batch:
            return len(self)
        return int(torch.diff(self.indptr[::TILE_ROWS], append=self.indptr[-1:]).max())

    def sum_rows(self, weight: Tensor | None) -> Tensor:
        """The sum of `weight`, or of ones, over each node's incoming edges, in float64."""
        if weight is None:
            return self.indptr.diff().double()
        if weight.is_cuda and len(self) and not weight.requires_grad:  # in a fixed order
            return torch.segment_reduce(weight.double(), "sum", offsets=self.indptr, unsafe=True)
        sums = weight.new_zeros(self.num_dst, dtype=torch.float64)
        return sums.index_add(0, self.dst, weight.double())

    def sum_columns(self, weight: Tensor | None) -> Tensor:
        """The same over each node's outgoing edges."""
        if weight is None:
            return torch.bincount(self.src, minlength=self.num_src).double()
        edges, positions = self.reversed
        return edges.sum_rows(weight.index_select(0, positions))

    def checked_ids(self, ids: Any) -> Tensor:
        """Node ids from a caller, as a vector that the kernels may index with."""
        ids = torch.as_tensor(ids)
        if ids.dim() != 1 or (len(ids) and (ids.is_floating_point() or ids.dtype == torch.bool)):
            raise InputError(
                "Nodes must be given as a vector of ids. For a mask, pass mask.nonzero().flatten()."
            )
        ids = ids.long()
        strays = ids[(ids < 0) | (ids >= self.num_dst)]
        if len(strays):
            raise InputError(
                f"Node {int(strays[0])} is out of range: "
                f"the graph's nodes are 0 to {self.num_dst - 1}."
            )
        return upload(ids, self.device)

    def select(self, keep: Tensor) -> tuple[Edges, Tensor]:
        """The edges where the mask `keep` is true, and their positions here."""
        self.check_mask(keep)
        pattern = kernels_on(self.device).select(self.indptr, self.src, keep, self.has_slack)
        return replace(self, indptr=pattern.indptr, src=pattern.src), pattern.positions

    def check_mask(self, keep: Tensor) -> None:
        if keep.shape != self.src.shape:
            raise InputError(f"The mask must have one entry for each of the {len(self)} edges.")

    def rows(self, ids: Any, fanout: int = -1, room: Room | None = None) -> tuple[Edges, Tensor]:
        """The edges into the nodes `ids`, or `fanout` of each one's, and their positions here."""
        seed = 0 if fanout < 0 else new_seed()
        kernels = kernels_on(self.device)
        indptr, src, positions = kernels.rows(
            self.indptr, self.src, self._ids(ids), fanout, seed, room
        )
        return Edges(indptr, src, self.num_src, True, room is not None), positions

    def cut(self, ids: Any, fanout: int = -1, room: Room | None = None) -> Cut:
        """`rows`, with the sources renumbered."""
        ids = self._ids(ids)
        rows, positions = self.rows(ids, fanout, room)
        src, src_ids = kernels_on(self.device).renumber(rows.src, ids, False, self._numbers, room)
        return Cut(replace(rows, src=src, num_src=len(src_ids)), positions, src_ids)

    def induced(self, ids: Any, is_batch: bool = True, room: Room | None = None) -> Cut:
        """The edges among the distinct nodes `ids`, which are numbered in that order."""
        ids = self._ids(ids)
        rows, positions = self.rows(ids, -1, room)
        src, _ = kernels_on(self.device).renumber(rows.src, ids, True, self._numbers, None)
        renumbered = replace(rows, src=src, num_src=len(ids), is_batch=is_batch)
        edges, kept = renumbered.select(src != UNNUMBERED)
        return Cut(edges, positions.index_select(0, kept), ids)

    def corner(self, rows: int, columns: int) -> tuple[Edges, Tensor | None]:
        """The first rows and columns, and their edges' positions; None if those come first."""
        if (rows, columns) not in self._corners:
            indptr = self.indptr[: rows + 1]
            edges = Edges(indptr, self.src[: int(indptr[-1])], columns, self.is_batch)
            inside = edges.src < columns
            self._corners[rows, columns] = (edges, None) if inside.all() else edges.select(inside)
        return self._corners[rows, columns]

    def _ids(self, ids: Any) -> Tensor:
        """Ids on a GPU are taken on trust, as a check would wait for it. Torch asserts there."""
        trusted = isinstance(ids, Tensor) and ids.device == self.device and on_gpu(self.device)
        return ids.long() if trusted else self.checked_ids(ids)

    @cached_property
    def _numbers(self) -> Tensor:
        """Scratch space for renumbering, so that a batch costs its own size and not the graph's."""
        return self.src.new_full((max(self.num_src, self.num_dst),), UNNUMBERED)
