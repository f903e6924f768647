"""Capturing CUDA graphs, so that a failure leaves the process as it was."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import torch

T = TypeVar("T")

_capture_stream = cache(torch.cuda.Stream)
_abandoned: list[Any] = []  # the allocator may still refer to a graph whose capture failed


def new_memory(device: torch.device) -> Any:
    return torch.cuda.graph_pool_handle() if device.type == "cuda" else None


@contextmanager
def recorder(
    device: torch.device, memory: Any = None
) -> Iterator[Callable[[Callable[[], T]], tuple[Any, T]]]:
    """Gives `record(compute) -> (replay, result)`. Graphs recorded in one block share memory."""
    pool = memory or new_memory(device)

    def record(compute: Callable[[], T]) -> tuple[Callable[[], None], T]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            result = compute()
            graph.capture_end()
        except BaseException:
            _abandon(graph)
            raise
        return graph.replay, result

    gc.collect()  # freeing an older graph during a capture would break it
    was_collecting = gc.isenabled()
    torch.cuda.synchronize(device)
    torch.cuda.empty_cache()
    try:
        gc.disable()
        with torch.cuda.device(device), torch.cuda.stream(_capture_stream(device)):
            yield record
    finally:
        if was_collecting:
            gc.enable()
        torch.cuda.synchronize(device)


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
