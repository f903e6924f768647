"""Ordinary DGL scripts give the same losses after `dgl.nn` becomes `dgl_deepgcn.nn`."""

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout

import dgl_deepgcn as dg
import dgl_deepgcn.nn
from dgl_deepgcn.third_party import dgl
from tests.graphs import communities
from tests.relations import shop

pytestmark = pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")

DATA = communities()


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, blocks, x):
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(block, x).flatten(1)
            if layer is not self.layers[-1]:
                x = dropout(x.relu(), 0.2, self.training)
        return x


def train(model, loader, loss_of, epochs):
    """The loss of each step."""
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.5), []
    for _ in range(epochs):
        for batch in loader:
            loss = loss_of(*batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
    return torch.stack(losses)


def sampled_graphsage(dglnn):
    graph = DATA.graph.clone()
    graph.ndata.update(feat=DATA.feat, label=DATA.labels)
    model = Stack(dglnn.SAGEConv(12, 16, "pool", feat_drop=0.1), dglnn.SAGEConv(16, 3, "mean"))
    sampler = dgl.dataloading.NeighborSampler(
        [3, 3], prefetch_node_feats=["feat"], prefetch_labels=["label"]
    )
    loader = dgl.dataloading.DataLoader(graph, graph.nodes(), sampler, batch_size=50, shuffle=True)

    def loss_of(_, __, blocks):
        return cross_entropy(model(blocks, blocks[0].srcdata["feat"]), blocks[-1].dstdata["label"])

    return train(model, loader, loss_of, epochs=4)


def link_prediction(dglnn):
    graph = dgl.add_reverse_edges(DATA.graph)
    edge_ids = torch.arange(graph.num_edges())
    model = Stack(
        dglnn.GATConv(12, 4, 2, allow_zero_in_degree=True), dglnn.SAGEConv(8, 8, "gcn", bias=False)
    )
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        dgl.dataloading.NeighborSampler([4, 4]),
        exclude="reverse_id",
        reverse_eids=edge_ids.roll(len(edge_ids) // 2),
        negative_sampler=dgl.dataloading.negative_sampler.Uniform(1),
    )
    loader = dgl.dataloading.DataLoader(
        graph, edge_ids[:300], sampler, batch_size=100, shuffle=True
    )

    def loss_of(input_nodes, positive, negative, blocks):
        h = model(blocks, DATA.feat[input_nodes])
        scores = torch.cat([dgl.ops.u_dot_v(pairs, h, h) for pairs in (positive, negative)])
        is_edge = torch.arange(len(scores)) < positive.num_edges()
        return binary_cross_entropy_with_logits(scores.flatten(), is_edge.float())

    return train(model, loader, loss_of, epochs=4)


def heterogeneous(dglnn):
    graph, labels = shop(), torch.arange(12) % 3
    feat = {ntype: torch.randn(graph.num_nodes(ntype), 6) for ntype in graph.ntypes}
    first = dglnn.HeteroGraphConv({etype: dglnn.GraphConv(6, 8) for etype in graph.etypes})
    second = dglnn.HeteroGraphConv(
        {etype: dglnn.SAGEConv(8, 3, "mean") for etype in graph.etypes}, aggregate="mean"
    )

    def loss_of(graph):
        h = {ntype: rows.relu() for ntype, rows in first(graph, feat).items()}
        return cross_entropy(second(graph, h)["user"], labels)

    return train(nn.ModuleList([first, second]), [(graph,)], loss_of, epochs=12)


@pytest.mark.parametrize("script", [sampled_graphsage, link_prediction, heterogeneous])
def test_the_losses_are_the_same_after_changing_the_import(script):
    losses = []
    for dglnn in (dgl.nn, dgl_deepgcn.nn):
        dg.seed_everything(0)
        losses.append(script(dglnn))
    theirs, ours = losses
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    assert ours[-3:].mean() < 0.95 * ours[:3].mean()
