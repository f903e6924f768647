import weakref
from typing import get_args

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from dgl_deepgcn import InputError, ops
from dgl_deepgcn.config import Normalization
from dgl_deepgcn.graph import adjacency_of, diffuse, normalize
from dgl_deepgcn.nn import GraphConv
from dgl_deepgcn.sampling import DropEdge
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import make, path, random_graph, ring, weights


def dense(operator):
    return ops.propagate(operator, torch.eye(operator.num_src, dtype=torch.float64))


@pytest.mark.parametrize(
    ("graph", "weight", "expected"),
    [
        (path(), None, [1.3165, 2.2997, 2.3165]),
        (dgl.add_self_loop(path()), None, [1.3165, 2.2997, 2.3165]),
        (path(), torch.tensor([2, 2, 0.5, 0.5]), [1.5678, 1.8433, 2.4364]),
        (make([0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2], 4), None, [1.3165, 2.0749, 3.2997, 3.2247]),
        (make([0, 0, 1], [1, 2, 2], 3), None, [1, 1.7071, 2.3938]),
    ],
)
def test_known_values(backend, graph, weight, expected):
    x = torch.arange(1.0, len(expected) + 1).unsqueeze(1)
    operator = normalize(adjacency_of(graph, weight))
    assert ops.propagate(operator, x).flatten().tolist() == pytest.approx(expected, abs=1e-4)
    for node, value in enumerate(expected):
        block, sources = operator.restrict(np.array([node]))
        assert ops.propagate(block, x[sources]).item() == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("self_loops", ["one", "add"])
@pytest.mark.parametrize("normalization", get_args(Normalization))
def test_operators_and_transposes_match_dense_formulas(backend, awkward, normalization, self_loops):
    operator = normalize(adjacency_of(*awkward), normalization, self_loops)
    expected = oracles.operator(*awkward, normalization, self_loops)
    assert_close(dense(operator), expected)
    assert_close(dense(operator.transposed()), expected.T)


def test_a_graph_changed_in_place_is_read_again():
    graph = path()
    normalize(adjacency_of(graph))
    for change in (
        lambda: graph.add_edges(0, 2),
        lambda: graph.add_nodes(1),
        lambda: graph.remove_edges(1),
    ):
        change()
        assert_close(dense(normalize(adjacency_of(graph))), oracles.operator(graph))


def test_weights_changed_unseen_are_read_again():
    graph, weight = path(), torch.ones(4)
    normalize(adjacency_of(graph, weight))
    weight.numpy()[0] = 7
    assert_close(dense(normalize(adjacency_of(graph, weight))), oracles.operator(graph, weight))


def test_the_cache_is_used_and_dies_with_its_graph():
    graph = path()
    operator = weakref.ref(normalize(adjacency_of(graph)))
    assert normalize(adjacency_of(graph)) is operator()
    del graph
    assert operator() is None


@pytest.mark.parametrize("bad", [-1.0, float("nan"), float("inf")])
def test_a_bad_weight_names_its_edge(bad):
    with pytest.raises(InputError, match=r"Edge 2 \(1 -> 2\)"):
        adjacency_of(path(), torch.tensor([1, 1, bad, 1]))


def test_wrong_graphs_and_weight_shapes_are_refused():
    with pytest.raises(InputError, match="heterogeneous"):
        adjacency_of(dgl.heterograph({("a", "x", "b"): ([0], [0])}))
    with pytest.raises(InputError, match="heterogeneous"):
        adjacency_of(dgl.heterograph({("a", "x", "a"): ([0], [0]), ("a", "y", "a"): ([0], [0])}))
    with pytest.raises(InputError, match="DGL graph"):
        adjacency_of(torch.eye(3))
    with pytest.raises(InputError, match="each of the 4 edges"):
        adjacency_of(path(), torch.ones(4, 2))


def exact_diffusion(graph, weight, kernel):
    p = oracles.operator(graph, weight)
    eye = torch.eye(len(p), dtype=p.dtype)
    return 0.2 * (eye - 0.8 * p).inverse() if kernel == "ppr" else (3 * (p - eye)).matrix_exp()


@pytest.mark.parametrize("kernel", ["ppr", "heat"])
def test_diffusion_matches_the_dense_kernel(awkward, kernel):
    graph, weight = awkward
    result = diffuse(
        graph, kernel, alpha=0.2, time=3, threshold=0.0123, tolerance=1e-11, edge_weight=weight
    )
    exact = exact_diffusion(graph, weight, kernel)
    assert_close(oracles.matrix(*result), exact * (exact >= 0.0123), atol=1e-6, rtol=0)
    assert [part.num_nodes() for part in dgl.unbatch(result[0])] == graph.batch_num_nodes().tolist()


@pytest.mark.parametrize("kernel", ["ppr", "heat"])
def test_diffusion_keeps_the_strongest_edges_at_the_default_tolerance(kernel):
    graph = dgl.to_bidirected(random_graph(300, 900))
    result, weight = diffuse(graph, kernel, alpha=0.2, time=3, top_k=5)
    assert result.in_degrees().max() == 5
    found, exact = oracles.matrix(result, weight), exact_diffusion(graph, None, kernel)
    assert_close(found.topk(5).values, exact.topk(5).values, atol=1e-3, rtol=0)
    assert_close(found, exact * (found > 0), atol=1e-3, rtol=0)


def test_diffusion_is_sparse():
    assert (
        diffuse(ring(60_000), "heat", time=1, top_k=3)[0].num_edges() == 180_000
    )  # dense, it would take 29 GB


@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0},
        {"alpha": 1e-9},
        {"top_k": 0},
        {"threshold": -1},
        {"threshold": 5},
        {"top_k": 2, "threshold": 0.1},
    ],
)
def test_bad_diffusions_are_refused(options):
    with pytest.raises(InputError):
        diffuse(path(), **options)


@pytest.mark.parametrize("formats", ["csc", "csr", ["csr", "csc"]])
def test_graphs_restricted_to_other_formats(formats):
    graph, x = dgl.add_self_loop(random_graph()), torch.ones(12, 2)
    restricted, weight, layer = graph.formats(formats), weights(graph), GraphConv(2, 2)
    assert_close(
        dense(normalize(adjacency_of(restricted, weight))), oracles.operator(graph, weight)
    )
    assert_close(layer(restricted, x), layer(graph, x))
    assert_close(oracles.matrix(DropEdge(1.0)(restricted)), oracles.matrix(graph).diag().diag())
