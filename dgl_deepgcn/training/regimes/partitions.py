"""Groups of parts. A step costs the same for each node at any depth."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.data.shards import assign_parts
from dgl_deepgcn.execution import Bound, State, visiting
from dgl_deepgcn.execution.binding import rows_of
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.partition import members_of
from dgl_deepgcn.graph.pattern import Room
from dgl_deepgcn.runtime.cuda_graphs import new_memory
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting
from dgl_deepgcn.training.shared_inference import Fetch, fetcher

# From a group's nodes, on the host and beside the graph, to their logits.
Logits = Callable[[Tensor, Tensor], Tensor]

_LAUNCH_BOUND = 70_000  # nodes in a group
_SIZES, _NEXT_SIZE = 12, 0.87  # of recorded groups, each this share of the one before


class Partitions(Regime):
    """The subgraph that a group induces (Cluster-GCN). The step loses the edges that leave it."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        parts = assign_parts(self.dataset, self.plan.metis_parts)
        own = members_of(parts, count := parts.max() + 1)[self.world.share(count)]
        self._members = [nodes.copy() for nodes in own if len(nodes)]  # views would keep all
        self._idle = np.argmax(
            parts >= 0, keepdims=True
        )  # with which an idle process keeps in step

    def batches(self) -> Iterator[Batch]:
        shown, ids = self.inputs.draw()
        in_loss = np.zeros(self.dataset.num_nodes, bool)
        in_loss[ids.numpy()] = True
        logits_of = self.start_epoch(shown)
        groups = self.in_steps(torch.arange(len(self._members)), self.plan.parts_per_batch)
        lists = [part for group in groups for part in self._step(group.tolist(), in_loss)]
        whole, sizes = torch.from_numpy(np.concatenate(lists)), list(map(len, lists))
        on_host, on_device = whole.split(sizes), upload(whole, self.device).split(sizes)
        for first in range(0, len(on_host), 3):
            nodes, read, rows = on_device[first : first + 3]
            if first + 3 < len(on_host):
                self.read_ahead(on_host[first + 3].cpu)
            forward = partial(logits_of, on_host[first], nodes)
            yield Batch(read, rows_of(forward, rows))

    def _step(self, group: list[int], in_loss: np.ndarray) -> tuple[np.ndarray, ...]:
        """A group's nodes, those that the loss reads, and the rows of the logits that it gets."""
        nodes = np.concatenate([self._members[part] for part in sorted(group)] or [self._idle])
        read = in_loss[nodes] & (len(group) > 0)
        rows = np.argsort(~read, kind="stable") if self.config.consistency else np.flatnonzero(read)
        return nodes, nodes[read], rows

    def start_epoch(self, shown: Tensor) -> Logits:
        if self.can_pad() and (recorded := self._recorded) is not None:
            return lambda _, nodes: recorded(shown, nodes)

        def logits_of(on_host: Tensor, nodes: Tensor) -> Tensor:
            # Features first: the host can gather them while the last step computes.
            rows = nodes if self.inputs.feat.device == nodes.device else on_host
            x = self.inputs.batch(shown, rows)
            return self.model.run_whole(self.training.whole.induced(nodes, is_batch=True), x)

        return logits_of

    @cached_property
    def _recorded(self) -> "_RecordedSteps | None":
        degrees = self.training.whole.edges.indptr.diff().cpu().numpy()
        parts = np.array([(len(nodes), degrees[nodes].sum()) for nodes in self._members])
        steps = _RecordedSteps(self, parts)
        return steps if steps.largest <= _LAUNCH_BOUND else None


class _RecordedSteps:
    """The steps as CUDA graphs, one for each of a few sizes that groups are filled up to."""

    def __init__(self, regime: Partitions, parts: np.ndarray) -> None:
        """`parts` has each part's nodes, and the edges into them."""
        self.regime, self.parts = regime, parts
        self.largest = self._in_largest_group(parts[:, 0])
        self.memory = new_memory(regime.device)
        self.steps: dict[int, tuple[Tensor, Bound]] = {}

    def __call__(self, shown: Tensor, nodes: Tensor) -> Tensor:
        sizes = (math.ceil(self.largest * _NEXT_SIZE**step) for step in range(_SIZES))
        size = min(size for size in sizes if size >= len(nodes))
        if size not in self.steps:
            padded = nodes.new_empty(size)
            edges = self._in_largest_group(self.parts[self.parts[:, 0] <= size, 1])
            compute = partial(self._logits, shown, padded, Room(max(edges, 1), size))
            self.steps[size] = padded, self.regime.recorded(compute, self.memory)
        padded, forward = self.steps[size]
        padded.fill_(-1)[: len(nodes)] = nodes
        return forward()

    def _in_largest_group(self, counts: np.ndarray) -> int:
        return int(np.sort(counts)[-self.regime.plan.parts_per_batch :].sum())

    def _logits(self, shown: Tensor, nodes: Tensor, room: Room) -> Tensor:
        regime = self.regime
        x = regime.inputs.batch(shown, nodes.clamp(min=0))
        return regime.model.run_whole(regime.training.whole.induced(nodes, True, room), x)


class History(Partitions):
    """Every edge is kept: sources outside the group are read from each hop's stored input.

    This is GNNAutoScale. An exact sweep without dropout refills the store before each epoch, for
    parts without labels too. It is the validation pass itself where that reads the same graph,
    input and weights. No score ever comes from the store. Each process stores its share of the
    nodes, and a step fetches its border from their owners.
    """

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._stored: dict[int, Tensor] = {}
        self._fresh = False

    def validate(self) -> Tensor:
        if self.validation is not self.training or self.inputs.has_labels or self.config.average:
            return super().validate()
        with self._storing():
            return super().validate()

    def predict(self) -> Tensor:
        self._stored.clear()
        self._fresh = False
        return super().predict()

    def start_epoch(self, shown: Tensor) -> Logits:
        if not self._fresh:
            with self._storing():  # with this epoch's labels only, or it would give the others away
                self.infer(self.training, shown)
        self._fresh = False
        operators = self.epoch_operators()

        def logits_of(_: Tensor, nodes: Tensor) -> Tensor:
            restricted = cache(lambda operator: operator.restrict(self.training.inside(nodes)))

            @cache
            def fetch_border(operator: Adjacency) -> Fetch:
                border = restricted(operator)[1][len(nodes) :]
                return fetcher(self.world, operator.num_dst, border, self.inputs.like)

            def block(hop: int) -> Adjacency:
                return restricted(operators(hop))[0]

            def with_border(hop: int, h: Tensor) -> Tensor:
                if hop == 0:  # encoded afresh for all sources
                    return h
                stored = fetch_border(operators(hop))(self._stored[hop])
                return torch.cat([h, stored.to_dense().to(h)])

            sources = nodes
            if self.model.num_hops:
                sources = self.training.outside(restricted(operators(0))[1])
            return self.model.run(block, self.inputs.batch(shown, sources), with_border)

        return logits_of

    @contextmanager
    def _storing(self) -> Iterator[None]:
        """Refill the store from the sweep that runs in this block."""

        def store(hop: int, state: State) -> None:
            if 0 < hop < self.model.num_hops:
                self._stored[hop] = state.h

        self._stored.clear()
        self._fresh = True
        with visiting(store):
            yield
