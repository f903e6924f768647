"""Awkward graphs, and a small task that can be learned."""

import numpy as np
import torch

import dgl_deepgcn as dg
from dgl_deepgcn.third_party import dgl


def make(src, dst, nodes, idtype=torch.int64):
    return dgl.graph(
        (torch.tensor(src, dtype=idtype), torch.tensor(dst, dtype=idtype)), num_nodes=nodes
    )


def path():
    return make([0, 1, 1, 2], [1, 0, 2, 1], 3)


def ring(nodes):
    ids = np.arange(nodes)
    return make(np.r_[ids, (ids + 1) % nodes], np.r_[(ids + 1) % nodes, ids], nodes)


def random_graph(nodes=12, edges=40, seed=0):
    """Directed, with duplicates and loops."""
    return make(*np.random.default_rng(seed).integers(nodes, size=(2, edges)), nodes)


def weights(graph):
    return (
        torch.rand(
            graph.num_edges(), dtype=torch.float64, generator=torch.Generator().manual_seed(1)
        )
        + 0.1
    )


def _weighted(zeros):
    graph = random_graph()
    return graph, weights(graph) * (torch.arange(graph.num_edges()) % 2 if zeros else 1)


GRAPHS = {
    "ring": lambda: (ring(7), None),
    "directed": lambda: (make([0, 0, 1, 3], [1, 2, 2, 2], 4), None),
    "weighted": lambda: _weighted(zeros=False),
    "zero-weights": lambda: _weighted(zeros=True),
    "isolated": lambda: (make([0, 1], [1, 0], 5), None),
    "no-edges": lambda: (make([], [], 4), None),
    "one-node": lambda: (make([], [], 1), None),
    "duplicates": lambda: (make([0, 0, 0, 1, 2], [1, 1, 2, 0, 0], 3), None),
    "loops": lambda: (make([0, 0, 0, 1, 1, 2], [0, 0, 1, 1, 0, 1], 3), None),
    "hub": lambda: (make([*range(1, 120), *[0] * 119], [*[0] * 119, *range(1, 120)], 120), None),
    "int32": lambda: (random_graph().int(), None),
    "batch": lambda: (dgl.batch([ring(4), random_graph(5, 9), make([], [], 2)]), None),
}


def communities(nodes=150, classes=3, width=12):
    """Noisy features, and edges mostly within a class."""
    random = np.random.default_rng(0)
    labels = np.arange(nodes) % classes
    src = random.integers(nodes, size=4 * nodes)
    dst = (
        src + classes * random.integers(1, 20, size=len(src)) + (random.random(len(src)) < 0.05)
    ) % nodes
    feat = torch.tensor(
        np.eye(classes, width)[labels] + 0.6 * random.normal(size=(nodes, width)),
        dtype=torch.float32,
    )
    train, valid, test = torch.arange(nodes).chunk(3)
    graph = make(np.r_[src, dst], np.r_[dst, src], nodes)
    return dg.Dataset(graph, feat, torch.tensor(labels), train=train, valid=valid, test=test)
