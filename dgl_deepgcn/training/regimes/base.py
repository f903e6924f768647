"""What all regimes share: the graph that each part may see, and exact prediction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.config import FREE_ON_RESUME, TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.view import View
from dgl_deepgcn.execution import Bound, Operators, Recorded
from dgl_deepgcn.execution.binding import mixes_rows
from dgl_deepgcn.graph.edges import on_gpu
from dgl_deepgcn.ops import Features, backend_for
from dgl_deepgcn.ops.stock import runs_stock_code
from dgl_deepgcn.runtime import disk
from dgl_deepgcn.runtime.backend import HOST, structure_device
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.training.inputs import Inputs, runs_by_hops
from dgl_deepgcn.training.plan import Plan
from dgl_deepgcn.training.resume import contents
from dgl_deepgcn.training.shared_inference import fetcher, gathered, infer_share
from dgl_deepgcn.training.world import World


class Batch(NamedTuple):
    ids: Tensor  # the nodes that the loss reads; there may be none
    forward: Callable[[], Tensor]  # their logits, and for a consistency loss then the other nodes'


class Setting(NamedTuple):
    model: Any
    dataset: Dataset
    inputs: Inputs
    config: TrainOptions
    plan: Plan
    world: World
    has_callbacks: bool  # which could change the model between epochs


class Regime(ABC):
    """The graph, and every id that a step uses, lie on `device`."""

    def __init__(self, setting: Setting) -> None:
        self.model, self.dataset, self.inputs = setting.model, setting.dataset, setting.inputs
        self.config, self.plan, self.world = setting.config, setting.plan, setting.world
        self.has_callbacks = setting.has_callbacks
        if self.world.size > 1:
            self._check_same_run()
        self.device = HOST
        if self.plan.resident != "nothing":
            self.device = structure_device(self.inputs.like.device)
        if self.plan.resident == "all" and not self.inputs.like.is_cpu:
            self.inputs.keep_on_device()
        self.whole = View(self.dataset.matrix(self.device))
        self.training, self.validation, self.test = map(self._view, ("train", "valid", "test"))
        self.valid = upload(self.inputs.examples.nodes("valid"), self.device)

    def _check_same_run(self) -> None:
        facts = self.config.model_dump(exclude={*FREE_ON_RESUME, "device"})
        facts |= contents(self.model, self.dataset)
        if not runs_stock_code(self.model):  # a user's module may note its rank or its device
            del facts["model"]
        self.world.agree(facts)

    def _view(self, part: str) -> View:
        view, graphs = self.dataset.view(part), self.dataset.graph_ids()
        nodes = view.nodes
        if part == "valid" and graphs is not None and view.hides_nothing:
            # No other graph of a batch reaches the validation nodes.
            needed = np.isin(graphs, graphs[self.dataset.valid.numpy()])
            nodes = None if needed.all() else torch.from_numpy(np.flatnonzero(needed))
        if nodes is None and view.edge_ids is None:
            return self.whole
        whole = self.whole.matrix if view.edge_ids is None else view.whole.to(self.device)
        return View(whole, None if nodes is None else upload(nodes, self.device), view.edge_ids)

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """One epoch, with the model in training mode. Every process gets as many batches."""

    def evaluate(self, view: View) -> Tensor:
        """Exact logits of the view's nodes, with the model in evaluation mode."""
        own = self.infer(view)
        return own if self.world.size == 1 else gathered(self.world, view.matrix.num_dst, own)

    def infer(self, view: View, shown: Tensor | None = None) -> Tensor:
        """The same of this process's share of the nodes, with only the labels of `shown`."""
        with disk.on_disk(self.plan.on_disk):
            x = self._own_input(view, shown)
            return infer_share(self.world, self.model, view.matrix, x, self.plan.inference_rows)

    def _own_input(self, view: View, shown: Tensor | None) -> Features:
        inputs, own = self.inputs, self.world.share(view.matrix.num_dst)
        if self.world.size == 1 and not self.plan.on_disk:
            return inputs.rows(shown, view.nodes)
        if self._is_dense and view.nodes is None and not inputs.has_labels:
            return inputs.feat[own]
        nodes = view.outside(torch.arange(own.start, own.stop, device=self.device))
        if self._is_dense and self.plan.on_disk:
            return disk.written_to_disk(
                len(nodes), lambda rows: inputs.rows(shown, nodes[rows]).to_dense()
            )
        return inputs.batch(shown, nodes)

    @property
    def _is_dense(self) -> bool:
        return isinstance(self.inputs.feat, Tensor) and self.inputs.feat.layout == torch.strided

    def read_ahead(self, nodes: Callable[[], Tensor]) -> None:
        """Have the disk read the features of a later step's `nodes`, if they are mapped."""
        if self.inputs.is_mapped and self._is_dense and self.inputs.feat.is_cpu:
            self._reader.start(nodes)

    @cached_property
    def _reader(self) -> disk.ReadAhead:
        return disk.ReadAhead(self.inputs.feat)

    @torch.no_grad()
    def validate(self) -> Tensor:
        """The logits of the nodes `valid`."""
        return self._logits_of(self.validation, self.valid)

    @torch.no_grad()
    def predict(self) -> Tensor:
        """All nodes' logits, on the host. With times, a scored node's are those of its own time."""
        logits = self.evaluate(self.whole).cpu()
        if self.dataset.node_time is not None:
            parts = (self.validation, self.dataset.valid), (self.test, self.dataset.test)
            for view, ids in parts:
                logits[ids] = self._logits_of(view, ids.to(self.device)).cpu()
        return logits

    def _logits_of(self, view: View, ids: Tensor) -> Tensor:
        if self.world.size > 1 and runs_by_hops(self.model):
            fetch = fetcher(self.world, view.matrix.num_dst, view.inside(ids))
            return fetch(self.infer(view)).to_dense().clone()
        logits = self.evaluate(view)
        return logits.index_select(0, view.inside(ids).to(logits.device))

    def can_record(self) -> bool:
        """Whether the same shapes make the same calls, with no value read among them."""
        model, like = self.model, self.inputs.like
        on_kernels = like.device == self.device and backend_for(like) != "update_all"
        if not (on_kernels and self.plan.resident == "all" and self.world.size == 1):
            return False
        if model.drop_edge is not None and model.training and not on_gpu(self.device):
            return False  # the host's draws have patterns of their own
        reads_values = model.checkpoint or model.reversible or model.needs_whole_graph
        return runs_stock_code(model) and not reads_values

    def can_pad(self) -> bool:
        """Whether a GPU can fill batches up to fixed sizes, and so record their steps.

        Unused rows would count in BatchNorm, and unused edges in DropEdge's share.
        """
        model, is_dense = self.model, isinstance(self.inputs.feat, Tensor)
        if mixes_rows(model) or model.drop_edge is not None or self.config.consistency:
            return False
        if not (on_gpu(self.device) and is_dense):
            return False
        return len(self.training.matrix.edges) > 0 and self.can_record()

    def recorded(self, compute: Bound, memory: Any = None) -> Bound:
        is_recordable = self.can_record if self.has_callbacks else None
        return Recorded(compute, self.model, self.device, is_recordable, memory)

    def epoch_operators(self) -> Operators:
        """Each hop's operator on the training graph. Edges are dropped once an epoch."""
        draw, pruned = self.model.operators(self.training.matrix), cache(lambda P: P.pruned())
        operators = [draw(hop) for hop in range(self.model.num_hops)]  # now, so no replay draws
        if self.model.drop_edge is not None:
            operators = list(map(pruned, operators))
        return operators.__getitem__

    def in_steps(self, things: Tensor, size: int, device: torch.device = HOST) -> list[Tensor]:
        """This process's `things`, shuffled and cut into steps, and empty ones to match others'."""
        shuffled = upload(things[torch.randperm(len(things))], device)
        steps = max(self.world.gather(-(-len(things) // size)))
        return [shuffled[step * size : (step + 1) * size] for step in range(steps)]
