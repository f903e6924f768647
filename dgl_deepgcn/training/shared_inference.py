"""Exact inference across processes, each of which holds the states of its own run of nodes."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch import distributed as dist

from dgl_deepgcn import ops
from dgl_deepgcn.execution import Chunked
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.models.base import evaluating
from dgl_deepgcn.runtime import disk
from dgl_deepgcn.training.world import World

# From this process's rows of a matrix to some rows of the whole.
Fetch = Callable[[ops.Features], ops.Features]


def fetcher(world: World, nodes: int, ids: Tensor, like: Tensor | None = None) -> Fetch:
    """Fetches the rows `ids` from their owners, and moves them to `like` if that is given.

    Every process must call this, and then what it returns, at the same time and with its own `ids`.

    Args:
        nodes: The rows of the whole, which `World.share` deals out.
    """
    if world.size == 1:
        return lambda whole: ops.take_rows(whole, ids, like)
    starts = torch.tensor([world.share(nodes, rank).start for rank in range(world.size)])
    owners = torch.searchsorted(starts, ids := ids.cpu().contiguous(), right=True) - 1
    order, wanted = owners.argsort(stable=True), owners.bincount(minlength=world.size)
    places = torch.empty_like(order).index_copy_(0, order, torch.arange(len(order)))
    one_each = [1] * world.size
    sent, expected = world.exchange(wanted, one_each, one_each).tolist(), wanted.tolist()
    asked = world.exchange(ids[order], expected, sent) - starts[world.rank]

    def fetch(own: ops.Features) -> ops.Features:
        rows = ops.take_rows(own, asked).to_dense().cpu()
        return ops.take_rows(world.exchange(rows, sent, expected), places, like)

    return fetch


def gathered(world: World, nodes: int, own: Tensor) -> Tensor:
    """All processes' rows, on the host. Many go to disk, so that no process holds them."""
    shape = nodes, own.shape[1]
    is_large = disk.is_on_disk(own) or nodes * shape[1] * own.element_size() > disk.SMALL
    whole = disk.new_on_disk(shape, own.dtype) if is_large else torch.empty(shape, dtype=own.dtype)
    whole[world.share(nodes)] = own
    for rank in range(world.size):
        share = whole[world.share(nodes, rank)]
        for rows in disk.row_chunks(len(share)):
            dist.broadcast(share[rows], rank, world.group())
    return whole


@torch.no_grad()
def infer_share(
    world: World, model: GraphModel, matrix: Adjacency, x: ops.Features, size: int | None
) -> Tensor:
    """`model.infer`, from this process's rows of the input to its rows of the logits."""
    if world.size == 1:
        return model.infer(matrix, x, size)
    for buffer in model.buffers():  # BatchNorm's statistics
        dist.broadcast(buffer, 0, world.group(buffer.device))
    with evaluating(model):
        like = next(model.parameters(), torch.empty(0))
        return _SharedChunks(world, model, model.operator(matrix), like, size).run(x)


class _SharedChunks(Chunked):
    """All processes take as many chunks, and fetch each one's sources together."""

    def __init__(
        self, world: World, model: GraphModel, operator: Adjacency, like: Tensor, size: int | None
    ) -> None:
        self.world, self.all_nodes = world, operator.num_dst
        largest = -(-self.all_nodes // world.size)
        super().__init__(model, operator, like, size or largest, world.share(self.all_nodes))
        count = -(-largest // (size or largest))
        bounds = [self.nodes * chunk // count for chunk in range(count + 1)]
        self.chunks = [slice(start, stop) for start, stop in pairwise(bounds)]

    def sources(self, h: ops.Features, ids: Tensor) -> ops.Features:
        return fetcher(self.world, self.all_nodes, ids, self.like)(h)
