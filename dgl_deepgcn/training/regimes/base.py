"""What all regimes share: the graph that training may see, and exact prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.data import Dataset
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


@dataclass(frozen=True, eq=False)
class View:
    """The subgraph on `nodes`, which ascend; None is the whole graph."""

    whole: Adjacency
    nodes: np.ndarray | None = None

    @cached_property
    def matrix(self) -> Adjacency:
        return self.whole if self.nodes is None else self.whole.induced(self.nodes)

    def inside(self, ids: Any) -> np.ndarray:
        """The subgraph's numbers for nodes of the whole."""
        return np.asarray(ids) if self.nodes is None else np.searchsorted(self.nodes, np.asarray(ids))

    def outside(self, ids: np.ndarray) -> np.ndarray:
        return ids if self.nodes is None else self.nodes[ids]


class Regime(ABC):
    def __init__(self, setting: Setting) -> None:
        self.model, self.dataset, self.inputs, self.config, self.plan, self.world = setting
        self.whole = View(self.dataset.matrix())
        visible, graphs = self.dataset.visible(), self.dataset.graph_ids()
        self.training = self.whole if visible is None else View(self.whole.matrix, visible)
        self.validation = self.whole
        if graphs is not None and not (needed := np.isin(graphs, graphs[self.dataset.valid.numpy()])).all():
            self.validation = View(self.whole.matrix, np.flatnonzero(needed))  # the other graphs cannot reach it
        self._shared: dict[View, SharedInference] = {}

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """One epoch, with the model in training mode. Every process gets as many batches."""

    @torch.no_grad()
    def predict(self, ids: Tensor | None = None) -> Tensor:
        """Exact logits on the host, of the validation nodes `ids` or of all, with the model in evaluation mode."""
        if ids is None:
            return self.evaluate(self.whole).cpu()
        return self.evaluate(self.validation)[torch.from_numpy(self.validation.inside(ids))].cpu()

    def evaluate(self, view: View) -> Tensor:
        if self.world.size == 1:
            return self.model.inference(view.matrix, self.inputs.table(None, view.nodes), self.plan.inference_rows)
        if view not in self._shared:
            self._shared[view] = SharedInference(self.world, self.model.operator(view.matrix))
        shared = self._shared[view]
        return shared.logits(self.model, self.inputs.batch(None, view.outside(shared.own)))

    def epoch_operators(self) -> Callable[[int], Adjacency]:
        """Each hop's operator on the training graph. Edges are dropped once an epoch, before any restriction."""
        draw = self.model.operators(self.training.matrix)
        return [draw(hop) for hop in range(self.model.num_hops)].__getitem__  # now, so that no replay draws again

    def in_steps(self, things: np.ndarray, size: int) -> list[np.ndarray]:
        """This process's `things`, shuffled and cut into steps, with empty steps until all processes have as many."""
        shuffled = things[torch.randperm(len(things)).numpy()]
        steps = max(self.world.gather(-(-len(things) // size)))
        return [shuffled[step * size : (step + 1) * size] for step in range(steps)]
