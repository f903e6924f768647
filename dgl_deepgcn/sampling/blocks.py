"""Tell sampled blocks about the graph that they came from."""

from collections.abc import Sequence

from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import adjacency_of
from dgl_deepgcn.graph.convert import EDGE_WEIGHT, PARENT_COUNTS, PARENT_WEIGHTS, checked_weights
from dgl_deepgcn.runtime.backend import structure_device
from dgl_deepgcn.third_party import dgl


def weights_of(graph: dgl.DGLGraph, edge_weight: Tensor | str | None) -> Tensor | None:
    """The weights themselves, if `edge_weight` names a field of `graph.edata`."""
    if not isinstance(edge_weight, str):
        return edge_weight
    if edge_weight not in graph.edata:
        raise InputError(
            f"The graph's edata has no field {edge_weight!r}. It has: {', '.join(graph.edata) or 'none'}."
        )
    return graph.edata[edge_weight]


class ParentFacts:
    """A graph's degrees and weights, to be written into its blocks. A block's reader normalises."""

    def __init__(self, graph: dgl.DGLGraph, edge_weight: Tensor | str | None) -> None:
        self.weight, self.device = weights_of(graph, edge_weight), structure_device(graph.device)
        self._degrees = {PARENT_COUNTS: adjacency_of(graph, device=self.device).degree_table}
        if (
            self.weight is not None
            and (checked_weights(graph, self.weight, signed=True) >= 0).all()
        ):
            weighted = adjacency_of(graph, self.weight, device=self.device)
            self._degrees[PARENT_WEIGHTS] = weighted.degree_table

    def write(self, block: dgl.DGLGraph) -> dgl.DGLGraph:
        ids = block.srcdata[dgl.NID].to(self.device)
        for name, degrees in self._degrees.items():
            block.srcdata[name] = degrees.index_select(0, ids).to(block.device)
        if self.weight is not None:
            edge_ids = block.edata[dgl.EID].to(self.weight.device)
            block.edata[EDGE_WEIGHT] = self.weight[edge_ids].to(block.device)
        return block


def attach_degrees(
    graph: dgl.DGLGraph, blocks: Sequence[dgl.DGLGraph], edge_weight: Tensor | str | None = None
) -> list[dgl.DGLGraph]:
    """Shallow copies of any DGL sampler's `blocks` that carry the degrees and self-loops of their `graph`.

    Layers and models then normalise as on the whole graph: exactly with all neighbours, and without bias for each hop
    with a uniform fan-out. `edge_weight` holds the whole graph's weights, or names them in `graph.edata`.
    """
    for block in blocks:
        if not block.is_block or dgl.NID not in block.srcdata:
            raise InputError(
                "attach_degrees takes the list of blocks that a DGL sampler yields, with their node ids."
            )
        ids = block.srcdata[dgl.NID]
        if len(ids) and ids.max() >= graph.num_nodes():
            raise InputError(
                f"A block holds node {int(ids.max())}, but the graph has {graph.num_nodes()} nodes."
            )
    facts = ParentFacts(graph, edge_weight)
    return [facts.write(block.local_var()) for block in blocks]
