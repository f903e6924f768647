"""`NeighborSampler` with each of DGL's arguments."""

import inspect
import itertools
import pickle
import warnings

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.sampling import EDGE_WEIGHT, NeighborSampler, WideSampleWarning, warn_if_wide
from dgl_deepgcn.third_party import dgl
from tests.graphs import make, random_graph, ring, weights
from tests.relations import (
    FOLLOWS,
    PLAYS,
    Network,
    assert_unbiased,
    node_features,
    plain_conv,
    shop,
)

pytestmark = pytest.mark.filterwarnings(
    "ignore:Dataloader CPU affinity", "ignore:.*fork.*", "ignore:This DataLoader"
)
SEEDS = {"user": torch.tensor([7, 2, 3]), "game": torch.tensor([4])}


def without(graph, excluded):
    for etype, ids in excluded.items():
        graph = dgl.remove_edges(graph, ids.to(graph.idtype), etype=etype)
    return graph


def test_the_arguments_are_dgls():
    ours, theirs = (
        [(each.name, each.default) for each in inspect.signature(kind).parameters.values()]
        for kind in (NeighborSampler, dgl.dataloading.NeighborSampler)
    )
    assert ours == [*theirs, ("edge_weight", None)]


@pytest.mark.parametrize("norm", ["both", "left", "right", "none"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
def test_heterogeneous_blocks_give_the_whole_graphs_rows(backend, norm, weighted, idtype):
    graph = shop(idtype)
    sampler = NeighborSampler([-1, -1], edge_weight="w" if weighted else None)
    batch = sampler.sample(graph, SEEDS)
    Network(graph, norm).check(graph, node_features(graph), *batch, weighted)


def test_blocks_hold_what_dgls_hold():
    graph, options = shop(), {"prefetch_node_feats": {"user": ["x"]}, "output_device": "cpu"}
    options |= {"prefetch_labels": {"user": ["x"]}, "prefetch_edge_feats": {PLAYS: ["w"]}}
    graph.nodes["user"].data["x"] = torch.rand(12)
    ours, theirs = (
        next(
            iter(dgl.dataloading.DataLoader(graph, SEEDS, kind([-1] * 2, **options), batch_size=4))
        )
        for kind in (NeighborSampler, dgl.dataloading.NeighborSampler)
    )
    assert_close(ours[1], theirs[1])
    assert_close(*({t: ids.sort().values for t, ids in each[0].items()} for each in (ours, theirs)))
    for block, other in zip(ours[2], theirs[2], strict=True):
        assert (block.ntypes, block.canonical_etypes) == (other.ntypes, other.canonical_etypes)
        for name in graph.canonical_etypes:
            ids, (src, dst) = block.edges[name].data[dgl.EID], block.edges(etype=name)
            assert sorted(ids.tolist()) == sorted(other.edges[name].data[dgl.EID].tolist())
            ends = block.srcdata[dgl.NID][name[0]][src], block.dstdata[dgl.NID][name[2]][dst]
            assert_close(ends, graph.find_edges(ids, etype=name))
            assert_close(block.edges[name].data["w"], graph.edges[name].data["w"][ids])
    x = graph.nodes["user"].data["x"]
    assert_close(ours[2][0].srcnodes["user"].data["x"], x[ours[0]["user"]])
    assert_close(ours[2][1].dstnodes["user"].data["x"], x[SEEDS["user"]])


@pytest.mark.parametrize("replace", [False, True])
def test_each_relation_has_its_own_fanout(replace):
    graph = shop()
    fanout = dict.fromkeys(graph.etypes, 0) | {"follows": 3, "plays": -1, "sells": 1}
    seeds = {ntype: graph.nodes(ntype) for ntype in graph.ntypes}
    _, _, (block,) = NeighborSampler([fanout], replace=replace).sample(graph, seeds)
    for etype, count in fanout.items():
        degrees = graph.in_degrees(etype=etype)
        drawn = (degrees > 0) * count if replace else degrees.clamp(max=count)
        assert_close(block.in_degrees(etype=etype), degrees if count < 0 else drawn)


@pytest.mark.parametrize("weighted", [False, True])
def test_edge_dir_out_samples_the_reversed_graph(weighted):
    graph = shop()
    sampler = NeighborSampler(
        [-1, -1], "out", prefetch_edge_feats={PLAYS: ["w"]}, edge_weight="w" if weighted else None
    )
    (batch,) = dgl.dataloading.DataLoader(graph, SEEDS, sampler, batch_size=4)
    reverse = dgl.reverse(graph, copy_edata=True)
    Network(reverse).check(reverse, node_features(graph), *batch, weighted)
    data = batch[2][0].edges["plays"].data
    assert_close(data["w"], graph.edges["plays"].data["w"][data[dgl.EID]])


@pytest.mark.parametrize("how", ["excluded", "mask", "prob", "both"])
def test_excluded_and_masked_edges_are_as_if_removed(awkward, how):
    (graph, weight), model = awkward, GCNII(3, 4, 2, 2).double().eval()
    x, seeds = torch.randn(graph.num_nodes(), 3).double(), graph.nodes()[::2]
    keep, odd = torch.rand(graph.num_edges()) < 0.5, torch.arange(graph.num_edges()) % 2 == 1
    excluded = (~keep).nonzero().flatten()
    graph.edata.update(keep=keep, p=keep * (torch.rand(len(keep)) + 0.1), some=keep | odd)
    options, ids = {
        "excluded": ({}, excluded.repeat(2)),
        "mask": ({"mask": "keep"}, None),
        "prob": ({"prob": "p"}, None),
        "both": ({"mask": "some"}, excluded),
    }[how]
    sampler = NeighborSampler([-1, -1], **options, edge_weight=weight)
    inputs, _, blocks = sampler.sample(graph, seeds, ids)
    smaller = without(graph, {"_E": excluded}) if len(excluded) else graph
    kept = None if weight is None else weight[keep]
    assert_close(model(blocks, x[inputs]), model(smaller, x, kept)[seeds])
    assert all(keep[block.edata[dgl.EID]].all() for block in blocks)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("weighted", [False, True])
def test_edge_prediction_sees_neither_a_target_nor_its_reverse(workers, weighted):
    graph, targets = shop(), {FOLLOWS: torch.arange(50), PLAYS: torch.arange(30)}
    sampler = dgl.dataloading.as_edge_prediction_sampler(
        NeighborSampler([-1, -1], edge_weight="w" if weighted else None),
        exclude="reverse_types",
        reverse_etypes={"plays": "played-by"},
        negative_sampler=dgl.dataloading.negative_sampler.Uniform(1),
    )
    network, x = Network(graph), node_features(graph)
    for inputs, pairs, _, blocks in dgl.dataloading.DataLoader(
        graph, targets, sampler, batch_size=30, num_workers=workers
    ):
        ids = {name: pairs.edges[name].data[dgl.EID] for name in (FOLLOWS, PLAYS)}
        smaller = without(graph, {**ids, "played-by": ids[PLAYS]})
        network.check(smaller, x, inputs, pairs.ndata[dgl.NID], blocks, weighted)


@pytest.mark.parametrize("prob", [None, "p"])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("excluded", [None, torch.arange(0, 60, 4)])
def test_every_draw_is_unbiased(prob, replace, excluded):
    graph, eye = random_graph(6, 60), torch.eye(6, dtype=torch.float64)
    graph.edata.update(w=weights(graph), p=4 * torch.rand(60) + 1)
    sampler = NeighborSampler([3], prob=prob, replace=replace, edge_weight="w")
    smaller = graph if excluded is None else dgl.remove_edges(graph, excluded)

    def draw():
        inputs, _, (block,) = sampler.sample(graph, graph.nodes(), excluded)
        return plain_conv()(block, eye[inputs], edge_weight=block.edata[EDGE_WEIGHT])

    assert_unbiased(draw, plain_conv(dgl.nn)(smaller, eye, edge_weight=smaller.edata["w"]))


@pytest.mark.parametrize("prob", [None, "p"])
@pytest.mark.parametrize("shape", [(), (6,)])
def test_weights_that_the_sampler_does_not_know_are_unbiased_too(prob, shape):
    graph, eye = random_graph(6, 60), torch.eye(6)
    graph.edata.update(w=torch.rand(60, *shape) - 0.2, p=4 * torch.rand(60) + 1)
    sampler = NeighborSampler([3], prob=prob)

    def draw():
        inputs, _, (block,) = sampler.sample(graph, graph.nodes())
        return plain_conv()(block, eye[inputs], edge_weight=block.edata["w"])

    assert_unbiased(draw, plain_conv(dgl.nn)(graph, eye, edge_weight=graph.edata["w"]))


def test_a_self_loop_has_no_more_share_in_a_sampled_mean_than_in_the_whole():
    """Layers that read a block as it is would otherwise train on another mean than they infer."""
    graph, eye = random_graph(6, 60).add_self_loop(), torch.eye(6)
    mean, sampler = dgl.nn.GINConv(None, "mean"), NeighborSampler([2])

    def draw():
        inputs, _, (block,) = sampler.sample(graph, graph.nodes())
        return mean(block, eye[inputs])

    assert_unbiased(draw, mean(graph, eye))


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("chances", [[1, 1, 1, 1, 0], [1, 2, 4, 8, 0]])
def test_edges_are_drawn_with_dgls_probabilities(replace, chances):
    """Many stars, of six edges each. The third edge is excluded, and the last is masked."""
    stars, shares = 20_000, torch.tensor(chances) / sum(chances)
    graph = dgl.graph((torch.full((6 * stars,), stars), torch.arange(stars).repeat_interleave(6)))
    graph.edata["p"] = torch.tensor([*chances[:2], chances[0], *chances[2:]]).repeat(stars)
    sampler = NeighborSampler([2], prob="p", replace=replace)
    _, _, (block,) = sampler.sample(graph, torch.arange(stars), torch.arange(2, 6 * stars, 6))
    expected = torch.zeros(5)
    for first, second in itertools.product(range(5), repeat=2):
        left = 1 if replace else 1 - shares[first]
        if replace or first != second:
            expected[first] += shares[first] * shares[second] / left
            expected[second] += shares[first] * shares[second] / left
    found = torch.bincount(block.edata[dgl.EID] % 6, minlength=6) / stars
    assert found[2] == found[5] == 0 and (block.in_degrees() == 2).all()
    assert_close(found[[0, 1, 3, 4, 5]], expected, atol=0.02, rtol=0)


def test_changes_to_the_graph_the_mask_and_the_weights_are_followed():
    graph, eye = random_graph(), torch.eye(12, dtype=torch.float64)
    graph.edata.update(w=weights(graph), keep=torch.ones(40, dtype=torch.bool))
    sampler = NeighborSampler([-1], mask="keep", edge_weight="w")
    model = GCNII(12, 4, 2, 1).double().eval()
    for change in (
        lambda: None,
        lambda: graph.edata["keep"][:10].zero_(),
        lambda: graph.edata.update(keep=torch.rand(40) < 0.7),
        lambda: graph.edata["w"].square_(),
        lambda: graph.remove_edges(torch.arange(5)),
    ):
        change()
        inputs, _, blocks = sampler.sample(graph, graph.nodes())
        smaller = dgl.edge_subgraph(graph, graph.edata["keep"], relabel_nodes=False)
        assert_close(model(blocks, eye[inputs]), model(smaller, eye, smaller.edata["w"]))
    assert pickle.loads(pickle.dumps(sampler)).prob == "keep"


def test_learned_weights_get_their_gradients_in_every_batch():
    graph, model = random_graph(), GCNII(3, 4, 2, 2).double().eval()
    weight, x = weights(graph).requires_grad_(), torch.randn(12, 3).double()
    sampler, excluded = NeighborSampler([-1, -1], edge_weight=weight), torch.arange(10)
    for seeds in torch.arange(12).split(6):
        inputs, _, blocks = sampler.sample(graph, seeds, excluded)
        whole = model(dgl.remove_edges(graph, excluded), x, weight[10:])[seeds]
        found, expected = (
            torch.autograd.grad(out.square().sum(), weight)
            for out in (model(blocks, x[inputs]), whole)
        )
        assert_close(found, expected)


@pytest.mark.parametrize("excluded", [None, torch.arange(20)])
@pytest.mark.parametrize("kernels", ["fused", "triton"])
def test_repeated_seeds_and_none(kernels, excluded):
    if kernels == "triton":
        pytest.importorskip("triton")
    graph, eye = random_graph().add_self_loop(), torch.eye(12)
    whole = plain_conv(dgl.nn)(without(graph, {} if excluded is None else {"_E": excluded}), eye)
    for seeds in ([3, 5, 3], []):
        with dg.use_backend(kernels):
            inputs, outputs, (block,) = NeighborSampler([-1]).sample(graph, seeds, excluded)
        assert_close(plain_conv()(block, eye[inputs]), whole[outputs])


def test_a_sample_of_most_of_the_graph_says_so_once():
    graph, seeds = random_graph(3000, 30_000), torch.arange(64)
    sampler = NeighborSampler([10] * 3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(3):
            sampler.sample(graph, seeds)
    assert [each.category for each in caught] == [WideSampleWarning]
    assert "3,000 nodes" in str(caught[0].message)
    NeighborSampler([10]).sample(graph, seeds)  # a warning would be an error here
    NeighborSampler([2] * 3).sample(graph, seeds)
    NeighborSampler([10] * 3).sample(graph, seeds[:1])
    assert not warn_if_wide(3000, 3000, 3000) and not warn_if_wide(1, 100, 100)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NeighborSampler([-2]), "fan-out must be a whole number"),
        (lambda: NeighborSampler([{"plays": 1.5}]), "fan-out must be a whole number"),
        (lambda: NeighborSampler([2], prob="p").sample(shop(), SEEDS), "no field 'p'. It has: w"),
        (lambda: NeighborSampler([2]).sample(shop(), {"users": [0]}), "Did you mean 'user'"),
        (lambda: NeighborSampler([2]).sample(shop(), {"game": [7]}), "Node 7 is out of range"),
        (lambda: NeighborSampler([2]).sample(shop(), SEEDS, {"eats": [0]}), "'eats' does not"),
        (lambda: NeighborSampler([2]).sample(ring(3), [0], [6]), "edge 6 is out of range"),
        (lambda: NeighborSampler([2]).sample(ring(3), [0], [-1]), "edge -1 is out of range"),
        (lambda: NeighborSampler([2]).sample("graph", [0]), "Expected a DGL graph"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("chance", "message"),
    [([1, -1], "edge 1 has -1"), ([torch.nan, 1], "edge 0 has nan"), ([[1, 1]] * 2, "one number")],
)
def test_a_bad_prob_is_named(chance, message):
    graph = make([0, 1], [1, 0], 2)
    graph.edata["p"] = torch.tensor(chance)
    with pytest.raises(InputError, match=message):
        NeighborSampler([1], prob="p").sample(graph, [0])


@pytest.mark.parametrize("excluded", [None, {PLAYS: torch.arange(9)}])
def test_the_gpus_kernels_sample_each_relation(excluded):
    """In the interpreter. Beside a real GPU, this graph stays on the host."""
    pytest.importorskip("triton")
    graph = shop()
    with dg.use_backend("triton"):
        batch = NeighborSampler([-1, -1], edge_weight="w").sample(graph, SEEDS, excluded)
        _, _, (block,) = NeighborSampler([2]).sample(graph, SEEDS)
    smaller = without(graph, excluded or {})
    Network(graph).check(smaller, node_features(graph), *batch, weighted=True)
    assert_close(block.in_degrees(etype="plays"), graph.in_degrees([4], "plays").clamp(max=2))
