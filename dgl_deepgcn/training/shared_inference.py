"""Exact inference across processes."""

import torch
from torch import Tensor
from torch import distributed as dist

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.training.world import World

_ROWS_A_MESSAGE = 16_384


class SharedInference:
    """Each process keeps only its own run of nodes, and fetches its border at each hop."""

    def __init__(self, world: World, operator: Adjacency) -> None:
        self.world, self.nodes, ranks = world, operator.num_dst, range(world.size)
        own = world.share(self.nodes)
        self.own = torch.arange(own.start, own.stop, device=operator.device)
        self.block, sources = operator.restrict(self.own)
        sources = sources.cpu()
        starts = torch.tensor([world.share(self.nodes, rank).start for rank in ranks])
        owners = torch.searchsorted(starts, sources[len(self.own) :], right=True) - 1
        self._places = [len(self.own) + (owners == rank).nonzero().flatten() for rank in ranks]
        wanted = [sources[places] for places in self._places]
        counts = [row[world.rank] for row in world.gather([len(ids) for ids in wanted])]
        asked = world.exchange(torch.cat(wanted), [len(ids) for ids in wanted], counts)
        self._asked = (asked - own.start).split(counts)
        self._rounds = -(-max(world.gather(max(counts))) // _ROWS_A_MESSAGE)

    def logits(self, model: GraphModel, x: ops.Features) -> Tensor:
        """The logits of all nodes, in every process, from the input rows of its own."""
        world = self.world
        for buffer in model.buffers():  # BatchNorm's statistics
            dist.broadcast(buffer, 0, world.group(buffer.device))
        own = model.run(lambda _: self.block, x, self._with_border).cpu()
        whole = own.new_empty(self.nodes, own.shape[1])
        whole[world.share(self.nodes)] = own
        for rank in range(world.size):
            dist.broadcast(whole[world.share(self.nodes, rank)], rank, world.group())
        return whole

    def _with_border(self, hop: int, h: ops.Features) -> Tensor:
        own = h.to_dense()
        rows = new_matrix((self.block.num_src, own.shape[1]), torch.empty(0, dtype=own.dtype))
        rows[: len(own)] = own
        for first in range(0, self._rounds * _ROWS_A_MESSAGE, _ROWS_A_MESSAGE):
            asked = [ids[first : first + _ROWS_A_MESSAGE] for ids in self._asked]
            places = [ids[first : first + _ROWS_A_MESSAGE] for ids in self._places]
            sizes = list(map(len, asked)), list(map(len, places))
            rows[torch.cat(places)] = self.world.exchange(rows[torch.cat(asked)], *sizes)
        return rows.to(own.device)
