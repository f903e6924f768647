"""Links: no leak, exact negatives and ranks, the decoders, and OGB's and HeaRT's files."""

import json
import os
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, LinkDataset
from dgl_deepgcn.data import ogb_links
from dgl_deepgcn.graph import adjacency_of
from dgl_deepgcn.graph.neighborhoods import HEURISTICS, Neighborhoods
from dgl_deepgcn.models import GCN, LinkPredictor, build_model
from dgl_deepgcn.ops.pairs import common_sum, pair_product
from dgl_deepgcn.recipes import load_recipe
from dgl_deepgcn.runs import Heuristic
from dgl_deepgcn.sampling.negatives import NonLinks
from dgl_deepgcn.tasks import Links
from dgl_deepgcn.third_party import dgl, import_ogb
from tests import oracles

QUICK = {"weight_decay": 0, "monitor": "score", "progress": False}


def as_set(pairs):
    return {frozenset(pair) for pair in pairs.tolist()}


def edges_of(graph):
    return torch.stack(graph.edges(), 1)


def with_a_hub():
    """Directed, with loops and repeats. The hub's row is searched, and the others' are marked."""
    src, dst = torch.randint(120, (2, 400))
    return dgl.graph(
        (torch.cat([src, torch.arange(100)]), torch.cat([dst, torch.zeros(100).long()]))
    )


@pytest.mark.parametrize("is_dense", [False, True])
def test_common_neighbors_are_the_product_of_two_rows(is_dense):
    graph = dgl.rand_graph(60, 2000) if is_dense else with_a_hub()
    linked = oracles.matrix(graph).fill_diagonal_(0) > 0
    pairs = torch.cartesian_prod(torch.arange(20), torch.arange(graph.num_nodes()))
    found = Neighborhoods.of(adjacency_of(graph)).common(pairs)
    expected = (linked[pairs[:, 0]] & linked[pairs[:, 1]]).nonzero()
    assert torch.stack([found.dst, found.src], 1).tolist() == expected.tolist()


def test_heuristics_are_networkxs():
    graph = nx.gnm_random_graph(40, 200, seed=0)
    pairs = list(nx.non_edges(graph))
    data = LinkDataset.from_pairs(list(graph.edges), (pairs[:1], pairs[1:]), num_nodes=40)
    expected = [
        [len(nx.common_neighbors(graph, *pair)) for pair in pairs],
        [score for *_, score in nx.adamic_adar_index(graph, pairs)],
        [score for *_, score in nx.resource_allocation_index(graph, pairs)],
    ]
    for name, scores in zip(HEURISTICS, expected, strict=True):
        assert Heuristic(name=name).predict(data).flatten().tolist() == pytest.approx(scores)


@pytest.mark.parametrize(
    ("name", "options", "published"),
    [
        ("ogbl-ddi", {}, [17.73, 18.61, 6.23]),
        ("heart_citeseer", {}, [28.34, 29.37, 27.61]),
        ("heart_citeseer", {"negatives": "hard"}, [8.42, 10.82, 10.84]),
    ],
)
def test_heuristics_score_as_published(real_data, name, options, published):
    real_data(name.replace("-", "_"), "citeseer")
    data = dg.load(name, **options)
    scores = (Heuristic(name=each).scorer(data)(data.pairs[data.test]) for each in HEURISTICS)
    found = [data.fitted_task.score(each[:, None], data.labels[data.test]) for each in scores]
    assert [round(100 * score, 2) for score in found] == published


def test_ranks_with_ties_are_ogbs():
    evaluator = import_ogb("ogb.linkproppred").Evaluator
    links, negatives = torch.randint(9, (30,)).float(), torch.randint(8, (30, 40)).float()
    scores = torch.cat([links, negatives.flatten()])[:, None]
    pairs = torch.ones(30, 40, 2).long()
    own, shared = (
        LinkDataset.from_pairs([[0, 1]], (pairs[:, 0], given), num_nodes=2).labels
        for given in (pairs, pairs.view(-1, 2))
    )
    theirs = evaluator("ogbl-citation2").eval({"y_pred_pos": links, "y_pred_neg": negatives})
    assert Links().score(scores, own) == pytest.approx(float(theirs["mrr_list"].mean()))
    theirs = evaluator("ogbl-ppa").eval({"y_pred_pos": links, "y_pred_neg": negatives.flatten()})
    assert 0 < Links(metric="hits@100").score(scores, shared) == theirs["hits@100"]
    with pytest.raises(InputError, match="needs more negatives"):
        Links(metric="hits@50").score(scores, own)


@pytest.mark.parametrize("num_sources", [None, 3])
def test_negatives_are_uniform_over_all_that_is_not_linked(num_sources):
    links = torch.tensor([[0, 3], [0, 4], [0, 5], [1, 4], [2, 5]])
    every = torch.cartesian_prod(torch.arange(num_sources or 6), torch.arange(num_sources or 0, 6))
    is_free = torch.tensor(
        [len(p) == 2 and p not in as_set(links) for p in map(frozenset, every.tolist())]
    )
    non_links = NonLinks(links, 6, num_sources)
    found, counts = non_links.draw(4000).unique(dim=0, return_counts=True)
    assert found.equal(every[is_free]) and counts.max() < 1.5 * counts.min()
    assert non_links.contains(every).equal(is_free)
    own = non_links.draw_from(torch.ones(200).long())
    assert own.unique(dim=0).equal(every[is_free & (every[:, 0] == 1)])
    assert non_links.contains(non_links.draw_from(torch.zeros(50).long())).all()  # 0 may be full


@pytest.mark.parametrize("negatives", ["random", "hard"])
def test_a_split_parts_undirected_pairs(negatives):
    graph = dgl.add_reverse_edges(with_a_hub())
    data = LinkDataset.from_graph(graph, negatives=negatives)
    known = {pair for pair in as_set(edges_of(graph)) if len(pair) == 2}
    is_link = data.labels[:, 0] == 1
    parts = [as_set(edges_of(data.graph))]
    parts += [as_set(data.pairs[ids[is_link[ids]]]) for ids in (data.valid, data.test)]
    assert set().union(*parts) == known and sum(map(len, parts)) == len(known)
    drawn = data.pairs[~is_link]
    assert not as_set(drawn) & known and (drawn[:, 0] != drawn[:, 1]).all()


@pytest.mark.parametrize("negatives", ["random", "hard"])
def test_hard_negatives_are_as_near_as_their_link(negatives):
    data = LinkDataset.from_graph(dgl.rand_graph(400, 3000), negatives=negatives)
    is_near = Heuristic(name="common-neighbors").predict(data)[data.test, 0] > 0
    is_link, groups = data.labels[data.test].long().T
    agrees = is_near[is_link == 0] == is_near[is_link == 1][groups[is_link == 0]]
    assert (agrees.float().mean() > 0.99) == (negatives == "hard")


def test_a_split_by_time_holds_out_the_latest_first_meetings():
    ends = torch.combinations(torch.arange(30))[::2][:100]
    times = torch.arange(100) // 5
    graph = dgl.graph(tuple(torch.cat([ends, ends[:10].flip(1)]).T), num_nodes=30)
    data = LinkDataset.from_graph(graph, edge_time=torch.cat([times, torch.full((10,), 99)]))
    assert as_set(data.links) == as_set(ends[:80])
    assert as_set(data.pairs[data.test[:10]]) == as_set(ends[90:])


def test_a_step_hides_its_links_and_an_epoch_takes_each_once():
    data, steps = LinkDataset.from_graph(with_a_hub()), []

    class Watched(LinkPredictor):
        def forward(self, graph, feat, pairs):
            if self.training:
                steps.append((torch.stack([graph.edges.src, graph.edges.dst], 1), *pairs.chunk(2)))
            return super().forward(graph, feat, pairs)

    dg.fit(Watched(GCN(4, 4, 4), "dot", num_nodes=data.num_nodes), data, epochs=1, **QUICK)
    known = as_set(data.links)
    for edges, links, negatives in steps:
        assert as_set(edges) == known - as_set(links) and len(edges) == 2 * len(as_set(edges))
        assert not as_set(negatives) & known
    assert torch.cat([links for _, links, _ in steps]).unique(dim=0).equal(data.links)


@pytest.mark.parametrize(("is_random", "least", "most"), [(True, 0.45, 0.55), (False, 0.8, 1)])
def test_a_random_graph_is_at_chance_and_a_clustered_one_is_not(is_random, least, most):
    inside, outside = (0.1, 0.1) if is_random else (0.8, 0.02)
    graph = dgl.from_networkx(nx.planted_partition_graph(10, 30, inside, outside, seed=0))
    data = LinkDataset.from_graph(graph, metric="roc-auc")
    model = LinkPredictor(GCN(16, 16, 16, dropout=0.1), num_nodes=300)
    assert least < dg.fit(model, data, epochs=12, **QUICK).test < most


def test_the_decoders_follow_their_equations(backend):
    graph = dgl.to_bidirected(dgl.remove_self_loop(with_a_hub()))
    linked, pairs = oracles.matrix(graph).float(), torch.randint(graph.num_nodes(), (64, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    model = LinkPredictor(GCN(4, 8, 8), num_nodes=graph.num_nodes()).eval()
    parts = model.decoder
    torch.nn.init.normal_(parts.heuristics)

    def dense(part, x):
        return x @ part.weight + (0 if part.bias is None else part.bias)

    def layer(part, x, add=0):
        return part.norm(dense(part.dense, x) + add).relu()

    h = model.encoder(graph, model.embedding)
    both, degrees = linked[pairs[:, 0]] * linked[pairs[:, 1]], linked.sum(1).clamp(min=2)
    sums = both @ (h + layer(parts.node, dense(parts.node_input, h).relu()))
    counts = both @ torch.stack([degrees**0, 1 / degrees.log(), 1 / degrees], 1)
    common = dense(parts.common_output, layer(parts.common, dense(parts.common_input, sums).relu()))
    product = layer(parts.product, h[pairs[:, 0]] * h[pairs[:, 1]])
    joined = layer(parts.join, product, common + counts.log1p() @ parts.heuristics)
    expected = dense(parts.output, layer(parts.hidden, joined)).flatten()
    found = model(graph, None, pairs)
    assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert_close(found, model(graph, None, pairs.flip(1)))
    grads = (torch.autograd.grad(each.sum(), model.embedding) for each in (found, expected))
    assert_close(*grads, atol=1e-3, rtol=1e-3)
    rows = torch.randn(9, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(pair_product, (rows, torch.tensor([[0, 1], [1, 1], [8, 0]])))


@pytest.mark.parametrize(
    ("dtype", "count"), [(torch.float32, 1), (torch.float32, 3), (torch.bfloat16, 1)]
)
@pytest.mark.parametrize("width", [3, 70, 150])
def test_rows_for_pairs_and_their_gradients_are_those_of_dense_products(
    width, dtype, count, threads
):
    threads(count)
    graph = with_a_hub()
    linked = (oracles.matrix(graph).fill_diagonal_(0) > 0).float()
    h = torch.randn(graph.num_nodes(), width, dtype=dtype, requires_grad=True)
    pairs, grad = torch.randint(len(h), (9000, 2)), torch.randn(9000, width, dtype=dtype)
    exact, (first, second) = h.float(), pairs.T
    common = Neighborhoods.of(adjacency_of(graph)).common(pairs)
    close = partial(assert_close, atol=1e-4, rtol=1e-4 if dtype is torch.float32 else 1e-2)
    for found, expected in [
        (pair_product(h, pairs), exact[first] * exact[second]),
        (common_sum(h, common), (linked[first] * linked[second]) @ exact),
    ]:
        close(found, expected.to(dtype))
        close(*(torch.autograd.grad(each, h, grad.to(each)) for each in (found, expected)))


def test_a_hook_on_any_part_of_the_decoder_runs_and_changes_nothing():
    graph, pairs = with_a_hub(), torch.randint(120, (50, 2))
    model = LinkPredictor(GCN(8, 8, 8), "ncn", num_nodes=graph.num_nodes()).eval()
    expected, called = model(graph, None, pairs), set()
    for part in model.decoder.children():
        part.register_forward_hook(lambda module, *_: called.add(module))
    assert_close(model(graph, None, pairs), expected)
    assert called == set(model.decoder.children())


def test_mistakes_are_named():
    path, held_out = [[0, 1], [1, 2]], ([[0, 2]], [[0, 3]])
    data = LinkDataset.from_pairs(path, held_out, num_nodes=4)
    model = LinkPredictor(GCN(4, 4, 4), num_nodes=4)
    for call, message in [
        (lambda: LinkDataset.from_pairs([[0, 9]], num_nodes=4), r"pair \(0, 9\).*0 to 3"),
        (
            lambda: LinkDataset.from_pairs(path, held_out, ([[2, 1]], [[0, 3]]), num_nodes=4),
            r"link \(2, 1\) of `test` is also a training link",
        ),
        (lambda: LinkDataset.from_graph(dgl.from_networkx(nx.complete_graph(9))), "too dense"),
        (lambda: LinkDataset.from_graph(data.graph), "has 2 links, and 10 are needed"),
        (lambda: LinkDataset.from_pairs(path, num_nodes=4, num_sources=1), r"\(1, 2\) does not"),
        (lambda: model(data.graph, None, torch.tensor([[0, 4]])), "Node 4 is out of range"),
        (lambda: model(dgl.rand_graph(5, 5), None, data.pairs), "vectors for 4 nodes"),
        (lambda: dg.fit(model.encoder, data), "Links need a decoder"),
        (lambda: dg.fit(model, data, regime="partitions"), "regime is for tasks on nodes"),
        (lambda: dg.fit(model, dg.load("digits"), task="links"), "LinkDataset.from_graph"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_an_interrupted_training_goes_on_to_the_same_weights(tmp_path):
    graph = with_a_hub()

    def trained(negatives="random", **options):
        dg.seed_everything(0)
        model = LinkPredictor(GCN(4, 4, 4), num_nodes=graph.num_nodes())
        data = LinkDataset.from_graph(graph, negatives=negatives)
        return dg.fit(model, data, epochs=4, save_every=0, clip=1.0, **QUICK, **options)

    file, later = tmp_path / "state.safetensors", []
    trained(resume=file, callbacks=lambda epoch: epoch.number == 3)
    resumed = trained(resume=file, callbacks=later.append)
    assert len(later) == 2 and resumed.history == trained().history
    with pytest.raises(InputError, match="another dataset"):
        trained("hard", resume=file)


def write_links(folder, name):
    """In OGB's layout, with NumPy's arrays in the split's files."""
    data = LinkDataset.from_graph(dgl.from_networkx(nx.gnm_random_graph(50, 300, seed=0)))
    tables = {"edge": data.links, "num-node-list": [50], "num-edge-list": [len(data.links)]}
    if name != "ogbl-ddi":
        tables["node-feat"] = np.eye(50, 3)
    split = folder / "split" / ogb_links.DATASETS[name].split
    split.mkdir(parents=True)
    (folder / "raw").mkdir()
    for table, rows in tables.items():
        np.savetxt(folder / "raw" / f"{table}.csv.gz", rows, "%d", ",")
    for part in ("valid", "test"):
        links, negatives = np.split(data.pairs[getattr(data, part)].numpy(), [30])
        arrays = {"edge": links, "edge_neg": negatives}
        if name == "ogbl-citation2":
            arrays = {"source_node": links[:, 0], "target_node": links[:, 1]}
            arrays["target_node_neg"] = negatives[:, 1].reshape(30, -1)
        torch.save(arrays, split / f"{part}.pt")
    return data


@pytest.mark.parametrize("name", ["ogbl-ddi", "ogbl-citation2"])
def test_ogbs_links_give_a_form_and_a_model_that_suggests(name, tmp_path, run, monkeypatch):
    written = write_links(tmp_path / name.replace("-", "_"), name)
    monkeypatch.chdir(tmp_path)
    data = dg.load(name, data_dir=".")
    assert data.links.equal(written.links) and data.pairs.equal(written.pairs)
    flags = ["--recipe", "best-ddi", "--dataset", name, "--data-dir", "."]
    flags += ["--hidden", 8, "--epochs", 2, "--only", 0, "--json"]
    form = json.loads(run("leaderboard", *flags))
    weights, predictions = form["files"]
    scores = torch.tensor(pd.read_parquet(predictions).query("split == 'test'")[["score"]].values)
    own = data.fitted_task.main_metric.compute(scores, data.labels[data.test])
    assert form["test_mean"] == pytest.approx(own) and form["model"] == "gcn-ncn"
    run("predict", weights, "--data-dir", ".", "--top", 2, "--out", "new.csv")
    new = pd.read_csv("new.csv")[["source", "target"]].to_numpy()
    assert len(new) == 100 and not as_set(new) & as_set(data.links)


def test_a_split_file_runs_no_code(tmp_path):
    class Making:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    write_links(tmp_path / "ogbl_ddi", "ogbl-ddi")
    torch.save({"edge": Making()}, tmp_path / "ogbl_ddi/split/target/test.pt")
    with pytest.raises(InputError, match=r"test\.pt is damaged, or holds more than arrays"):
        dg.load("ogbl-ddi", data_dir=tmp_path)
    assert not (tmp_path / "made").exists()


def test_every_set_of_links_is_as_ogb_lists_it():
    master = Path(import_ogb("ogb").__file__).parent / "linkproppred" / "master.csv"
    listed = pd.read_csv(master, index_col=0)
    assert set(listed.columns[listed.loc["task type"] == "link prediction"]) == set(
        ogb_links.DATASETS
    )
    for name, facts in ogb_links.DATASETS.items():
        archive = ogb_links.archive_name(name)
        expected = [f"{ogb_links.URL}/{archive}.zip", archive, facts.split, facts.metric]
        assert listed[name][["url", "download_name", "split", "eval metric"]].tolist() == expected


def test_gcn_ddi_has_the_size_of_ogbs_baseline():
    options = load_recipe("gcn-ddi").config.model
    model = LinkPredictor(build_model(options, 256, 256), options.decoder, num_nodes=4267)
    assert sum(parameter.numel() for parameter in model.parameters()) == 1_289_985


def test_dgls_and_ogbs_own_objects(tmp_path):
    written = write_links(tmp_path / "ogbl_ddi", "ogbl-ddi")
    (tmp_path / "ogbl_ddi" / "RELEASE_v1.txt").touch()
    theirs = import_ogb("ogb.linkproppred").DglLinkPropPredDataset("ogbl-ddi", tmp_path)
    data = dg.Dataset.from_dgl(theirs)
    assert data.links.equal(written.links) and data.pairs.equal(written.pairs)
    assert data.fitted_task.evaluator == "ogbl-ddi"
    graph = written.graph
    graph.ndata["feat"] = torch.randn(50, 3)
    result = dg.fit(LinkPredictor(GCN(3, 4, 4)), graph, task="links", epochs=1, **QUICK)
    assert (result.metric, result.logits.shape) == ("mrr", (2 * 24 * 51, 1))
