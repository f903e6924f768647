"""Partition sampling (Cluster-GCN, Chiang et al., 2019) for `dgl.dataloading.DataLoader`."""

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.convert import EDGE_WEIGHT, check_graph, checked_weights, layout_of
from dgl_deepgcn.graph.partition import members_of, partition
from dgl_deepgcn.sampling.parent import weights_of
from dgl_deepgcn.third_party import dgl


class PartitionSampler(dgl.dataloading.Sampler):
    """The subgraph induced by a group of METIS parts. Give the loader the part numbers.

    A batch costs the same at any depth, but the edges that leave the group are lost, and a model
    normalises by the subgraph's own degrees. `ndata[dgl.NID]` holds the parent's node ids.

    Args:
        graph: It is partitioned now. Nothing is cached on disk.
        num_parts: Into how many parts.
        edge_weight: The graph's weights, or their name in its `edata`. Models find them in the
            subgraph.

    Example:
        >>> import dgl, torch
        >>> graph = dgl.rand_graph(200, 800)
        >>> sampler = PartitionSampler(graph, 8)
        >>> loader = dgl.dataloading.DataLoader(graph, torch.arange(8), sampler, batch_size=2)
        >>> sum(subgraph.num_nodes() for subgraph in loader)
        200
    """

    def __init__(
        self, graph: dgl.DGLGraph, num_parts: int, edge_weight: Tensor | str | None = None
    ) -> None:
        super().__init__()
        check_graph(graph)
        self.edge_weight = edge_weight
        if (weight := weights_of(graph, edge_weight)[0]) is not None:
            checked_weights(graph, weight, signed=True)
        self.parts = torch.from_numpy(partition(layout_of(graph).adjacency.edges, num_parts))
        self._members = members_of(self.parts.numpy(), num_parts)

    def sample(self, g: dgl.DGLGraph, indices: Tensor) -> dgl.DGLGraph:
        if g.num_nodes() != len(self.parts):
            raise InputError(
                f"This sampler partitioned a graph of {len(self.parts)} nodes, "
                f"not this one of {g.num_nodes()}."
            )
        chosen = sorted(set(indices.tolist()))
        if chosen[0] < 0 or chosen[-1] >= len(self._members):
            raise InputError(
                f"The loader's ids must be part numbers from 0 to {len(self._members) - 1}, "
                "not node ids."
            )
        nodes = torch.from_numpy(np.concatenate([self._members[part] for part in chosen]))
        subgraph = dgl.node_subgraph(g, nodes.to(g.device, g.idtype))
        if (weight := weights_of(g, self.edge_weight)[0]) is not None:
            edge_ids = subgraph.edata[dgl.EID].to(weight.device)
            subgraph.edata[EDGE_WEIGHT] = weight[edge_ids].to(subgraph.device)
        return subgraph
