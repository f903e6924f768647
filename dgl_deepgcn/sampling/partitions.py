"""Partition sampling (Cluster-GCN, Chiang et al., 2019) for `dgl.dataloading.DataLoader`."""

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.convert import EDGE_WEIGHT, check_graph, checked_weights, layout_of
from dgl_deepgcn.graph.partition import members_of, partition
from dgl_deepgcn.sampling.blocks import weights_of
from dgl_deepgcn.third_party import dgl


class PartitionSampler(dgl.dataloading.Sampler):
    """The subgraph induced by a group of METIS parts. Give the loader the part numbers, `torch.arange(num_parts)`.

    A batch costs the same at any depth, but edges that leave the group are lost, and a model normalises by the
    subgraph's own degrees. `ndata[dgl.NID]` holds the parent's node ids. Nothing is cached on disk.

    Args:
        edge_weight: The graph's weights, or their name in its `edata`. Models find them in the subgraph.
    """

    def __init__(
        self, graph: dgl.DGLGraph, num_parts: int, edge_weight: Tensor | str | None = None
    ) -> None:
        super().__init__()
        check_graph(graph)
        self.edge_weight = edge_weight
        if (weight := weights_of(graph, edge_weight)) is not None:
            checked_weights(graph, weight, signed=True)
        self.parts = torch.from_numpy(partition(layout_of(graph).adjacency.edges, num_parts))
        self._members = members_of(self.parts.numpy(), num_parts)

    def sample(self, g: dgl.DGLGraph, indices: Tensor) -> dgl.DGLGraph:
        if g.num_nodes() != len(self.parts):
            raise InputError(
                f"This sampler partitioned a graph of {len(self.parts)} nodes, not this one of {g.num_nodes()}."
            )
        chosen = sorted(set(indices.tolist()))
        if chosen[0] < 0 or chosen[-1] >= len(self._members):
            raise InputError(
                f"The loader's ids must be part numbers from 0 to {len(self._members) - 1}, not node ids."
            )
        nodes = torch.from_numpy(np.concatenate([self._members[part] for part in chosen]))
        subgraph = dgl.node_subgraph(g, nodes.to(g.device, g.idtype))
        if (weight := weights_of(g, self.edge_weight)) is not None:
            subgraph.edata[EDGE_WEIGHT] = weight[subgraph.edata[dgl.EID].to(weight.device)].to(
                subgraph.device
            )
        return subgraph
