"""How a dataset is fed to a model. A regime only yields batches, so there is one training loop."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.models import GraphModel


class Batch(NamedTuple):
    logits: Tensor  # of the training nodes `ids`
    ids: Tensor


class FullGraph:
    """The whole graph in every step."""

    def __init__(self, model: nn.Module, dataset: Dataset, device: torch.device) -> None:
        self.train = dataset.train.to(device)
        self.latest: Tensor  # the logits of all nodes in the last training pass
        if getattr(model, "reads_labels", False):
            feat = torch.zeros(len(dataset.labels), dataset.num_classes)
            feat[dataset.train, dataset.labels[dataset.train]] = 1
        else:
            feat = dataset.feat
        feat = feat.to(device, next((parameter.dtype for parameter in model.parameters()), None))
        self.backend = ops.backend_for(feat)
        if isinstance(model, GraphModel):
            self._forward = model.bind(dataset.graph, feat, dataset.edge_weight)
        else:  # any module with forward(graph, feat)
            weights = {} if dataset.edge_weight is None else {"edge_weight": dataset.edge_weight.to(feat)}
            self._forward = partial(model, dataset.graph.to(device), ops.dense_features(feat, len(feat)), **weights)

    def batches(self) -> Iterator[Batch]:
        logits = self._forward()
        self.latest = logits.detach()
        yield Batch(logits.index_select(0, self.train), self.train)

    @torch.no_grad()
    def predict(self) -> Tensor:
        """The logits of all nodes."""
        return self._forward()
