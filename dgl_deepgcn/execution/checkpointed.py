"""Activation checkpointing: keep a few states, and run the hops between them again in backward."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint, set_checkpoint_early_stop

from dgl_deepgcn.execution.hops import Hops
from dgl_deepgcn.execution.state import State
from dgl_deepgcn.ops import release_buffers
from dgl_deepgcn.ops.backend import is_transformed
from dgl_deepgcn.runtime.backend import chosen_backend, use_backend

_LARGE = 2**25  # bytes of a state


def segments(hops: int) -> list[range]:
    """Runs of …, 3, 2, 1 hops. A later run is held beside more states, so all peak alike."""
    spans: list[range] = []
    while hops > 0:
        spans.insert(0, range(max(0, hops - len(spans) - 1), hops))
        hops = spans[0].start
    return spans


class Snapshot:
    """A model as it is now. Before backward, its mode, settings and statistics may change."""

    def __init__(self, model: nn.Module) -> None:
        self.backend = chosen_backend()
        self.modules = [
            (module, {**vars(module), "_parameters": module._parameters.copy()})
            for module in model.modules()
        ]
        self.buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
        self.versions = [(name, p, p._version) for name, p in model.named_parameters()]

    @contextmanager
    def restored(self) -> Iterator[None]:
        """In this block the model is as it was. Afterwards it is as it is now."""
        for name, parameter, version in self.versions:
            if parameter._version != version:
                raise RuntimeError(f"{name} was changed in place between forward and backward.")
        modules = [(module, vars(module).copy()) for module, _ in self.modules]
        buffers = [(buffer, buffer.clone()) for buffer, _ in self.buffers]
        self._put(self.modules, self.buffers)
        try:
            with use_backend(self.backend):
                yield
        finally:
            self._put(modules, buffers)

    @staticmethod
    def _put(modules: list[tuple[nn.Module, Any]], buffers: list[tuple[Tensor, Tensor]]) -> None:
        for module, attributes in modules:
            vars(module).update(attributes)
        for buffer, value in buffers:
            buffer.data.copy_(value)


class Checkpointed(Hops):
    """The same gradients, in about √(2·hops) activations' memory."""

    def over(self, span: range, state: State) -> State:
        if len(span) < 2 or self.visit is not None:  # a replay would be visited again
            return super().over(span, state)
        *earlier, last = segments(len(span))
        snapshot, done = Snapshot(self.model), set()

        def segment(hops: range, h: Any, *kept: Tensor) -> State:
            is_replay = hops in done
            done.add(hops)
            with snapshot.restored() if is_replay else nullcontext(), self.running():
                return Hops.over(self, hops, State(h, kept)).evaluated()

        state = state.evaluated()
        # Stopping early would save nothing here, and in torch 2.3 it leaks each replay.
        with set_checkpoint_early_stop(False):
            for hops in earlier:
                # The tensors are arguments of their own, so torch finds their device's generator.
                state = checkpoint(segment, hops, state.h, *state.kept, use_reentrant=False)
                # The next run is shorter, and the states need the room.
                if not is_transformed() and state.h.nbytes > _LARGE:
                    release_buffers()
        return super().over(last, state)
