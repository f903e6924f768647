"""Exact inference in little memory: hop outside, chunks of nodes inside, all states in tables on the host."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models.state import State

_CACHED_EDGES = 20_000_000  # up to here the chunks' blocks are kept from hop to hop
_DEVICE_ROWS = 65_536


def infer(
    model: Any,
    operator: Adjacency,
    x: ops.Features,
    batch_size: int | None,
    visit: Callable[[int, ops.Features], None] | None = None,
) -> Tensor:
    """The logits of a `GraphModel`, on the host. `visit` sees the table of `State.h` before each hop."""
    like = next(model.parameters(), x if isinstance(x, Tensor) else x.values)
    nodes = len(x)
    size = batch_size or (nodes if like.is_cpu and x.dtype == like.dtype else _DEVICE_ROWS)
    chunks = [slice(start, min(start + size, nodes)) for start in range(0, nodes, size)] if size < nodes else [None]

    def block_of(start: int, stop: int) -> tuple[Adjacency, np.ndarray]:
        return operator.restrict(np.arange(start, stop))

    blocks = cache(block_of) if len(operator.edges) <= _CACHED_EDGES else block_of

    def fetch(table: Any, rows: slice | np.ndarray | None) -> Any:
        return ops.moved(table if rows is None else ops.take_rows(table, rows), like)

    def encode(rows: slice | None, inputs: Sequence[Any]) -> State:
        prepared = model.prepare(inputs[0], len(inputs[0]), 0 if rows is None else rows.start)
        state = model.encode(prepared)
        return State(inputs[0], state.kept) if rows is not None and state.h is prepared else state

    tables = _sweep([x], chunks, fetch, encode)
    for hop in tqdm(range(model.num_hops), desc="inference", unit="hop", delay=5, leave=False):
        if visit is not None:
            visit(hop, tables[0])

        def step(rows: slice | None, kept: Sequence[Any], hop: int = hop, h: Any = tables[0]) -> State:
            block, sources = (operator, None) if rows is None else blocks(rows.start, rows.stop)
            return model.step(hop, block, State(fetch(h, sources), tuple(kept)))

        tables = _sweep(tables[1:], chunks, fetch, step)
        del step
    return _sweep(tables, chunks, fetch, lambda _, parts: State(model.decode(State(parts[0], tuple(parts[1:])))))[0]


def _sweep(
    tables: Sequence[Any],
    chunks: Sequence[slice | None],
    fetch: Callable[[Any, slice | None], Any],
    compute: Callable[[slice | None, Sequence[Any]], State],
) -> list[Any]:
    """The tables (h, *kept) of `compute` over all chunks. A part that it merely hands on keeps its table."""
    results: list[Any] = []
    fresh: list[int] = []
    for rows in chunks:
        inputs = [fetch(table, rows) for table in tables]
        state = compute(rows, inputs)
        outputs = [state.h, *state.kept]
        if rows is None:
            return [part.cpu() if isinstance(part, Tensor) else part for part in outputs]
        if not results:
            known = {id(part): table for part, table in zip(inputs, tables, strict=True)}
            for index, part in enumerate(outputs):
                if id(part) not in known:
                    known[id(part)] = ops.new_table(chunks[-1].stop, part)  # type: ignore[union-attr]
                    fresh.append(index)
                results.append(known[id(part)])
        for index in fresh:
            part = outputs[index]
            results[index][rows] = part if isinstance(part, Tensor) else part.to_dense()
    return results
