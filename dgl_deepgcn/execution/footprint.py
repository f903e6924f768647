"""How much memory a model needs for each node, measured on a tiny graph."""

import copy
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Literal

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
    saved_for_edges: list[float]  # bytes for each edge, as edge features need

    @property
    def transient(self) -> float:
        """Alive beside what is held: in the loss, or as the gradients that pass through a hop."""
        return max(4 * self.logits, self.state + 4 * max(self.crossing) + self.logits)

    def held(self, degree: float) -> list[float]:
        """`saved`, with the share of each node's `degree` edges."""
        pairs = zip(self.saved, self.saved_for_edges, strict=True)
        return [for_node + degree * for_edge for for_node, for_edge in pairs]

    def training(self, keeps: Literal["all", "checkpoints", "nothing"], degree: float) -> float:
        """For a step that keeps all its hops' activations, some states, or none: reversible."""
        held, passing = self.held(degree), self.transient + degree * max(self.saved_for_edges)
        if keeps == "all":
            return sum(held) + passing
        if keeps == "nothing":  # the first state, and the sums in float64 with their copies
            return held[0] + max(held) + 6 * self.state + passing
        stored, peak = held[0], 0.0
        for span in segments(len(held) - 1):
            stored += self.fresh[span.start]
            peak = max(peak, stored + sum(held[span.start + 1 : span.stop + 1]))
        return max(peak, stored) + passing

    def inference(self, in_chunks: bool) -> float:
        return self.state + max(self.fresh) + self.logits + (0 if in_chunks else max(self.saved))


def measure(model: Any, x: ops.Features) -> Footprint:
    """Run a copy of the model on a ring, with the rows of `x` repeated. No generator moves."""
    ids = torch.arange(PROBE_NODES)
    loops = torch.zeros(PROBE_NODES, dtype=torch.float64)
    neighbours = torch.cat([ids.roll(1), ids.roll(-1)])
    edges, _ = Edges.from_pairs(neighbours, ids.repeat(2), PROBE_NODES, PROBE_NODES)
    edge_feat = torch.zeros(len(edges), model.edge_feats) if model.edge_feats else None
    ring = Adjacency(edges, diagonal=loops, loop_count=loops, edge_feat=edge_feat)
    x = ops.take_rows(x, ids % len(x))
    held: dict[int, Tensor] = {}

    def sizes(*parts: object, rows: int = PROBE_NODES) -> dict[int, float]:
        tensors = [x for x in parts if isinstance(x, Tensor) and x.shape[:1] == (rows,)]
        return {tensor.data_ptr(): tensor.nbytes / rows for tensor in tensors}

    def hold(tensor: Tensor) -> Tensor:
        held[tensor.data_ptr()] = tensor.detach()  # kept alive, so that no address is met twice
        return held[tensor.data_ptr()]

    saved: list[float] = []
    saved_for_edges: list[float] = []
    states: list[State] = []
    counts = [0]  # of the tensors held at each state

    def note(_: int, state: State) -> None:
        states.append(state)
        fresh = list(islice(reversed(held.values()), len(held) - counts[-1]))
        counts.append(len(held))
        saved.append(sum(sizes(*fresh).values()))
        saved_for_edges.append(sum(sizes(*fresh, rows=len(edges)).values()))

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
        saved_for_edges=saved_for_edges,
    )
