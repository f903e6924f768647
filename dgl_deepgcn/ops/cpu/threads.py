"""Run a kernel on as many threads as torch may use."""

import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numba
import torch

_WORK_PER_PART = 32_768  # numbers touched; below this a thread costs more than it saves

# Held while numba's threads run. Some of its pools abort when entered twice, or after a fork.
_pool = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))
_caller = threading.local()  # numba keeps a thread count for each calling thread

Call = tuple[Callable[..., Any], tuple[Any, ...]]
taped_calls: ContextVar[list[Call] | None] = ContextVar("calls", default=None)  # see `tape`


def count_parts(rows: int, work: int) -> int:
    """Into how many parts to cut `rows` rows."""
    return max(1, min(torch.get_num_threads(), rows, work // _WORK_PER_PART))


def in_parts(
    kernel: Callable[..., None], threaded: Callable[..., None] | None, parts: int, *args: Any
) -> None:
    """Call `kernel(part, parts, *args)` for every part. Threads do not change the result."""
    if (calls := taped_calls.get()) is not None:
        alone = parts == 1
        calls.append(
            (kernel, (0, 1, *args)) if alone else (in_parts, (kernel, threaded, parts, *args))
        )
    if parts == 1 or threaded is None or not _pool.acquire(False):
        for part in range(parts):
            kernel(part, parts, *args)
        return
    threads = torch.get_num_threads()
    try:
        if getattr(_caller, "threads", None) != threads:
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            _caller.threads = threads
        threaded(parts, *args)
    finally:
        _pool.release()
        if torch.get_num_threads() != threads:  # numba's start-up overwrites OpenMP's count
            torch.set_num_threads(threads)
