"""The benchmarks' graphs: real ones by name, and generated ones for what those lack."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp
import torch

import dgl_deepgcn as dg
from dgl_deepgcn.third_party import dgl


def generated(src, dst, nodes, width, classes):
    """Undirected, with random features and labels. Two thirds of the nodes train."""
    links = sp.csr_matrix((src != dst, (src, dst)), (nodes, nodes))
    graph = dgl.graph(
        tuple(torch.tensor(ids).long() for ids in (links + links.T).nonzero()), num_nodes=nodes
    )
    return with_two_thirds(
        dg.Dataset(graph, torch.randn(nodes, width), torch.randint(classes, (nodes,)), train=[0])
    )


def with_two_thirds(data):
    train, valid = torch.randperm(data.num_nodes).split(2 * data.num_nodes // 3 + 1)
    return replace(data, train=train, valid=valid, test=None, evaluator=None)


def dataset(name):
    dg.seed_everything(0)
    random = np.random.default_rng(0)
    if name == "hubs":  # degrees that follow a power law, up to thousands
        nodes = 20_011
        popular = random.permutation(nodes)[random.zipf(1.2, 6 * nodes) % nodes]
        return generated(random.integers(nodes, size=6 * nodes), popular, nodes, 101, 13)
    if name == "large-hubs":  # the largest degree is about 157,000
        nodes = 500_000
        popular = (nodes * random.random(10 * nodes) ** 4).astype(np.int64)
        return generated(random.integers(nodes, size=10 * nodes), popular, nodes, 100, 47)
    if name == "high-degree":  # a mean degree of 88, and no communities
        return generated(*random.integers(12_000, size=(2, 44 * 12_000)), 12_000, 50, 10)
    if name == "arxiv":
        return with_two_thirds(dg.load("ogbn-arxiv", features="random"))
    data = dg.load(name.removesuffix("-step"))
    if name == "ppi-step":  # one training graph, and no validation
        nodes = torch.from_numpy(np.flatnonzero(data.graph_ids() == 4))
        graph = dgl.node_subgraph(data.graph, nodes)
        return dg.Dataset(
            graph, data.feat[nodes], data.labels[nodes], train=torch.arange(len(nodes))
        )
    if name == "texas":  # the libraries normalise a directed graph differently
        return replace(data, graph=dgl.to_bidirected(data.graph))
    return data
