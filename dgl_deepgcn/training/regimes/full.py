"""The whole training graph in every step."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.stack import dgl
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting, View


class FullGraph(Regime):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.latest: Tensor  # the logits of the last training pass
        self._bound: dict[View, Callable[[], Tensor]] = {}

    def batches(self) -> Iterator[Batch]:
        shown, ids = self.inputs.draw()

        def forward() -> Tensor:
            logits = self._bind(self.training, shown)() if self.inputs.has_labels else self.evaluate(self.training)
            self.latest = logits.detach()
            return logits.index_select(0, torch.from_numpy(self.training.inside(ids)).to(logits.device))

        yield Batch(ids, forward)

    def evaluate(self, view: View) -> Tensor:
        if view not in self._bound:
            self._bound[view] = self._bind(view, None)
        return self._bound[view]()

    def _bind(self, view: View, shown: Tensor | None) -> Callable[[], Tensor]:
        if isinstance(self.model, GraphModel):
            return self.model.bind(view.matrix, self.inputs.batch(shown, view.nodes))
        # Any other module gets a DGL graph and dense features.
        x = self.inputs.batch(shown, view.nodes).to_dense()
        graph: dgl.DGLGraph = self.dataset.graph
        weight = self.dataset.edge_weight
        if view.nodes is not None:
            graph = dgl.node_subgraph(graph, torch.from_numpy(view.nodes).to(graph.device, graph.idtype))
            weight = None if weight is None else weight[graph.edata[dgl.EID]]
        if weight is not None and not {"edge_weight", "kwargs"} & signature(self.model.forward).parameters.keys():
            raise InputError(
                f"The dataset has edge weights, but {type(self.model).__name__}.forward takes no edge_weight."
            )
        extra = {} if weight is None else {"edge_weight": weight.to(x)}
        return partial(self.model, graph.to(x.device), x, **extra)
