"""Tasks on whole graphs: packed batches, pooling, OGB's molecules, and DGL's datasets."""

import json
import shutil
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score
from torch import nn
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import GraphDataset, InputError
from dgl_deepgcn.data import ogb_graphs
from dgl_deepgcn.data.checksum import checksum
from dgl_deepgcn.models import GCN, GIN, DeepGCN, GraphPredictor
from dgl_deepgcn.runs.heads import GraphNetwork
from dgl_deepgcn.tasks.ranking import RankedLabels, average_precision
from dgl_deepgcn.third_party import dgl, import_ogb
from tests import oracles

QUICK = {"batch_size": 16, "weight_decay": 0, "progress": False}


def awkward_graphs():
    """Directed, with loops and repeats. One has no edges, and two have no nodes."""
    sizes = [(4, 9), (0, 0), (3, 0), (7, 20), (1, 2), (0, 0), (5, 6)]
    graphs = [
        dgl.graph(tuple(torch.randint(max(nodes, 1), (2, edges))), num_nodes=nodes)
        for nodes, edges in sizes
    ]
    for graph in graphs:
        graph.ndata["x"] = torch.randn(graph.num_nodes(), 3)
        graph.edata["e"] = torch.randn(graph.num_edges(), 2)
        graph.edata["w"] = torch.rand(graph.num_edges())
    return graphs


def dataset_of(graphs, **options):
    joined = dgl.batch(graphs)
    options = {"edge_feat": joined.edata["e"], "train": range(len(graphs)), **options}
    return GraphDataset(joined, joined.ndata["x"], torch.rand(len(graphs)), **options)


def rings(count=60):
    """Six nodes in one ring or in two, which no passing of messages tells apart."""
    one, two = [1, 2, 3, 4, 5, 0], [1, 2, 0, 4, 5, 3]
    graphs = [dgl.to_bidirected(dgl.graph((range(6), after))) for after in (one, two)]
    return [(graphs[number % 2], number % 2) for number in range(count)]


@pytest.mark.parametrize("pooling", ["mean", "sum", "max"])
def test_a_packed_batch_gives_what_each_graph_gives_alone(pooling):
    graphs = awkward_graphs()
    encoder = DeepGCN(3, 8, 8, num_layers=2, edge_feats=2, feed_forward=False)
    model = GraphPredictor(encoder, 2, pooling).eval()

    def alone(graph):
        if not graph.num_nodes():
            return model.output.bias
        h = encoder(graph, graph.ndata["x"], graph.edata["w"], edge_feat=graph.edata["e"])
        pooled = {"mean": h.mean(0), "sum": h.sum(0), "max": h.amax(0)}[pooling]
        return pooled.relu() @ model.output.weight + model.output.bias

    data = dataset_of(graphs, edge_weight=dgl.batch(graphs).edata["w"])
    order = [3, 6, 1, 5, 2, 4, 0, 3]  # the second batch has no nodes
    found = torch.cat([model(batch, batch.feat) for batch in data.batches(order, 2)])
    expected = torch.stack([alone(graphs[number]) for number in order])
    assert_close(found, expected)
    weight = encoder.input.weight
    assert_close(*(torch.autograd.grad(out.square().sum(), weight) for out in (found, expected)))


@pytest.mark.parametrize("is_hooked", [False, True])
def test_a_virtual_node_follows_its_equation_within_each_graph(is_hooked, backend):
    graphs = [graph for graph in awkward_graphs() if graph.num_nodes()]
    encoder = GCN(3, 8, 8, num_layers=3, normalization="sum")
    model = GraphPredictor(encoder, 1, "sum", virtual_node=True).eval()
    if is_hooked:
        model.virtual_node[1].register_forward_hook(lambda _, __, out: 2 * out)

    def alone(graph):
        matrix, h, virtual = oracles.matrix(graph).float().fill_diagonal_(0), graph.ndata["x"], 0
        for conv, step in zip(encoder.convs, model.virtual_node, strict=True):
            h = (matrix @ h @ conv.weight).relu()
            virtual = step(virtual + h.sum(0, keepdim=True), 0.0)
            h = h + virtual
        return (matrix @ h @ encoder.output.weight).sum(0)

    joined = dgl.batch(graphs)
    found, expected = model.embed(joined, joined.ndata["x"]), torch.stack(list(map(alone, graphs)))
    assert_close(found, expected, atol=1e-4, rtol=1e-4)
    weights = [*encoder.parameters(), *model.virtual_node.parameters()]
    grads = (torch.autograd.grad(out.sum(), weights) for out in (found, expected))
    assert_close(*grads, atol=1e-2, rtol=1e-3)
    with pytest.raises(InputError, match="checkpoint and reversible"):
        GraphPredictor(DeepGCN(3, 8, 8, reversible=True), 1, virtual_node=True)


def test_random_walk_encodings_are_the_diagonals_of_powers():
    graphs = [*awkward_graphs(), dgl.rand_graph(70, 300)]  # more nodes than start together
    joined = dgl.batch([dgl.graph(each.edges(), num_nodes=each.num_nodes()) for each in graphs])
    data = GraphDataset(joined, torch.empty(joined.num_nodes(), 0), torch.rand(8), train=range(8))
    step = nn.functional.normalize(oracles.matrix(joined).fill_diagonal_(0), p=1)
    expected = torch.stack([step.matrix_power(power).diagonal() for power in range(1, 6)], 1)
    assert_close(data.with_random_walks(5).feat, expected.float())


def test_ring_counts_are_networkxs_chordless_cycles():
    drawn = [dgl.rand_graph(12, edges) for edges in (12, 18, 24, 36, 60)]
    graphs = [*awkward_graphs(), *drawn, dgl.from_networkx(nx.petersen_graph())]
    joined = dgl.batch([dgl.graph(each.edges(), num_nodes=each.num_nodes()) for each in graphs])
    size = joined.num_nodes()
    simple = nx.Graph((u, v) for u, v in torch.stack(joined.edges(), 1).tolist() if u != v)
    expected = torch.zeros(size, 5)
    for ring in nx.chordless_cycles(simple, 7):
        expected[ring, len(ring) - 3] += 1
    data = GraphDataset(joined, torch.empty(size, 0), torch.rand(13), train=range(13))
    assert_close(data.with_rings(7).feat.exp2() - 1, expected)
    assert expected[-1].tolist() == [0, 0, 6, 6, 0]  # Petersen's 12 pentagons and 10 hexagons


def test_rings_are_counted_around_a_hub_and_refused_in_a_dense_graph():
    def counted(*shapes):
        graphs = dgl.batch([dgl.from_networkx(shape) for shape in shapes])
        data = GraphDataset(graphs, torch.empty(graphs.num_nodes(), 0), torch.rand(2), train=[0, 1])
        return (data.with_rings(8).feat.exp2() - 1).round().tolist()

    hub, on_rim, *_, on_ring = counted(nx.wheel_graph(5001), nx.cycle_graph(8))
    assert (hub, on_rim, on_ring) == ([5000, 0, 0, 0, 0, 0], [2, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 1])
    with pytest.raises(InputError, match="Graph 1 is too dense"):
        counted(nx.cycle_graph(4), nx.gnp_random_graph(300, 0.1, seed=0))


def test_standardizing_reads_the_training_graphs_and_spares_categories():
    graphs = dgl.batch([dgl.rand_graph(2, 1)] * 2)
    feat = torch.tensor([[1, 0.0], [0, 4], [1, 6], [1, 2]])
    data = GraphDataset(graphs, feat, torch.tensor([0, 1]), train=[0], categories=[2])
    assert data.standardized().feat.tolist() == [[1, -1], [0, 1], [1, 2], [1, 0]]


def test_rings_are_told_apart_only_with_random_walks():
    plain = dg.Dataset.from_dgl(rings())
    assert (plain.num_examples, plain.num_features, plain.split) == (60, 64, "random:0")
    model = GraphPredictor(GIN(67, 8, 8, dropout=0), 2)
    result = dg.fit(model, plain.with_random_walks(3), epochs=25, **QUICK)
    model = GraphPredictor(GIN(64, 8, 8), 2).eval()
    one, two = next(model(batch, batch.feat) for batch in plain.batches([0, 1], 2))
    assert result.test == 1 and result.logits.shape == (60, 2)
    assert_close(one, two)


def test_a_users_own_module_gets_dgls_batches():
    graphs, seen = awkward_graphs(), []

    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(torch.ones(1))

        def forward(self, graph, feat, edge_feat):
            seen[:] = dgl.unbatch(graph)
            return self.scale * graph.batch_num_edges()[:, None]

    dg.fit(Counting(), dataset_of(graphs), epochs=1, **QUICK)
    assert all(
        oracles.matrix(a).equal(oracles.matrix(b)) for a, b in zip(seen, graphs, strict=True)
    )


def test_missing_labels_and_empty_batches_train():
    graphs = awkward_graphs()
    joined, labels = dgl.batch(graphs), torch.randint(2, (7, 3)).float()
    labels[0], labels[3:, 1] = torch.nan, torch.nan
    data = GraphDataset(joined, joined.ndata["x"], labels, train=range(7))
    model = GraphPredictor(DeepGCN(3, 4, 4, num_layers=2, norm="batch"), 3, virtual_node=True)
    result = dg.fit(model, data, epochs=2, batch_size=1, progress=False)
    assert result.logits.isfinite().all() and all(p.isfinite().all() for p in model.parameters())


def test_mistakes_are_named():
    graphs = awkward_graphs()
    data, model = dataset_of(graphs, edge_feat=None), GraphPredictor(GCN(3, 4, 4), 1)
    crossed = dgl.graph(([0], [3]))
    crossed.set_batch_num_nodes(torch.tensor([2, 2]))
    crossed.set_batch_num_edges(torch.tensor([1, 0]))
    for call, message in [
        (lambda: dataset_of(graphs, valid=[2]), "Graph 2 is in both"),
        (lambda: dataset_of(graphs, train=[7]), "holds graph 7, but the dataset's graphs"),
        (lambda: dataset_of(graphs, categories=[5]), "in column 0, whose categories are 0 to 4"),
        (lambda: dg.fit(model.encoder, data), "GraphPredictor"),
        (lambda: dg.fit(model, dg.load("digits")), "labels are of nodes"),
        (lambda: dg.fit(model, data, label_input=0.5), "label_input is for tasks on nodes"),
        (lambda: dg.fit(model, dataset_of(graphs)), "The edges have 2 features"),
        (lambda: dg.fit(GraphPredictor(GCN(5, 4, 4), 1), data), "3 columns"),
        (lambda: model(crossed, torch.ones(4, 3)), "do not cut it into separate graphs"),
        (lambda: dg.load("digits", random_walk=3), "random_walk does nothing"),
        (lambda: dg.load("digits", rings=6), "rings does nothing"),
        (lambda: data.with_rings(2), "largest ring"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_average_precision_is_scikit_learns():
    scores, labels = torch.randint(8, (200,)).float(), torch.randint(2, (200,)).float()
    labels[:20] = torch.nan
    expected = average_precision_score(labels[20:], scores[20:])
    assert average_precision(scores, labels) == pytest.approx(expected)


def write_molecules(folder, labels):
    """Chains of atoms, in OGB's layout."""
    sizes = np.arange(len(labels)) % 4 + 1
    random = np.random.default_rng(0)
    tables = {
        "raw/num-node-list": sizes,
        "raw/num-edge-list": sizes - 1,
        "raw/edge": [(atom, atom + 1) for size in sizes for atom in range(size - 1)],
        "raw/node-feat": random.integers(2, size=(sizes.sum(), 9)),
        "raw/edge-feat": random.integers(2, size=((sizes - 1).sum(), 3)),
        "raw/graph-label": labels,
    }
    for number, part in enumerate(("train", "valid", "test")):
        tables[f"split/scaffold/{part}"] = np.arange(number, len(labels), 3)
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(table).to_csv(folder / f"{name}.csv.gz", header=False, index=False)


def test_molecules_are_downloaded_and_read_as_ogb_reads_them(tmp_path, server, monkeypatch):
    monkeypatch.setattr(ogb_graphs, "URL", dg.data.ogb.URL)  # the local server
    write_molecules(tmp_path / "lipophilicity", np.arange(12) / 7)
    shutil.make_archive(server / "lipophilicity", "zip", tmp_path, "lipophilicity")
    data = dg.load("ogbg-mollipo", data_dir=tmp_path / "data")
    read = import_ogb("ogb.io.read_graph_raw").read_csv_graph_raw
    data.graph.ndata["x"], data.graph.edata["e"] = data.feat, data.edge_feat
    theirs = read(str(tmp_path / "lipophilicity/raw"), add_inverse_edge=True)
    for graph, expected in zip(dgl.unbatch(data.graph), theirs, strict=True):
        assert torch.stack(graph.edges()).tolist() == expected["edge_index"].tolist()
        assert graph.ndata["x"].tolist() == expected["node_feat"].tolist()
        assert graph.edata["e"].tolist() == expected["edge_feat"].tolist()
    (batch,) = data.batches([3], 1)
    atoms = import_ogb("ogb.graphproppred.mol_encoder").AtomEncoder(4)
    table = torch.cat([embedding.weight for embedding in atoms.atom_embedding_list])
    assert_close(batch.feat @ table, atoms(torch.tensor(theirs[3]["node_feat"])))
    assert (data.fitted_task.kind, data.num_edge_features) == ("regression", 13)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")  # in OGB
def test_ogbs_own_dataset_is_the_one_by_name(tmp_path):
    write_molecules(tmp_path / "ogbg_molbace", np.arange(12) % 2)
    (tmp_path / "ogbg_molbace" / "RELEASE_v1.txt").touch()
    theirs = import_ogb("ogb.graphproppred").DglGraphPropPredDataset("ogbg-molbace", tmp_path)
    found, expected = dg.Dataset.from_dgl(theirs), dg.load("ogbg-molbace", data_dir=tmp_path)
    assert checksum(found) == checksum(expected) and found.fitted_task == expected.fitted_task


def test_every_set_of_molecules_is_as_ogb_lists_it():
    master = Path(import_ogb("ogb").__file__).parent / "graphproppred" / "master.csv"
    listed = pd.read_csv(master, index_col=0).filter(like="ogbg-mol")
    assert set(listed) == set(ogb_graphs.DATASETS)
    for name, facts in ogb_graphs.DATASETS.items():
        archive = ogb_graphs.archive_name(name)
        expected = [f"{ogb_graphs.URL}/{archive}.zip", archive, facts.split, facts.metric]
        assert listed[name][["url", "download_name", "split", "eval metric"]].tolist() == expected


def test_the_form_names_what_ran_and_its_files_predict_again(tmp_path, run, monkeypatch):
    labels = np.random.default_rng(0).integers(2, size=(60, 2)).astype(float)
    labels[::7, 1] = np.nan
    write_molecules(tmp_path / "ogbg_molclintox", labels)
    monkeypatch.chdir(tmp_path)
    flags = ["--recipe", "deepgcn-molbace", "--dataset", "ogbg-molclintox", "--data-dir", "."]
    flags += ["--layers", 1, "--hidden", 8, "--epochs", 2, "--only", 0, "--out", "out"]
    printed = run("leaderboard", *flags, "--official", "--tuned", "lr 0.001*, 0.01")
    form = json.loads(Path("out/submission.json").read_text())
    assert "±" not in printed and form["test_std"] is None and "lr 0.001*, 0.01" in printed
    assert (form["method"], form["official"]) == ("deepgcn-1", True)
    assert form["peak_memory"]["host"] > 2**26 and "60 graphs" in form["objections"][1]
    weights, predictions = form["files"]
    saved = pd.read_parquet(predictions).filter(like="probability").to_numpy()
    known = [[row for row in range(2, 60, 3) if row % 7 or not label] for label in (0, 1)]
    areas = [roc_auc_score(labels[rows, k], saved[rows, k]) for k, rows in enumerate(known)]
    assert form["test_mean"] == pytest.approx(np.mean(areas))
    run("predict", weights, "--data-dir", ".", "--out", "again.csv", "--embeddings", "vectors.csv")
    assert pd.read_csv("again.csv").filter(like="probability").to_numpy() == pytest.approx(
        saved, abs=1e-5
    )
    assert pd.read_csv("vectors.csv", index_col="graph").shape == (60, 8)
    assert "--task links" in run("predict", weights, "--data-dir", ".", "--top", 1, code=2)


def test_molbace_is_ogbs(real_data):
    real_data("ogbg_molbace")
    data = dg.load("ogbg-molbace")
    assert (data.num_examples, len(data.train), data.num_features) == (1513, 1210, 174)


def test_new_graphs_are_read_like_the_training_data():
    items = [(dgl.rand_graph(6, 12), number % 2) for number in range(30)]
    for number, (graph, _) in enumerate(items):
        graph.ndata["feat"] = torch.randint(2 + number, (6, 2))
    data = dg.Dataset.from_dgl(items).with_random_walks(3).standardized()
    network = GraphNetwork(training=dg.config.TrainOptions(epochs=1))
    expected, _ = network.fit_predict(data)
    new = dg.Dataset.from_dgl([graph for graph, _ in items[:4]], like=data)
    torch.testing.assert_close(network.predict(new), expected[:4])
    with pytest.raises(dg.InputError, match="like=training_data"):
        network.predict(dg.Dataset.from_dgl(items[:10]).with_random_walks(3))


def test_a_saved_model_knows_how_graphs_were_prepared(tmp_path, run, real_data):
    real_data("ogbg_molesol")
    flags = "--epochs", 1, "--hidden", 8, "--rings", 6, "--out", tmp_path
    run("train", "--recipe", "deepgcn-molesol", *flags)
    predictor, plain = dg.Predictor.load(tmp_path), dg.load("ogbg-molesol")
    loaded = dg.load("ogbg-molesol", random_walk=16, rings=6)
    expected = predictor.predict(loaded)
    in_another_order = plain.with_rings(8).with_random_walks(16).with_rings(6)
    pd.testing.assert_frame_equal(predictor.predict(in_another_order), expected)

    graph = plain.graph.local_var()
    graph.ndata["feat"], graph.edata["feat"] = plain.feat.long(), plain.edge_feat.long()
    molecules = dgl.unbatch(graph)[:5]
    new = predictor.predict(dg.Dataset.from_dgl(molecules, like=loaded))
    pd.testing.assert_frame_equal(new.filter(like="predict"), expected.filter(like="predict")[:5])

    as_wide = dg.Dataset.from_dgl(molecules, like=plain).with_random_walks(14).with_rings(8)
    for data in plain, as_wide:
        with pytest.raises(InputError, match="random_walk=16, rings=6"):
            predictor.predict(data)


def test_new_graphs_get_the_training_graphs_scaling_and_weights_by_name():
    items = [(dgl.rand_graph(6, 12), number % 2) for number in range(30)]
    for number, (graph, _) in enumerate(items):
        graph.ndata["feat"], graph.edata["w"] = number + torch.randn(6, 2), torch.rand(12)
    plain = dg.Dataset.from_dgl(items, edge_weight="w")
    assert_close(plain.edge_weight[:12], items[0][0].edata["w"])
    data = plain.with_rings(5).standardized()
    assert_close(data.feat, plain.standardized().with_rings(5).feat)
    graphs = [graph for graph, _ in items[:3]]
    new = dg.Dataset.from_dgl(graphs, like=data)
    assert_close(new.feat, data.feat[:18])
    assert_close(new.edge_weight, data.edge_weight[:36])
    with pytest.raises(InputError, match="no training graphs"):
        new.standardized()
    with pytest.raises(InputError, match="have 1 features, but those of custom have 2"):
        dg.Dataset.from_dgl(graphs, like=data, feat=torch.rand(18, 1))
    with pytest.raises(InputError, match="32 at most"):
        plain.with_rings(10**12)


def test_new_graphs_are_read_from_the_training_graphs_fields():
    items = [(dgl.rand_graph(6, 12), torch.rand(1) + 100) for _ in range(30)]
    graphs = [graph for graph, _ in items]
    for graph in graphs:
        graph.ndata.update(feat=torch.rand(6, 2), other=torch.rand(6, 2))
        graph.edata.update(feat=torch.rand(12, 3), other=torch.rand(12, 3), w=torch.rand(12))
    for chosen in {"feat": None, "edge_feat": None}, {"feat": "other", "edge_feat": "other"}:
        data = dg.Dataset.from_dgl(items, **chosen)
        encoder = DeepGCN(data.num_features, 4, 4, 1, edge_feats=data.num_edge_features)
        model = GraphPredictor(encoder, 1)
        result = dg.fit(model, data, epochs=1, progress=False)
        (batch,) = dg.Dataset.from_dgl(graphs, like=data).batches(range(30), 30)
        assert_close(result.task.predict(model.eval()(batch, batch.feat)), result.predictions)
    with pytest.raises(InputError, match="has no edge_weight"):
        dg.Dataset.from_dgl(graphs, like=data, edge_weight="w")
    by_tensor = dg.Dataset.from_dgl(items, feat=torch.rand(180, 2))
    with pytest.raises(InputError, match="pass feat= for the new graphs too"):
        dg.Dataset.from_dgl(graphs, like=by_tensor)


def test_edges_of_a_packed_batch_are_never_stale_or_ignored():
    data = dataset_of(awkward_graphs())
    model = GraphPredictor(DeepGCN(3, 4, 4, 1, edge_feats=data.num_edge_features), 1)
    (batch,) = data.batches(range(7), 7)
    for name in "edge_feat", "edge_weight":
        with pytest.raises(InputError, match=r"dgl\.batch"):
            model(batch, batch.feat, **{name: batch.matrix.edge_feat})
    data.edge_feat.zero_()
    (again,) = data.batches(range(7), 7)
    assert batch.matrix.edge_feat.any() and not again.matrix.edge_feat.any()


def test_a_single_assay_reads_as_two_classes():
    columns = RankedLabels(names=["0"]).columns(torch.tensor([[0.75], [0.25]]))
    assert {name: column.tolist() for name, column in columns.items()} == {
        "prediction": [1, 0],
        "probability_1": [0.75, 0.25],
    }
