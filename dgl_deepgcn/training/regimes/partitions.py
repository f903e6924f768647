"""Groups of parts. A step costs the same for each node at any depth."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.data.shards import assign_parts
from dgl_deepgcn.data.view import View
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.partition import members_of
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting


class Partitions(Regime):
    """The subgraph that a group induces (Cluster-GCN). Edges that leave it are lost for this step."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        parts = assign_parts(self.dataset, self.plan.metis_parts)
        members = members_of(parts, parts.max() + 1)
        self._members = [nodes for nodes in members[self.world.share(len(members))] if len(nodes)]
        self._idle = np.flatnonzero(parts >= 0)[:1]  # one node, with which an idle process keeps in step

    def batches(self) -> Iterator[Batch]:
        shown, ids = self.inputs.draw()
        in_loss = np.zeros(self.dataset.num_nodes, bool)
        in_loss[ids.numpy()] = True
        logits_of = self.start_epoch(shown)
        for group in self.in_steps(np.arange(len(self._members)), self.plan.parts_per_batch):
            nodes = np.concatenate([self._members[part] for part in sorted(group)] or [self._idle])
            read = in_loss[nodes] & (len(group) > 0)
            rows = np.argsort(~read, kind="stable") if self.config.consistency else np.flatnonzero(read)
            yield Batch(torch.from_numpy(nodes[read]), partial(_rows_of, logits_of, nodes, rows))

    def start_epoch(self, shown: Tensor) -> Callable[[np.ndarray], Tensor]:
        """From a group's nodes to their logits."""

        def logits_of(nodes: np.ndarray) -> Tensor:
            return self.model.run(
                self.model.operators(self.training.whole.induced(nodes)), self.inputs.batch(shown, nodes)
            )

        return logits_of


class History(Partitions):
    """Every edge is kept: sources outside the group are read from tables of each hop's input (GNNAutoScale).

    An exact sweep without dropout refills the tables before each epoch, for parts without labels too. It is the
    validation pass itself where that reads the same graph, input and weights. No score ever comes from the tables.
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._tables: dict[int, Tensor] = {}
        self._fresh = False

    def evaluate(self, view: View) -> Tensor:
        if view is self.training and not (self.inputs.has_labels or self.config.average) and self.world.size == 1:
            return self._refresh(None)
        return super().evaluate(view)

    def start_epoch(self, shown: Tensor) -> Callable[[np.ndarray], Tensor]:
        if not self._fresh:
            self._refresh(shown)  # with this epoch's labels only, or the tables would give the others away
        self._fresh = False
        operators = self.epoch_operators()

        def logits_of(nodes: np.ndarray) -> Tensor:
            restricted = cache(
                lambda operator: operator.restrict(self.training.inside(torch.from_numpy(nodes)).numpy())
            )

            def block(hop: int) -> Adjacency:
                return restricted(operators(hop))[0]

            def with_border(hop: int, h: ops.Features) -> ops.Features:
                if hop == 0:  # encoded afresh for all sources
                    return h
                border = restricted(operators(hop))[1][len(nodes) :]
                return torch.cat([h, ops.take_rows(self._tables[hop], border).to(h)])  # type: ignore[arg-type,list-item,union-attr]

            sources = torch.from_numpy(nodes)
            if self.model.num_hops:
                sources = self.training.outside(torch.from_numpy(restricted(operators(0))[1]))
            return self.model.run(block, self.inputs.batch(shown, sources), with_border)

        return logits_of

    def _refresh(self, shown: Tensor | None) -> Tensor:
        self._tables.clear()
        self._fresh = True
        x = self.inputs.table(shown, self.training.nodes)
        return self.model.inference(self.training.matrix, x, self.plan.inference_rows, visit=self._tables.__setitem__)


def _rows_of(logits_of: Callable[[np.ndarray], Tensor], nodes: np.ndarray, rows: np.ndarray) -> Tensor:
    logits = logits_of(nodes)
    return logits.index_select(0, ops.upload(torch.from_numpy(rows), logits.device))
