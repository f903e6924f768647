"""Blocks, subgraphs, checkpointing and layer-wise inference against the whole graph."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, nn
from dgl_deepgcn.graph import adjacency_of, normalize, partition
from dgl_deepgcn.models import GCN, GCNII, MLP, SGC, base
from dgl_deepgcn.sampling import DropEdge, NeighborSampler, PartitionSampler, attach_degrees
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import random_graph, ring, weights
from tests.model_cases import BY_HOPS, CASES, build, each, features, with_gradients

pytestmark = pytest.mark.filterwarnings(
    "ignore:Dataloader CPU affinity", "ignore:.*fork.*", "ignore:This DataLoader"
)


def loader(graph, ids, sampler, **options):
    return dgl.dataloading.DataLoader(
        graph, torch.as_tensor(ids, dtype=graph.idtype), sampler, **options
    )


@each(BY_HOPS)
def test_blocks_with_all_neighbours_give_the_whole_graphs_rows(backend, awkward, options):
    (graph, weight), model = awkward, build(options)
    x, seeds = features(graph), torch.arange(graph.num_nodes()).flip(0)[::3].to(graph.idtype)
    inputs, outputs, blocks = NeighborSampler([-1] * model.num_hops, edge_weight=weight).sample(
        graph, seeds
    )
    expected = with_gradients(model, x, model(graph, x, weight)[outputs])
    assert_close(with_gradients(model, x, model(blocks, x[inputs])), expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_one_call_makes_dgls_own_blocks_exact(weighted):
    graph, model = random_graph(60, 110), build({"model": "gcnii", "layers": 3})
    x, weight = features(graph), weights(graph) if weighted else None
    for inputs, outputs, blocks in loader(
        graph, range(60), dgl.dataloading.NeighborSampler([-1] * 3), batch_size=25
    ):
        assert_close(
            model(attach_degrees(graph, blocks, weight), x[inputs]),
            model(graph, x, weight)[outputs],
        )


def test_blocks_hold_the_fanout_and_the_parents_data():
    graph = dgl.add_self_loop(dgl.remove_self_loop(random_graph(30, 400)))
    graph.ndata["x"], graph.edata["w"] = torch.rand(30), torch.rand(graph.num_edges())
    for inputs, outputs, blocks in loader(graph, range(30), NeighborSampler([2, 3]), batch_size=29):
        assert_close(
            (blocks[0].srcdata["x"], blocks[1].dstdata["x"]),
            (graph.ndata["x"][inputs], graph.ndata["x"][outputs]),
        )
        for block, fanout in zip(blocks, (2, 3), strict=True):
            ids, (src, dst) = block.edata[dgl.EID], block.edges()
            assert block.in_degrees().unique().tolist() == [fanout]
            assert_close(
                (block.srcdata[dgl.NID][src], block.dstdata[dgl.NID][dst]), graph.find_edges(ids)
            )
            assert len(ids.unique()) == len(ids) and torch.equal(
                block.edata["w"], graph.edata["w"][ids]
            )
        assert nn.GraphConv(1, 2)(blocks[0], torch.ones(len(inputs), 1)).isfinite().all()


def test_a_fanout_is_unbiased():
    graph = random_graph(12, 120)
    weight, model, eye = (
        weights(graph),
        SGC(12, 12, 1, bias=False).double(),
        torch.eye(12, dtype=torch.float64),
    )
    model.output.weight.data = eye
    sampler, operator = (
        NeighborSampler([3], edge_weight=weight),
        normalize(adjacency_of(graph, weight)),
    )

    def by_sampler():
        inputs, _, blocks = sampler.sample(graph, torch.arange(12))
        return model(blocks, eye[inputs])

    def by_restriction():
        block, sources = operator.restrict(np.arange(12), 3)
        return dg.ops.propagate(block, eye[sources])

    for draw in (by_sampler, by_restriction):
        draws = torch.stack([draw() for _ in range(600)]).detach()
        error = draws.mean(0) - oracles.operator(graph, weight)
        assert (
            draws.std(0).max() > 0.05
            and (error.abs() <= 4.5 * draws.std(0) / 600**0.5 + 1e-12).all()
        )


def test_workers_draw_different_samples_repeatably():
    graph = random_graph(200, 8000)

    def epochs():
        dg.seed_everything(1)
        batches = loader(graph, [0] * 2, NeighborSampler([5, 5]), batch_size=1, num_workers=2)
        return [tuple(inputs.tolist()) for _ in range(2) for inputs, _, _ in batches]

    first = epochs()
    assert len(set(first)) == 4 and first == epochs()


def test_blocks_compose_with_drop_edge_and_weights():
    graph, model = random_graph(40, 200), build({"model": "gcnii", "layers": 2})
    graph.edata["w"], x = weights(graph), features(graph)
    sampler = NeighborSampler([-1, -1], edge_weight="w")
    for dropped in (DropEdge(0.5)(graph) for _ in range(2)):
        for inputs, outputs, blocks in loader(dropped, range(40), sampler, batch_size=30):
            assert_close(model(blocks, x[inputs]), model(dropped, x, dropped.edata["w"])[outputs])


@pytest.mark.parametrize("node", [-1, 12, 10**7])
def test_a_seed_out_of_range_is_an_error(node):
    with pytest.raises(InputError, match=f"Node {node} is out of range"):
        NeighborSampler([2]).sample(random_graph(), torch.tensor([0, node]))


def test_too_few_blocks_names_the_alternatives():
    inputs, _, blocks = NeighborSampler([2]).sample(ring(9), torch.tensor([0]))
    with pytest.raises(InputError, match=r"PartitionSampler.*checkpoint=True"):
        GCNII(1, 4, 2, 64)(blocks, torch.ones(len(inputs), 1))


def test_parts_cover_any_graph_and_induce_its_subgraphs(awkward):
    (graph, weight), model = awkward, build({"model": "gcn", "layers": 2})
    x, count = features(graph), min(3, graph.num_nodes())
    sampler, seen = PartitionSampler(graph, count, weight), []
    for subgraph in loader(graph, range(count), sampler, batch_size=2):
        ids = subgraph.ndata[dgl.NID].long()
        assert_close(oracles.matrix(subgraph), oracles.matrix(graph)[ids][:, ids])
        own_weight = None if weight is None else weight[subgraph.edata[dgl.EID]]
        assert_close(
            model(subgraph, x[ids]),
            oracles.logits(model, {"model": "gcn"}, subgraph, x[ids], own_weight),
        )
        seen += ids.tolist()
    assert sorted(seen) == [*range(graph.num_nodes())]


@pytest.mark.parametrize("most_edges", [10**7, 3000])
def test_metis_finds_communities_also_in_a_thinned_graph(monkeypatch, most_edges):
    monkeypatch.setattr(partition, "_MAX_EDGES", most_edges)
    graph = dgl.batch([random_graph(200, 3000, seed) for seed in range(4)])
    graph = dgl.add_edges(graph, torch.arange(0, 600, 50), torch.arange(200, 800, 50))
    state, parts = torch.get_rng_state(), PartitionSampler(graph, 4).parts
    assert sorted(block.unique().tolist() for block in parts.split(200)) == [[0], [1], [2], [3]]
    assert torch.equal(state, torch.get_rng_state()) and torch.equal(
        parts, PartitionSampler(graph, 4).parts
    )


def test_partition_mistakes():
    with pytest.raises(InputError, match="1 to 9 parts"):
        PartitionSampler(ring(9), 10)
    with pytest.raises(InputError, match="part numbers from 0 to 2"):
        PartitionSampler(ring(9), 3).sample(ring(9), torch.tensor([5]))
    with pytest.raises(InputError, match="not this one"):
        PartitionSampler(ring(9), 3).sample(ring(8), torch.tensor([0]))


@each(CASES)
@pytest.mark.parametrize("layerwise", [False, True])
def test_checkpointing_changes_no_gradient_and_no_statistic(backend, options, layerwise):
    graph, plain = (
        random_graph(30, 120),
        build(options, drop_edge=0.3, drop_edge_layerwise=layerwise).train(),
    )
    frugal = build(options, drop_edge=0.3, drop_edge_layerwise=layerwise, checkpoint=True).train()
    frugal.load_state_dict(plain.state_dict())
    x, results = features(graph), []
    for model in (plain, frugal):
        torch.manual_seed(0)
        results.append(
            (with_gradients(model, x, model(graph, x)), model.state_dict(), torch.rand(1))
        )
    assert_close(*results, atol=1e-12, rtol=1e-10)


def test_checkpointing_remembers_its_back_end():
    graph, model = random_graph(), GCNII(5, 4, 2, 6, checkpoint=True).double().eval()
    x = features(graph)
    with dg.use_backend("update_all"):
        logits = model(graph, x)
    assert_close(with_gradients(model, x, logits), with_gradients(model, x, model(graph, x)))


def test_checkpointing_holds_few_activations():
    from dgl_deepgcn.ops.cpu import buffers

    dg.ops.release_buffers()
    before = buffers._pool.in_use
    GCNII(8, 64, 2, 64, checkpoint=True)(ring(4096), torch.randn(4096, 8)).sum().backward()
    assert (buffers._pool.peak - before) / (
        4096 * 64 * 4
    ) < 20  # and one state for each of 10 segments


@each(BY_HOPS)
def test_on_a_large_graph_backward_draws_a_hops_edges_again(monkeypatch, options):
    graph, model = random_graph(30, 120), build(options, drop_edge=0.3, drop_edge_layerwise=True)
    x, results, draws, draw = features(graph), [], [], DropEdge.draw
    monkeypatch.setattr(DropEdge, "draw", lambda *args: draws.append(1) or draw(*args))
    for large in (10**6, 1):
        monkeypatch.setattr(base, "_LARGE", large)
        torch.manual_seed(0)
        results.append(with_gradients(model.train(), x, model(graph, x)))
    assert_close(*results)
    keeps_its_own = options.get("conv", options["model"]) in ("chebnet", "gat")  # derived operators
    assert model.reversible or len(draws) == model.num_hops * (2 if keeps_its_own else 3)


@each(BY_HOPS)
def test_inference_gives_the_whole_graphs_logits(backend, awkward, options):
    (graph, weight), model = awkward, build(options, drop_edge=0.5)
    x = features(graph).detach()
    expected = model(graph, x, weight)
    for batch_size in (None, 3 if graph.num_nodes() < 50 else 50):
        assert_close(model.train().inference(graph, x, batch_size, weight), expected)
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("kind", [GCN, GCNII, MLP])
@pytest.mark.parametrize("batch_size", [None, 7])
def test_inference_reads_mapped_half_and_sparse_features(tmp_path, kind, batch_size):
    graph, model = random_graph(40, 200), kind(320, 8, 3, 2).eval()
    x = (torch.rand(40, 320) < 0.05).float()
    for dtype in (np.float32, np.float16):
        np.save(tmp_path / f"{dtype.__name__}.npy", x.numpy().astype(dtype))
    for form in (*(np.load(path, mmap_mode="r") for path in tmp_path.iterdir()), x.to_sparse()):
        assert_close(model.inference(graph, form, batch_size), model(graph, x))
    x[33, 5] = torch.nan
    with pytest.raises(InputError, match="node 33, column 5"):
        model.inference(graph, x, batch_size)
