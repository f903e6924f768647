"""One relation of a block that another sampler drew, and what it shows of how it was drawn."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Degrees
from dgl_deepgcn.graph.convert import PARENT_COUNTS, CanonicalType, is_within, with_edge_list
from dgl_deepgcn.sampling.relation import Relation
from dgl_deepgcn.third_party import dgl

OTHER_WAYS = (
    "Sample with dgl_deepgcn.sampling.NeighborSampler, which takes the arguments of DGL's, or "
    "leave attach_degrees out and build GraphConv with block_degrees=True."
)
_PROBES = 4096  # edges that are compared with the graph's
_DEVIATIONS = 7  # fair coins stray this far from half and half less than once in 10¹⁰ times


@dataclass
class Sampled:
    """The relation `name` of `block`, which is `relation` of `graph`. The ids are the graph's."""

    graph: dgl.DGLGraph
    relation: Relation
    block: dgl.DGLGraph
    name: CanonicalType
    src_ids: Tensor
    dst_ids: Tensor

    def __post_init__(self) -> None:
        ends = with_edge_list(self.block).edges(etype=self.name)
        self.src, self.dst = (end.to(self.relation.device) for end in ends)
        if not (is_within(self.src, len(self.src_ids)) and is_within(self.dst, len(self.dst_ids))):
            raise InputError(
                'A block has an edge to a node that it does not hold, as those of edge_dir="out" '
                "do. Sample with dgl_deepgcn.sampling.NeighborSampler, or from dgl.reverse(graph)."
            )
        if self.name[0] == self.name[2]:
            self._check_own_rows()

    def _check_own_rows(self) -> None:
        """A self-loop must lead from row i to row i, where the operator's diagonal reads it."""
        if not torch.equal(self.src_ids[: len(self.dst_ids)], self.dst_ids):
            raise InputError(
                "A block's destinations must be its first sources. "
                "Leave include_dst_in_src=False out of dgl.to_block."
            )
        if self.relation.has_loops:
            src, dst = (
                self.src_ids.index_select(0, self.src),
                self.dst_ids.index_select(0, self.dst),
            )
            if ((src == dst) & (self.src != self.dst)).any():
                raise InputError(
                    "A block holds a node twice, which hides its self-loop. "
                    "Give each seed once, and leave GraphBolt's deduplicate=False out."
                )

    @cached_property
    def counts(self) -> Tensor:
        """The edges into each destination in the block, self-loops included."""
        return torch.bincount(self.dst, minlength=len(self.dst_ids))

    @cached_property
    def degrees(self) -> Tensor:
        """The same in the graph."""
        table = self.relation.degrees[PARENT_COUNTS]
        degrees = Degrees(*table.index_select(0, self.dst_ids).unbind(1))
        return degrees.incoming + degrees.loop_count

    def edge_ids(self, places: Tensor | slice = slice(None)) -> Tensor | None:
        """The graph's ids of some of the block's edges, if the block holds those and no others."""
        ids = self.block.edges[self.name].data.get(dgl.EID)
        if ids is None:
            return None if len(self.src) else self.src
        ids = ids.to(self.relation.device)[places]
        if not is_within(ids, self.relation.num_edges):
            return None
        graph = with_edge_list(self.graph)
        found = graph.find_edges(ids.to(graph.device, graph.idtype), etype=self.relation.name)
        ends = self.src_ids[self.src[places]], self.dst_ids[self.dst[places]]
        agree = all((end.to(ids.device) == own).all() for end, own in zip(found, ends, strict=True))
        return ids if agree else None

    def favoured_field(self) -> str | None:
        """A field of the graph's `edata` that the sampler went by, if the block proves one.

        A sign test: in a uniform sample, a node's sampled edge has the larger value as often as
        any other of its edges does. It takes some hundreds of nodes that have edges to spare.
        """
        data = self.graph._edge_frames[self.graph.get_etype_id(self.relation.name)]
        fields = [name for name, scheme in data.schemes.items() if scheme.shape in ((), (1,))]
        is_partial = self.counts < self.degrees
        if not fields or not len(self.src) or is_partial.sum() < _DEVIATIONS**2:
            return None
        device, edges = self.relation.device, self.relation.edges
        random = torch.Generator().manual_seed(0)  # torch's own stream stays as it was
        places = torch.randint(len(self.src), (_PROBES,), generator=random).to(device)
        places = places[is_partial[self.dst[places]]]
        rows, order = self.dst[places].sort(stable=True)
        places = places[order][rows.diff(prepend=rows.new_tensor([-1])) > 0]  # one for each node
        if (sampled := self.edge_ids(places)) is None:
            return None
        nodes = self.dst_ids[self.dst[places]]
        first, last = edges.indptr[nodes], edges.indptr[nodes + 1]
        picks = torch.randint(2**62, (len(nodes),), generator=random).to(device)
        others = self.relation.edge_ids[first + picks % (last - first)]

        def deviations(field: str) -> float:
            values = data[field]
            own, other = values[sampled.to(values.device)], values[others.to(values.device)]
            wins, losses = int((own > other).sum()), int((own < other).sum())
            return abs(wins - losses) / max(wins + losses, 1) ** 0.5

        field = max(fields, key=deviations)
        return field if deviations(field) > _DEVIATIONS else None
