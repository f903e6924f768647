"""The whole training graph in every step."""

from collections.abc import Iterator
from itertools import cycle

import torch
from torch import Tensor

from dgl_deepgcn.data.view import View
from dgl_deepgcn.execution import Binding, Bound
from dgl_deepgcn.execution.binding import rows_of
from dgl_deepgcn.graph.edges import on_gpu
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.training.inputs import runs_by_hops
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting
from dgl_deepgcn.training.regimes.modules import ModuleOnGraph

_SMALL_ON_GPU, _SMALL_ON_CPU = 50_000, 4096  # nodes


class FullGraph(Regime):
    """Training and validation are each bound to the nodes that they read."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._train = upload(self.inputs.train, self.device)
        self._rows = self._rows_read()  # whose logits a training pass gives
        self._binding = Binding(self.model, self.training.matrix, self._rows)
        self._passes: Iterator[Bound] | None = None
        self._validate: Bound | None = None
        self._latest: Tensor

    def batches(self) -> Iterator[Batch]:
        shown, ids = self.inputs.draw()
        if self._passes is None or self.inputs.has_labels:
            self._passes = None  # frees the last epoch's copies first
            bound = self._bind(self.training, self._binding, shown)
            # A replay overwrites its last result, and a consistency loss reads two.
            copies = 2 if self.config.consistency else 1
            self._passes = cycle([self._if_small(bound, self.training) for _ in range(copies)])
        if not self.inputs.has_labels:
            yield Batch(self._train, self._forward)
            return
        # The nodes in the loss come first, and for a consistency loss all the others follow.
        is_left_out = torch.ones(len(self._rows), dtype=torch.bool)
        is_left_out[: len(self._train)] = ~torch.isin(self.inputs.train, ids)
        order = is_left_out.argsort(stable=True)
        rows = upload(order if self.config.consistency else order[: len(ids)], self.device)
        yield Batch(self._train[rows[: len(ids)]], rows_of(self._forward, rows))

    def latest(self) -> Tensor:
        """The logits that the last training pass gave the nodes `valid`."""
        ascending, order = self._rows.sort()
        places = order[torch.searchsorted(ascending, self.valid)]
        return self._latest[places.to(self._latest.device)]

    @torch.no_grad()
    def validate(self) -> Tensor:
        if self._validate is None:
            view = self.validation
            bound = self._bind(view, Binding(self.model, view.matrix, view.inside(self.valid)))
            self._validate = self._if_small(bound, view)
        return self._validate()

    def predict(self) -> Tensor:
        self._passes = self._validate = None
        return super().predict()

    def evaluate(self, view: View) -> Tensor:
        return self._bind(view, Binding(self.model, view.matrix, None))()

    def _forward(self) -> Tensor:
        logits = next(self._passes)()  # type: ignore[arg-type]
        self._latest = logits.detach()
        return logits

    def _rows_read(self) -> Tensor:
        labelled = self.training.inside(self._train)
        if self.config.consistency:
            others = torch.ones(self.training.matrix.num_dst, dtype=torch.bool, device=self.device)
            return torch.cat([labelled, others.index_fill_(0, labelled, False).nonzero().flatten()])
        if self.config.monitor == "train-mode-loss":
            return torch.cat([labelled, self.valid])
        return labelled

    def _if_small(self, bound: Bound, view: View) -> Bound:
        """Recorded, if the pass is bound by Python and its input never changes."""
        most = _SMALL_ON_GPU if on_gpu(self.device) else _SMALL_ON_CPU
        is_small = view.matrix.num_dst <= most and len(view.matrix.edges) <= 20 * most
        changes = self.inputs.has_labels and self.model.training
        if is_small and not changes and runs_by_hops(self.model) and self.can_record():
            return self.recorded(bound)
        return bound

    def _bind(self, view: View, binding: Binding, shown: Tensor | None = None) -> Bound:
        x = self.inputs.batch(shown, view.nodes)
        if runs_by_hops(self.model):
            return binding.to(x)
        on_graph = ModuleOnGraph(self.model, self.dataset, view, self.inputs.like)
        return rows_of(on_graph.bind(x), binding.rows)
