"""Clocks and memory gauges that the benchmarks share."""

import resource
import statistics
import sys
import time
import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


def in_turns(*calls, rounds=7, repeats=5, summary=statistics.median):
    """The seconds of each call. They take turns, after one warm-up each."""
    times = [[] for _ in calls]
    for call in calls:
        call()
    for _ in range(rounds):
        for call, record in zip(calls, times, strict=True):
            for _ in range(repeats):
                started = time.perf_counter()
                call()
                record.append(time.perf_counter() - started)
    return list(map(summary, times))


def peak_bytes():
    """The most memory that this process has had resident, imports and mapped files included."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def peak_of(call):
    """The most bytes of tensors that `call` has alive at once, our pool's included."""
    made, alive, peak = set(), 0, 0

    def gone(address, size):
        nonlocal alive
        made.discard(address)
        alive -= size

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, op, _, args=(), kwargs=None):
            nonlocal alive, peak
            result = op(*args, **(kwargs or {}))
            is_new = op is torch.ops.aten.lift_fresh.default or not op.is_view
            for tensor in tree_leaves(result) if is_new and not op._schema.is_mutable else ():
                storage = tensor.untyped_storage() if torch.is_tensor(tensor) else None
                if storage is not None and storage.data_ptr() not in made:
                    made.add(storage.data_ptr())
                    alive += storage.nbytes()
                    weakref.finalize(storage, gone, storage.data_ptr(), storage.nbytes())
            peak = max(peak, alive)
            return result

    with Counting():
        call()
    return peak
