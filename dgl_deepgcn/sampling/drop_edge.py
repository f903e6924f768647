"""DropEdge (Rong et al., 2020)."""

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError, check_share
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.convert import check_graph, layout_of, with_edge_list
from dgl_deepgcn.graph.edges import kernels_on
from dgl_deepgcn.ops.stock import Stock
from dgl_deepgcn.runtime.backend import structure_device
from dgl_deepgcn.runtime.draws import new_seed
from dgl_deepgcn.third_party import dgl


class DropEdge(Stock, stock=True):
    """Drop round(p·E) of the E edges that are not self-loops, uniformly, in training mode only.

    Call it on a graph for an edge subgraph, or give it to a model, which renormalises after each
    draw. Draws follow torch's CPU generator, and are the same on every device.

    Args:
        p: The share dropped. The paper's code takes the share kept, 1 − p, as `sampling_percent`.
        symmetric: Drop an edge and its reverse together. The paper drops each by itself.
        layerwise: In a model, draw for each hop, not once for each forward pass.

    Example:
        >>> import dgl
        >>> DropEdge(0.25)(dgl.graph(([0, 1, 2, 3], [1, 2, 3, 0]))).num_edges()
        3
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
        """All nodes and the kept edges, with their data. `edata[dgl.EID]` has the old ids."""
        check_graph(graph)
        _refuse_block(graph.is_block)
        device = structure_device(graph.device)
        keep = torch.ones(graph.num_edges(), dtype=torch.bool, device=device)
        if self.active:
            layout = layout_of(graph, device)
            keep[layout.edge_ids] = self._keep(layout.adjacency.edges, new_seed())
        kept = keep.nonzero().flatten().to(graph.device, graph.idtype)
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

    def _keep(self, edges: Edges, seed: int) -> Tensor:
        device, dropped = edges.device, round(self.p * len(edges))
        if not self.symmetric:
            return _all_but(dropped, len(edges), seed, 0, device)
        pairs, singles = edges.twins
        dropped_pairs = round(self.p * pairs.shape[1])
        dropped_singles = max(dropped - 2 * dropped_pairs, 0)
        keep = torch.empty(len(edges), dtype=torch.bool, device=device)
        keep[pairs] = _all_but(dropped_pairs, pairs.shape[1], seed, 0, device)
        keep[singles] = _all_but(dropped_singles, len(singles), seed, 1, device)
        return keep

    def extra_repr(self) -> str:
        return f"p={self.p}, symmetric={self.symmetric}, layerwise={self.layerwise}"


def _all_but(dropped: int, size: int, seed: int, stream: int, device: torch.device) -> Tensor:
    if dropped >= size:
        return torch.zeros(size, dtype=torch.bool, device=device)
    return kernels_on(device).all_but(dropped, size, seed, stream, device)


def _refuse_block(is_block: bool) -> None:
    if is_block:
        raise InputError(
            "DropEdge changes degrees, so it needs the whole graph, not a block. "
            "In your own loop, build each epoch's loader on DropEdge(p)(graph) and give the model "
            "no drop_edge; fit(..., regime='neighbors') does that for you."
        )
