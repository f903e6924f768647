"""Clocks and memory gauges that the benchmarks share."""

import resource
import statistics
import sys
import time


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
