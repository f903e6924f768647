"""Any model is judged by its measures."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import dgl_deepgcn as dg
from dgl_deepgcn import diagnostics as d
from dgl_deepgcn.diagnostics.probe import probe_own_input
from dgl_deepgcn.models import GCN, GCNII, DeepGCN
from dgl_deepgcn.third_party import dgl

DATA = dg.load("digits")


class Stack(nn.Module):
    def __init__(self, residual, depth=24):
        super().__init__()
        self.input, self.output, self.residual = nn.Linear(64, 16), nn.Linear(16, 10), residual
        self.convs = nn.ModuleList(dg.nn.GraphConv(16, 16) for _ in range(depth))

    def forward(self, graph, feat):
        return self.hops([graph] * len(self.convs), feat)

    def hops(self, graphs, feat):
        h = self.input(feat)
        for conv, graph in zip(self.convs, graphs, strict=True):
            change = conv(graph, h).relu()
            h = h[: len(change)] + 0.1 * change if self.residual else change
        return self.output(h)


class OnBlocks(Stack):
    def forward(self, blocks, x):
        return self.hops(blocks, x)


def trained(model, data=DATA, epochs=30, **options):
    return dg.fit(model, data, epochs=epochs, progress=False, **options)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("own, share", [(1, 1), (0.5, 0.5), (0.25, 0.1), (0, 0)])
def test_the_probe_finds_the_weights_of_a_known_filter(own, share, sparse):
    """Any two rows of the identity are equally far apart."""

    def forward(x):
        return own * x.to_dense() + (1 - own) * x.to_dense().roll(1, 0)

    x = dg.ops.SparseFeatures.of(torch.eye(400)) if sparse else torch.eye(400)
    found = probe_own_input(forward, x)
    assert found.gain == pytest.approx(own * (2 / 400) ** 0.5)
    assert found.share == pytest.approx(share, abs=0.02)


def test_nodes_that_are_all_alike_have_no_input_of_their_own():
    assert probe_own_input(lambda x: x, torch.ones(5, 2)) == (0, 0)


@pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
@pytest.mark.parametrize(
    "build, name",
    [
        (lambda: GCN(64, 16, 10, 32), "over-smoothed"),
        (lambda: GCNII(64, 16, 10, 32, initial_residual=False, dropout=0.8), "over-smoothed"),
        (lambda: Stack(residual=False), "over-smoothed"),
        (lambda: GCNII(64, 32, 10, 32), "healthy"),
        (lambda: DeepGCN(64, 16, 10, 16), "healthy"),
        (lambda: DeepGCN(64, 16, 10, 8, reversible=True), "healthy"),
        (lambda: Stack(residual=True), "healthy"),
        (lambda: OnBlocks(residual=True, depth=3), "healthy"),
    ],
)
def test_verdicts_on_deep_models(build, name):
    result = trained(model := build())
    found = d.diagnose(model, DATA, result.history)
    assert found.verdict.name == name and name in str(found)
    assert found.scores.valid == pytest.approx(result.valid)
    assert (found.own_input.share > 0.1) == (name == "healthy")


def test_a_poor_fit_with_smooth_layers_is_not_blamed_on_depth_if_the_input_arrives():
    model = DeepGCN(64, 16, 10, 16)
    for branch in model.branches:  # each adds one large vector to all nodes
        nn.init.constant_(branch.conv.bias, 3)
        nn.init.eye_(branch.weight)
    found = d.diagnose(model, DATA)
    first, last = found.tables["layers"]["rank"].iloc[[0, -1]]
    assert last < 2 <= first and found.verdict.name == "under-fitted"


def test_no_test_label_is_read_and_the_model_is_left_alone():
    trained(model := Stack(residual=True, depth=2), epochs=5)
    model.train()
    state = torch.get_rng_state()
    relabelled = replace(DATA, labels=DATA.labels.index_fill(0, DATA.test, 0))
    assert d.diagnose(model, DATA).summary() == d.diagnose(model, relabelled).summary()
    assert state.equal(torch.get_rng_state()) and all(part.training for part in model.modules())


def test_a_module_is_judged_on_the_graph_and_the_input_that_fit_validated_it_on():
    class Weighted(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = dgl.nn.SAGEConv(64 + 10, 10, "mean")

        def forward(self, graph, feat, edge_weight):
            return self.conv(graph, feat, edge_weight)

    time = torch.arange(DATA.num_nodes).index_fill(0, DATA.valid, 900).index_fill(0, DATA.train, 0)
    data = replace(DATA, node_time=time, edge_weight=torch.rand(DATA.graph.num_edges()))
    result = trained(model := Weighted(), data, epochs=5, label_input=0.5)
    found = d.diagnose(model, data, label_input=0.5)
    assert found.scores.valid == result.valid and "validation period" in str(found)


def test_a_perceptron_that_gives_one_quantity_as_a_vector():
    class Perceptron(nn.Linear):
        def forward(self, graph, feat):
            return super().forward(feat).squeeze(1)

    data = replace(DATA, labels=DATA.feat.sum(1), task="regression", metric="mae")
    result = trained(model := Perceptron(64, 1), data)
    found = d.diagnose(model, data, result.history)
    assert found.metric == "r2" and found.own_input.share == 1


def test_what_cannot_be_diagnosed():
    with pytest.raises(dg.InputError, match="labelled nodes in both"):
        d.diagnose(GCN(64, 8, 10), replace(DATA, valid=None))
    with pytest.raises(dg.InputError, match="has 3 outputs"):
        d.diagnose(GCN(64, 8, 3), DATA)
    nn.init.constant_((model := Stack(residual=True, depth=1)).output.bias, torch.nan)
    with pytest.raises(dg.InputError, match="not all finite"):
        d.diagnose(model, DATA)
