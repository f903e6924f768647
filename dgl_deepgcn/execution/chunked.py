"""Exact inference in little memory: the hop outside, and chunks of nodes inside."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.execution.hops import Hops
from dgl_deepgcn.execution.state import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.cpu.buffers import new_matrix
from dgl_deepgcn.runtime import disk
from dgl_deepgcn.runtime.memory import free_bytes
from dgl_deepgcn.runtime.progress import progress

_CACHED_EDGES = 20_000_000  # up to here the chunks' blocks are kept from hop to hop


def fits_on(device: torch.device, size: float) -> bool:
    """Whether a GPU can hold `size` bytes, and leave most of its memory for the work on them."""
    return device.type == "cuda" and 3 * size < free_bytes(device)


class Chunked(Hops):
    """Its states hold all nodes' rows: on the model's GPU, on the host or on disk, as they fit.

    Args:
        like: It has the model's device and dtype.
        size: The nodes in a chunk.
        own: The nodes to compute, if not all. A subclass then supplies the other `sources`.
    """

    def __init__(
        self, model: Any, operator: Adjacency, like: Tensor, size: int, own: slice | None = None
    ) -> None:
        super().__init__(model, lambda _: operator)
        own = own or slice(0, operator.num_dst)
        self.like, self.is_one_run = like, False
        self.first, self.nodes = own.start, own.stop - own.start
        self.chunks = disk.row_chunks(self.nodes, size)

        def block(start: int, stop: int) -> tuple[Adjacency, Tensor]:
            ids = torch.arange(own.start + start, own.start + stop, device=operator.device)
            return operator.restrict(ids)

        self._block = cache(block) if len(operator.edges) <= _CACHED_EDGES else block

    def run(self, x: ops.Features) -> Tensor:
        with progress("inference", (self.model.num_hops + 2) * len(self.chunks)) as self._bar:
            return super().run(x)

    def sources(self, h: ops.Features, ids: Tensor) -> ops.Features:
        """The rows that a chunk reads, beside the model."""
        return ops.take_rows(h, ids, self.like)

    def encode(self, x: ops.Features) -> State:
        def compute(rows: slice, inputs: Sequence[Any]) -> State:
            prepared = self.model.prepare(inputs[0], len(inputs[0]), self.first + rows.start)
            state = self.model.encode(prepared)
            return State(inputs[0], state.kept) if state.h is prepared else state

        return self._sweep([x], compute)

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        def compute(rows: slice, kept: Sequence[Any]) -> State:
            block, ids = self._block(rows.start, rows.stop)
            return Hops.step(self, hop, block, State(self.sources(state.h, ids), tuple(kept)))

        return self._sweep(state.kept, compute)

    def decode(self, state: State) -> Tensor:
        def compute(_: slice, parts: Sequence[Any]) -> State:
            return State(self.model.decode(State(parts[0], tuple(parts[1:]))))

        return self._sweep([state.h, *state.kept], compute).h

    def _sweep(self, wholes: Sequence[Any], compute: Callable[[slice, list[Any]], State]) -> State:
        """`compute` over all chunks. A part that it merely hands on is not copied."""
        results: list[Any] = []
        fresh: list[int] = []
        for rows in self.chunks:
            inputs = [ops.take_rows(whole, rows, self.like) for whole in wholes]
            state = compute(rows, inputs)
            outputs = [state.h, *state.kept]
            if not results:
                known = {id(part): whole for part, whole in zip(inputs, wholes, strict=True)}
                for index, part in enumerate(outputs):
                    if id(part) not in known:
                        known[id(part)] = self._new_whole(part)
                        fresh.append(index)
                    results.append(known[id(part)])
            for index in fresh:
                results[index][rows] = outputs[index].to_dense()
            self._bar.update()
        return State(results[0], tuple(results[1:]))

    def _new_whole(self, part: ops.Features) -> Tensor:
        shape = self.nodes, part.shape[1]
        size = shape[0] * shape[1] * part.dtype.itemsize
        if fits_on(part.device, size):
            return torch.empty(shape, dtype=part.dtype, device=part.device)
        if disk.belongs_on_disk(size):
            return disk.new_on_disk(shape, part.dtype)
        # Not from the pool, which would keep a quarter as much again for the chunks' leftovers.
        return new_matrix(shape, torch.empty(0, dtype=part.dtype), leaves=True)
