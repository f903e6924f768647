"""Whole graphs and links: a training epoch against DGL and PyG, and suggestions at scale.

    python benchmarks/links.py molhiv [--graphs N] [--batch-size 32] [--hidden 64]
    python benchmarks/links.py molhiv --precision bf16 --peers PyG    # DGL has none on a CPU
    python benchmarks/links.py ddi [--device cuda] [--peers PyG]
    python benchmarks/links.py suggestions --nodes 100000

On a CPU with one thread it reads the process's own clock, so other work disturbs it less.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
import torch_geometric as pyg
from peer_models import linear
from torch import nn

import dgl_deepgcn as dg
from dgl_deepgcn.models import GraphPredictor, LinkPredictor, build_model
from dgl_deepgcn.recipes import load_recipe
from dgl_deepgcn.third_party import dgl


def clock(device):
    if device != "cpu":
        torch.cuda.synchronize()
    is_alone = device == "cpu" and torch.get_num_threads() == 1
    return time.process_time() if is_alone else time.perf_counter()


def our_epoch(model, data, training, device):
    """With all that `fit` does before its first step."""
    ends, started = [], clock(device)
    options = dict(training) | {"epochs": 1, "device": device, "progress": False}
    dg.fit(model, data, callbacks=lambda _: ends.append(clock(device)), **options)
    return ends[0] - started


def peer_optimizers(peer, training):
    square, rest = [], []
    for parameter in peer.parameters():
        is_square = parameter.shape == (len(parameter), len(parameter))
        (square if is_square and training.muon_lr else rest).append(parameter)
    adam = torch.optim.AdamW(rest, training.lr, fused=True)
    return [adam, torch.optim.Muon(square, training.muon_lr)] if square else [adam]


def peer_epoch(peer, training, device):
    started = clock(device)
    optimizers = peer_optimizers(peer.train(), training)
    for inputs, targets in peer.batches(training.batch_size):
        peer.zero_grad()
        with torch.autocast(
            torch.device(device).type, enabled=training.precision == "bf16", dtype=torch.bfloat16
        ):
            logits = peer(inputs)
        F.binary_cross_entropy_with_logits(logits.float(), targets).backward()
        if training.clip:
            nn.utils.clip_grad_norm_(peer.parameters(), training.clip)
        for optimizer in optimizers:
            optimizer.step()
    return clock(device) - started


def race(model, data, peers, training, arguments):
    """They take turns. The first round only warms up."""
    device, rounds = arguments.device, []
    for _ in range(1 + arguments.rounds):
        times = {"fit": our_epoch(model, data, training, device)}
        rounds.append(times | {name: peer_epoch(peers[name], training, device) for name in peers})
        print(rounds[-1], file=sys.stderr)
    medians = {name: statistics.median(each[name] for each in rounds[1:]) for name in rounds[0]}
    for name, seconds in medians.items():
        print(f"{name}: {seconds:.2f} s, {seconds / medians['fit']:.2f} times ours")


def one_hot(rows, counts):
    offsets = torch.tensor([0, *counts[:-1]], device=rows.device).cumsum(0)
    wide = F.pad(rows[:, len(counts) :], (sum(counts), 0))
    return wide.scatter_(1, rows[:, : len(counts)].long() + offsets, 1.0)


class MoleculePeer(nn.Module):
    """`deepgcn-molhiv` with the library's GINEConv, pooling and loader, and our weights."""

    def __init__(self, library, ours, data, device):
        super().__init__()
        self.library, self.data, self.device = library, data, device
        encoder, self.blocks = ours.encoder, nn.ModuleList()
        self.input, self.hidden, self.output = map(
            linear, (encoder.input, encoder.output, ours.output)
        )
        width, self.dropout = encoder.out_feats, encoder.dropout
        self.norm = nn.BatchNorm1d(width)
        for branch in encoder.branches:
            dense = linear(branch.conv)
            conv = (dgl.nn.GINEConv if library == "DGL" else pyg.nn.GINEConv)(dense, -1.0)
            dense.load_state_dict(linear(branch.conv).state_dict())  # PyG has drawn it anew
            own = nn.Linear(width, width, bias=False)
            own.load_state_dict({"weight": branch.conv.self_weight.T})
            parts = nn.BatchNorm1d(width), linear(branch.edge_input), conv, own
            self.blocks.append(nn.ModuleList(parts))
        graph = data.graph.local_var()
        graph.ndata["x"], graph.edata["e"] = data.feat, data.edge_feat
        self.items = list(zip(dgl.unbatch(graph), data.labels, strict=True))
        if library == "PyG":
            self.items = [
                pyg.data.Data(each.ndata["x"], torch.stack(each.edges()), each.edata["e"], y[None])
                for each, y in self.items
            ]
        self.to(device)

    def batches(self, size, shuffle=True):
        if self.library == "DGL":
            loader = dgl.dataloading.GraphDataLoader(self.items, batch_size=size, shuffle=shuffle)
            for graph, labels in loader:
                yield graph.to(self.device), labels.to(self.device)
        else:
            for batch in pyg.loader.DataLoader(self.items, size, shuffle):
                yield batch.to(self.device), batch.y.to(self.device)

    def forward(self, graphs):
        batch = (DGLBatch if self.library == "DGL" else PyGBatch)(graphs)
        h = self.input(one_hot(batch.atoms, self.data.categories))
        bonds = one_hot(batch.bonds, self.data.edge_categories)
        for norm, edge_input, conv, own in self.blocks:
            x = F.dropout(norm(h).relu_(), self.dropout, self.training)
            h = h + batch.convolve(conv, x, edge_input(bonds)) + own(x)
        h = self.hidden(F.dropout(self.norm(h).relu_(), self.dropout, self.training))
        return self.output(batch.pool(h).relu())


class DGLBatch:
    def __init__(self, graph):
        self.graph, self.atoms, self.bonds = graph, graph.ndata["x"], graph.edata["e"]

    def convolve(self, conv, h, bonds):
        return conv(self.graph, h, bonds)

    def pool(self, h):
        return dgl.nn.AvgPooling()(self.graph, h)


class PyGBatch:
    def __init__(self, batch):
        self.batch, self.atoms, self.bonds = batch, batch.x, batch.edge_attr

    def convolve(self, conv, h, bonds):
        return conv(h, self.batch.edge_index, bonds)

    def pool(self, h):
        return pyg.nn.global_mean_pool(h, self.batch.batch, len(self.batch))


def molhiv(arguments):
    config = load_recipe("deepgcn-molhiv").config
    flags = {name: getattr(arguments, name) for name in ("batch_size", "hidden", "precision")}
    config = config.updated(**{name: value for name, value in flags.items() if value})
    whole = dg.load(config.data.dataset, rings=config.data.rings)
    ids = whole.train[torch.randperm(len(whole.train))][: arguments.graphs]
    graph = whole.graph.local_var()
    graph.ndata["x"], graph.edata["e"] = whole.feat, whole.edge_feat
    graph = dgl.batch([dgl.slice_batch(graph, int(number)) for number in ids])
    parts = {"train": range(len(ids)), "valid": None, "test": None, "labels": whole.labels[ids]}
    data = replace(whole, graph=graph, feat=graph.ndata["x"], edge_feat=graph.edata["e"], **parts)
    encoder = build_model(config, data.num_features, config.model.hidden, data.num_edge_features)
    model = GraphPredictor(encoder, 1).eval()
    peers = {name: MoleculePeer(name, model, data, arguments.device) for name in arguments.peers}
    batch = next(data.batches(data.train, 64))
    for peer in peers.values():
        logits = peer.eval()(next(peer.batches(64, shuffle=False))[0])
        torch.testing.assert_close(logits.cpu(), model(batch, batch.feat), atol=1e-3, rtol=1e-3)
    race(model, data, peers, config.training, arguments)


class LinkPeer(nn.Module):
    """`gcn-ddi` with our weights. It does less than we do, as OGB's script does or less still.

    It hides no links, so it normalises the graph only once, and it does not check its negatives.
    """

    def __init__(self, library, ours, data, device):
        super().__init__()
        self.library, self.links, self.dropout = library, data.links.to(device), ours.dropout
        self.embedding = nn.Parameter(ours.embedding.detach().clone())
        self.hidden, self.output = linear(ours.decoder.hidden), linear(ours.decoder.output)
        self.convs = nn.ModuleList()
        for conv in (*ours.encoder.convs, ours.encoder.output):
            if library == "DGL":
                layer, weights = dgl.nn.GraphConv(*conv.weight.shape), {"weight": conv.weight}
            else:
                layer = pyg.nn.GCNConv(*conv.weight.shape, normalize=False)
                weights = {"lin.weight": conv.weight.T}
            layer.load_state_dict({**weights, "bias": conv.bias})
            self.convs.append(layer)
        if library == "DGL":
            self.graph = dgl.add_self_loop(data.graph).to(device)
            self.graph.create_formats_()
        else:
            normalized = pyg.nn.conv.gcn_conv.gcn_norm(torch.stack(data.graph.edges()))
            self.graph = pyg.utils.to_torch_csr_tensor(*normalized).to(device)
        self.to(device)

    def forward(self, pairs):
        h = self.embedding
        for number, conv in enumerate(self.convs):
            h = F.dropout(h.relu(), self.dropout, self.training) if number else h
            h = conv(self.graph, h) if self.library == "DGL" else conv(h, self.graph)
        product = h.index_select(0, pairs[:, 0]) * h.index_select(0, pairs[:, 1])
        return self.output(F.dropout(self.hidden(product).relu_(), self.dropout, self.training))

    def batches(self, size):
        for links in self.links[torch.randperm(len(self.links))].split(size):
            pairs = torch.cat([links, torch.randint_like(links, len(self.embedding))])
            is_link = torch.arange(len(pairs), device=pairs.device) < len(links)
            yield pairs, is_link.float()[:, None]


def ddi(arguments):
    config, whole = load_recipe("gcn-ddi").config, dg.load("ogbl-ddi")
    data = dg.LinkDataset.from_pairs(whole.links, num_nodes=whole.num_nodes)
    model = LinkPredictor(build_model(config, 256, 256), "mlp", num_nodes=data.num_nodes).eval()
    peers = {name: LinkPeer(name, model, data, arguments.device) for name in arguments.peers}
    pairs = data.links[::1000]
    for peer in peers.values():
        logits = peer.eval()(pairs.to(arguments.device)).flatten().cpu()
        torch.testing.assert_close(logits, model(data.graph, None, pairs))
    race(model, data, peers, config.training, arguments)


def suggestions(arguments):
    """`predict --top 10` in a process of its own, from CSV to Parquet, with a network's model."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        dg.fit_tables(
            edges=clustered(5000), task="links", model="gcn", embedding=0, epochs=3, out=folder
        )
        clustered(arguments.nodes).to_csv(folder / "edges.csv", index=False)
        flags = [
            folder,
            "--edges",
            folder / "edges.csv",
            "--top",
            10,
            "--out",
            folder / "new.parquet",
        ]
        script = (
            "import sys, time; from measuring import peak_bytes; from dgl_deepgcn.cli import main;"
            "main(sys.argv[1:]); print(f'{time.process_time():.1f} s, {peak_bytes() / 1e9:.2f} GB')"
        )
        command = [sys.executable, "-c", script, "predict", *map(str, flags)]
        subprocess.run(command, check=True, cwd=Path(__file__).parent)


def clustered(nodes):
    """Five edges a node: four within its group of 50, and one that favours hubs."""
    random = np.random.default_rng(0)
    source = np.arange(nodes)
    near = [source // 50 * 50 + random.integers(50, size=nodes) for _ in range(4)]
    far = (nodes * random.random(nodes) ** 3).astype(np.int64)
    return pd.DataFrame({"source": np.tile(source, 5), "target": np.concatenate([*near, far])})


if __name__ == "__main__":
    sections = {"molhiv": molhiv, "ddi": ddi, "suggestions": suggestions}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("section", choices=sections)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peers", nargs="*", default=["DGL", "PyG"], choices=["DGL", "PyG"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--graphs", type=int, help="of the training graphs; by default all")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--hidden", type=int)
    parser.add_argument("--precision", default="fp32", choices=["fp32", "bf16"])
    parser.add_argument("--nodes", type=int, default=100_000)
    given = parser.parse_args()
    dg.seed_everything(0)
    sections[given.section](given)
