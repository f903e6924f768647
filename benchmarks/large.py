"""Time and peak memory on large graphs. Each command measures one thing in a process of its own.

python benchmarks/large.py deep-step           # GCNII 64 x 256 on arxiv's graph, one exact step
python benchmarks/large.py generated 1.0       # a graph of that share of ogbn-products' size
python benchmarks/large.py peak train ...      # any command of dgl-deepgcn, also under torchrun
"""

import os
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from measuring import peak_bytes

import dgl_deepgcn as dg
from dgl_deepgcn.cli import main
from dgl_deepgcn.data.shards import assign_parts
from dgl_deepgcn.third_party import dgl


@contextmanager
def stage(name):
    started, used = time.perf_counter(), time.process_time()
    yield
    times = f"{time.perf_counter() - started:.1f} s, {time.process_time() - used:.1f} s of CPU"
    print(f"{name}: {times}, peak so far {peak_bytes() / 1e9:.2f} GB", flush=True)


def deep_step():
    with stage("load"):
        data = dg.load("ogbn-arxiv", features="random")
    model = dg.models.GCNII(128, 256, 40, 64, dropout=0.1, checkpoint=True)
    optimizer = torch.optim.Adam(model.parameters())
    with stage("step"):
        logits = model(data.graph, data.feat)
        torch.nn.functional.cross_entropy(logits[data.train], data.labels[data.train]).backward()
        optimizer.step()


def communities(share, community=2000, inside=0.9, classes=47):
    """Shuffled nodes in communities of one class each. Every edge stands both ways."""
    nodes, pairs = int(2_449_029 * share) // community * community, int(61_859_140 * share)
    random = np.random.default_rng(0)
    ids, (src, dst) = random.permutation(nodes), np.empty((2, 2 * pairs), np.int64)
    for start in range(0, pairs, 2**21):
        stop = min(start + 2**21, pairs)
        one, anywhere = random.integers(nodes, size=(2, stop - start))
        other = np.where(
            random.random(len(one)) < inside, one - one % community + anywhere % community, anywhere
        )
        src[start:stop] = dst[pairs + start : pairs + stop] = ids[one]
        dst[start:stop] = src[pairs + start : pairs + stop] = ids[other]
    labels = torch.from_numpy(np.argsort(ids) // community % classes)
    feat = torch.randn(nodes, 100)
    feat[torch.arange(nodes), labels] += 1
    train, test = torch.arange(nodes).tensor_split([nodes // 12])
    graph = dgl.graph((torch.from_numpy(src), torch.from_numpy(dst)), num_nodes=nodes)
    return dg.Dataset(graph, feat, labels, train=train, test=test)


def generated(share):
    with stage("generate"):
        data = communities(float(share))
        print(data)
    with stage("partition"):
        data = replace(data, parts=torch.from_numpy(assign_parts(data, None)))
    model = dg.models.GCNII(100, 128, 47, 16, dropout=0.1)
    with stage("one epoch and exact inference"):
        result = dg.fit(model, data, regime="partitions", epochs=1)
        print(f"the epoch alone: {result.seconds_per_epoch:.1f} s; test accuracy {result.test:.3f}")


def peak(*arguments):
    with stage(f"rank {os.environ.get('RANK', 0)}"):
        main(arguments)


if __name__ == "__main__":
    commands = {"deep-step": deep_step, "generated": generated, "peak": peak}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
