"""A batch of training nodes, and a sample of their neighbours for each hop."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.training.regimes.base import Batch, Regime


class Neighbors(Regime):
    def batches(self) -> Iterator[Batch]:
        shown, ids = self.inputs.draw()
        operators = self.epoch_operators()
        own = ids.sort().values[self.world.share(len(ids))].numpy()
        for seeds in self.in_steps(own, self.config.batch_size):
            yield Batch(torch.from_numpy(seeds), partial(self._forward, operators, shown, seeds))

    def _forward(self, operators: Callable[[int], Adjacency], shown: Tensor, seeds: np.ndarray) -> Tensor:
        nodes = np.zeros(1, np.int64)  # an idle process keeps in step
        if len(seeds):
            nodes = self.training.inside(torch.from_numpy(seeds)).numpy()
        blocks: list[Adjacency] = []
        for hop in reversed(range(self.model.num_hops)):
            block, nodes = operators(hop).restrict(nodes, self.config.fanout)
            blocks.insert(0, block)
        x = self.inputs.batch(shown, self.training.outside(torch.from_numpy(nodes)))
        return self.model.run(blocks.__getitem__, x)[: len(seeds)]
