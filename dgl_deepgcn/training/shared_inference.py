"""Exact inference across processes."""

import numpy as np
import torch
from torch import Tensor
from torch import distributed as dist

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.training.world import World

_ROWS_A_MESSAGE = 16_384


class SharedInference:
    """Exact inference in which each process keeps only its own run of nodes, and fetches its border at each hop."""

    def __init__(self, world: World, operator: Adjacency) -> None:
        self.world, self.nodes = world, operator.num_dst
        own = world.share(self.nodes)
        self.own = np.arange(own.start, own.stop)
        self.block, sources = operator.restrict(self.own)
        border = sources[len(self.own) :]
        starts = [world.share(self.nodes, rank).start for rank in range(world.size)]
        owners = np.searchsorted(starts, border, side="right") - 1
        self._places = [torch.from_numpy(len(self.own) + np.flatnonzero(owners == rank)) for rank in range(world.size)]
        wanted = [torch.from_numpy(sources)[places] for places in self._places]
        counts = [row[world.rank] for row in world.gather([len(ids) for ids in wanted])]
        asked = torch.empty(sum(counts), dtype=torch.int64)
        dist.all_to_all_single(asked, torch.cat(wanted), counts, [len(ids) for ids in wanted])
        self._asked = (asked - own.start).split(counts)
        self._rounds = -(-max(world.gather(max(counts))) // _ROWS_A_MESSAGE)

    def logits(self, model: GraphModel, x: ops.Features) -> Tensor:
        """The logits of all nodes, in every process, from the input rows of its own."""
        for buffer in model.buffers():  # BatchNorm's statistics
            dist.broadcast(buffer, 0)
        own = model.run(lambda _: self.block, x, self._with_border).cpu()
        whole = own.new_empty(self.nodes, own.shape[1])
        whole[self.world.share(self.nodes)] = own
        for rank in range(self.world.size):
            dist.broadcast(whole[self.world.share(self.nodes, rank)], rank)
        return whole

    def _with_border(self, hop: int, h: ops.Features) -> Tensor:
        own = h.to_dense()
        table = ops.new_table(self.block.num_src, own)
        table[: len(own)] = own
        for first in range(0, self._rounds * _ROWS_A_MESSAGE, _ROWS_A_MESSAGE):
            asked, places = (
                [ids[first : first + _ROWS_A_MESSAGE] for ids in side] for side in (self._asked, self._places)
            )
            received = table.new_empty(sum(map(len, places)), table.shape[1])
            dist.all_to_all_single(received, table[torch.cat(asked)], list(map(len, places)), list(map(len, asked)))
            table[torch.cat(places)] = received
        return table.to(own.device)
