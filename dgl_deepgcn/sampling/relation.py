"""One edge type of the graph that blocks come from: its edges to draw, and its degrees."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import adjacency_of
from dgl_deepgcn.graph.convert import (
    EDGE_WEIGHT,
    PARENT_COUNTS,
    PARENT_WEIGHTS,
    CanonicalType,
    checked_weights,
    field_of,
    layout_of,
    with_edge_list,
)
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.edges import kernels_on, on_gpu
from dgl_deepgcn.graph.pattern import UNNUMBERED
from dgl_deepgcn.runtime.draws import new_seed
from dgl_deepgcn.sampling import kernels
from dgl_deepgcn.third_party import dgl

_NO_CHANCES, _NO_POSITIONS = np.empty(0), np.empty(0, np.int64)
_ROUNDING = 1e-12  # what is left of a sum, as a share of it, once all of its terms are taken away
_LEAST_CHANCE = 1e-200  # as a share of the largest, so that no quotient overflows


class Sample(NamedTuple):
    """A relation's edges in a block."""

    src_ids: Tensor  # the graph's ids of the block's sources of this type, so far
    src: Tensor  # places among those
    dst: Tensor  # places among the destinations
    edge_ids: Tensor
    scales: Tensor | None  # what makes the sums unbiased, if the draw was not uniform


class Exclusion(NamedTuple):
    """The edges that one batch must not see."""

    positions: np.ndarray  # ascending
    nodes: np.ndarray  # their ends
    degrees: dict[str, Tensor]  # of those nodes, without them


class Relation:
    """The edges of a DGL graph with one edge type, on `device`.

    Args:
        weight: (edges,), or None.
        chance: (edges,), in proportion to which edges are drawn, or None. An edge whose chance is 0
            is no part of the relation, nor of any degree.
    """

    def __init__(
        self,
        graph: dgl.DGLGraph,
        device: torch.device,
        weight: Tensor | None,
        chance: Tensor | None,
    ) -> None:
        self.name: CanonicalType = graph.canonical_etypes[0]
        self.device, self.num_edges, self.weight = device, graph.num_edges(), weight
        if weight is not None:
            weight = checked_weights(graph, weight, signed=True)
        kept = None
        if chance is not None:
            chance = chance.to(device)
            if not chance.all():
                kept = chance.nonzero().flatten()
                ids = kept.to(graph.device, graph.idtype)
                graph = dgl.edge_subgraph(with_edge_list(graph), ids, relabel_nodes=False)
                weight = None if weight is None else weight[kept.to(weight.device)]

        layout = layout_of(graph, device)
        self.has_loops = len(layout.loops) > 0
        drawable = layout_of(graph, device, plain=True) if self.has_loops else layout
        self.edges = drawable.adjacency.edges  # as in DGL, a self-loop is drawn like any other
        self.edge_ids = drawable.edge_ids if kept is None else kept[drawable.edge_ids]
        self.chances = _NO_CHANCES if chance is None else _unequal(chance[self.edge_ids])
        self.degrees = {PARENT_COUNTS: layout.adjacency.degree_table}
        if weight is not None and (weight >= 0).all():
            weighted = adjacency_of(graph, weight, device=device, bipartite=True)
            self.degrees[PARENT_WEIGHTS] = weighted.degree_table

    def sample(
        self,
        dst_ids: Tensor,
        src_ids: Tensor,
        fanout: int,
        replace: bool,
        exclusion: Exclusion | None,
    ) -> Sample:
        """`fanout` edges into each of the checked `dst_ids`, or all for −1.

        New sources are numbered after `src_ids`. Only a plain draw can be made on a GPU.
        """
        if not dst_ids.numel():
            return Sample(src_ids, dst_ids, dst_ids, dst_ids, None)
        if on_gpu(self.device) and not (replace or exclusion or len(self.chances)):
            return self._sample_on_gpu(dst_ids, src_ids, fanout)
        edges, numbers = self._arrays
        excluded = exclusion.positions if exclusion else _NO_POSITIONS
        nodes = as_array(dst_ids), as_array(src_ids), numbers
        seed = 0 if fanout < 0 else new_seed()
        arrays = kernels.sample(
            edges, self.has_loops, excluded, self.chances, *nodes, fanout, replace, seed
        )
        src_ids, src, dst, edge_ids, scales = map(torch.from_numpy, arrays)
        return Sample(src_ids, src, dst, edge_ids, scales if len(self.chances) else None)

    def _sample_on_gpu(self, dst_ids: Tensor, src_ids: Tensor, fanout: int) -> Sample:
        edges, positions = self.edges.rows(dst_ids, fanout)
        renumber = kernels_on(self.device).renumber
        src, src_ids = renumber(edges.src, src_ids, False, self._numbers, None)
        if self.has_loops:  # those of a repeated seed must not start from its first row
            src = torch.where(edges.src == dst_ids.index_select(0, edges.dst), edges.dst, src)
        return Sample(src_ids, src, edges.dst, self.edge_ids[positions], None)

    def excluding(self, edge_ids: Tensor) -> Exclusion:
        """What `sample` and `write` need in order to act as if these edges were removed."""
        ids = torch.as_tensor(edge_ids).cpu().numpy()
        if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu"):
            raise InputError(
                "Excluded edges must be given as a vector of ids. "
                "For a mask, pass mask.nonzero().flatten()."
            )
        strays = ids[(ids < 0) | (ids >= self.num_edges)]
        if len(strays):
            raise InputError(
                f"The excluded edge {strays[0]} is out of range: there are {self.num_edges} edges."
            )
        (edges, numbers), places = self._arrays, self._places[ids.astype(np.int64)]
        positions, touched, cells = kernels.locate(edges, self.has_loops, places, numbers)
        nodes, cells = torch.from_numpy(touched), torch.from_numpy(cells)

        degrees = {}
        for name, table in self.degrees.items():
            amounts = table.new_ones(len(cells))
            if name == PARENT_WEIGHTS and self.weight is not None:
                weights = self.weight[self.edge_ids[positions].to(self.weight.device)]
                is_count = cells % table.shape[1] == kernels.LOOP_COUNT
                amounts = amounts.where(is_count, weights.flatten().repeat(2).to(amounts))
            before = table.index_select(0, nodes)
            after = before.flatten().index_add(0, cells, amounts, alpha=-1).view_as(before)
            degrees[name] = after if name == PARENT_COUNTS else after * (after > _ROUNDING * before)
        return Exclusion(positions, touched, degrees)

    def write(
        self,
        block: dgl.DGLGraph,
        name: CanonicalType,
        src_ids: Tensor,
        dst_ids: Tensor,
        exclusion: Exclusion | None = None,
    ) -> None:
        """Give the block's relation `name` its nodes' degrees and its edges' weights."""
        src_type, _, dst_type = name
        sides = [(block.get_ntype_id_from_src(src_type), src_ids)]
        if src_type != dst_type:
            sides.append((block.get_ntype_id_from_dst(dst_type), dst_ids))
        device = block.device
        for ntype_id, ids in sides:
            for field, column in self._degrees_of(ids, exclusion).items():
                column = column if device == self.device else column.to(device)
                block._node_frames[ntype_id][field_of(field, name)] = column
        if self.weight is not None:
            data = block.edges[name].data
            edge_ids = data[dgl.EID].to(self.weight.device)
            data[EDGE_WEIGHT] = self.weight.index_select(0, edge_ids).to(device)

    def _degrees_of(self, ids: Tensor, exclusion: Exclusion | None) -> dict[str, Any]:
        """Tensors, or DGL's columns, which are sliced only if a layer reads them."""
        if exclusion is None:
            return {name: column.subcolumn(ids) for name, column in self._columns.items()}
        touched, places = map(
            torch.from_numpy, kernels.matches(as_array(ids), exclusion.nodes, self._arrays[1])
        )
        degrees = {}
        for name, table in self.degrees.items():
            lessened = exclusion.degrees[name].index_select(0, places)
            degrees[name] = table.index_select(0, ids).index_copy_(0, touched, lessened)
        return degrees

    @cached_property
    def _columns(self) -> dict[str, Any]:
        return {name: dgl.frame.Column(table) for name, table in self.degrees.items()}

    @cached_property
    def _arrays(self) -> tuple[Any, np.ndarray]:
        """The edges and the scratch table, as the host's kernel takes them."""
        edges = self.edges.indptr, self.edges.src, self.edge_ids.int()
        return tuple(map(as_array, edges)), self._numbers.numpy()

    @cached_property
    def _places(self) -> np.ndarray:
        """Each edge's position, or −1 if it is masked."""
        ids = as_array(self.edge_ids)
        places = np.full(self.num_edges, -1, np.int32)
        places[ids] = np.arange(len(ids), dtype=np.int32)
        return places

    @cached_property
    def _numbers(self) -> Tensor:
        size = max(self.edges.num_src, self.edges.num_dst)
        return self.edges.src.new_full((size,), UNNUMBERED)


def _unequal(chances: Tensor) -> np.ndarray:
    """Positive chances as the kernel takes them. Equal ones, as a mask's are, need none."""
    if not len(chances) or chances.min() == chances.max():
        return _NO_CHANCES
    return as_array((chances / chances.max()).clamp(min=_LEAST_CHANCE).cpu())
