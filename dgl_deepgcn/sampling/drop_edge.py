"""DropEdge (Rong et al., 2020)."""

import numpy as np
import torch
from torch import nn

from dgl_deepgcn.errors import InputError, check_share
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.convert import check_graph, layout_of, with_edge_list
from dgl_deepgcn.graph.edges import new_seed
from dgl_deepgcn.stack import dgl


class DropEdge(nn.Module):
    """Drop round(p·E) of the E edges that are not self-loops, uniformly. Nothing is dropped in evaluation mode.

    Call it on a graph for an edge subgraph, or give it to a model, which renormalises after each draw. Draws follow
    torch's CPU generator.

    Args:
        p: The share dropped. The paper's code takes the share kept, 1 − p, as `sampling_percent`.
        symmetric: Drop an edge and its reverse together. The paper drops the two directions independently.
        layerwise: In a model, draw for each hop, not once for each forward pass.
    """

    def __init__(self, p: float = 0.5, symmetric: bool = False, layerwise: bool = False) -> None:
        super().__init__()
        self.p = check_share("The share of edges to drop, p,", p)
        self.symmetric = symmetric
        self.layerwise = layerwise

    @property
    def active(self) -> bool:
        return self.training and self.p > 0

    def forward(self, graph: dgl.DGLGraph) -> dgl.DGLGraph:
        """All nodes and the kept edges, with their features and batch sizes. `edata[dgl.EID]` has the parent's ids."""
        check_graph(graph)
        _refuse_block(graph.is_block)
        keep = np.ones(graph.num_edges(), bool)
        if self.active:
            layout = layout_of(graph)
            keep[layout.edge_ids] = self._keep(layout.adjacency.edges, new_seed())
        kept = torch.from_numpy(np.flatnonzero(keep)).to(graph.device, graph.idtype)
        subgraph = dgl.edge_subgraph(with_edge_list(graph), kept, relabel_nodes=False)
        if graph.batch_size > 1:
            ends = torch.searchsorted(kept, graph.batch_num_edges().cumsum(0).to(kept))
            subgraph.set_batch_num_nodes(graph.batch_num_nodes())
            subgraph.set_batch_num_edges(ends.diff(prepend=ends.new_zeros(1)))
        return subgraph

    def draw(self, adjacency: Adjacency, seed: int) -> Adjacency:
        """The draw of `seed`, on an operator that is not normalised yet."""
        _refuse_block(adjacency.is_block)
        return adjacency.select(self._keep(adjacency.edges, seed))

    def _keep(self, edges: Edges, seed: int) -> np.ndarray:
        random = np.random.default_rng(seed)
        if not self.symmetric:
            return _all_but(round(self.p * len(edges)), len(edges), random)
        pairs, singles = edges.twins
        dropped_pairs = round(self.p * pairs.shape[1])
        dropped_singles = min(max(round(self.p * len(edges)) - 2 * dropped_pairs, 0), len(singles))
        keep = np.empty(len(edges), bool)
        keep[pairs] = _all_but(dropped_pairs, pairs.shape[1], random)
        keep[singles] = _all_but(dropped_singles, len(singles), random)
        return keep

    def extra_repr(self) -> str:
        return f"p={self.p}, symmetric={self.symmetric}, layerwise={self.layerwise}"


def _all_but(dropped: int, size: int, random: np.random.Generator) -> np.ndarray:
    """A mask with exactly `dropped` false entries. Only the rarer value is drawn."""
    mostly_kept = 2 * dropped <= size
    mask = np.full(size, mostly_kept)
    mask[random.choice(size, min(dropped, size - dropped), replace=False, shuffle=False)] = not mostly_kept
    return mask


def _refuse_block(is_block: bool) -> None:
    if is_block:
        raise InputError(
            "DropEdge changes degrees, so it needs the whole graph, not a block. "
            "In your own loop, build each epoch's loader on DropEdge(p)(graph) and give the model no drop_edge; "
            "fit(..., regime='neighbors') does that for you."
        )
