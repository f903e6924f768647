"""How much memory a model needs for each node, measured on a tiny graph."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.execution.checkpointed import segments
from dgl_deepgcn.execution.hops import visiting
from dgl_deepgcn.execution.state import State
from dgl_deepgcn.graph import Adjacency, Edges

PROBE_NODES = 251  # a prime, so that no weight has as many rows by chance


@dataclass(frozen=True)
class Footprint:
    """Bytes for each node. The lists start with `encode`, and then have one entry for each hop."""

    saved: list[float]  # held for backward
    fresh: list[float]  # of the resulting state, what the state before did not hold
    crossing: list[float]  # `State.h`
    state: float  # the largest whole state
    logits: float

    @property
    def transient(self) -> float:
        """Alive beside what is held: in the loss, or as the gradients that pass through a hop."""
        return max(4 * self.logits, self.state + 4 * max(self.crossing) + self.logits)

    def training(self, checkpoint: bool) -> float:
        if not checkpoint:
            return sum(self.saved) + self.transient
        stored, peak = self.saved[0], 0.0
        for span in segments(len(self.saved) - 1):
            stored += self.fresh[span.start]
            peak = max(peak, stored + sum(self.saved[span.start + 1 : span.stop + 1]))
        return max(peak, stored) + self.transient

    def inference(self, in_chunks: bool) -> float:
        return self.state + max(self.fresh) + self.logits + (0 if in_chunks else max(self.saved))


def measure(model: Any, x: ops.Features) -> Footprint:
    """Run a copy of the model on a ring, with the rows of `x` repeated. No generator moves."""
    ids = torch.arange(PROBE_NODES)
    loops = torch.zeros(PROBE_NODES, dtype=torch.float64)
    edges, _ = Edges.from_pairs(ids, ids.roll(1), PROBE_NODES, PROBE_NODES)
    ring = Adjacency(edges, diagonal=loops, loop_count=loops)
    x = ops.take_rows(x, ids % len(x))
    held: dict[int, Tensor] = {}

    def sizes(*parts: object) -> dict[int, float]:
        tensors = [
            part for part in parts if isinstance(part, Tensor) and part.shape[:1] == (PROBE_NODES,)
        ]
        return {tensor.data_ptr(): tensor.nbytes / PROBE_NODES for tensor in tensors}

    def hold(tensor: Tensor) -> Tensor:
        held[tensor.data_ptr()] = tensor.detach()  # kept alive, so that no address is met twice
        return held[tensor.data_ptr()]

    saved: list[float] = []
    states: list[State] = []

    def note(_: int, state: State) -> None:
        states.append(state)
        saved.append(sum(sizes(*held.values()).values()) - sum(saved))

    gpus = [x.device] if x.device.type == "cuda" else []
    holding = torch.autograd.graph.saved_tensors_hooks(hold, lambda tensor: tensor)
    with torch.random.fork_rng(gpus), torch.enable_grad(), holding, visiting(note):
        logits = copy.deepcopy(model).train().run_whole(ring.to(ops.graph_device(x)), x)
    parts = [sizes(x), *(sizes(state.h, *state.kept) for state in states)]
    return Footprint(
        saved=saved,
        fresh=[
            sum(size for key, size in after.items() if key not in before)
            for before, after in pairwise(parts)
        ],
        crossing=[sum(sizes(state.h).values()) for state in states],
        state=max(sum(part.values()) for part in parts[1:]),
        logits=logits.nbytes / PROBE_NODES,
    )
