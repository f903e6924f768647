"""Activation checkpointing: keep a few states, and run the hops between them again in backward."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from torch import nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from dgl_deepgcn.models.state import State
from dgl_deepgcn.ops.backend import chosen_backend, use_backend


def segments(hops: int) -> list[range]:
    """Runs of …, 3, 2, 1 hops. A later run is held beside more stored states, so all peak alike, at about √(2·hops)."""
    spans: list[range] = []
    while hops > 0:
        spans.insert(0, range(max(0, hops - len(spans) - 1), hops))
        hops = spans[0].start
    return spans


def run_checkpointed(model: nn.Module, run: Callable[[range, State], State], hops: int, state: State) -> State:
    """`run(range(hops), state)`, with the same gradients: torch replays its generator, and so every mask."""
    backend = chosen_backend()

    @contextmanager
    def replaying() -> Iterator[None]:
        """Backward may run outside the caller's `use_backend`, and BatchNorm must not count the batch twice."""
        before = [(buffer, buffer.clone()) for buffer in model.buffers()]
        try:
            with use_backend(backend):
                yield
        finally:
            for buffer, value in before:
                buffer.data.copy_(value)

    spans = segments(hops)
    with set_checkpoint_early_stop(False):  # it would save nothing here, and in torch 2.3 it leaks each replay
        for span in spans[:-1]:
            # The tensors are arguments of their own, so that torch finds their device's generator.
            state = checkpoint(
                lambda span, h, *kept: run(span, State(h, kept)),
                span,
                state.h,
                *state.kept,
                use_reentrant=False,
                context_fn=lambda: (nullcontext(), replaying()),
            )
    return run(spans[-1], state) if spans else state
