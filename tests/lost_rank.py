"""Two forked ranks for each way in which the second can fail. Forking spares their imports."""

import multiprocessing
import os
import signal
import sys
import time
import warnings
from functools import partial
from pathlib import Path

from torch import distributed as dist

import dgl_deepgcn as dg
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.training import watch
from dgl_deepgcn.training.world import World, joined
from tests.graphs import communities


def train(path, stop=None):
    """The second rank gets the signal `stop` in the third epoch."""

    def fail(epoch):
        if stop and epoch.number == 3 and World.current().rank == 1:
            os.kill(os.getpid(), stop)

    dg.seed_everything(0)
    options = {"regime": "history", "parts": 4, "epochs": 4, "save_every": 0, "progress": False}
    numbers = []
    callbacks = [fail, lambda epoch: numbers.append(epoch.number)]
    result = dg.fit(GCNII(12, 8, 3, 2), communities(), resume=path, callbacks=callbacks, **options)
    print(numbers, result.logits.sum().item(), file=sys.stderr)


def fails_while_the_other_is_busy():
    if World.current().rank == 1:
        raise dg.InputError("The disk is full.")
    time.sleep(600)


def rank(number, log, work, options, silence):
    os.environ.update(WORLD_SIZE="2", RANK=str(number), DGL_DEEPGCN_SILENCE=str(silence))
    store = log.with_suffix(".store").as_uri()
    dist.init_process_group = partial(
        dist.init_process_group, init_method=store, rank=number, world_size=2
    )
    sys.stderr = log.with_suffix(f".{number}").open("w", buffering=1)
    try:
        with joined(None, options[number]):
            work()
    except dg.InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def pair(log, work, options=({}, {}), silence=300):
    """The first rank's exit code, and what each one said."""
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=rank, args=(n, log, work, options, silence)) for n in (0, 1)]
    for process in ranks:
        process.start()
    ranks[0].join(120)
    ranks[1].join(0 if silence < 300 else 120)
    code = ranks[0].exitcode
    for process in ranks:
        process.kill()
    return code, *(log.with_suffix(f".{number}").read_text() for number in (0, 1))


if __name__ == "__main__":
    folder, watch._GRACE, watch._INTERVAL = Path(sys.argv[1]), 1.0, 0.05
    warnings.simplefilter("ignore", dg.errors.CollapseWarning)
    train(None)  # loads the kernels
    state = folder / "state.safetensors"

    code, first, _ = pair(folder / "killed", partial(train, state, signal.SIGKILL))
    assert code == 2 and "was killed" in first and "Traceback" not in first, first
    _, resumed, _ = pair(folder / "resumed", partial(train, state))
    _, whole, _ = pair(folder / "whole", partial(train, None))
    assert resumed.startswith("[3, 4]") and resumed.split()[-1] == whole.split()[-1], resumed

    code, first, second = pair(folder / "told", partial(train, None, signal.SIGTERM))
    assert code == 2 and "Process 1" in first and "told to stop" in second, (first, second)

    code, first, _ = pair(folder / "silent", partial(train, None, signal.SIGSTOP), silence=2)
    assert code == 2 and "has not answered for 2 seconds" in first, first

    code, first, second = pair(folder / "busy", fails_while_the_other_is_busy)
    assert code == 2 and "Process 1 has failed: The disk is full." in first, first
    assert second == "The disk is full.\n", second

    options = {"dataset": "a/graph.npz"}, {"dataset": "b/graph.npz", "seeds": 2}
    code, *said = pair(folder / "options", print, options)
    assert code == 2 and all("differ in seeds" in each for each in said), said
