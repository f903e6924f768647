"""Each error that advises something: provoke it, follow the advice, and check the result."""

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, models, nn
from dgl_deepgcn.graph import adjacency_of, diffuse, normalize
from dgl_deepgcn.sampling import (
    EDGE_WEIGHT,
    DropEdge,
    NeighborSampler,
    PartitionSampler,
    attach_degrees,
)
from dgl_deepgcn.third_party import dgl
from tests.graphs import communities, make, random_graph, ring, weights
from tests.relations import Network, node_features, plain_conv, shop

Uniform = dgl.dataloading.NeighborSampler
KINDS = {
    "homogeneous": lambda: dgl.to_homogeneous(shop(), edata=["w"]),
    "heterogeneous": shop,
    "bipartite": lambda: dgl.edge_type_subgraph(shop(), ["plays"]),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
typed_kinds = pytest.mark.parametrize("kind", ["heterogeneous", "bipartite"])


def advises(text, error=InputError):
    return pytest.raises(error, match=text)


def by_type(graph, ids):
    return ids if isinstance(ids, dict) else {graph.ntypes[0]: ids}


def some_nodes(graph):
    return {ntype: torch.tensor([1, 4]) for ntype in graph.ntypes}


def check_rows(graph, inputs, blocks, weighted=False):
    outputs = {ntype: some_nodes(graph)[ntype] for _, _, ntype in graph.canonical_etypes}
    inputs = by_type(graph, inputs)
    Network(graph).check(graph, node_features(graph), inputs, outputs, blocks, weighted)


@each_kind
def test_a_bare_block(kind):
    graph = KINDS[kind]()
    inputs, _, blocks = Uniform([-1]).sample(graph, some_nodes(graph))
    with advises(r"NeighborSampler.*attach_degrees\(graph, blocks\).*block_degrees=True"):
        check_rows(graph, inputs, blocks)
    for weight in (None, "w"):
        check_rows(graph, inputs, attach_degrees(graph, blocks, weight), bool(weight))
        own, _, sampled = NeighborSampler([-1], edge_weight=weight).sample(graph, some_nodes(graph))
        check_rows(graph, own, sampled, bool(weight))
    network = Network(graph)
    for conv in network.ours.mods.values():
        conv.block_degrees = True
    x = {ntype: torch.randn(len(ids), 4).double() for ntype, ids in by_type(graph, inputs).items()}
    assert_close(network.ours(blocks[0], x), network.theirs(blocks[0], x))


def test_a_block_without_its_graphs_weights():
    graph, x = ring(9), torch.randn(9, 4)
    conv, weight = nn.GCN2Conv(4, 1), weights(graph)
    inputs, _, blocks = Uniform([-1]).sample(graph, torch.tensor([3]))

    def rows(block):
        return conv(block, x[inputs], x[inputs], weight[block.edata[dgl.EID]])

    with advises("Give either one the graph's edge weights"):
        rows(attach_degrees(graph, blocks)[0])
    assert_close(rows(attach_degrees(graph, blocks, weight)[0]), conv(graph, x, x, weight)[[3]])

    with advises("Give edge_weight to the sampler"):
        attach_degrees(graph, NeighborSampler([-1]).sample(graph, [3])[2], weight)
    inputs, _, (block,) = NeighborSampler([-1], edge_weight=weight).sample(graph, [3])
    assert_close(rows(block), conv(graph, x, x, weight)[[3]])


@each_kind
def test_blocks_that_lack_excluded_edges(kind):
    graph = KINDS[kind]()
    etype = graph.etypes[-1]
    seeds = {ntype: graph.nodes(ntype) for ntype in graph.ntypes}
    excluded = {graph.canonical_etypes[-1]: torch.arange(10)}
    with advises("Sample with dgl_deepgcn.sampling.NeighborSampler"):
        attach_degrees(graph, Uniform([-1]).sample(graph, seeds, excluded)[2])
    inputs, _, blocks = NeighborSampler([-1]).sample(graph, some_nodes(graph), excluded)
    check_rows(dgl.remove_edges(graph, torch.arange(10), etype), inputs, blocks)


@each_kind
def test_blocks_of_labor(kind):
    graph, sampler = KINDS[kind](), dgl.dataloading.LaborSampler([2, 2])
    sampler.set_seed(0)
    _, _, blocks = sampler.sample(graph, {ntype: graph.nodes(ntype) for ntype in graph.ntypes})
    with advises("pass it as sampler="):
        attach_degrees(graph, blocks)
    with advises("Pass them all"):
        attach_degrees(graph, blocks[:1], sampler=sampler)
    assert len(attach_degrees(graph, blocks, sampler=sampler)) == 2


@each_kind
def test_blocks_of_outgoing_edges(kind):
    """`test_attach` provokes this error."""
    graph = KINDS[kind]()
    reverse = dgl.reverse(graph)
    inputs, _, blocks = NeighborSampler([-1], "out").sample(graph, some_nodes(graph))
    check_rows(reverse, inputs, blocks)
    inputs, _, blocks = Uniform([-1]).sample(reverse, some_nodes(graph))
    check_rows(reverse, inputs, attach_degrees(reverse, blocks))


@each_kind
def test_a_block_made_by_hand(kind):
    graph = KINDS[kind]()
    frontier = dgl.in_subgraph(graph, some_nodes(graph))
    block = dgl.to_block(frontier, some_nodes(graph))
    with advises("a list of blocks"):
        attach_degrees(graph, block)
    with advises(r"block.edata\[dgl.EID\] = frontier.edata\[dgl.EID\]"):
        attach_degrees(graph, [block], "w")
    if kind != "bipartite":
        with advises("Leave include_dst_in_src=False out"):
            attach_degrees(graph, [dgl.to_block(frontier, some_nodes(graph), False)])
    block.edata[dgl.EID] = frontier.edata[dgl.EID]
    check_rows(graph, block.srcdata[dgl.NID], attach_degrees(graph, [block], "w"), weighted=True)


def test_blocks_of_another_graph_or_without_ids():
    graph = ring(9).add_self_loop()
    _, _, blocks = Uniform([-1, -1]).sample(graph, torch.tensor([8]))
    for other in (ring(3), shop()):
        with advises("Pass the graph that was sampled"):
            attach_degrees(other, blocks)
    blocks[1].srcdata.clear()
    with advises("Pass all of a batch's blocks"):
        attach_degrees(graph, blocks[1:])
    assert len(attach_degrees(graph, blocks)) == 2

    twice = dgl.create_block(([1], [0]), 2, 1)
    twice.srcdata[dgl.NID] = torch.tensor([8, 8])
    with advises("Give each seed once"):
        attach_degrees(graph, [twice])


@typed_kinds
def test_a_heterogeneous_graph(kind):
    graph = KINDS[kind]()
    merged = dgl.to_homogeneous(graph)
    x, free = torch.randn(merged.num_nodes(), 4), {"allow_zero_in_degree": True}
    for call in (
        lambda g: nn.GCN2Conv(4, 1, **free)(g, x, x),
        lambda g: nn.APPNPConv(2, 0.1)(g, x),
        lambda g: nn.SGConv(4, 2, **free)(g, x),
        lambda g: nn.ChebConv(4, 2, 2)(g, x),
        lambda g: models.GCN(4, 4, 2)(g, x),
        lambda g: DropEdge()(g).nodes(),
        lambda g: diffuse(g)[0].nodes(),
        lambda g: PartitionSampler(g, 2).parts,
    ):
        with advises(r"Convert it with dgl.to_homogeneous\(graph\)"):
            call(graph)
        assert len(call(merged)) == len(x)


@typed_kinds
def test_a_heterogeneous_block(kind):
    graph, model = KINDS[kind](), models.GCN(4, 4, 2, 1).eval()
    inputs, _, blocks = NeighborSampler([-1]).sample(graph, some_nodes(graph))
    users = torch.ones(len(inputs["user"]), 4)
    with advises(r"HeteroGraphConv, or pass it one relation, graph\[etype\]"):
        plain_conv()(blocks[0], users)
    check_rows(graph, inputs, blocks)
    whole = plain_conv(dgl.nn)(graph["plays"], torch.ones(12, 4))
    assert_close(plain_conv()(blocks[0]["plays"], users), whole[[1, 4]])

    with advises(r"Sample from dgl.to_homogeneous\(graph\)"):
        model(blocks, users)
    merged = dgl.to_homogeneous(graph)
    inputs, _, blocks = NeighborSampler([-1]).sample(merged, [1, 4])
    x = torch.randn(merged.num_nodes(), 4)
    assert_close(model(blocks, x[inputs]), model(merged, x)[[1, 4]])


def test_the_samplers_arguments():
    graph, seeds = shop(), some_nodes(shop())
    for name in graph.canonical_etypes:
        data = graph.edges[name].data
        data["keep"] = data["w"] > 0.5
        data["product"] = data["w"] * data["keep"]
    mask, weight = graph.edges["plays"].data["keep"], graph.edges["plays"].data["w"]

    def sampled(fanout=-1, seeds=seeds, excluded=None, **options):
        block = NeighborSampler([fanout], **options).sample(graph, seeds, excluded)[2][0]
        return block.edges["plays"].data

    with advises("Pass weights as edge_weight="):
        NeighborSampler([2], weight)
    with advises("edge_weight must be a dict by type"):
        sampled(edge_weight=weight)
    data = sampled(edge_weight={"plays": weight})
    assert len(data["w"]) and torch.equal(data[EDGE_WEIGHT], data["w"])

    with advises("give their product as prob"):
        sampled(prob="w", mask="keep")
    with advises("take the name of a field"):
        sampled(mask=mask)
    assert sampled(prob="product")["keep"].all() and not data["keep"].all()

    with advises("Give it 0"):
        sampled({"plays": -1})
    assert_close(sampled(dict.fromkeys(graph.etypes, 0) | {"plays": -1})["w"], data["w"])

    with advises("the seeds must be a dict by type"):
        sampled(seeds=seeds["game"])
    is_seed = torch.isin(graph.nodes("game"), seeds["game"])
    with advises(r"mask.nonzero\(\).flatten\(\)"):
        sampled(seeds={"game": is_seed})
    assert_close(sampled(seeds={"game": is_seed.nonzero().flatten()})["w"], data["w"])

    with advises("the excluded edges must be a dict by type"):
        sampled(excluded=torch.tensor([0]))
    with advises(r"mask.nonzero\(\).flatten\(\)"):
        sampled(excluded={"plays": mask})
    assert not sampled(excluded={"plays": mask.nonzero().flatten()})["keep"].any()


def test_nodes_that_receive_nothing():
    graph = make([0], [1], 2)
    bipartite = dgl.heterograph({("a", "to", "b"): ([0, 1], [1, 1])})
    block = NeighborSampler([-1]).sample(graph, [0, 1])[2][0]
    for each in (graph, bipartite, block):
        with advises("allow_zero_in_degree=True", dgl.DGLError):
            nn.GraphConv(2, 2)(each, torch.ones(2, 2))
        out = nn.GraphConv(2, 2, allow_zero_in_degree=True)(each, torch.ones(2, 2))
        assert out[1].all() and not out[0].any()
    looped = dgl.add_self_loop(graph)
    for each in (looped, NeighborSampler([-1]).sample(looped, [0, 1])[2][0]):
        assert nn.GraphConv(2, 2)(each, torch.ones(2, 2)).all()


def test_a_layers_inputs():
    graph, x, weight = ring(5), torch.ones(5, 2), torch.eye(2)
    with advises("weight=False", dgl.DGLError):
        nn.GraphConv(2, 2)(graph, x, weight)
    with advises(r"feat.float\(\)"):
        plain_conv()(graph, x.long())
    assert_close(nn.GraphConv(2, 2, weight=False)(graph, x.long().float(), weight), x)


@pytest.mark.parametrize(
    ("layer", "model"),
    [
        (nn.APPNPConv(2, 0.1), lambda: models.APPNP(4, 4, 2)),
        (nn.SGConv(4, 2), lambda: models.SGC(4, 2)),
        (nn.ChebConv(4, 2, 3), lambda: models.ChebNet(4, 4, 2)),
    ],
)
def test_a_block_for_a_layer_of_several_hops(layer, model):
    graph, x, model = random_graph(), torch.randn(12, 4), model().eval()
    inputs, _, blocks = NeighborSampler([-1] * model.num_hops).sample(graph, [3])
    with advises("Use its model in dgl_deepgcn.models"):
        layer(blocks[0], x[inputs])
    assert_close(model(blocks, x[inputs]), model(graph, x)[[3]])


def test_the_blocks_of_a_model():
    graph, x, model = random_graph(), torch.randn(12, 4), models.GCN(4, 4, 2).eval()
    weight = weights(graph)
    sampler = NeighborSampler([-1] * model.num_hops, edge_weight=weight)
    inputs, _, blocks = sampler.sample(graph, [3])
    with advises("Pass the whole graph or.*a list of 2 blocks"):
        model(blocks[0], x[inputs])
    with advises("Sample model.num_hops blocks.*PartitionSampler.*checkpoint=True"):
        model(blocks[:1], x[inputs])
    with advises("a list that holds each block"):
        model(blocks, x[inputs], weight)
    whole, own = model(graph, x, weight), [weight[block.edata[dgl.EID]] for block in blocks]
    assert_close(model(blocks, x[inputs], own), whole[[3]])

    parts = PartitionSampler(graph, 2, weight)
    with advises("must be part numbers"):
        parts.sample(graph, graph.nodes())
    subgraph = parts.sample(graph, torch.arange(2))
    assert_close(model(subgraph, x[subgraph.ndata[dgl.NID]]), whole[subgraph.ndata[dgl.NID]])
    model.checkpoint = True
    assert_close(model(graph, x, weight), whole)

    with advises(r"as adjacency_of\(graph, edge_weight\) returns it"):
        model(normalize(adjacency_of(graph)), x)
    assert_close(model(adjacency_of(graph, weight), x), whole)


def test_drop_edge_on_blocks():
    data = communities()
    graph, x = data.graph, data.feat
    inputs, _, blocks = NeighborSampler([-1, -1]).sample(graph, [3])
    dropping, plain = models.GCN(12, 4, 3, drop_edge=0.5), models.GCN(12, 4, 3).eval()
    with advises(r"loader on DropEdge\(p\)\(graph\).*regime='neighbors'"):
        dropping(blocks, x[inputs])
    dropped = DropEdge(0.5)(graph)
    inputs, _, blocks = NeighborSampler([-1, -1]).sample(dropped, [3])
    assert_close(plain(blocks, x[inputs]), plain(dropped, x)[[3]])
    before = [parameter.clone() for parameter in dropping.parameters()]
    dg.fit(dropping, data, regime="neighbors", epochs=1)
    assert not all(map(torch.equal, before, dropping.parameters()))


def test_inference_of_a_model_with_its_own_forward():
    class Overridden(models.GCN):
        def forward(self, graph, feat):
            return 2 * super().forward(graph, feat)

    class Moved(models.GCN):
        def decode(self, state):
            return 2 * super().decode(state)

    graph, x = ring(9), torch.randn(9, 4)
    overridden, moved = Overridden(4, 4, 2), Moved(4, 4, 2)
    moved.load_state_dict(overridden.state_dict())
    with advises("Leave batch_size out, or move that code"):
        overridden.inference(graph, x, 4)
    assert_close(moved.inference(graph, x, 4), overridden.inference(graph, x))


def test_a_diffusions_options():
    with advises("Give only one"):
        diffuse(ring(9), top_k=3, threshold=0.1)
    assert diffuse(ring(9), top_k=3)[0].num_edges() == 27
    assert diffuse(ring(9), threshold=0.1)[0].num_edges() > 9
    with advises("Raise alpha"):
        diffuse(ring(9), alpha=1e-9)
    with advises("lower the time"):
        diffuse(ring(9), "heat", time=1e9)
    assert (
        diffuse(ring(9), alpha=0.1)[0].num_edges()
        == diffuse(ring(9), "heat", time=20)[0].num_edges()
    )
