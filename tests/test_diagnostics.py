"""The measures, the verdicts and the report."""

import base64
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch

import dgl_deepgcn as dg
from dgl_deepgcn import diagnostics as d
from dgl_deepgcn.diagnostics.probe import OwnInput
from dgl_deepgcn.diagnostics.verdict import Scores, judge
from dgl_deepgcn.models import GCN
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import make, random_graph
from tests.model_cases import CASES, build, each
from tests.tables import QUICK, example
from tests.test_theory import random_undirected, undirected

SCALE_FREE = ["energy", "relative_distance", "rank", "change"]


def test_known_values():
    graph = undirected([(0, 1), (1, 2), (3, 4)], 5)
    geometry, root = d.Geometry(graph), (graph.in_degrees() + 1.0).double().sqrt()
    assert (
        geometry.num_components == 2
        and not geometry.symmetrized
        and d.Geometry(make([0], [1], 2)).symmetrized
    )
    for smooth in (root, root * torch.tensor([1, 1, 1, -7, -7]), torch.zeros(5, 3)):
        assert list(geometry.smoothness(smooth).values()) == pytest.approx([0, 0, 0], abs=1e-12)
    assert (
        d.Geometry(graph, normalization="random-walk").smoothness(torch.ones(5))["energy"] < 1e-20
    )
    assert [
        d.effective_rank(x) for x in (torch.eye(4), torch.ones(5, 3), torch.zeros(5, 3))
    ] == pytest.approx([4, 1, 0])


def test_measures_match_dense_formulas():
    graph, x = random_undirected(0), torch.randn(25, 70, dtype=torch.float64)
    operator, found = oracles.operator(graph), d.Geometry(graph).smoothness(x)
    assert found["energy"] == pytest.approx(
        ((x * (x - operator @ x)).sum() / x.square().sum()).item()
    )
    assert found["distance"] == pytest.approx(
        (x - torch.linalg.matrix_power(operator, 2**14) @ x).norm().item()
    )
    shares = torch.linalg.svdvals(x) / torch.linalg.svdvals(x).sum()
    assert d.effective_rank(x) == pytest.approx((-(shares * shares.log()).sum()).exp().item())


def test_scale_changes_no_scale_free_measure():
    graph, x, model = random_undirected(0), torch.randn(25, 5), GCN(5, 8, 3, 6)
    small, large = (d.measure_layers(model, graph, scale * x) for scale in (1, 1000))
    np.testing.assert_allclose(small[SCALE_FREE], large[SCALE_FREE], rtol=1e-3)
    np.testing.assert_allclose(1000 * small["norm"], large["norm"], rtol=1e-4)


@each(CASES)
def test_every_model_is_measured_and_left_alone(options):
    model, x = build(options).train(), torch.randn(12, 5, dtype=torch.float64)
    before, weights = (
        torch.get_rng_state(),
        {name: value.clone() for name, value in model.state_dict().items()},
    )
    table = d.measure_layers(model, random_graph(), x)
    assert len(table) == (model.num_hops or 3) and (table["gradient"] > 0).all()
    assert torch.equal(before, torch.get_rng_state()) and all(
        module.training for module in model.modules()
    )
    assert all(p.requires_grad and p.grad is None for p in model.parameters())
    torch.testing.assert_close(dict(model.state_dict()), weights)


def test_awkward_graphs_and_zero_features_give_finite_numbers(awkward):
    graph, weight = awkward
    for x in (torch.zeros(graph.num_nodes(), 5), torch.ones(graph.num_nodes(), 5)):
        assert np.isfinite(d.measure_layers(GCN(5, 4, 4, 3), graph, x, weight).iloc[1:, 2:]).all(
            axis=None
        )


def test_any_torch_model_through_hooks():
    class Theirs(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = dgl.nn.GraphConv(5, 8), dgl.nn.SAGEConv(8, 3, "mean")

        def forward(self, graph, x):
            self.h = self.first(graph, x)
            return self.second(graph, torch.nn.functional.dropout(self.h.relu()))

    graph, x, model = dgl.add_self_loop(random_graph()), torch.randn(12, 5), Theirs()
    table = d.measure_layers(model, graph, x, loss=torch.sum)
    (gradient,) = torch.autograd.grad(
        model(graph, x).sum(), model.h
    )  # the same dropout, if the state was left alone
    assert table["name"].tolist() == ["first", "second"] and table["gradient"][0] == pytest.approx(
        gradient.norm().item()
    )
    assert d.measure_layers(model, graph, x, layers=["second.fc_self"])["width"].tolist() == [3]


def test_the_smoothing_layer_is_where_the_distance_stays_low():
    table = pd.DataFrame({"layer": [1, 2, 3, 4], "distance": [0.05, 2, 0.09, 0.01]})
    assert [d.smoothing_layer(table, epsilon) for epsilon in (0.1, 0.001)] == [3, None]


def test_accuracy_by_degree():
    table = d.accuracy_by_degree(
        undirected([(0, leaf) for leaf in range(1, 5)], 6), [0, 1, 2, 5], [1, 1, 0, 0]
    )
    assert table.to_numpy().tolist() == [["0", 1, 0], ["1", 2, 0.5], ["4–7", 1, 1]]


@pytest.mark.parametrize(
    "train, gradient, own_input, name",
    [
        (0.3, 1e-7, OwnInput(gain=0.1, share=0.01), "vanishing gradients"),
        (0.3, 1e-7, OwnInput(gain=1e-7, share=1), "vanishing gradients"),
        (0.45, 1e-7, OwnInput(gain=0.1, share=0.5), "healthy"),
        (0.26, 1, OwnInput(gain=0.1, share=0.01), "under-fitted"),
    ],
)
def test_verdicts_on_a_poor_fit(train, gradient, own_input, name):
    hidden = pd.DataFrame({"energy": [0.2, 0.1], "rank": [9, 8], "gradient": [gradient, 1]})
    assert judge(Scores(train, train, 0.25, 1), hidden, 16, own_input).name == name


@pytest.mark.slow
def test_three_models_on_cora_get_three_verdicts(run, real_data, tmp_path):
    real_data("cora")
    cases = {
        "over-smoothed": ["gcn-cora", "--layers", 32, "--patience", 50],
        "healthy": ["gcnii-cora", "--epochs", 150],
        "over-fitted": ["gcn-cora", "--model", "mlp", "--init", "None"],
    }
    for name, flags in cases.items():
        run("train", "--recipe", *flags, "--out", tmp_path / name)
    printed = json.loads(run("diagnose", *(tmp_path / name for name in cases), "--json"))
    assert [each["verdict"] for each in printed["runs"]] == list(cases)
    assert set(pd.read_csv(tmp_path / "over-smoothed/comparison/layers.csv")["run"]) == set(cases)


def test_the_report_stands_alone_and_users_text_stays_text(run, tmp_path):
    nodes, edges = example()
    names = {
        "running": "<script>alert(1)</script>",
        "cycling": "$\\x$ 東京\x01",
        "climbing": "=HYPERLINK(1)",
    }
    nodes = nodes.assign(sport=nodes["sport"].map(names), member="<img src=x>" + nodes["member"])
    dg.fit_tables(nodes, "<img src=x>" + edges, label="sport", directed=True, out=tmp_path, **QUICK)
    assert "symmetrised" in run("diagnose", tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;" in page and "<script" not in page and "symmetrised" in page
    sources = re.findall(r'<img [^>]*src="?([^">]*)', page)
    figures = [
        ElementTree.fromstring(base64.b64decode(source.split("svg+xml;base64,")[1]))
        for source in sources
    ]
    assert len(figures) == 9 and names["running"] in "".join(figures[-1].itertext())
    assert "'=HYPERLINK(1)" in (tmp_path / "report/confusion.csv").read_text(encoding="utf-8")
    dg.fit_tables(*example(), label="sport", out=tmp_path, force=True, **QUICK)
    assert not (tmp_path / "report").exists()
    (tmp_path / "report.html").write_text("mine")
    assert "--force" in run("diagnose", tmp_path, code=2)


def test_a_run_with_several_labels_and_no_features(run, tmp_path):
    nodes, edges = example()
    nodes = nodes[["member"]].assign(label=nodes["sport"] + "|" + nodes["newsletter"])
    dg.fit_tables(nodes, edges, out=tmp_path, **QUICK)
    run("diagnose", tmp_path)
    assert len(pd.read_csv(tmp_path / "report/confusion.csv")) == 5


def test_a_folder_that_is_no_run(run, tmp_path):
    assert "not a finished run" in run("diagnose", tmp_path, code=2)
