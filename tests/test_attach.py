"""`attach_degrees` on the blocks of DGL's samplers and of GraphBolt."""

import warnings

import pytest
import torch
from torch.testing import assert_close

from dgl_deepgcn import InputError
from dgl_deepgcn.models import GCNII
from dgl_deepgcn.sampling import EDGE_WEIGHT, NeighborSampler, attach_degrees
from dgl_deepgcn.third_party import dgl
from tests.graphs import random_graph, ring, weights
from tests.relations import Network, assert_unbiased, node_features, plain_conv, shop

Uniform, Labor = dgl.dataloading.NeighborSampler, dgl.dataloading.LaborSampler
pytestmark = pytest.mark.filterwarnings("ignore:ItemSetDict is deprecated")
SEEDS = {"user": torch.tensor([7, 2, 3]), "game": torch.tensor([4])}


@pytest.mark.parametrize("norm", ["both", "left", "right", "none"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fused", [False, True])
def test_heterogeneous_blocks_give_the_whole_graphs_rows(backend, norm, weighted, fused):
    graph = shop()
    inputs, outputs, blocks = Uniform([-1, -1], fused=fused).sample(graph, SEEDS)
    attached = attach_degrees(graph, blocks, "w" if weighted else None)
    Network(graph, norm).check(graph, node_features(graph), inputs, outputs, attached, weighted)
    assert list(blocks[0].srcnodes["user"].data) == [dgl.NID]


@pytest.mark.parametrize(
    "make",
    [lambda: Uniform([1]), lambda: Uniform([2], replace=True), lambda: Labor([1])],
    ids=["one", "replace", "labor"],
)
@pytest.mark.parametrize("weights_are", ["none", "attached", "passed"])
def test_small_fanouts_are_unbiased_beside_self_loops(make, weights_are):
    graph, eye = ring(4).add_self_loop(), torch.eye(4, dtype=torch.float64)
    weight, sampler = None if weights_are == "none" else weights(graph), make()

    def draw():
        inputs, _, blocks = sampler.sample(graph, graph.nodes())
        known = weight if weights_are == "attached" else None
        (block,) = attach_degrees(graph, blocks, known, sampler=sampler)
        own = None if weight is None else weight[block.edata[dgl.EID]]
        return plain_conv()(block, eye[inputs], edge_weight=own)

    assert_unbiased(draw, plain_conv(dgl.nn)(graph, eye, edge_weight=weight), 300)


@pytest.mark.parametrize("make", [Uniform, Labor])
def test_a_fanout_between_two_node_types_is_unbiased(make):
    graph, eye = shop(), torch.eye(12, dtype=torch.float64)
    sampler = make([dict.fromkeys(graph.etypes, 1) | {"plays": 2}])

    def draw():
        inputs, _, blocks = sampler.sample(graph, {t: graph.nodes(t) for t in graph.ntypes})
        (block,) = attach_degrees(graph, blocks, sampler=sampler)
        return plain_conv()(block["plays"], eye[inputs["user"]])

    assert_unbiased(draw, plain_conv(dgl.nn)(graph["plays"], eye), 150)


@pytest.fixture(scope="module")
def dense():
    graph, random = random_graph(2000, 60_000), torch.Generator().manual_seed(0)
    draws = torch.rand(2, 60_000, generator=random)
    graph.edata.update(p=draws[0], keep=draws[1] < 0.8, order=torch.arange(60_000))
    return graph


@pytest.mark.parametrize(
    ("options", "excluded", "message"),
    [
        ({"prob": "p"}, None, r"drawn by edata\['p'\]"),
        ({"prob": "p", "replace": True}, None, r"drawn by edata\['p'\]"),
        ({"mask": "keep"}, None, r"drawn by edata\['keep'\]"),
        ({}, torch.arange(100), "excluded or masked"),
        ({"edge_dir": "out"}, None, 'edge_dir="out"'),
    ],
)
def test_blocks_that_show_another_draw_are_refused(dense, options, excluded, message):
    _, _, blocks = Uniform([5], **options).sample(dense, torch.arange(1500), excluded)
    with pytest.raises(InputError, match=message):
        attach_degrees(dense, blocks)


@pytest.mark.parametrize("replace", [False, True])
def test_uniform_blocks_pass_whatever_the_edges_hold(dense, replace):
    state = torch.get_rng_state()
    for fanout in range(1, 25):
        _, _, blocks = Uniform([fanout], replace=replace).sample(dense, dense.nodes())
        assert len(attach_degrees(dense, blocks)) == 1
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (Uniform([2], prob="p"), "prob or mask"),
        (Labor([2], importance_sampling=1), "importance_sampling"),
        (Uniform([2], edge_dir="out"), "edge_dir"),
        (dgl.dataloading.as_edge_prediction_sampler(Uniform([2]), exclude="self"), "exclude"),
    ],
)
def test_a_samplers_options_are_refused_by_name(sampler, message):
    _, _, blocks = Uniform([2]).sample(ring(5), torch.tensor([0]))
    with pytest.raises(InputError, match=f"cannot correct for a sampler's {message}"):
        attach_degrees(ring(5), blocks, sampler=sampler)


def test_labor_with_excluded_edges_is_refused():
    sampler = Labor([5])
    _, _, blocks = sampler.sample(ring(5), torch.arange(5), torch.tensor([0]))
    with pytest.raises(InputError, match="lack edges"):
        attach_degrees(ring(5), blocks, sampler=sampler)


def test_our_own_blocks_pass_unchanged():
    graph, eye = random_graph().add_self_loop(), torch.eye(12)
    inputs, _, blocks = NeighborSampler([2]).sample(graph, graph.nodes(), torch.arange(9))
    (block,) = attach_degrees(graph, blocks)
    assert_close(plain_conv()(block, eye[inputs]), plain_conv()(blocks[0], eye[inputs]))


def as_graphbolt_makes_them(blocks):
    """In CSC and int32, with edge ids, and with node ids only for the first block's sources."""
    made = []
    for block in blocks:
        arrays, edge_ids = {}, {}
        for name in block.canonical_etypes:
            src, dst = block.edges(etype=name)
            order = dst.argsort()
            indptr = torch.searchsorted(dst[order], torch.arange(block.num_dst_nodes(name[2]) + 1))
            arrays[name] = "csc", (indptr.int(), src[order].int(), torch.arange(len(src)).int())
            edge_ids[name] = block.edges[name].data[dgl.EID][order]
        sources = {ntype: block.num_src_nodes(ntype) for ntype in block.srctypes}
        destinations = {ntype: block.num_dst_nodes(ntype) for ntype in block.dsttypes}
        made.append(dgl.create_block(arrays, sources, destinations))
        for name, ids in edge_ids.items():
            made[-1].edges[name].data[dgl.EID] = ids
    for ntype in blocks[0].srctypes:
        made[0].srcnodes[ntype].data[dgl.NID] = blocks[0].srcnodes[ntype].data[dgl.NID]
    return made


@pytest.mark.parametrize("weighted", [False, True])
def test_blocks_of_graphbolts_form_give_the_whole_graphs_logits(weighted):
    graph, model = random_graph(60, 110), GCNII(3, 4, 2, 3).double().eval()
    x, weight = torch.randn(60, 3).double(), weights(graph) if weighted else None
    inputs, outputs, blocks = Uniform([-1] * 3).sample(graph, torch.tensor([9, 4, 30]))
    blocks = attach_degrees(graph, as_graphbolt_makes_them(blocks), weight)
    assert_close(model(blocks, x[inputs]), model(graph, x, weight)[outputs])

    graph = shop()
    inputs, outputs, blocks = Uniform([-1] * 2).sample(graph, SEEDS)
    blocks = attach_degrees(graph, as_graphbolt_makes_them(blocks), "w" if weighted else None)
    Network(graph).check(graph, node_features(graph), inputs, outputs, blocks, weighted)


@pytest.fixture
def gb():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            import dgl.graphbolt as graphbolt
        except (ImportError, OSError) as error:
            pytest.skip(f"GraphBolt does not import: {error}")
    if not hasattr(graphbolt, "FusedCSCSamplingGraph"):
        pytest.skip("GraphBolt needs DGL 2")
    return graphbolt


def batches(gb, graph, seeds, fanouts, method="sample_neighbor", **options):
    if isinstance(seeds, dict):
        items = gb.ItemSetDict({t: gb.ItemSet(ids, names="seeds") for t, ids in seeds.items()})
    else:
        items = gb.ItemSet(seeds, names="seeds")
    return getattr(gb.ItemSampler(items, batch_size=25), method)(graph, fanouts, **options)


@pytest.mark.parametrize("parent", ["dgl", "graphbolt"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("method", ["sample_neighbor", "sample_layer_neighbor"])
def test_graphbolts_blocks_give_the_whole_graphs_logits(gb, parent, weighted, method):
    graph, model = random_graph(60, 110), GCNII(3, 4, 2, 3).double().eval()
    x, weight = torch.randn(60, 3).double(), weights(graph) if weighted else None
    csc = gb.from_dglgraph(graph, is_homogeneous=True, include_original_edge_id=weighted)
    logits = []
    for batch in gb.DataLoader(batches(gb, csc, graph.nodes(), [-1] * 3, method)):
        blocks = attach_degrees(graph if parent == "dgl" else csc, batch.blocks, weight)
        logits.append(model(blocks, x[batch.input_nodes]))
    assert_close(torch.cat(logits), model(graph, x, weight))


@pytest.mark.parametrize("parent", ["dgl", "graphbolt"])
@pytest.mark.parametrize("weighted", [False, True])
def test_graphbolts_heterogeneous_blocks_give_the_whole_graphs_rows(gb, parent, weighted):
    graph = shop()
    csc = gb.from_dglgraph(graph, include_original_edge_id=weighted)
    (batch,) = batches(gb, csc, SEEDS, [torch.tensor([-1] * len(graph.etypes))] * 2)
    weight = graph.edata["w"] if weighted else None
    blocks = attach_degrees(graph if parent == "dgl" else csc, batch.blocks, weight)
    Network(graph).check(graph, node_features(graph), batch.input_nodes, SEEDS, blocks, weighted)


@pytest.mark.parametrize("method", ["sample_neighbor", "sample_layer_neighbor"])
@pytest.mark.parametrize("shared", [False, True])
def test_graphbolts_fanouts_are_unbiased(gb, method, shared):
    """On a graph without duplicates, which LABOR would draw together."""
    graph, eye = dgl.to_simple(shop(), None, copy_edata=False), torch.eye(12, dtype=torch.float64)
    csc, fanouts = gb.from_dglgraph(graph), [torch.tensor([3] * (1 if shared else 6))]
    pipe = batches(gb, csc, {"user": graph.nodes("user")}, fanouts, method)

    def draw():
        (batch,) = pipe
        (block,) = attach_degrees(csc, batch.blocks)
        return plain_conv()(block["follows"], eye[batch.input_nodes["user"]])

    assert_unbiased(draw, plain_conv(dgl.nn)(graph["follows"], eye), 200)


def test_what_graphbolt_must_be_told(gb):
    graph = random_graph().add_self_loop()
    weight, eye = weights(graph), torch.eye(12, dtype=torch.float64)
    csc = gb.from_dglgraph(graph, is_homogeneous=True)
    (batch,) = batches(gb, csc, graph.nodes(), [-1], deduplicate=False)
    with pytest.raises(InputError, match="deduplicate=False"):
        attach_degrees(csc, batch.blocks)
    (batch,) = batches(gb, csc, graph.nodes(), [-1])
    with pytest.raises(InputError, match="include_original_edge_id=True"):
        attach_degrees(graph, batch.blocks, weight)
    with pytest.raises(InputError, match="as a tensor"):
        attach_degrees(csc, batch.blocks, "w")
    csc = gb.from_dglgraph(graph, is_homogeneous=True, include_original_edge_id=True)
    (batch,) = batches(gb, csc, graph.nodes(), [-1])
    (block,) = attach_degrees(csc, batch.blocks, weight)
    found = plain_conv()(block, eye[batch.input_nodes], edge_weight=block.edata[EDGE_WEIGHT])
    assert_close(found, plain_conv(dgl.nn)(graph, eye, edge_weight=weight))

    pairs = torch.stack(graph.edges(), dim=1)[:5]
    (batch,) = batches(gb, csc, pairs, [-1]).transform(gb.exclude_seed_edges)
    with pytest.raises(InputError, match="excluded or masked"):
        attach_degrees(csc, batch.blocks)
