"""A module with a `forward` of its own is called as its user would call it."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.view import View
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.execution import Bound
from dgl_deepgcn.models import modules
from dgl_deepgcn.sampling import NeighborSampler
from dgl_deepgcn.third_party import dgl
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting


class ModuleOnGraph:
    """A module, and a view of the dataset as a DGL graph."""

    def __init__(self, model: nn.Module, dataset: Dataset, view: View, like: Tensor) -> None:
        self.model, self.device = model, like.device
        graph, given = (
            dataset.graph,
            {"edge_weight": dataset.edge_weight, "edge_feat": dataset.edge_feat},
        )
        on_edges = modules.edge_arguments(model, **given)
        if not isinstance(graph, dgl.DGLGraph):
            if modules.takes_blocks(model):
                raise InputError("A module that takes blocks needs a dataset with a DGL graph.")
            graph, on_edges = view.matrix, {}
        else:
            if view.edge_ids is not None:
                edge_ids = view.edge_ids.to(graph.device, graph.idtype)
                graph = dgl.edge_subgraph(graph, edge_ids, relabel_nodes=False)
                on_edges = {name: x[view.edge_ids] for name, x in on_edges.items()}
            if view.nodes is not None:
                graph = dgl.node_subgraph(graph, view.nodes.to(graph.device, graph.idtype))
                on_edges = {name: x[graph.edata[dgl.EID]] for name, x in on_edges.items()}
        self.graph: Any = graph
        self.on_edges = {name: x.to(like) for name, x in on_edges.items()}

    def bind(self, x: ops.Features) -> Bound:
        """Its pass on all nodes."""
        if not modules.takes_blocks(self.model):
            return partial(self.model, self._placed(self.graph), x, **self.on_edges)
        blocks = modules.whole_blocks(self.model, self.graph, self.on_edges.get("edge_weight"))
        return self.bind_blocks(blocks, x)

    def bind_blocks(self, blocks: list[dgl.DGLGraph], x: ops.Features) -> Bound:
        on_edges, placed = modules.of_blocks(blocks, self.on_edges), list(map(self._placed, blocks))

        def compute() -> Tensor:
            outputs = self.model(placed, x, **on_edges)
            if len(outputs) != blocks[-1].num_dst_nodes():
                raise InputError(
                    f"{type(self.model).__name__} did not use all of its {len(blocks)} blocks. "
                    "Give it an attribute num_hops, which says how many it takes."
                )
            return outputs

        return compute

    def _placed(self, graph: Any) -> Any:
        is_movable = isinstance(graph, dgl.DGLGraph) and dgl_runs_on(self.device)
        return graph.to(self.device) if is_movable else graph


class Blocks(Regime):
    """The neighbors regime for a module with `forward(blocks, x)`. It is scored on whole hops."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._on = cache(
            lambda view: ModuleOnGraph(self.model, self.dataset, view, self.inputs.like)
        )
        fanouts = self.config.fanouts(modules.count_blocks(self.model))
        weight = self._on(self.training).on_edges.get("edge_weight")
        self._sampler = NeighborSampler(fanouts, edge_weight=weight)

    def batches(self) -> Iterator[Batch]:
        (shown, ids), view, on_graph = self.inputs.draw(), self.training, self._on(self.training)
        own = torch.from_numpy(np.sort(ids.numpy())[self.world.share(len(ids))])
        for seeds in self.in_steps(own, self.config.batch_size, self.device):
            # A process without seeds samples node 0, to keep in step with the others.
            nodes = view.inside(seeds) if len(seeds) else seeds.new_zeros(1)
            graph = on_graph.graph
            sources, _, blocks = self._sampler.sample(graph, nodes.to(graph.device, graph.idtype))
            x = self.inputs.batch(shown, view.outside(sources.to(self.device, torch.int64)))
            yield Batch(seeds, on_graph.bind_blocks(blocks, x))

    def evaluate(self, view: View) -> Tensor:
        return self._on(view).bind(self.inputs.batch(None, view.nodes))()


@cache
def dgl_runs_on(device: torch.device) -> bool:
    """PyPI's DGL has no GPU kernels. Our layers take its graphs from the host."""
    try:
        dgl.graph(([0], [0])).to(device)
    except (dgl.DGLError, KeyError):
        return False
    return True
