"""The one loop over a model's hops."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.execution.state import State
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.ops.stock import runs_stock_code
from dgl_deepgcn.runtime.draws import Draws, new_key

Operators = Callable[[int], Adjacency]  # each hop's normalised operator
Border = Callable[[int, Any], Any]  # extends a hop's `h` by the rows of sources outside the batch
# Sees the state after each number of hops, from 0, and may return another in its place.
Visit = Callable[[int, State], State | None]

_visit: ContextVar[tuple[Visit | None, bool]] = ContextVar("visit", default=(None, True))


@contextmanager
def visiting(visit: Visit, takes_pending: bool = False) -> Iterator[None]:
    """Let `visit` see the passes that start in this block. For `Pending`, see `ops.one_run`."""
    token = _visit.set((visit, takes_pending))
    try:
        yield
    finally:
        _visit.reset(token)


class Hops:
    """One forward pass of a `GraphModel`: encode, hop after hop, decode.

    If only the package's code runs in it, its layers reach the back end in one call.
    """

    def __init__(
        self,
        model: Any,
        operators: Operators,
        border: Border | None = None,
        draws: Draws | None = None,
    ) -> None:
        self.model, self.operators, self.border = model, operators, border
        self.visit, takes_pending = _visit.get()
        self.draws = draws or Draws(new_key() if model.training else None)
        self.is_one_run = takes_pending and runs_stock_code(model)

    def run(self, x: ops.Features) -> Tensor:
        """The logits, from checked features."""
        with self.running():
            self.draws.start(2 * self.model.num_hops)
            return ops.evaluated(self.finish(0, self._visited(0, self.encode(x))))

    def finish(self, first: int, state: State) -> Tensor:
        """The hops from `first` on, and `decode`."""
        state = self.over(range(first, self.model.num_hops), state)
        self.draws.start(2 * self.model.num_hops + 1)
        return self.decode(state)

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.draws.active(), ops.one_run(self.is_one_run):
            yield

    def over(self, span: range, state: State) -> State:
        for hop in span:
            self.draws.start(2 * hop)
            adjacency = self.operators(hop)
            self.draws.start(2 * hop + 1)
            state = self._visited(hop + 1, self.step(hop, adjacency, state))
        return state

    def encode(self, x: ops.Features) -> State:
        return self.model.encode(x)

    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        if adjacency.is_block:
            h, rows = state.h, adjacency.num_dst
            h = h if self.border is None else self.border(hop, ops.evaluated(h))
            state = State(
                h, tuple(part if len(part) == rows else part[:rows] for part in state.kept)
            )
        state = self.model.step(hop, adjacency, state)
        if not isinstance(state, State):
            name = type(self.model).__name__
            raise InputError(f"{name}.step must return a State, such as State(h).")
        return state

    def decode(self, state: State) -> Tensor:
        return self.model.decode(state)

    def _visited(self, hops: int, state: State) -> State:
        return state if self.visit is None else self.visit(hops, state) or state
