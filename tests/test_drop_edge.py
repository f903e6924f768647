from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.models import GCN, SGC
from dgl_deepgcn.sampling import DropEdge
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import communities, random_graph, ring


def pairs(graph):
    return Counter(zip(*(end.tolist() for end in graph.edges()), strict=True))


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_ring_keeps_exactly_its_share(symmetric):
    kept = pairs(DropEdge(0.3, symmetric)(ring(1000)))
    assert len(kept) == 1400
    with_reverse = sum((dst, src) in kept for src, dst in kept) / 1400
    assert with_reverse == (1 if symmetric else pytest.approx(0.7, abs=0.05))


@given(
    p=st.floats(0, 1), symmetric=st.booleans(), seed=st.integers(0, 99), edges=st.integers(0, 80)
)
def test_counts_and_loops_on_any_graph(p, symmetric, seed, edges):
    graph = random_graph(8, edges, seed)
    before, after = oracles.matrix(graph), oracles.matrix(DropEdge(p, symmetric)(graph))
    assert torch.equal(after.diag(), before.diag()) and (after <= before).all()
    droppable = int(before.sum() - before.trace())
    assert abs((before - after).sum() - round(p * droppable)) <= symmetric  # a pair cannot be split


def test_symmetric_mode_keeps_duplicates_symmetric():
    kept = oracles.matrix(DropEdge(0.5, symmetric=True)(dgl.add_reverse_edges(random_graph(6, 60))))
    assert torch.equal(kept, kept.T)


@pytest.mark.parametrize(("p", "symmetric"), [(0.25, False), (0.75, False), (0.25, True)])
def test_every_edge_is_as_likely_to_stay(p, symmetric):
    graph, sampler = ring(8), DropEdge(p, symmetric)
    counts = torch.cat([sampler(graph).edata[dgl.EID] for _ in range(500)]).bincount()
    assert_close(counts / 500, torch.full((16,), 1 - p), atol=0.08, rtol=0)


def test_the_subgraph_keeps_data_ids_and_batch_and_leaves_its_parent_alone(awkward):
    graph = awkward[0]
    graph.ndata["x"], graph.edata["w"] = (
        torch.rand(graph.num_nodes()),
        torch.rand(graph.num_edges()),
    )
    before = pairs(graph)
    subgraph = DropEdge(0.5)(graph)
    ids = subgraph.edata[dgl.EID].long()
    assert_close(subgraph.edges(), tuple(end[ids] for end in graph.edges()))
    assert_close(
        (subgraph.ndata["x"], subgraph.edata["w"]), (graph.ndata["x"], graph.edata["w"][ids])
    )
    parts = dgl.unbatch(subgraph)
    assert [part.num_nodes() for part in parts] == graph.batch_num_nodes().tolist()
    assert pairs(dgl.batch(parts)) == pairs(subgraph)
    subgraph.ndata["y"] = subgraph.ndata["x"]
    assert pairs(graph) == before and list(graph.edata) == ["w"] and list(graph.ndata) == ["x"]


@pytest.mark.parametrize("layerwise", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
def test_a_model_renormalises_each_draw(backend, awkward, layerwise, symmetric, seeds):
    (graph, weight), sampler = awkward, DropEdge(0.4, symmetric, layerwise)
    model = SGC(3, 2, 2, bias=False, drop_edge=sampler).double()
    x = torch.randn(graph.num_nodes(), 3, dtype=torch.float64)
    logits = model(graph, x, weight)
    with seeds.repeated() as drawn:
        assert len(set(drawn)) == 1 + layerwise
        draws = [sampler(graph) for _ in drawn]
    operators = [
        oracles.operator(g, None if weight is None else weight[g.edata[dgl.EID]]) for g in draws
    ]
    assert_close(logits, operators[-1] @ operators[0] @ x @ model.output.weight)
    whole = oracles.operator(graph, weight)
    assert_close(model.eval()(graph, x, weight), whole @ whole @ x @ model.output.weight)
    assert sampler(graph).num_edges() == graph.num_edges()


def test_dropping_everything_still_trains():
    assert dg.fit(GCN(12, 8, 3, drop_edge=1.0), communities(), epochs=60, progress=False).test > 0.8


@pytest.mark.parametrize("p", [-0.1, 1.1, float("nan"), "0.3"])
def test_a_bad_share_is_refused(p):
    with pytest.raises(InputError, match="from 0 to 1"):
        DropEdge(p)
