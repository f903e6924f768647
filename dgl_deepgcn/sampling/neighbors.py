"""Neighbour sampling for `dgl.dataloading.DataLoader`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.graph.convert import EDGE_SCALE, check_is_graph
from dgl_deepgcn.runtime.backend import HOST, structure_device
from dgl_deepgcn.sampling.coverage import warn_if_wide
from dgl_deepgcn.sampling.parent import EdgeType, EdgeWeight, Parent, by_relation
from dgl_deepgcn.sampling.relation import Exclusion, Sample
from dgl_deepgcn.third_party import dgl

Fanout: TypeAlias = int | Mapping[EdgeType, int]
Ids: TypeAlias = Tensor | Mapping[Any, Tensor]  # by type, if the graph has several
Names: TypeAlias = Sequence[str] | Mapping[Any, Sequence[str]] | None


class NeighborSampler(dgl.dataloading.NeighborSampler):
    """A drop-in for DGL's `NeighborSampler`, whose blocks carry the whole graph's degrees.

    `GraphConv`, `GCN2Conv` and the models then give the whole graph's rows: exactly with all
    neighbours, and without bias for each hop with a fan-out. Masked and excluded edges are treated
    as removed from the graph, so they count in no degree and in no fan-out.

    A self-loop is drawn like any other edge, as in DGL. Those layers and models count it whether or
    not it was drawn. Draws follow torch's CPU generator, so loader workers differ from each other
    and from epoch to epoch, and repeat after `torch.manual_seed`. Masks, chances and weights are
    read again when their tensor is replaced or torch changes it in place; a write through NumPy or
    `.data` is not seen.

    Args:
        fanouts: Neighbours a node for each hop, the first hop first; −1 for all. Each is a number,
            or a dict with one for every edge type.
        edge_dir: "out" gives the blocks of `dgl.reverse(graph)`, with the graph's own edge ids.
        prob: The field of `edata` in proportion to which edges are drawn. A 0 masks its edge.
        mask: The field of `edata` that is false for the edges to leave out.
        replace: Whether an edge can be drawn more than once.
        prefetch_node_feats, prefetch_labels, prefetch_edge_feats: The fields that the loader
            fetches ahead, for the inputs, the outputs and the edges.
        output_device: Of the blocks and ids; by default the graph's.
        fused: Has no effect. There is one way of sampling, and it takes repeated seeds.
        edge_weight: The graph's weights, a dict of them by edge type, or their name in its `edata`.
            The blocks hold theirs in `edata[EDGE_WEIGHT]`, where models find them.

    Example:
        >>> import dgl, torch
        >>> graph = dgl.graph(([1, 2, 3], [0, 0, 0]))
        >>> inputs, _, (block,) = NeighborSampler([2]).sample(graph, torch.tensor([0]), [1])
        >>> inputs.tolist(), block.edata[dgl.EID].tolist()
        ([0, 1, 3], [0, 2])
    """

    def __init__(
        self,
        fanouts: Sequence[Fanout],
        edge_dir: Literal["in", "out"] = "in",
        prob: str | None = None,
        mask: str | None = None,
        replace: bool = False,
        prefetch_node_feats: Names = None,
        prefetch_labels: Names = None,
        prefetch_edge_feats: Names = None,
        output_device: torch.device | str | None = None,
        fused: bool = True,
        *,
        edge_weight: EdgeWeight = None,
    ) -> None:
        if not isinstance(edge_dir, str) or edge_dir not in ("in", "out"):
            raise InputError(
                'The second argument, edge_dir, is "in" or "out". Pass weights as edge_weight=.'
            )
        if prob is not None and mask is not None:
            raise InputError("Give either prob or mask. For both, give their product as prob.")
        if not isinstance(prob if mask is None else mask, str | None):
            raise InputError("prob and mask take the name of a field of graph.edata.")
        super().__init__(
            [_checked_fanout(fanout) for fanout in fanouts],
            edge_dir,
            prob,
            mask,
            bool(replace),
            prefetch_node_feats,
            prefetch_labels,
            # The loader cannot look a reversed relation up. Its fields are sliced when read.
            prefetch_edge_feats if edge_dir == "in" else None,
            output_device,
            fused,
        )
        self.edge_weight = edge_weight
        self._has_warned = False

    def sample_blocks(
        self, g: dgl.DGLGraph, seed_nodes: Ids, exclude_eids: Ids | None = None
    ) -> tuple[Ids, Ids, list[dgl.DGLGraph]]:
        """The ids of the inputs and of the outputs, and a block for each hop."""
        check_is_graph(g)
        is_plain = exclude_eids is None and self.prob is None and not self.replace
        device = structure_device(g.device) if is_plain else HOST
        parent = Parent.of(g, device, self.edge_weight, self.prob, self.edge_dir == "out")
        excluded = by_relation(g, exclude_eids, "the excluded edges")
        exclusions = [
            None if ids is None else relation.excluding(ids)
            for relation, ids in zip(parent.relations, excluded, strict=True)
        ]
        seeds = nodes = _checked_seeds(parent, seed_nodes)
        blocks: list[dgl.DGLGraph] = []
        for fanout in reversed(self.fanouts):
            block, nodes = self._hop(g, parent, nodes, fanouts_of(g, fanout), exclusions)
            blocks.insert(0, block.to(self.output_device))
        self._warn_once(seeds, nodes, parent)

        def as_ids(ids: Tensor) -> Tensor:
            return ids.to(self.output_device or g.device, g.idtype)

        inputs = {ntype: as_ids(ids) for ntype, ids in nodes.items()}
        if isinstance(seed_nodes, Mapping):
            outputs: Ids = {ntype: as_ids(seeds[ntype]) for ntype in seed_nodes}
        else:
            outputs = as_ids(seeds[g.ntypes[0]])
        return inputs if len(inputs) > 1 else inputs[g.ntypes[0]], outputs, blocks

    def assign_lazy_features(self, result: tuple) -> tuple:
        if not self.fanouts:  # an MLP takes no block
            return result
        return super().assign_lazy_features(result)

    def _hop(
        self,
        graph: dgl.DGLGraph,
        parent: Parent,
        dst_ids: dict[str, Tensor],
        fanouts: list[int],
        exclusions: list[Exclusion | None],
    ) -> tuple[dgl.DGLGraph, dict[str, Tensor]]:
        """The block into `dst_ids`, and the ids of its sources."""
        relations = parent.relations
        src_ids, samples = dict(dst_ids), []
        for relation, fanout, exclusion in zip(relations, fanouts, exclusions, strict=True):
            src_type, _, dst_type = relation.name
            nodes = dst_ids[dst_type], src_ids[src_type]
            samples.append(relation.sample(*nodes, fanout, self.replace, exclusion))
            src_ids[src_type] = samples[-1].src_ids
        block = _block(graph, parent, samples, src_ids, dst_ids)
        for relation, sample, exclusion in zip(relations, samples, exclusions, strict=True):
            name = relation.name
            relation.write(block, name, src_ids[name[0]], dst_ids[name[2]], exclusion)
            if sample.scales is not None:
                block.edges[name].data[EDGE_SCALE] = sample.scales.to(graph.device)
        return block, src_ids

    def _warn_once(
        self, seeds: dict[str, Tensor], inputs: dict[str, Tensor], parent: Parent
    ) -> None:
        worker = torch.utils.data.get_worker_info()
        if not self._has_warned and (worker is None or worker.id == 0):
            num_seeds, num_inputs = (sum(map(len, ids.values())) for ids in (seeds, inputs))
            self._has_warned = warn_if_wide(num_seeds, num_inputs, sum(parent.num_nodes.values()))


def fanouts_of(graph: dgl.DGLGraph, fanout: Fanout) -> list[int]:
    """One hop's fan-out for each relation."""
    if not isinstance(fanout, Mapping):
        return [int(fanout)] * len(graph.etypes)
    fanouts = by_relation(graph, fanout, "a fan-out")
    if None in fanouts:
        raise InputError(
            f"A fan-out lacks the edge type {graph.canonical_etypes[fanouts.index(None)]}. "
            "Give it 0 to leave its edges out."
        )
    return fanouts


def _checked_fanout(fanout: Any) -> Any:
    if isinstance(fanout, Mapping):
        return {etype: _checked_fanout(count) for etype, count in fanout.items()}
    if isinstance(fanout, Tensor) and fanout.numel() == 1:
        fanout = fanout.item()
    return check_count("A fan-out", fanout, least=-1)


def _checked_seeds(parent: Parent, seeds: Ids) -> dict[str, Tensor]:
    """The ids of every node type, with none for those left out."""
    ntypes = list(parent.nodes)
    if not isinstance(seeds, Mapping):
        if len(ntypes) > 1:
            raise InputError(
                f"The graph has the node types {ntypes}, so the seeds must be a dict by type."
            )
        seeds = {ntypes[0]: seeds}
    for ntype in seeds:
        check_choice("node type", ntype, ntypes)
    none = torch.empty(0, dtype=torch.int64, device=parent.device)
    return {
        ntype: nodes.checked_ids(seeds[ntype]) if ntype in seeds else none
        for ntype, nodes in parent.nodes.items()
    }


def _block(
    graph: dgl.DGLGraph,
    parent: Parent,
    samples: list[Sample],
    src_ids: dict[str, Tensor],
    dst_ids: dict[str, Tensor],
) -> dgl.DGLGraph:
    """As `dgl.to_block` makes one: it has the graph's fields, sliced only when they are read.

    The checks of `dgl.create_block` would take longer than a small batch's sampling.
    """
    device, idtype, index = graph.device, graph.idtype, dgl.heterograph_index
    units, edge_ids = [], []
    for relation, sample in zip(parent.relations, samples, strict=True):
        sizes = len(src_ids[relation.name[0]]), len(dst_ids[relation.name[2]])
        ends = sample.src.to(device, idtype), sample.dst.to(device, idtype)
        units.append(index.create_unitgraph_from_coo(2, *sizes, *ends, ["coo", "csr", "csc"]))
        edge_ids.append(sample.edge_ids.to(device, idtype))
    sources = [ids.to(device, idtype) for ids in src_ids.values()]
    destinations = [ids.to(device, idtype) for ids in dst_ids.values()]
    counts = dgl.utils.toindex(torch.tensor([len(ids) for ids in sources + destinations]))
    return dgl.convert.DGLBlock(
        index.create_heterograph_from_relations(parent.block_metagraph, units, counts),
        (graph.ntypes, graph.ntypes),
        graph.etypes,
        dgl.utils.extract_node_subframes_for_block(graph, sources, destinations),
        dgl.utils.extract_edge_subframes(graph, edge_ids),
    )
