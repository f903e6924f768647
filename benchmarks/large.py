"""Time and peak memory on large graphs. Each command measures one thing in a process of its own.

python benchmarks/large.py deep-step                # GCNII 64 x 256 on arxiv's graph, one step
python benchmarks/large.py generate 1.0 graph.npz   # that share of 20 million nodes
python benchmarks/large.py streamed graph.npz       # partition, an epoch, exact inference
python benchmarks/large.py ranks graph.npz REGIME   # alone, and then under torchrun
python benchmarks/large.py peak train ...           # any command of dgl-deepgcn

Memory is given twice: all that was resident, and what was neither a file's page nor shared.
The second is sampled every 10 ms, and needs Linux.
"""

import os
import shutil
import sys
import threading
import time
import warnings
import zipfile
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import psutil
import torch
from measuring import peak_bytes
from torch.optim.optimizer import register_optimizer_step_pre_hook

import dgl_deepgcn as dg
from dgl_deepgcn.cli import main
from dgl_deepgcn.config import DataOptions, RunConfig
from dgl_deepgcn.data.shards import Shards
from dgl_deepgcn.data.streamed import load_streamed
from dgl_deepgcn.runs.named_data import Loader
from dgl_deepgcn.runtime.disk import cache_folder
from dgl_deepgcn.tasks import Classification
from dgl_deepgcn.training.world import World, joined

NODES, DEGREE, WIDTH, CLASSES = 20_000_000, 20, 128, 32
COMMUNITY, INSIDE = 2000, 0.9  # nodes, and the share of the edges that stay among them
PIECE = 2**20


def own_bytes():
    memory = psutil.Process().memory_info()
    return memory.rss - getattr(memory, "shared", 0)


@contextmanager
def stage(name):
    most, is_over = own_bytes(), threading.Event()

    def watch():
        nonlocal most
        while not is_over.wait(0.01):
            most = max(most, own_bytes())

    threading.Thread(target=watch, daemon=True).start()
    started, used = time.perf_counter(), time.process_time()
    yield
    is_over.set()
    times = f"{time.perf_counter() - started:.1f} s, {time.process_time() - used:.1f} s of CPU"
    memory = f"{most / 1e9:.3f} GB without page cache, {peak_bytes() / 1e9:.3f} GB resident so far"
    print(f"{name}: {times}; {memory}\n", end="", flush=True)


def deep_step():
    with stage("load"):
        data = dg.load("ogbn-arxiv", features="random")
    model = dg.models.GCNII(128, 256, 40, 64, dropout=0.1, checkpoint=True)
    optimizer = torch.optim.Adam(model.parameters())
    with stage("step"):
        logits = model(data.graph, data.feat)
        torch.nn.functional.cross_entropy(logits[data.train], data.labels[data.train]).backward()
        optimizer.step()


def generate(share, path):
    """Shuffled nodes in communities of one class each, in OGB's binary layout."""
    nodes = int(NODES * float(share)) // COMMUNITY * COMMUNITY
    pairs, random = nodes * DEGREE // 2, np.random.default_rng(0)
    ids = random.permutation(nodes)
    labels = np.argsort(ids) // COMMUNITY % CLASSES

    def ends(side):
        for start in range(0, pairs, PIECE):
            draws, count = np.random.default_rng([1, start]), min(PIECE, pairs - start)
            one, anywhere = draws.integers(nodes, size=(2, count))
            nearby = one - one % COMMUNITY + anywhere % COMMUNITY
            yield ids[np.where(draws.random(count) < INSIDE, nearby, anywhere) if side else one]

    def features():
        for start in range(0, nodes, PIECE):
            own = labels[start : start + PIECE]
            rows = random.standard_normal((len(own), WIDTH), np.float32)
            rows[np.arange(len(own)), own] += 1
            yield rows

    with zipfile.ZipFile(path, "w") as archive:

        def write(name, shape, dtype, *parts):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for pieces in parts:
                    for piece in pieces:
                        member.write(piece.astype(dtype, copy=False).tobytes())

        write("edge_index", (2, pairs), np.int64, ends(0), ends(1))
        write("node_feat", (nodes, WIDTH), np.float32, features())
        train, valid, test, _ = np.split(np.arange(nodes), nodes * np.array([8, 9, 10]) // 100)
        small = {"node_label": labels, "train": train, "valid": valid, "test": test}
        for name, array in small.items():
            write(name, array.shape, np.int64, [array])


def streamed(path, memory_gb=6):
    """With a new cache folder beside the archive."""
    with TemporaryDirectory(dir=Path(path).parent) as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        _streamed(path, float(memory_gb))


def _streamed(path, memory_gb):
    dg.seed_everything(0)
    options = DataOptions(dataset=path, split="public")
    shards, model = Shards(options, None, None, None), dg.models.GCNII(WIDTH, 64, CLASSES, 4)
    with stage("in all"):
        with stage("unpack and sort"):
            print(load_streamed(options, None))
        with stage("partition"):
            shards.ensure(lambda: load_streamed(options, None))
            data, _ = shards.open()
        shutil.rmtree(cache_folder() / "unpacked")  # makes room
        with stage("an epoch with exact validation, and exact inference"):
            result = dg.fit(model, data, regime="partitions", epochs=1, memory_gb=memory_gb)
    edges = data.graph.edges
    sample = torch.arange(0, len(edges), 1009)
    dst = torch.searchsorted(edges.indptr, sample, right=True) - 1
    cut = (data.parts[edges.src[sample]] != data.parts[dst]).double().mean()
    print(f"{result.regime}; the epoch and validation took {result.seconds_per_epoch:.1f} s")
    print(f"{cut:.1%} of the edges are cut; test accuracy {result.test:.3f}")


def ranks(path, regime):
    """One epoch of a part a step, with weights that do not move.

    Its gradients, each times its number of labels, then add up to the same however the steps are
    dealt out. A single process saves that sum beside the graph, and several compare theirs.
    """
    with joined(None):
        world, counts = World.current(), []
        options = {"regime": regime, "parts_per_batch": 1, "epochs": 1, "lr": 1e-30}
        with warnings.catch_warnings(), stage("imports, with those of a first small fit"):
            warnings.simplefilter("ignore", dg.errors.CollapseWarning)
            dg.fit(dg.models.GCNII(64, 64, 10, 2), dg.load("digits"), progress=False, **options)
        dg.seed_everything(0)
        model = dg.models.GCNII(WIDTH, 64, CLASSES, 8, dropout=0)
        total = torch.zeros(sum(p.numel() for p in model.parameters()), dtype=torch.float64)

        def counting(task, outputs, targets, loss=Classification.loss):
            counts.append(len(targets) if outputs.requires_grad else 0)
            return loss(task, outputs, targets)

        def add(*_):
            gradient = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
            total.add_(gradient, alpha=world.total(sum(counts)))
            counts.clear()

        register_optimizer_step_pre_hook(add)
        with patch.object(Classification, "loss", counting), stage(f"rank {world.rank}"):
            loader = Loader(partition_dir=Path(path).with_suffix(".parts"))
            data, _ = loader.load(RunConfig.of(dataset=path), "public")
            dg.fit(model, data, progress=False, **options)
        saved = Path(path).with_suffix(f".{regime}.npy")
        if world.size == 1:
            np.save(saved, total)
        elif world.rank == 0:
            alone = torch.from_numpy(np.load(saved))
            print(f"the gradients differ by {(total - alone).norm() / alone.norm():.1e} of theirs")


def peak(*arguments):
    with stage(f"rank {os.environ.get('RANK', 0)}"):
        main(arguments)


if __name__ == "__main__":
    commands = {each.__name__: each for each in (deep_step, generate, streamed, ranks, peak)}
    if len(sys.argv) < 2 or (name := sys.argv[1].replace("-", "_")) not in commands:
        sys.exit(__doc__)
    commands[name](*sys.argv[2:])
