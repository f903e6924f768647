"""A heterogeneous graph, a network for it, and checks of blocks against the whole graph."""

import numpy as np
import torch
from torch.testing import assert_close

from dgl_deepgcn import nn
from dgl_deepgcn.sampling import EDGE_WEIGHT
from dgl_deepgcn.third_party import dgl

SIZES = {"game": 7, "store": 20, "user": 12}
FOLLOWS, PLAYS = ("user", "follows", "user"), ("user", "plays", "game")
RELATIONS = {
    ("game", "played-by", "user"): 30,
    ("game", "sold-by", "store"): 25,
    ("store", "sells", "game"): 25,
    FOLLOWS: 50,
    ("user", "mutes", "user"): 0,
    PLAYS: 30,
}


def shop(idtype=torch.int64):
    """With duplicates, self-loops, an empty relation, and weights in `edata["w"]`."""
    random = np.random.default_rng(0)
    ends = {
        name: tuple(random.integers(SIZES[ntype], size=count) for ntype in name[::2])
        for name, count in RELATIONS.items()
    }
    graph = dgl.heterograph(ends, SIZES, idtype=idtype)
    for name, count in RELATIONS.items():
        graph.edges[name].data["w"] = torch.from_numpy(random.random(count) + 0.1)
    return graph


def node_features(graph):
    return {t: torch.randn(graph.num_nodes(t), 4, dtype=torch.float64) for t in graph.ntypes}


class Network:
    """Two layers of our `GraphConv` for each relation, and DGL's with the same parameters."""

    def __init__(self, graph, norm="both"):
        def layer(home):
            convs = {etype: home.GraphConv(4, 4, norm) for etype in graph.etypes}
            return dgl.nn.HeteroGraphConv(convs).double()

        self.ours, self.theirs = layer(nn), layer(dgl.nn)
        self.ours.load_state_dict(self.theirs.state_dict())

    @staticmethod
    def run(layer, graphs, h, field):
        for graph in graphs:
            data = {etype: graph.edges[etype].data for etype in graph.etypes}
            weights = {etype: {"edge_weight": own.get(field)} for etype, own in data.items()}
            h = layer(graph, h, mod_kwargs=weights)
        return h

    def check(self, graph, x, inputs, outputs, blocks, weighted):
        """The blocks give the rows that DGL's layers give on the whole graph."""
        whole = self.run(self.theirs, [graph] * len(blocks), x, "w" if weighted else None)
        part = {ntype: x[ntype][ids.long()] for ntype, ids in inputs.items()}
        part = self.run(self.ours, blocks, part, EDGE_WEIGHT if weighted else None)
        assert any(len(ids) for ids in outputs.values())
        for ntype, ids in outputs.items():
            assert_close(part[ntype], whole[ntype][ids.long()])


def plain_conv(home=nn):
    """D^-½ A D^-½ X, which for X = I is the operator itself."""
    return home.GraphConv(1, 1, weight=False, bias=False, allow_zero_in_degree=True)


def assert_unbiased(draw, expected, count=400):
    """The mean of the draws is within five standard errors of `expected`, and they vary."""
    draws = torch.stack([draw() for _ in range(count)]).detach()
    assert draws.std(0).max() > 0.03
    assert ((draws.mean(0) - expected).abs() <= 5 * draws.std(0) / count**0.5 + 1e-9).all()
