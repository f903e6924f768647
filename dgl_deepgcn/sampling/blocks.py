"""Tell sampled blocks about the graph that they came from."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import adjacency_of
from dgl_deepgcn.graph.convert import PARENT_COUNTS, PARENT_WEIGHTS
from dgl_deepgcn.stack import dgl


def attach_degrees(
    graph: dgl.DGLGraph, blocks: Sequence[dgl.DGLGraph], edge_weight: Tensor | None = None
) -> list[dgl.DGLGraph]:
    """Shallow copies of `blocks` that carry the degrees and self-loops of `graph`, which they were sampled from.

    Layers and models then normalise as on the whole graph: exactly with all neighbours, and without bias for each hop
    with a uniform fan-out. `edge_weight` (E,) holds the whole graph's weights, if the blocks will be given theirs.
    """
    fields = {PARENT_COUNTS: adjacency_of(graph).degrees()}
    if edge_weight is not None:
        fields[PARENT_WEIGHTS] = adjacency_of(graph, edge_weight).degrees()
    copies = []
    for block in blocks:
        if not block.is_block or dgl.NID not in block.srcdata:
            raise InputError("attach_degrees takes the list of blocks that a DGL sampler yields, with their node ids.")
        ids = block.srcdata[dgl.NID].cpu().long()
        if len(ids) and ids.max() >= graph.num_nodes():
            raise InputError(f"A block holds node {int(ids.max())}, but the graph has {graph.num_nodes()} nodes.")
        copy = block.local_var()
        for name, degrees in fields.items():
            copy.srcdata[name] = torch.stack([column[ids] for column in degrees], dim=1).to(block.device)
        copies.append(copy)
    return copies
