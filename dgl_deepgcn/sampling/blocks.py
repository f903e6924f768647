"""Tell other samplers' blocks about the graph that they came from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Degrees
from dgl_deepgcn.graph.convert import (
    PARENT_COUNTS,
    ROW_SCALE,
    CanonicalType,
    check_is_graph,
    field_of,
    is_within,
)
from dgl_deepgcn.runtime.backend import structure_device
from dgl_deepgcn.sampling import distributed, graphbolt
from dgl_deepgcn.sampling.neighbors import fanouts_of
from dgl_deepgcn.sampling.parent import EdgeWeight, Parent
from dgl_deepgcn.sampling.relation import Relation
from dgl_deepgcn.sampling.sampled import OTHER_WAYS, Sampled
from dgl_deepgcn.third_party import dgl

_NodeIds = dict[str, Tensor]  # by node type


def attach_degrees(
    graph: Any,
    blocks: Sequence[dgl.DGLGraph],
    edge_weight: EdgeWeight = None,
    *,
    sampler: Any = None,
) -> list[dgl.DGLGraph]:
    """Shallow copies of a sampler's blocks that carry the degrees and self-loops of their graph.

    `GraphConv`, `GCN2Conv` and the models then normalise each relation as on the whole graph:
    exactly with all neighbours, and without bias for each hop with a uniform fan-out. Blocks that
    show a draw by `prob` or `mask`, or excluded edges, are refused: `NeighborSampler` makes those.

    Args:
        graph: The one that was sampled: a DGL graph, GraphBolt's `FusedCSCSamplingGraph`, or
            a `DistGraph` after `count_degrees`.
        blocks: A batch's blocks, from DGL's samplers or GraphBolt's.
        edge_weight: The graph's weights, a dict of them by edge type, or their name in its `edata`.
            The blocks get theirs as `edata[EDGE_WEIGHT]`, where models find them.
        sampler: DGL's sampler. A `LaborSampler` must be given, as its blocks do not show their
            fan-out. For any other, this refuses at once what small blocks might not show.

    Example:
        >>> import dgl, torch
        >>> from dgl_deepgcn.nn import GraphConv
        >>> graph, feat = dgl.rand_graph(50, 200).add_self_loop(), torch.rand(50, 4)
        >>> sampler, conv = dgl.dataloading.NeighborSampler([-1]), GraphConv(4, 3)
        >>> inputs, outputs, blocks = sampler.sample(graph, torch.tensor([7, 2]))
        >>> (block,) = attach_degrees(graph, blocks)
        >>> torch.allclose(conv(block, feat[inputs]), conv(graph, feat)[outputs], atol=1e-6)
        True
    """
    if not isinstance(blocks, Sequence) or not all(getattr(b, "is_block", False) for b in blocks):
        raise InputError("attach_degrees takes a list of blocks, as a sampler yields it.")
    if any(map(_has_degrees, blocks)):
        if edge_weight is not None or not all(map(_has_degrees, blocks)):
            raise InputError(
                "Blocks get their degrees once. Give edge_weight to the sampler that made them."
            )
        return [block.local_var() for block in blocks]
    labor_fanouts = _labor_fanouts(sampler, len(blocks))
    if distributed.is_dist_graph(graph):
        return [_from_servers(graph, block, edge_weight) for block in blocks]
    graph = _as_dgl_graph(graph, edge_weight)
    parent = Parent.of(graph, structure_device(graph.device), edge_weight)

    attached: list[dgl.DGLGraph] = []
    dst_ids: _NodeIds = {}
    for block, fanout in zip(blocks, labor_fanouts, strict=True):
        block = block.local_var()
        src_ids, dst_ids = _node_ids(block, dst_ids, parent.device)
        parts = []
        for name in block.canonical_etypes:
            relation = _relation_in(parent, block, name)
            ids = src_ids[name[0]], dst_ids[name[2]]
            _check_range(relation, *ids)
            parts.append(Sampled(graph, relation, block, name, *ids))
        scales = _uniform_scales(parts) if fanout is None else _labor_scales(parts, fanout)
        for part, scale in zip(parts, scales, strict=True):
            _write(part, scale)
        attached.append(block)
    return attached


def _from_servers(graph: Any, block: dgl.DGLGraph, edge_weight: EdgeWeight) -> dgl.DGLGraph:
    block, name = distributed.with_degrees(graph, block, edge_weight), block.canonical_etypes[0]
    table = block.srcdata[field_of(PARENT_COUNTS, name)][: block.num_dst_nodes()]
    own, counts = Degrees(*table.unbind(1)), block.in_degrees()
    degrees = own.incoming + own.loop_count
    if not _has_one_fanout(counts, degrees):
        raise InputError("The blocks are no uniform sample of this DistGraph with one fan-out.")
    block.dstdata[field_of(ROW_SCALE, name)] = degrees / counts.clamp(min=1)
    return block


def _has_degrees(block: dgl.DGLGraph) -> bool:
    name = block.canonical_etypes[0]
    return field_of(PARENT_COUNTS, name) in block.srcnodes[name[0]].data


def _as_dgl_graph(graph: Any, edge_weight: EdgeWeight) -> dgl.DGLGraph:
    if not graphbolt.is_sampling_graph(graph):
        check_is_graph(graph)
        return graph
    if isinstance(edge_weight, str):
        raise InputError(
            "GraphBolt stores edge attributes in either of two orders. "
            "Pass edge_weight as a tensor, in the order of the original edge ids."
        )
    return graphbolt.as_dgl_graph(graph)


def _labor_fanouts(sampler: Any, num_blocks: int) -> list[Any]:
    """Each block's fan-out under a `LaborSampler`, or else None. Unequal chances are refused."""
    excludes = getattr(sampler, "exclude", None) is not None
    sampler = getattr(sampler, "sampler", sampler)  # inside one for edge prediction
    options = {
        "exclude": excludes,
        "prob or mask": getattr(sampler, "prob", None) is not None,
        "importance_sampling": getattr(sampler, "importance_sampling", 0),
        'edge_dir="out"': getattr(sampler, "edge_dir", "in") == "out",
    }
    if used := [name for name, is_used in options.items() if is_used]:
        raise InputError(f"attach_degrees cannot correct for a sampler's {used[0]}. {OTHER_WAYS}")
    if not isinstance(sampler, dgl.dataloading.LaborSampler):
        return [None] * num_blocks
    if len(sampler.fanouts) != num_blocks:
        raise InputError(
            f"The sampler makes {len(sampler.fanouts)} blocks, not {num_blocks}. Pass them all."
        )
    return list(sampler.fanouts)


def _node_ids(
    block: dgl.DGLGraph, earlier: _NodeIds, device: torch.device
) -> tuple[_NodeIds, _NodeIds]:
    """The ids of the sources and of the destinations.

    GraphBolt stores only the first block's sources. A block's destinations are its first sources,
    and they are the next block's sources: `earlier`.
    """
    src_ids, dst_ids = {}, {}
    none = torch.empty(0, dtype=torch.int64, device=device)
    for ntype in block.srctypes:
        ids = block.srcnodes[ntype].data.get(dgl.NID, earlier.get(ntype, none))
        if len(ids) != block.num_src_nodes(ntype):
            raise InputError(
                "A block has no node ids. Pass all of a batch's blocks, in their order."
            )
        src_ids[ntype] = ids.to(device, torch.int64)
    for ntype in block.dsttypes:
        first_sources = src_ids.get(ntype, none)[: block.num_dst_nodes(ntype)]
        ids = block.dstnodes[ntype].data.get(dgl.NID, first_sources)
        dst_ids[ntype] = ids.to(device, torch.int64)
    return src_ids, dst_ids


def _relation_in(parent: Parent, block: dgl.DGLGraph, name: CanonicalType) -> Relation:
    relations = {relation.name: relation for relation in parent.relations}
    if name in relations:
        return relations[name]
    if len(parent.num_nodes) == len(relations) == len(block.etypes) == 1 and name[0] == name[2]:
        return parent.relations[0]  # GraphBolt drops the names of a homogeneous graph's types
    raise InputError(
        f"A block has the edge type {name}, but the graph has {list(relations)}. "
        "Pass the graph that was sampled."
    )


def _check_range(relation: Relation, src_ids: Tensor, dst_ids: Tensor) -> None:
    for ids, count in ((src_ids, relation.edges.num_src), (dst_ids, relation.edges.num_dst)):
        if not is_within(ids, count):
            stray = int(ids.max() if ids.min() >= 0 else ids.min())
            raise InputError(
                f"A block holds node {stray}, but the graph has {count} nodes. "
                "Pass the graph that was sampled."
            )


def _uniform_scales(parts: list[Sampled]) -> list[Tensor]:
    """Degree / sampled, which is 1 / the times that an edge is expected in a uniform sample."""
    for part in parts:
        # GraphBolt's blocks have no such ids. Its nodes may share draws, which fails the test.
        is_dgls = dgl.NID in part.block.dstnodes[part.name[2]].data
        if is_dgls and _has_one_fanout(part.counts, part.degrees):
            field = part.favoured_field()
            if field is not None:
                raise InputError(
                    f"The blocks' edges were drawn by edata[{field!r}], as with prob or mask, and "
                    f"attach_degrees cannot correct for that. {OTHER_WAYS}"
                )
    scales = {}
    for dst_type in {part.name[2] for part in parts}:
        group = [part for part in parts if part.name[2] == dst_type]
        if all(_has_one_fanout(part.counts, part.degrees) for part in group):
            scales.update({part.name: part.degrees / part.counts.clamp(min=1) for part in group})
            continue
        # GraphBolt can draw one sample from all of a node's relations.
        counts = torch.stack([part.counts for part in group]).sum(0)
        degrees = torch.stack([part.degrees for part in group]).sum(0)
        if not _has_one_fanout(counts, degrees):
            raise InputError(
                "The blocks are no uniform sample of this graph with one fan-out. If they come "
                "from a LaborSampler, pass it as sampler=. If edges were excluded or masked, the "
                f"graph's degrees would count them. {OTHER_WAYS}"
            )
        scales.update({part.name: degrees / counts.clamp(min=1) for part in group})
    return [scales[part.name] for part in parts]


def _has_one_fanout(counts: Tensor, degrees: Tensor) -> bool:
    """Whether one fan-out explains every node's count, without replacement or with it."""
    fanout = counts.max() if len(counts) else 0
    expected = degrees.clamp(max=fanout), (degrees > 0) * fanout
    return any((counts == each).all() for each in expected)


def _labor_scales(parts: list[Sampled], fanout: Any) -> list[Tensor]:
    """LABOR keeps each edge with the chance fan-out / degree, so its counts vary."""
    graph, scales = parts[0].graph, []
    fanouts = dict(zip(graph.canonical_etypes, fanouts_of(graph, fanout), strict=True))
    for part in parts:
        count = fanouts[part.relation.name]
        scale = (part.degrees / count).clamp(min=1) if count > 0 else torch.ones_like(part.degrees)
        if count and ((scale == 1) & (part.counts != part.degrees)).any():
            raise InputError(
                "The blocks lack edges that this sampler always keeps. If they were excluded, the "
                f"graph's degrees would count them. {OTHER_WAYS}"
            )
        scales.append(scale)
    return scales


def _write(part: Sampled, scale: Tensor) -> None:
    block, name = part.block, part.name
    if part.relation.weight is not None:
        edge_ids = part.edge_ids()
        if edge_ids is None:
            raise InputError(
                "To find its weights, a block needs the graph's edge ids in edata[dgl.EID]. With "
                "GraphBolt, build the graph with include_original_edge_id=True. After "
                "dgl.to_block(frontier), set block.edata[dgl.EID] = frontier.edata[dgl.EID]."
            )
        block.edges[name].data[dgl.EID] = edge_ids.to(block.device)
    part.relation.write(block, name, part.src_ids, part.dst_ids)
    block.dstnodes[name[2]].data[field_of(ROW_SCALE, name)] = scale.to(block.device)
