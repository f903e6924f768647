"""Neighbour sampling for `dgl.dataloading.DataLoader`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph.convert import Layout, check_graph, layout_of
from dgl_deepgcn.runtime.backend import structure_device
from dgl_deepgcn.sampling.blocks import ParentFacts
from dgl_deepgcn.third_party import dgl


class NeighborSampler(dgl.dataloading.BlockSampler):
    """Blocks that carry the whole graph's degrees: exact with all neighbours, unbiased for each hop with a fan-out.

    Self-loops are always kept and do not count towards the fan-out. Draws follow torch's CPU generator, so loader
    workers differ from each other and from epoch to epoch, and repeat after `torch.manual_seed`.

    Args:
        fanouts: Neighbours a node for each hop, the first hop first; −1 for all.
        edge_weight: The graph's weights, or their name in its `edata`. Models find them in the blocks.
        options: Those of DGL's `BlockSampler`, such as `prefetch_node_feats`.
    """

    def __init__(
        self, fanouts: Sequence[int], edge_weight: Tensor | str | None = None, **options: Any
    ) -> None:
        super().__init__(**options)
        self.fanouts = [
            fanout if fanout == -1 else check_count("A fan-out other than -1", fanout)
            for fanout in fanouts
        ]
        self.edge_weight = edge_weight
        self._known: tuple[Layout, ParentFacts] | None = None

    def sample_blocks(
        self, g: dgl.DGLGraph, seed_nodes: Tensor, exclude_eids: Tensor | None = None
    ) -> tuple[Tensor, Tensor, list[dgl.DGLGraph]]:
        check_graph(g)
        if exclude_eids is not None:
            raise InputError(
                "NeighborSampler cannot exclude edges. Sample from dgl.remove_edges(graph, ids) instead."
            )
        layout = layout_of(g, structure_device(g.device))
        if self._known is None or self._known[0] is not layout:
            self._known = layout, ParentFacts(g, self.edge_weight)

        def as_ids(*parts: Tensor) -> Tensor:
            return torch.cat(parts).to(g.device, g.idtype)

        seeds = dst_ids = layout.adjacency.edges.checked_ids(seed_nodes)
        blocks: list[dgl.DGLGraph] = []
        for fanout in reversed(self.fanouts):
            edges, positions, src_ids = layout.adjacency.edges.cut(dst_ids, fanout)
            loops, loop_positions = layout.loops.rows(dst_ids)
            ends = as_ids(edges.src, loops.dst), as_ids(edges.dst, loops.dst)
            block = dgl.create_block(ends, len(src_ids), len(dst_ids), device=g.device)
            edge_ids = as_ids(
                layout.edge_ids.index_select(0, positions), layout.loop_ids[loop_positions]
            )
            # As in dgl.to_block: the parent's features, sliced only when they are read.
            node_frames = dgl.utils.extract_node_subframes_for_block(
                g, [as_ids(src_ids)], [as_ids(dst_ids)]
            )
            edge_frames = dgl.utils.extract_edge_subframes(g, [edge_ids])
            dgl.utils.set_new_frames(block, node_frames=node_frames, edge_frames=edge_frames)
            blocks.insert(0, self._known[1].write(block))
            dst_ids = src_ids
        return as_ids(dst_ids), as_ids(seeds), blocks

    def assign_lazy_features(self, result: tuple) -> tuple:
        return (
            super().assign_lazy_features(result) if self.fanouts else result
        )  # an MLP takes no block
