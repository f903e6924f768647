"""What all regimes share: the graph that training may see, and exact prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.view import View
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.training.inputs import Inputs
from dgl_deepgcn.training.plan import Plan
from dgl_deepgcn.training.shared_inference import SharedInference
from dgl_deepgcn.training.world import World


class Batch(NamedTuple):
    ids: Tensor  # the nodes that the loss reads; there may be none
    forward: Callable[[], Tensor]  # gives their logits, and then, for a consistency loss, the other nodes'


class Setting(NamedTuple):
    model: Any
    dataset: Dataset
    inputs: Inputs
    config: TrainOptions
    plan: Plan
    world: World


class Regime(ABC):
    def __init__(self, setting: Setting) -> None:
        self.model, self.dataset, self.inputs, self.config, self.plan, self.world = setting
        self.whole = View(self.dataset.matrix())
        views = [self.dataset.view(part) for part in ("train", "valid", "test")]
        self.training, self.validation, self.test = (self.whole if view.hides_nothing else view for view in views)
        graphs = self.dataset.graph_ids()
        if graphs is not None and self.validation is self.whole:  # the other graphs cannot reach the validation nodes
            needed = np.isin(graphs, graphs[self.dataset.valid.numpy()])
            if not needed.all():
                self.validation = View(self.whole.matrix, torch.from_numpy(np.flatnonzero(needed)))
        self._shared: dict[View, SharedInference] = {}

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """One epoch, with the model in training mode. Every process gets as many batches."""

    @torch.no_grad()
    def predict(self, ids: Tensor | None = None) -> Tensor:
        """Exact logits on the host, of the validation nodes `ids` or of all, with the model in evaluation mode."""
        if ids is not None:
            return self.evaluate(self.validation)[self.validation.inside(ids)].cpu()
        logits = self.evaluate(self.whole).cpu()
        if self.dataset.node_time is not None:
            for view, ids in ((self.validation, self.dataset.valid), (self.test, self.dataset.test)):
                logits[ids] = self.evaluate(view)[view.inside(ids)].cpu()
        return logits

    def evaluate(self, view: View) -> Tensor:
        if self.world.size == 1:
            return self.model.inference(view.matrix, self.inputs.table(None, view.nodes), self.plan.inference_rows)
        if view not in self._shared:
            self._shared[view] = SharedInference(self.world, self.model.operator(view.matrix))
        shared = self._shared[view]
        return shared.logits(self.model, self.inputs.batch(None, view.outside(torch.from_numpy(shared.own))))

    def epoch_operators(self) -> Callable[[int], Adjacency]:
        """Each hop's operator on the training graph. Edges are dropped once an epoch, before any restriction."""
        draw = self.model.operators(self.training.matrix)
        return [draw(hop) for hop in range(self.model.num_hops)].__getitem__  # now, so that no replay draws again

    def in_steps(self, things: np.ndarray, size: int) -> list[np.ndarray]:
        """This process's `things`, shuffled and cut into steps, with empty steps until all processes have as many."""
        shuffled = things[torch.randperm(len(things)).numpy()]
        steps = max(self.world.gather(-(-len(things) // size)))
        return [shuffled[step * size : (step + 1) * size] for step in range(steps)]
