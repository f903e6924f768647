"""Contenders in processes of their own, which take turns."""

import multiprocessing
import os
import statistics
import time
import warnings
from contextlib import contextmanager
from fnmatch import fnmatch

import numpy as np

OURS, PEERS = ("own loop", "fit"), ("DGL", "PyG")
COMPARED = ("Own loop ms", "`fit` ms", "DGL ms", "PyG ms", "Own loop", "`fit`")


def _serve(kind, arguments, pipe):
    warnings.simplefilter("ignore")
    contender = kind(*arguments)
    while call := pipe.recv():
        answer = getattr(contender, call[0])(*call[1:])
        time.sleep(0.02)  # until this process's threads stop spinning
        pipe.send(answer)


@contextmanager
def started(kind, names, *arguments):
    """A `kind(name, *arguments)` for each name. Gives `ask(name, method, *arguments)`."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for name in names:
        os.environ["THP_MEM_ALLOC_ENABLE"] = "1" if name in PEERS else "0"  # huge pages
        pipes[name], far_end = context.Pipe()
        context.Process(
            target=_serve, args=(kind, (name, *arguments), far_end), daemon=True
        ).start()
        far_end.close()
    del os.environ["THP_MEM_ALLOC_ENABLE"]

    def ask(name, *call):
        """A list of names is asked at once, which is for work that is not timed."""
        names = name if isinstance(name, list) else [name]
        for each in names:
            pipes[each].send(call)
        answers = {each: pipes[each].recv() for each in names}
        return answers if isinstance(name, list) else answers[name]

    yield ask
    for pipe in pipes.values():
        pipe.send(None)
    for process in context.active_children():
        process.join()


def check_agreement(logits):
    first = next(iter(logits.values()))
    for name, found in logits.items():
        np.testing.assert_allclose(found, first, atol=2e-4 * abs(first).max(), err_msg=name)


def take_turns(ask, names, rounds, *call):
    """Each name's seconds, from `rounds` calls that each give a list."""
    times = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            times[name] += ask(name, *call)
    return times


def milliseconds(times):
    """The median ± half the interquartile range."""
    if not times:
        return "not run"
    low, median, high = 1000 * np.quantile(times, [0.25, 0.5, 0.75])
    digits = int(median < 100) + int(median < 3)
    return f"{median:.{digits}f} ± {(high - low) / 2:.{digits}f}"


def ratios(times):
    """The faster peer's time over each of ours."""
    fastest = min(statistics.median(times[peer]) for peer in PEERS if peer in times)
    return [f"{fastest / statistics.median(times[name]):.1f}×" for name in OURS]


def compared(times):
    """The cells under `COMPARED`."""
    return [*(milliseconds(times.get(name)) for name in OURS + PEERS), *ratios(times)]


def is_chosen(case, patterns):
    return not patterns or any(fnmatch(case, pattern) for pattern in patterns)
