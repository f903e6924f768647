"""One contender's epochs on a whole graph: a training step and a validation pass."""

import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from measuring import peak_bytes
from peer_models import LIBRARIES, Peer

import dgl_deepgcn as dg
from dgl_deepgcn.tasks import Examples
from dgl_deepgcn.third_party import dgl

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SECONDS_A_TURN = 0.15


def hubs(nodes=20_011, width=101):
    """Degrees that follow a power law, up to thousands, and dense features."""
    random = np.random.default_rng(0)
    src, dst = (
        random.integers(nodes, size=6 * nodes),
        random.permutation(nodes)[random.zipf(1.2, 6 * nodes) % nodes],
    )
    graph = dgl.to_bidirected(dgl.remove_self_loop(dgl.graph((src, dst), num_nodes=nodes)))
    train, valid = torch.arange(nodes).split(3 * nodes // 5)
    return dg.Dataset(
        graph, torch.randn(nodes, width), torch.randint(13, (nodes,)), train=train, valid=valid
    )


def dataset(name):
    dg.seed_everything(0)
    if name == "hubs":
        return hubs()
    data = dg.load(name, **({"features": "random"} if name == "ogbn-arxiv" else {}))
    if name == "ppi":  # one step, so one training graph and no validation
        nodes = torch.from_numpy(np.flatnonzero(data.graph_ids() == 4))
        graph = dgl.node_subgraph(data.graph, nodes)
        return dg.Dataset(
            graph, data.feat[nodes], data.labels[nodes], train=torch.arange(len(nodes))
        )
    if name == "texas":  # the libraries normalise a directed graph differently
        return replace(data, graph=dgl.to_bidirected(data.graph))
    return data


class Epochs:
    """`name` is "fit" or "bf16" for `dg.fit`, "own loop" for our model in the peers' loop, or a peer."""

    def __init__(self, name, graph):
        self.name, self.data = name, dataset(graph)
        self.feat, self.task = self.data.feat.to(DEVICE), Examples(self.data)

    def prepare(self, config):
        """Build the model, and give some of its first logits."""
        data = self.data
        dg.seed_everything(0)
        self.model = dg.models.build_model(config, data.num_features, data.num_classes)
        self.forward = partial(self.model, data.graph, self.feat)
        if self.name in LIBRARIES:
            self.model = Peer(LIBRARIES[self.name](data.graph, DEVICE), self.model, config)
            self.forward = partial(self.model, self.feat)
        self.optimizer = torch.optim.Adam(
            self.model.to(DEVICE).eval().parameters(), lr=1e-3, fused=True
        )
        with torch.no_grad():
            started, logits = time.perf_counter(), self.forward()[:2000].cpu().numpy().copy()
        self.seconds = 4 * (time.perf_counter() - started)
        return logits

    def held(self):
        """The bytes that a step keeps for backward, beside the features. It is also the warm-up."""
        held = {}

        def note(tensor):
            if tensor.layout == torch.strided and tensor.data_ptr() != self.feat.data_ptr():
                held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self._step()
        return sum(held.values())

    def turn(self):
        if self.name in ("fit", "bf16"):
            options = {
                "precision": "bf16" if self.name == "bf16" else "fp32",
                "lr": 1e-3,
                "progress": False,
            }
            epochs = 2 + int(SECONDS_A_TURN / self.seconds)
            history = dg.fit(
                self.model, self.data, epochs=epochs, patience=epochs, **options
            ).history
            self.seconds = history[-1].seconds
            return [epoch.seconds for epoch in history[1:]]  # the first also binds the inputs
        times = []
        while sum(times) < SECONDS_A_TURN:
            started = time.perf_counter()
            self._step()
            self._validate()
            times.append(time.perf_counter() - started)
        return times

    def peak(self):
        return peak_bytes()

    def _step(self):
        self.model.train()
        self.optimizer.zero_grad()
        loss = self.task.loss(self.forward()[self.data.train], self.data.train)
        loss.backward()
        self.optimizer.step()
        loss.item()

    @torch.no_grad()
    def _validate(self):
        if len(valid := self.data.valid):
            self.model.eval()
            logits = self.forward()[valid]
            self.task.loss(logits, valid).item()
            self.task.score(logits, valid)


def peers():
    """PyPI's DGL has no GPU kernels."""
    try:
        dgl.rand_graph(2, 2).to(DEVICE)
    except dgl.DGLError:
        return ["PyG"]
    return ["DGL", "PyG"]
