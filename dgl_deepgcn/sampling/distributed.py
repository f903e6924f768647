"""The whole graph's degrees for the blocks of DistDGL, where no machine holds that graph.

A `DistGraph`'s own degrees will not do: `in_degrees` counts self-loops with the other edges, and
`out_degrees` sees only the edges that a node's own partition holds.
"""

import time
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Degrees
from dgl_deepgcn.graph.convert import EDGE_WEIGHT, PARENT_COUNTS, PARENT_WEIGHTS, field_of
from dgl_deepgcn.runtime.disk import row_chunks
from dgl_deepgcn.runtime.progress import progress
from dgl_deepgcn.third_party import dgl

_NODES_A_REQUEST = 2**16
_POLL = 0.01  # seconds


def is_dist_graph(graph: Any) -> bool:
    """Without importing `dgl.distributed`, which newer releases of DGL leave out."""
    return any(kind.__name__ == "DistGraph" for kind in type(graph).__mro__)


def count_degrees(graph: Any, edge_weight: str | None = None) -> None:
    """Count a `DistGraph`'s degrees and self-loops, and keep them on its servers.

    Every trainer calls this once, at the same point. `attach_degrees` then takes that graph.

    Args:
        graph: A `dgl.distributed.DistGraph` with one type of node and of edge.
        edge_weight: The name of the weights in its `edata`, if it is to be read with weights.

    Example:
        ```
        count_degrees(graph)
        for inputs, outputs, blocks in loader:
            logits = model(attach_degrees(graph, blocks), graph.ndata["feat"][inputs])
        ```
    """
    if not is_dist_graph(graph):
        raise InputError(
            f"count_degrees takes a DistGraph, not {type(graph).__name__}. "
            "For any other graph attach_degrees is enough."
        )
    if len(graph.ntypes) > 1 or len(graph.etypes) > 1:
        raise InputError("The DistGraph is heterogeneous. Partition dgl.to_homogeneous(graph).")
    if edge_weight is not None and not (
        isinstance(edge_weight, str) and edge_weight in graph.edata
    ):
        raise InputError("For a DistGraph, edge_weight must name a field of its edata.")
    for weight in dict.fromkeys([None, edge_weight]):
        if _table_name(weight) not in graph.ndata:
            _count(graph, weight)


def with_degrees(graph: Any, block: dgl.DGLGraph, edge_weight: Any) -> dgl.DGLGraph:
    """A shallow copy of the block, with its sources' degrees and its edges' weights."""
    if edge_weight is not None and not isinstance(edge_weight, str):
        raise InputError("For a DistGraph, edge_weight must name a field of its edata.")
    if _table_name(edge_weight) not in graph.ndata:
        arguments = "graph" if edge_weight is None else f"graph, {edge_weight!r}"
        raise InputError(
            "A DistGraph's degrees must be counted first. In every trainer, call "
            f"dgl_deepgcn.sampling.count_degrees({arguments})."
        )
    block, (relation,) = block.local_var(), block.canonical_etypes
    ids = block.srcdata[dgl.NID].cpu().long()
    if not torch.equal(ids[: block.num_dst_nodes()], block.dstdata[dgl.NID].cpu().long()):
        raise InputError("A block's destinations must be its first sources.")

    def pull(field: str, weight: str | None) -> None:
        table = graph.ndata[_table_name(weight)][ids]
        block.srcdata[field_of(field, relation)] = table.to(block.device)

    pull(PARENT_COUNTS, None)
    if edge_weight is not None:
        pull(PARENT_WEIGHTS, edge_weight)
        edge_ids = _checked_edge_ids(graph, block, ids)
        block.edata[EDGE_WEIGHT] = graph.edata[edge_weight][edge_ids].to(block.device)
    return block


def _checked_edge_ids(graph: Any, block: dgl.DGLGraph, node_ids: Tensor) -> Tensor:
    """`dgl.to_block` leaves the frontier's own ids there. A few edges show which these are."""
    edge_ids, probes = block.edata[dgl.EID].cpu().long(), slice(None, None, 1 + len(node_ids) // 8)
    if len(edge_ids):
        found = graph.find_edges(edge_ids[probes])
        ends = (node_ids[end.cpu().long()[probes]] for end in block.edges())
        if not all(map(torch.equal, found, ends)):
            raise InputError(
                "To find its weights, a block needs the graph's edge ids. After "
                "dgl.to_block(frontier), set block.edata[dgl.EID] = frontier.edata[dgl.EID]."
            )
    return edge_ids


def _table_name(edge_weight: str | None) -> str:
    return PARENT_COUNTS if edge_weight is None else f"{PARENT_WEIGHTS}_{edge_weight}"


def _count(graph: Any, edge_weight: str | None) -> None:
    """Each trainer reads the edges into its run of nodes. They add up their sums in turns."""
    nodes, rank, name = graph.num_nodes(), graph.rank(), _table_name(edge_weight)
    trainers = dgl.distributed.role.get_num_trainers()
    own = torch.arange(nodes * rank // trainers, nodes * (rank + 1) // trainers)
    sums = torch.zeros(nodes, len(Degrees._fields), dtype=torch.float64)
    incoming, outgoing, loop_weight, loop_count = sums.unbind(1)
    requests = row_chunks(len(own), _NODES_A_REQUEST)
    with progress("counting degrees", len(requests)) as bar:
        for rows in requests:
            edges = graph.sample_neighbors(own[rows], -1)  # DGL 2.3's in_subgraph ends the server
            src, dst = (end.long() for end in edges.edges())
            weight = _weights(graph, edge_weight, edges.edata[dgl.EID]) if len(src) else sums[:0, 0]
            is_loop = src == dst
            incoming.index_add_(0, dst, weight * ~is_loop)
            outgoing.index_add_(0, src, weight * ~is_loop)
            loop_weight.index_add_(0, dst, weight * is_loop)
            loop_count.index_add_(0, dst, is_loop.double())
            bar.update()
    policy = graph.get_node_partition_policy(graph.ntypes[0])
    table = dgl.distributed.DistTensor(sums.shape, sums.dtype, name, part_policy=policy)
    for turn in range(trainers):
        if turn == rank:
            for ids in filter(len, sums.any(1).nonzero().flatten().split(_NODES_A_REQUEST)):
                table[ids] = total = table[ids] + sums[ids]
                while not torch.equal(table[ids], total):  # no barrier waits for a write
                    time.sleep(_POLL)
        graph.barrier()
    graph.ndata[name] = table


def _weights(graph: Any, edge_weight: str | None, edge_ids: Tensor) -> Tensor:
    if edge_weight is None:
        return torch.ones(len(edge_ids), dtype=torch.float64)
    weight = graph.edata[edge_weight][edge_ids].double().flatten()
    if len(weight) != len(edge_ids) or not (weight.isfinite() & (weight >= 0)).all():
        raise InputError(
            f"edata[{edge_weight!r}] must hold one number an edge, finite and not negative."
        )
    return weight
