"""CUDA graphs. A pass that is bound by its launches is recorded once, and then replayed."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn

from dgl_deepgcn.runtime.backend import warn_once
from dgl_deepgcn.runtime.draws import DeviceKey, keyed_on_device, new_key

T = TypeVar("T")

# The allocator may still refer to a graph whose capture failed.
_abandoned: list[Any] = []


class Recording(Generic[T]):
    """Calls `compute` by replaying its kernels, in the modes of the first call.

    `compute` must make the same launches each time, never wait for the GPU, and read only tensors
    that stay where they are. It may draw at random, as one pass. With gradients on, it must give
    a tensor, and backward reaches `model`'s parameters. A replay overwrites the last one's result
    and gradients. If it cannot be recorded, it runs plainly, with the same results.
    """

    def __init__(
        self, compute: Callable[[], T], device: torch.device, model: nn.Module | None = None
    ) -> None:
        self.compute, self.device, self.model = compute, device, model or nn.Module()
        self.key = DeviceKey(torch.zeros((), dtype=torch.int64, device=device))
        self.is_tried = False
        self.forward: Callable[[], None] | None = None
        self.backward: Callable[[], None] | None = None
        self.result: Any = None
        self.result_grad: Any = None
        self.parameters: dict[str, Tensor] = {}
        self.grads: tuple[Tensor | None, ...] = ()

    def __call__(self, key: int | None = None) -> T:
        """`key` stands for the one that the pass would draw."""
        if not self.is_tried:
            self.is_tried = True
            self._record()
        if self.key.uses:
            self.key.value.fill_(new_key() if key is None else key)
        if self.forward is None:
            return self._plainly()
        if self.backward is not None:
            return _Replay.apply(self, *self.parameters.values())
        self.forward()
        return self.result

    def _plainly(self) -> T:
        with keyed_on_device(self.key):
            return self.compute()

    def _record(self) -> None:
        if torch.is_grad_enabled():
            self.parameters = {n: p for n, p in self.model.named_parameters() if p.requires_grad}
        # Leaves of their own: autograd ties a parameter to the stream on which it was first used.
        def with_new_leaves() -> tuple[Any, list[Tensor]]:
            leaves = {name: p.detach().requires_grad_() for name, p in self.parameters.items()}
            renamed = {f"model.{name}": leaf for name, leaf in leaves.items()}
            return torch.func.functional_call(Calling(self.model), renamed, self._plainly), [*leaves.values()]

        def gradients(result: Tensor, leaves: list[Tensor]) -> tuple[Tensor | None, ...]:
            with torch.autocast(self.device.type, enabled=False):
                return torch.autograd.grad(result, leaves, self.result_grad, allow_unused=True)

        with _keeping_buffers(self.model), torch.autograd.set_multithreading_enabled(False):
            expected, leaves = with_new_leaves()  # compiles the kernels and fills the caches
            if leaves:
                self.result_grad = torch.zeros_like(expected)
                gradients(expected, leaves)
            try:
                with recorder(self.device) as record:
                    forward, (result, leaves) = record(with_new_leaves)
                    if leaves:
                        self.backward, self.grads = record(lambda: gradients(result, leaves))
                        result = result.detach()
            except RuntimeError as error:
                cause = str(error).partition("\n")[0]
                warn_once(f"A CUDA graph could not be recorded, so passes run plainly: {cause}")
                self.backward, self.grads = None, ()
                return
        self.forward, self.result = forward, result


class Calling(nn.Module):
    """Makes any work with a model a module's call, as `functional_call` and DDP need."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, compute: Callable[[], Any]) -> Any:
        return compute()


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: Any, *parameters: Tensor) -> Tensor:
        ctx.recording = recording
        recording.forward()
        return recording.result.detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        recording = ctx.recording
        recording.result_grad.copy_(grad)
        recording.backward()
        return None, *[None if found is None else found.detach() for found in recording.grads]


@contextmanager
def _keeping_buffers(model: nn.Module) -> Iterator[None]:
    """BatchNorm must not count a rehearsal."""
    before = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        yield
    finally:
        for buffer, value in before:
            buffer.copy_(value)


@contextmanager
def recorder(device: torch.device) -> Iterator[Callable[[Callable[[], T]], tuple[Any, T]]]:
    """Gives `record(compute) -> (replay, result)`. Graphs recorded in one block share memory."""
    pool = torch.cuda.graph_pool_handle()

    def record(compute: Callable[[], T]) -> tuple[Callable[[], None], T]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            result = compute()
        except BaseException:
            _abandon(graph)
            raise
        graph.capture_end()
        return graph.replay, result

    # Freeing an older graph during a capture would break it.
    gc.collect()
    was_collecting, sync_mode = gc.isenabled(), torch.cuda.get_sync_debug_mode()
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()
    try:
        gc.disable()
        _set_sync_mode(2)  # a wait then raises, before CUDA sees it and spoils the capture
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.Stream(device)):
            yield record
    finally:
        _set_sync_mode(sync_mode)
        if was_collecting:
            gc.enable()
        torch.cuda.synchronize(device)


def _set_sync_mode(mode: int) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the feature is a prototype
        torch.cuda.set_sync_debug_mode(mode)


def _abandon(graph: Any) -> None:
    _abandoned.append(graph)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a graph is empty
        with suppress(RuntimeError):
            graph.capture_end()
        # Only a capture that ends well takes torch's generator out of its capture mode.
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin(capture_error_mode="thread_local")
        empty.capture_end()
