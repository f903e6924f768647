"""Binding to some rows renumbers the graph and skips work, and changes no logit or gradient."""

import pytest
import torch
from torch.testing import assert_close

from dgl_deepgcn import InputError
from dgl_deepgcn.graph import adjacency_of, reach
from dgl_deepgcn.models import GCN, base
from tests.graphs import random_graph, ring, weights
from tests.model_cases import CASES, build, each, with_gradients


def check(model, graph, weight, rows):
    x = torch.randn(graph.num_nodes(), 5, dtype=torch.float64)
    found = with_gradients(model, x, model.bind(graph, x, weight, rows)())
    assert_close(found, with_gradients(model, x, model(graph, x, weight)[rows]))


@each(CASES)
@pytest.mark.parametrize("checkpoint", [False, True])
def test_every_model(options, checkpoint, monkeypatch):
    monkeypatch.setattr(reach, "_LARGE", 0)
    graph = random_graph(200, 330)
    check(
        build(options, dropout=0.0, checkpoint=checkpoint).train(),
        graph,
        weights(graph),
        [150, 3, 77, 3],
    )


def test_awkward_graphs(awkward):
    check(build({"model": "gcnii", "layers": 3}), *awkward, [0])


@pytest.mark.parametrize("layerwise", [False, True])
def test_dropped_edges_are_drawn_on_the_whole_graph(layerwise, monkeypatch):
    monkeypatch.setattr(base, "_LARGE", 0)
    model = build(
        {"model": "gcn", "layers": 3}, dropout=0.0, drop_edge=0.4, drop_edge_layerwise=layerwise
    ).train()
    graph, x = random_graph(60, 150), torch.randn(60, 5, dtype=torch.float64)
    near = reach.Reach.of(adjacency_of(graph), torch.tensor([4, 9]), 3)
    padded = torch.cat([x[near.nodes], x.new_zeros(60 - len(near.nodes), 5)])
    results = []
    for compute in (
        model.bind(graph, x, rows=[4, 9]),
        lambda: model(near.matrix, padded)[near.targets],
    ):
        torch.manual_seed(0)
        results.append(with_gradients(model, x, compute()))
    assert_close(*results)


def test_each_hop_computes_only_what_is_read():
    assert reach.Reach.of(adjacency_of(ring(100)), torch.tensor([50]), 3).sizes == [7, 5, 3, 1]


def test_a_hook_still_sees_every_row():
    model, seen = GCN(5, 4, 3), []
    model.output.register_forward_hook(lambda *call: seen.append(len(call[-1])))
    assert len(model.bind(ring(50), torch.ones(50, 5), rows=[1])()) == 1 and seen == [50]


@pytest.mark.parametrize("hooks_before", [False, True])
@pytest.mark.parametrize("part", ["", "output"])
def test_a_hook_that_comes_after_binding_runs_on_every_row(hooks_before, part):
    model, graph, x = GCN(5, 4, 3).eval(), ring(50), torch.randn(50, 5)
    if hooks_before:
        model.output.register_forward_hook(lambda *call: None)
    forward = model.bind(graph, x, rows=[7])
    model.get_submodule(part).register_forward_hook(lambda _, __, out: out - out.mean(0))
    assert_close(forward(), model(graph, x)[[7]])


@pytest.mark.parametrize("binds_with_gradients", [False, True])
def test_learned_weights_are_read_on_each_call(binds_with_gradients):
    model, graph = build({"model": "gcn", "layers": 2}), random_graph()
    x, weight = torch.randn(12, 5, dtype=torch.float64), weights(graph).requires_grad_()
    with torch.set_grad_enabled(binds_with_gradients):
        forward = model.bind(graph, x, weight, rows=[7, 2])
    for _ in range(2):
        expected = with_gradients(model, weight, model(graph, x, weight)[[7, 2]])
        assert_close(with_gradients(model, weight, forward()), expected)
        with torch.no_grad():
            weight.square_()


@pytest.mark.parametrize("rows", [[50], [-1], [0.5], [True] * 50])
def test_rows_must_be_nodes(rows):
    with pytest.raises(InputError):
        GCN(5, 4, 3).bind(ring(50), torch.ones(50, 5), rows=rows)
