"""GraphBolt's sampling graph as a DGL graph. GraphBolt itself is never imported."""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from dgl_deepgcn.third_party import dgl

_ORIGINAL_IDS = "_ORIGINAL_EDGE_ID"  # the edge attribute from which blocks get their edge ids
_converted: WeakKeyDictionary[Any, dgl.DGLGraph] = WeakKeyDictionary()


def is_sampling_graph(graph: Any) -> bool:
    return hasattr(graph, "csc_indptr")


def as_dgl_graph(graph: Any) -> dgl.DGLGraph:
    """The structure of a `FusedCSCSamplingGraph`, with the edge ids that its blocks hold."""
    if graph not in _converted:
        _converted[graph] = _convert(graph)
    return _converted[graph]


def _convert(graph: Any) -> dgl.DGLGraph:
    src = graph.indices.int()
    dst = torch.repeat_interleave(graph.csc_indptr.diff().int())
    types = graph.type_per_edge
    if (ids := (graph.edge_attributes or {}).get(_ORIGINAL_IDS)) is not None:
        order = ids.argsort()
        src, dst, types = src[order], dst[order], None if types is None else types[order]
    if types is None:
        return dgl.graph((src, dst), num_nodes=graph.total_num_nodes)
    offsets = graph.node_type_offset.tolist()
    first = {ntype: offsets[number] for ntype, number in graph.node_type_to_id.items()}
    relations = {}
    for name, number in graph.edge_type_to_id.items():
        src_type, etype, dst_type = name.split(":")
        own = types == number
        ends = src[own] - first[src_type], dst[own] - first[dst_type]
        relations[src_type, etype, dst_type] = ends
    return dgl.heterograph(relations, graph.num_nodes)
