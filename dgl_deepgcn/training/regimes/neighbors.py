"""A batch of training nodes, and a sample of their neighbours for each hop."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.execution import Operators
from dgl_deepgcn.execution.recording import Recording
from dgl_deepgcn.graph.edges import Cut
from dgl_deepgcn.graph.pattern import Room
from dgl_deepgcn.runtime.draws import Draws, new_key
from dgl_deepgcn.runtime.transfer import download, upload
from dgl_deepgcn.sampling import warn_if_wide
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting

_TRIALS, _MARGIN, _SPARE = 4, 1.08, 64  # a room is the largest of some trials, and a little more
_LAUNCH_BOUND, _WIDEST = 2_000_000, 1024  # sampled edges, and the fan-out, of a recorded step


class _Sample(NamedTuple):
    seeds: Tensor
    cuts: list[Cut]  # the first hop first
    sources: Callable[[], Tensor]  # the ids of the input rows, where the features are


class Neighbors(Regime):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self._fanouts = self.config.fanouts(self.model.num_hops)
        self._is_checked = False  # for a fan-out that reaches most of the graph

    def batches(self) -> Iterator[Batch]:
        shown, ids = self.inputs.draw()
        operators = self.epoch_operators()
        own = torch.from_numpy(np.sort(ids.numpy())[self.world.share(len(ids))])
        batches = self.in_steps(own, self.config.batch_size, self.device)
        steps = [(seeds, new_key()) for seeds in batches]
        if not self._is_checked:
            self._check_reach(operators, *steps[0])
        if self.can_pad() and self._recorded is not None:
            for seeds, key in steps:
                yield Batch(seeds, partial(self._recorded, operators, shown, seeds, key))
            return
        # One sample ahead, so that the host gathers a batch's features while the last one computes.
        samples = (self.sample(operators, seeds, key) for seeds, key in steps)
        x: Any = None
        for sample, following in pairwise(chain([None], samples, [None])):
            if sample is not None:
                if following is not None:
                    self.read_ahead(following.sources)
                yield Batch(sample.seeds, partial(self.logits, operators, sample, x))
            if following is not None:
                x = self.inputs.batch(shown, following.sources())

    def _check_reach(self, operators: Operators, seeds: Tensor, key: int) -> None:
        self._is_checked = True
        if self.model.num_hops and len(seeds):
            inputs = self.sample(operators, seeds, key).cuts[0].edges.num_src
            warn_if_wide(len(seeds), inputs, self.training.matrix.num_dst)

    def sample(
        self, operators: Operators, seeds: Tensor, key: int, rooms: Sequence[Room] | None = None
    ) -> _Sample:
        """With `rooms`, unused `seeds` are −1, and the GPU is never waited for."""
        view, draws = self.training, Draws(key)
        # A process without seeds samples node 0, to keep in step with the others.
        nodes = view.inside(seeds) if len(seeds) else seeds.new_zeros(1)
        if rooms is not None and view.nodes is not None:
            nodes = torch.where(seeds < 0, -1, nodes)
        cuts: list[Cut] = []
        with draws.active():
            for hop in reversed(range(self.model.num_hops)):
                draws.start(hop)
                room = None if rooms is None else rooms[hop]
                cuts.insert(0, operators(hop).edges.cut(nodes, self._fanouts[hop], room))
                nodes = cuts[0].src_ids
        sources = view.outside(nodes if rooms is None else nodes.clamp(min=0))
        is_remote = sources.device != self.inputs.feat.device
        return _Sample(seeds, cuts, download(sources) if is_remote else lambda: sources)

    def logits(self, operators: Operators, sample: _Sample, x: ops.Features) -> Tensor:
        blocks = [
            operators(hop).block(cut, self._fanouts[hop]) for hop, cut in enumerate(sample.cuts)
        ]
        return self.model.run(blocks.__getitem__, x)[: len(sample.seeds)]

    @cached_property
    def _recorded(self) -> "_RecordedStep | None":
        if not self._fanouts or not all(0 < fanout <= _WIDEST for fanout in self._fanouts):
            return None
        rooms = self._rooms()
        if sum(room.edges for room in rooms) > _LAUNCH_BOUND:
            return None
        return _RecordedStep(self, rooms)

    def _rooms(self) -> list[Room]:
        """They follow from the data alone, so a resumed run has the same."""
        train, size = self.inputs.train, min(self.config.batch_size, len(self.inputs.train))
        operators, random = self.epoch_operators(), torch.Generator().manual_seed(0)
        trials = []
        for key in range(_TRIALS):
            seeds = upload(train[torch.randperm(len(train), generator=random)[:size]], self.device)
            trials.append(self.sample(operators, seeds, key).cuts)
        rooms: list[Room] = []
        for cuts in reversed(list(zip(*trials, strict=True))):
            edges = max(len(cut.edges) for cut in cuts)
            new_nodes = max(cut.edges.num_src - cut.edges.num_dst for cut in cuts)
            size += int(_MARGIN * new_nodes) + _SPARE
            rooms.insert(0, Room(int(_MARGIN * edges) + _SPARE, size))
        return rooms


class _RecordedStep:
    """Sampling and the model as CUDA graphs, on blocks that are filled up to fixed sizes.

    The rare sample that overflows is drawn again at its own size, with the same key.
    """

    def __init__(self, regime: Neighbors, rooms: list[Room]) -> None:
        self.regime, self.rooms, device = regime, rooms, regime.device
        size = min(regime.config.batch_size, len(regime.inputs.train))
        self.seeds = torch.full((size,), -1, device=device)
        self.operators = regime.epoch_operators()
        self.sampling = Recording(self._sample, nn.Module(), (), (), device)
        self.forward = regime.recorded(self._logits)

    def __call__(self, operators: Operators, shown: Tensor, seeds: Tensor, key: int) -> Tensor:
        if self.sampling.forward is None or operators(0) is not self.operators(0):
            return self._plainly(operators, shown, seeds, key)
        self.shown = shown
        self.seeds[: len(seeds)] = seeds
        if len(seeds) < len(self.seeds):
            self.seeds[len(seeds) :] = -1
        self.sample, overflow = self.sampling.replay(key)
        has_overflowed = download(overflow)
        logits = self.forward()
        if not has_overflowed():  # the GPU has the forward pass to work on meanwhile
            return logits if len(seeds) == len(logits) else logits[: len(seeds)]
        return self._plainly(operators, shown, seeds, key)

    def _plainly(self, operators: Operators, shown: Tensor, seeds: Tensor, key: int) -> Tensor:
        sample = self.regime.sample(operators, seeds, key)
        x = self.regime.inputs.batch(shown, sample.sources())
        return self.regime.logits(operators, sample, x)

    def _sample(self) -> tuple[_Sample, Tensor]:
        sample = self.regime.sample(self.operators, self.seeds, new_key(), self.rooms)
        return sample, torch.stack([cut.overflows() for cut in sample.cuts]).any()

    def _logits(self) -> Tensor:
        # New objects, so that the recording holds the work that they would otherwise cache.
        cuts = [cut._replace(edges=replace(cut.edges)) for cut in self.sample.cuts]
        x = self.regime.inputs.batch(self.shown, self.sample.sources())
        return self.regime.logits(self.operators, self.sample._replace(cuts=cuts), x)
