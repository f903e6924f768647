"""CUDA graphs: a deep, narrow model is bound by its launches, so its passes are recorded once and then replayed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

from dgl_deepgcn.graph.edges import new_seed

_WARM_UPS = 3  # passes that compile the kernels and copy the graph, which cannot be recorded


class SeedTape:
    """Dropout seeds in device memory. A recording keeps a kernel's arguments, but reads these anew."""

    def __init__(self, capacity: int, device: torch.device) -> None:
        self.seeds, self.used = torch.zeros(capacity, dtype=torch.int64, device=device), 0

    @contextmanager
    def playing(self) -> Iterator[None]:
        """In this block the kernels take their seeds from the tape, from its start."""
        self.used, token = 0, _tape.set(self)
        try:
            yield
        finally:
            _tape.reset(token)

    def redraw(self) -> None:
        """The seeds that the same pass would draw if it ran plainly."""
        if self.used:
            self.seeds[: self.used] = torch.tensor([new_seed() for _ in range(self.used)])


_tape: ContextVar[SeedTape | None] = ContextVar("tape", default=None)


def seed_slot() -> Tensor | None:
    """The next seed of the tape that is playing, if one is."""
    if (tape := _tape.get()) is None:
        return None
    tape.used += 1
    return tape.seeds[tape.used - 1]


class _Pass(nn.Module):
    def __init__(self, model: nn.Module, compute: Callable[[], Tensor], tape: SeedTape) -> None:
        super().__init__()
        self.model, self.compute, self.tape = model, compute, tape

    def forward(self) -> Tensor:
        with self.tape.playing():
            return self.compute()


def recorded(model: nn.Module, compute: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """`compute`, with its backward pass if gradients are on, as a CUDA graph, in the modes of this call.

    It must read only `model`'s weights and inputs that never change. A replay overwrites the last one's result.
    A recording that does not give the plain pass's result is not used.
    """
    device = next(model.parameters()).device
    tape = SeedTape(16 * len(list(model.modules())) + 1024, device)
    step, buffers = _Pass(model, compute, tape), [buffer.clone() for buffer in model.buffers()]
    with torch.cuda.device(device), torch.random.fork_rng([device]):
        replay = (
            torch.cuda.make_graphed_callables(step, (), _WARM_UPS, allow_unused_input=True)
            if torch.is_grad_enabled()
            else _forward_only(step)
        )

        def run() -> Tensor:
            step.tape.redraw()  # holding `step` also keeps the recorded inputs alive
            return replay()  # type: ignore[return-value]

        with torch.random.fork_rng([device]):
            expected = compute().detach()
        agrees = torch.allclose(run().detach(), expected, 1e-2, 1e-2 * float(expected.abs().max()), equal_nan=True)
    for buffer, before in zip(model.buffers(), buffers, strict=True):  # BatchNorm counted these passes
        buffer.copy_(before)
    if not agrees:
        warnings.warn("A CUDA graph gave other logits than the plain pass, so it is not used.", stacklevel=2)
    return run if agrees else compute


def _forward_only(step: _Pass) -> Callable[[], Tensor]:
    for _ in range(_WARM_UPS):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits = step()

    def replay() -> Tensor:
        graph.replay()
        return logits

    return replay
