"""The papers' theorems against dense linear algebra, with the cases where their wording fails."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import dgl_deepgcn as dg
from dgl_deepgcn import diagnostics as d
from dgl_deepgcn.graph import adjacency_of, normalize
from dgl_deepgcn.nn.gcn2_conv import gcn2
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import make, path, ring

SEEDS = st.integers(0, 10_000)


def undirected(pairs, nodes):
    src, dst = (
        np.array(sorted({*pairs, *(pair[::-1] for pair in pairs)}), np.int64).reshape(-1, 2).T
    )
    return make(src, dst, nodes)


def random_undirected(seed, nodes=25, edges=30, connected=False):
    random = np.random.default_rng(seed)
    pairs = [(a, b) for a, b in random.integers(nodes, size=(edges, 2)).tolist() if a != b]
    return undirected(
        pairs + [(node, int(random.integers(node))) for node in range(1, nodes * connected)], nodes
    )


def dense(graph):
    return oracles.operator(graph).numpy()


def check_theorem_1(graph, x):
    geometry, root = d.Geometry(graph), np.sqrt(graph.in_degrees().numpy() + 1)
    assert_allclose(geometry.limit(x), root @ x / (graph.num_edges() + graph.num_nodes()) * root)
    bounds = d.walk_bounds(geometry, x, 40)
    assert (bounds["largest_error"] <= bounds["paper_bound"]).all()
    assert (bounds["error"] <= bounds["tight_bound"] * (1 + 1e-9)).all()
    slowest = d.walk_bounds(geometry, geometry.slowest_mode[1], 40)
    assert_allclose(slowest["error"], slowest["tight_bound"], atol=1e-8)
    return bounds


@given(SEEDS)
def test_theorem_1_on_random_graphs(seed):
    graph, x = random_undirected(seed, connected=True), np.random.default_rng(seed).random(25)
    check_theorem_1(graph, x)
    assert_allclose(
        d.lazy_walk(graph, x, 9), np.linalg.matrix_power((np.eye(25) + dense(graph)) / 2, 9) @ x
    )


def test_theorem_1_on_coras_largest_component(real_data):
    real_data("cora")
    graph = dg.load("cora").graph
    component = d.Geometry(graph).component
    largest = dgl.node_subgraph(
        graph, torch.from_numpy(component == np.bincount(component).argmax())
    )
    last = check_theorem_1(largest, np.random.default_rng(0).random(2485)).iloc[-1]
    assert last["paper_bound"] > 1200 and last["largest_error"] < 1


def test_theorem_1_as_worded_needs_its_conditions():
    signed = d.walk_bounds(path(), [1, 0, -1], 3)  # Σx is 0
    assert (signed["largest_error"] > 0).all() and (
        signed["largest_error"] <= signed["paper_bound"]
    ).all()
    apart = undirected([(0, 1), (2, 3)], 4)  # the paper's π is ¼ everywhere
    assert_allclose(d.lazy_walk(apart, [1, 0, 0, 0], 60), [0.5, 0.5, 0, 0])
    heavy = d.Geometry(undirected([(0, 1)], 2), torch.tensor([3.0, 3.0]))
    assert heavy.gap == pytest.approx(1.5) and 1 - heavy.gap**2 / 2 < 0
    assert d.walk_bounds(heavy, [1, 0], 5).eval("largest_error <= paper_bound").all()


@pytest.mark.parametrize("nodes", [25, 400])
def test_the_spectrum_matches_a_dense_one(nodes):
    graph = random_undirected(1, nodes, nodes)
    values, geometry = np.linalg.eigvalsh(dense(graph)), d.Geometry(graph)
    below = values[values < 1 - 1e-9]
    assert geometry.num_components == nodes - len(below) > 1
    assert (geometry.gap, geometry.contraction) == pytest.approx(
        (1 - below.max(), abs(below).max())
    )


def test_smoothing_depths():
    graph, x = random_undirected(3, connected=True), np.random.default_rng(0).random(25)
    far = np.array(
        [abs(d.lazy_walk(graph, x, k) - d.Geometry(graph).limit(x)) > 0.01 for k in range(150)]
    )
    assert d.smoothing_depths(graph, x, 0.01)["depth"].tolist() == [
        max(np.flatnonzero(column), default=-1) + 1 for column in far.T
    ]
    star = d.smoothing_depths(undirected([(0, leaf) for leaf in range(1, 30)], 31))["depth"]
    assert star[30] == 0 < star[0] < star[1]


@given(
    st.lists(
        st.one_of(st.floats(-2, 2).map(lambda v: round(v, 6)), st.sampled_from([0.0, 1.0, -1.0])),
        min_size=1,
        max_size=9,
    ),
    SEEDS,
)
def test_theorem_2(theta, seed):
    graph, x = random_undirected(seed), np.random.default_rng(seed).random((25, 2))
    expected = sum(
        value * np.linalg.matrix_power(np.eye(25) - dense(graph), k) @ x
        for k, value in enumerate(theta)
    )
    weights = d.gcnii_weights(theta)
    assert_allclose(d.linear_gcnii(graph, x, weights), expected, atol=1e-8)
    if weights.survives_relu:
        assert_allclose(d.linear_gcnii(graph, x, weights, relu=True), expected, atol=1e-8)


def test_theorem_2_in_our_own_layer():
    graph, x, weights = (
        ring(7),
        torch.rand(7, 1, dtype=torch.float64),
        d.gcnii_weights([0.3, -1.2, 0.7, 2.0]),
    )
    h = torch.zeros_like(x)
    for gamma in weights.gammas:  # α = ½, β = 1 and W = 2γ
        h = gcn2(
            normalize(adjacency_of(graph)),
            h,
            x,
            torch.tensor([[2 * gamma]]),
            None,
            0.5,
            1.0,
            "plain",
        )
    assert_allclose(
        h, d.exact_filter(graph, x, np.polynomial.Polynomial([0.3, -1.2, 0.7, 2.0])), atol=1e-10
    )


def test_theorem_2_as_worded_fails_on_a_zero_and_under_relu():
    assert d.gcnii_weights([1, -1]).residuals.tolist() == [1, 0]  # P itself
    high_pass = d.gcnii_weights([0, 1])
    assert not high_pass.survives_relu
    assert not np.allclose(
        *(d.linear_gcnii(path(), [1, 2, 3], high_pass, relu) for relu in (False, True))
    )


def test_chebyshev_filters_approach_the_exact_one():
    graph, x = random_undirected(0), np.random.default_rng(0).normal(size=25)
    heat = torch.linalg.matrix_exp(-3 * torch.from_numpy(np.eye(25) - dense(graph))).numpy() @ x
    assert_allclose(d.exact_filter(graph, x, lambda f: np.exp(-3 * f)), heat, atol=1e-12)
    errors = [
        abs(d.chebyshev_filter(graph, x, lambda f: np.exp(-3 * f), order) - heat).max()
        for order in (0, 3, 8, 20)
    ]
    assert errors == sorted(errors, reverse=True) and errors[-1] < 1e-12


def test_the_share_within_k_hops():
    assert d.share_within(ring(10), 6)["share"].tolist() == pytest.approx(
        [0.1, 0.3, 0.5, 0.7, 0.9, 1, 1]
    )


@given(SEEDS)
def test_a_gcn_is_smooth_by_the_relaxed_layer(seed):
    graph, random = random_undirected(seed, 12, 30), np.random.default_rng(seed)
    geometry, h = d.Geometry(graph), random.normal(size=(12, 4))
    layers = d.relaxed_smoothing_layer(
        geometry.smoothness(h)["distance"], 1e-3, 0.95, geometry.contraction
    )
    for _ in range(layers):
        h = np.maximum(dense(graph) @ h @ (0.95 * np.linalg.qr(random.normal(size=(4, 4)))[0]), 0)
    assert geometry.smoothness(h)["distance"] <= 1e-3


def test_the_relaxed_layer_at_its_edges():
    assert [
        d.relaxed_smoothing_layer(*case)
        for case in [(8, 1, 1, 0.4), (8, 1, 2, 0.5), (0, 1, 9, 0.5), (8, 1, 1, 0)]
    ] == [3, math.inf, 0, 1]


def test_dropping_edges_loses_less_but_need_not_slow_smoothing():
    table = d.as_edges_drop(ring(20), np.arange(20), [0, 0.25, 1])
    assert table["components"].tolist() == [1, 5, 20] and table["information_loss"].tolist() == [
        19,
        15,
        0,
    ]
    lollipop = [
        (0, 1),
        (0, 2),
        (1, 2),
        (0, 3),
    ]  # without the edge 1–2 it is a star, still connected
    assert (
        d.Geometry(undirected([(0, 1), (0, 2), (0, 3)], 4)).contraction
        < d.Geometry(undirected(lollipop, 4)).contraction
    )


def test_dropping_and_renormalising_is_biased():
    # Of two separate edges one is dropped, so the mean has ¾ on its diagonal where P has ½.
    row = d.renormalization_bias(undirected([(0, 1), (2, 3)], 4), [0.5], 1000, symmetric=True).iloc[
        0
    ]
    assert (row["self_weight"], row["renormalized"], row["rescaled"]) == pytest.approx(
        (0.75, 0.5, 0), abs=0.06
    )
