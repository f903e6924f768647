"""Epochs on a GPU in every regime, beside PyG at its best. Patterns choose cases, such as 'arxiv/*'.

PyG's own loaders work on the host, so its batches are cut on the GPU in plain torch, which is faster.
"""

import gc
import statistics
import sys
import time
from typing import NamedTuple

import torch
import torch.nn.functional as F
from contenders import check_agreement, is_chosen, milliseconds, started
from graphs import dataset
from peer_models import Peer, Pyg, PygEdgeList

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.graph.partition import partition

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SECONDS_A_TURN, ROUNDS, WARM_UPS = 0.4, 3, 6
CORA = {"model": "gcnii", "layers": 64, "hidden": 64, "lambda_": 0.5}
ARXIV = {**CORA, "layers": 16, "hidden": 256}
SAGE = {"model": "graphsage", "layers": 3, "hidden": 256}


class Case(NamedTuple):
    options: dict
    ours: str = "fit"
    peers: tuple[str, ...] = ("CSR",)  # PyG's ways, of which the fastest counts


CASES = {
    "arxiv/neighbors": Case({**SAGE, "regime": "neighbors", "batch_size": 1024, "fanout": 10}),
    "arxiv/partitions": Case({**ARXIV, "regime": "partitions", "parts": 40, "parts_per_batch": 4}),
    "arxiv/own-loop": Case(ARXIV, "own loop"),
    "arxiv/fit": Case(ARXIV),
    "arxiv/bf16": Case({**ARXIV, "precision": "bf16"}, peers=("CSR, TF32",)),
    "arxiv/drop-edge": Case({**ARXIV, "drop_edge": 0.3}, peers=()),
    "arxiv/batch-norm": Case({**ARXIV, "norm": "batch"}, peers=()),
    "large-hubs/own-loop": Case({**CORA, "layers": 8, "hidden": 128}, "own loop"),
    "large-hubs/fit": Case({**CORA, "layers": 8, "hidden": 128}),
    "cora/own-loop": Case(CORA, "own loop", ("CSR", "edge list")),
    "cora/fit": Case(CORA, peers=("edge list, CUDA graph",)),
    "cora/drop-edge": Case({**CORA, "drop_edge": 0.3}, peers=()),
    "ppi/bf16": Case(
        {**dg.recipes.load_recipe("gcnii-ppi").config.options(), "precision": "bf16"}, peers=()
    ),
}


class Contender:
    """One library on one graph. An epoch is the training steps and one exact validation pass."""

    def __init__(self, library):
        self.library = library

    def load(self, graph):
        self.data = dataset(graph)

    def prepare(self, options, way):
        """Build the model, warm it up, and give some of its first logits."""
        data, self.config, self.way = self.data, RunConfig.of(**options), way
        self.model = self.epoch = self.x = None
        gc.collect()
        torch.set_float32_matmul_precision("highest")
        dg.seed_everything(0)
        self.model = dg.models.build_model(self.config, data.num_features, data.num_classes)
        self.x, self.y, self.train, self.valid = (
            t.to(DEVICE) for t in (data.feat, data.labels, data.train, data.valid)
        )
        if self.library == "PyG":
            self.pyg = (PygEdgeList if "edge list" in way else Pyg)(data.graph, DEVICE)
            self.model = Peer(self.pyg, self.model, self.config.model)
        with torch.no_grad():
            self.model.to(DEVICE).eval()
            logits = self.whole()[:2000].cpu().numpy()
        torch.set_float32_matmul_precision("high" if "TF32" in way else "highest")
        if way == "fit":
            self.x, self.seconds = None, 1.0
        else:
            self.epoch = self.own_loop()
            for _ in range(WARM_UPS if self.config.training.regime == "auto" else 1):
                self.epoch()
        self.turn()
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()
        return logits

    def turn(self):
        if self.way == "fit":
            epochs = 3 + int(SECONDS_A_TURN / self.seconds)
            options = dict(self.config.training) | {
                "epochs": epochs,
                "patience": epochs,
                "lr": 1e-3,
            }
            history = dg.fit(self.model, self.data, progress=False, **options).history
            self.seconds = history[-1].seconds
            return [epoch.seconds for epoch in history[1:]]  # the first also binds and records
        times = []
        while sum(times) < SECONDS_A_TURN:
            started = time.perf_counter()
            self.epoch().item()
            times.append(time.perf_counter() - started)
        return times

    def peak(self):
        return torch.cuda.max_memory_allocated() if DEVICE == "cuda" else 0

    def whole(self):
        return self.model(self.x) if self.library == "PyG" else self.model(self.data.graph, self.x)

    def own_loop(self):
        recorded = "CUDA graph" in self.way and DEVICE == "cuda"
        optimizer = torch.optim.Adam(self.model.parameters(), 1e-3, fused=True, capturable=recorded)
        steps = {"neighbors": self.sampled, "partitions": self.grouped}.get(
            self.config.training.regime, self.full
        )

        def epoch():
            self.model.train()
            for logits, ids in steps():
                optimizer.zero_grad()
                F.cross_entropy(logits, self.y[ids]).backward()
                optimizer.step()
            self.model.eval()
            with torch.no_grad():
                return F.cross_entropy(self.whole()[self.valid], self.y[self.valid])

        if not recorded:
            return epoch
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            epoch(), epoch()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            loss = epoch()
        self.optimizer = optimizer  # the graph writes to its state
        return lambda: graph.replay() or loss

    def full(self):
        yield self.whole()[self.train], self.train

    def sampled(self):
        """With replacement, which is cheaper than ours."""
        indptr, src = self.pyg.raw.crow_indices(), self.pyg.raw.col_indices()
        degrees, convs = indptr.diff(), self.model.convs
        for seeds in self.train[torch.randperm(len(self.train), device=DEVICE)].split(
            self.config.training.batch_size
        ):
            hops, frontier = [], seeds
            for _ in convs:
                receivers = torch.repeat_interleave(
                    degrees[frontier].clamp(max=self.config.training.fanout)
                )
                owners = frontier[receivers]
                picks = torch.randint(2**31, owners.shape, device=DEVICE) % degrees[owners]
                senders = src[indptr[owners] + picks]
                frontier, places = torch.unique(torch.cat([senders, frontier]), return_inverse=True)
                hops.append(
                    (torch.stack([places[: len(senders)], receivers]), places[len(senders) :])
                )
            h = self.x[frontier]
            for conv, (edges, own) in zip(convs, reversed(hops), strict=True):
                h = conv((h, h[own]), edges)
                h = h if conv is convs[-1] else F.dropout(h.relu_(), self.model.p)
            yield h, seeds

    def grouped(self):
        """It keeps the whole graph's normalisation, which is cheaper than ours."""
        if not hasattr(self, "parts"):
            self.parts = torch.tensor(
                partition(self.data.matrix().edges, self.config.training.parts), device=DEVICE
            )
            self.entries = self.pyg.looped.to_sparse_coo().coalesce()
            self.is_train = torch.zeros_like(self.y, dtype=torch.bool).index_fill_(
                0, self.train, True
            )
        whole, ends = self.pyg.looped, self.entries.indices()
        for group in torch.randperm(self.config.training.parts, device=DEVICE).split(
            self.config.training.parts_per_batch
        ):
            chosen = torch.isin(self.parts, group)
            nodes, edges = (
                chosen.nonzero().flatten(),
                (chosen[ends[0]] & chosen[ends[1]]).nonzero().flatten(),
            )
            dst, src = (chosen.cumsum(0) - 1)[ends[:, edges]]
            indptr = torch.searchsorted(dst, torch.arange(len(nodes) + 1, device=DEVICE))
            self.pyg.looped = torch.sparse_csr_tensor(
                indptr, src, self.entries.values()[edges], (len(nodes),) * 2
            )
            rows = self.is_train[nodes].nonzero().flatten()
            yield self.model(self.x[nodes])[rows], nodes[rows]
        self.pyg.looped = whole


def row(ask, name):
    case, times = CASES[name], {}
    logits, ours = {"ours": ask("ours", "prepare", case.options, case.ours)}, []
    for way in case.peers or [None]:
        if way:
            check_agreement({**logits, way: ask("PyG", "prepare", case.options, way)})
        for _ in range(ROUNDS):
            ours += ask("ours", "turn")
            if way:
                times.setdefault(way, []).extend(ask("PyG", "turn"))
    cells = ["", "", ""]
    if times:
        way = min(times, key=lambda way: statistics.median(times[way]))
        cells = [
            milliseconds(times[way]),
            way,
            f"{statistics.median(times[way]) / statistics.median(ours):.1f}×",
        ]
    return [name, milliseconds(ours), *cells, f"{ask('ours', 'peak') / 1e9:.1f}"]


def tables(patterns):
    names, rows = [name for name in CASES if is_chosen(name, patterns)], []
    graphs = dict.fromkeys(name.split("/")[0] for name in names)
    with started(Contender, ["ours", "PyG"]) as ask:
        for graph in graphs:
            ask(["ours", "PyG"], "load", graph)
            for name in (name for name in names if name.startswith(f"{graph}/")):
                rows.append(row(ask, name))
                print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    yield markdown(["Case", "Ours ms", "PyG ms", "PyG's way", "Ratio", "Our peak GB"], rows)
