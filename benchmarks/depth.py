"""One exact training step of a DeepGCN of width 64 on arxiv's graph. Patterns choose cases."""

import statistics
import time

import torch
import torch.nn.functional as F
from contenders import is_chosen, started, take_turns
from graphs import dataset
from measuring import peak_bytes

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.execution import Hops

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = {  # layers, whether blocks have two halves, whether backward rebuilds them
    "plain, 64": (64, False, False),
    "two halves, all kept, 64": (64, True, False),
    "reversible, 64": (64, True, True),
    "reversible, 1000": (1000, True, True),
}


class AllKept(dg.models.DeepGCN, stock=True):
    def run(self, operators, x, **_):
        return Hops(self, operators).run(x)


class Stepper:
    def __init__(self, name):
        layers, has_halves, rebuilds = CASES[name]
        self.data = dataset("arxiv")
        kind = AllKept if has_halves and not rebuilds else dg.models.DeepGCN
        self.model = kind(128, 64, 40, layers, reversible=has_halves).to(DEVICE)
        self.feat, self.labels = self.data.feat.to(DEVICE), self.data.labels.to(DEVICE)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)

    def step(self):
        started = time.perf_counter()
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(self.data.graph, self.feat), self.labels)
        loss.backward()
        self.optimizer.step()
        loss.item()
        return [time.perf_counter() - started]

    def peak(self):
        return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else peak_bytes()


def tables(patterns):
    names, rows = [name for name in CASES if is_chosen(name, patterns)], []
    for name in names:  # one at a time, as the plain ones take 12 GB each
        with started(Stepper, [name]) as ask:
            times = take_turns(ask, [name], 4 if CASES[name][0] < 100 else 2, "step")[name]
            seconds = statistics.median(times[1:])
            rows.append([name, f"{seconds:.3g}", f"{ask(name, 'peak') / 1e9:.2f}"])
    yield markdown(["Blocks", "Seconds", "Peak GB"], rows)
