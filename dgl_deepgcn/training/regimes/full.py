"""The whole training graph in every step."""

from collections.abc import Iterator
from functools import cache, partial
from inspect import signature

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.data.view import View
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.models.binding import Bound, is_ours, rows_of
from dgl_deepgcn.ops import Features, backend_for
from dgl_deepgcn.ops.replay import recorded
from dgl_deepgcn.stack import dgl
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting

_LAUNCH_BOUND = 50_000  # nodes


class FullGraph(Regime):
    """Training and validation are each bound to the nodes that they read."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._step: Bound | None = None
        self._validate: Bound | None = None
        self._rows: np.ndarray  # whose logits a training pass gives
        self._latest: Tensor

    def batches(self) -> Iterator[Batch]:
        shown, ids = self.inputs.draw()
        if self._step is None or self.inputs.has_labels:
            self._step = None  # frees the last epoch's copies first
            self._rows = self._rows_read(self.training.inside(ids).numpy())
            self._step = self._bind(self.training, shown, self._rows)
        yield Batch(ids, partial(self._noting, self._step))

    def latest(self, ids: Tensor) -> Tensor:
        """The logits that the last training pass gave the nodes `ids`."""
        order = np.argsort(self._rows)
        return self._latest[torch.from_numpy(order[np.searchsorted(self._rows, ids.numpy(), sorter=order)])]

    @torch.no_grad()
    def predict(self, ids: Tensor | None = None) -> Tensor:
        if ids is None:
            self._step = self._validate = None
            return super().predict()
        if self._validate is None:
            self._validate = self._bind(self.validation, None, self.validation.inside(ids).numpy())
        return self._validate().cpu()

    def evaluate(self, view: View) -> Tensor:
        return self._bind(view, None, None)()

    def _noting(self, step: Bound) -> Tensor:
        logits = step()
        self._latest = logits.detach()
        return logits

    def _rows_read(self, labelled: np.ndarray) -> np.ndarray:
        others = labelled[:0]
        if self.config.consistency:
            others = np.setdiff1d(np.arange(self.training.matrix.num_dst), labelled, assume_unique=True)
        elif self.config.monitor == "train-mode-loss":
            others = self.dataset.labelled("valid").numpy()
        return np.concatenate([labelled, others])

    def _worth_recording(self, x: Features) -> bool:
        """Whether a pass on a GPU is bound by its launches, and makes the very same ones each time."""
        model = self.model
        varies = model.drop_edge is not None or model.endless or self.inputs.has_labels
        runs_twice = model.checkpoint or self.config.consistency
        on_gpu = isinstance(x, Tensor) and x.is_cuda and backend_for(x) == "triton"
        return on_gpu and len(x) <= _LAUNCH_BOUND and is_ours(model) and not (varies or runs_twice)

    def _bind(self, view: View, shown: Tensor | None, rows: np.ndarray | None) -> Bound:
        if isinstance(self.model, GraphModel):
            x = self.inputs.batch(shown, view.nodes)
            bound = self.model.bind(view.matrix, x, rows=rows)
            if rows is None or not self._worth_recording(x):
                return bound
            record = cache(partial(recorded, self.model, bound))  # at the first call, in its mode and precision
            return lambda: record()()
        # Any other module gets a DGL graph and dense features.
        x = self.inputs.batch(shown, view.nodes).to_dense()
        graph: dgl.DGLGraph = self.dataset.graph
        weight = self.dataset.edge_weight
        if view.edge_ids is not None:
            graph = dgl.edge_subgraph(graph, view.edge_ids.to(graph.device, graph.idtype), relabel_nodes=False)
            weight = None if weight is None else weight[view.edge_ids]
        if view.nodes is not None:
            graph = dgl.node_subgraph(graph, view.nodes.to(graph.device, graph.idtype))
            weight = None if weight is None else weight[graph.edata[dgl.EID]]
        if weight is not None and not {"edge_weight", "kwargs"} & signature(self.model.forward).parameters.keys():
            raise InputError(
                f"The dataset has edge weights, but {type(self.model).__name__}.forward takes no edge_weight."
            )
        extra = {} if weight is None else {"edge_weight": weight.to(x)}
        return rows_of(partial(self.model, graph.to(x.device), x, **extra), rows)
