"""`fit` on DGL's and OGB's objects, and on modules that take blocks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, diagnostics, nn
from dgl_deepgcn.models import GCN, DeepGCN
from dgl_deepgcn.third_party import dgl, import_ogb
from tests.graphs import communities, weights
from tests.test_large_data import write_ogb

DATA = communities()
QUICK = {"epochs": 10, "lr": 0.05, "seed": 0, "progress": False}


def logits_on(data, **options):
    dg.seed_everything(0)
    return dg.fit(GCN(12, 8, 3), data, **QUICK, **options).logits


def with_masks(dtype=torch.bool):
    graph = DATA.graph.local_var()
    graph.ndata.update(feat=DATA.feat, label=DATA.labels)
    for name, ids in {"train": DATA.train, "val": DATA.valid, "test": DATA.test}.items():
        graph.ndata[f"{name}_mask"] = torch.zeros(150, dtype=dtype).index_fill(0, ids, 1)
    return graph


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float32])
def test_a_graph_with_masks(dtype):
    assert_close(logits_on(with_masks(dtype)), logits_on(DATA))


def test_one_column_of_masks_for_each_split():
    graph = with_masks()
    train, valid = graph.ndata["train_mask"], graph.ndata["val_mask"]
    graph.ndata.update(
        train_mask=torch.stack([train, valid], 1), val_mask=torch.stack([valid, train], 1)
    )
    first, second = dg.Dataset.from_dgl(graph), dg.Dataset.from_dgl(graph, 1)
    assert first.train.equal(DATA.train) and second.train.equal(DATA.valid)
    assert (second.split, second.test.tolist()) == ("masks:1", DATA.test.tolist())
    with pytest.raises(InputError, match="hold the splits 0 to 1"):
        dg.Dataset.from_dgl(graph, 2)


def test_dgls_dataset_objects():
    class Mine(dgl.data.DGLDataset):
        def process(self):
            self.graph = with_masks()

        def __getitem__(self, index):
            return self.graph

        def __len__(self):
            return 1

    assert_close(logits_on(Mine("mine")), logits_on(DATA))
    with pytest.raises(InputError, match=r"no 'feat'; it has: label\. Pass .*feat="):
        dg.fit(GCN(34, 8, 2), dgl.data.KarateClubDataset())
    club = dg.Dataset.from_dgl(dgl.data.KarateClubDataset(), feat=np.eye(34), train=[0, 33])
    assert (club.name, club.num_classes) == ("karate_club", 2)
    with pytest.raises(InputError, match=r"2 graphs.*dgl\.batch"):
        dg.Dataset.from_dgl([with_masks()] * 2)
    assert dg.Dataset.from_dgl(dgl.batch([with_masks()] * 2)).num_nodes == 300
    with pytest.raises(InputError, match=r"dgl_deepgcn\.load"):
        dg.fit(GCN(34, 8, 2), "cora")


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_ogbs_dataset_brings_its_split_and_evaluator(tmp_path):
    write_ogb(tmp_path / "ogbn_arxiv", "arxiv")
    np.savetxt(tmp_path / "ogbn_arxiv/raw/node_year.csv.gz", np.arange(150), "%d")
    (tmp_path / "ogbn_arxiv/RELEASE_v1.txt").touch()
    theirs = import_ogb("ogb.nodeproppred").DglNodePropPredDataset("ogbn-arxiv", str(tmp_path))
    result = dg.fit(GCN(12, 8, 3), theirs, **QUICK)
    right = result.logits.argmax(1) == DATA.labels
    assert (result.split, result.task.evaluator) == ("time", "ogbn-arxiv")
    assert result.test == pytest.approx(right[DATA.test].float().mean().item())


class Sage(torch.nn.Module):
    """As DGL's examples write it."""

    def __init__(self, home=nn, kind="SAGEConv"):
        super().__init__()
        extra = (
            {"aggregator_type": "mean"} if kind == "SAGEConv" else {"allow_zero_in_degree": True}
        )
        shapes = (12, 8), (8, 3)
        self.layers = torch.nn.ModuleList(getattr(home, kind)(*shape, **extra) for shape in shapes)

    def forward(self, blocks, x, edge_weight=(None, None)):
        for layer, block, weight in zip(self.layers, blocks, edge_weight, strict=False):
            x = layer(block, x.tanh(), edge_weight=weight)
        return x


@pytest.mark.parametrize("build", [lambda: Sage(dgl.nn), Sage, lambda: Sage(nn, "GraphConv")])
@pytest.mark.parametrize(
    "changes", [{}, {"inductive": True, "edge_weight": weights(DATA.graph).float()}]
)
def test_a_module_that_takes_blocks(build, changes):
    data, model = replace(DATA, **changes), build()
    still = {"epochs": 1, "lr": 1e-30, "progress": False}
    whole, batched = (
        dg.fit(model, data, **still, **options).history[0].train_loss
        for options in ({"regime": "full"}, {"fanout": -1, "batch_size": 16})
    )
    assert batched == pytest.approx(whole, rel=1e-5)
    result = dg.fit(model, data, **QUICK, batch_size=16, fanout=[4, 3])
    assert result.regime == "neighbors" and result.test > 0.8
    assert_close(result.logits, model([data.graph] * 2, data.feat, [data.edge_weight] * 2))


def test_the_number_of_blocks():
    model, seen = Sage(), []
    model.register_forward_pre_hook(lambda _, args: seen.append(args[0][-1].in_degrees().max()))
    dg.fit(model, DATA, epochs=1, progress=False, fanout=[5, 1])
    assert seen[0] == 1
    with pytest.raises(InputError, match="3 fan-outs, but the model has 2 hops"):
        dg.fit(model, DATA, fanout=[5, 5, 5], progress=False)
    model.unused = nn.SAGEConv(3, 3, "mean")
    with pytest.raises(InputError, match=r"did not use all of its 3 blocks.*num_hops"):
        dg.fit(model, DATA, progress=False)
    model.num_hops = 2
    assert dg.fit(model, DATA, **QUICK).test > 0.8


def test_the_diagnostics_measure_such_a_module():
    layers = diagnostics.measure_layers(Sage(dgl.nn), DATA.graph, DATA.feat)
    assert layers["width"].tolist() == [8, 3] and layers["gradient"].min() > 0


@pytest.mark.parametrize("regime", ["full", "neighbors", "partitions", "history"])
def test_a_datasets_edge_features_reach_the_model_in_every_regime(regime):
    """Only the edges know the labels."""
    edge_feat = torch.eye(3)[DATA.labels[DATA.graph.edges()[1]]]
    data = replace(DATA, feat=torch.ones(150, 1), edge_feat=edge_feat)
    model = DeepGCN(1, 16, 3, 2, "sage", edge_feats=3)
    options = {"regime": regime, "parts": 3, **QUICK, "epochs": 25, "lr": 0.02}
    assert dg.fit(model, data, **options).test > 0.95
    with pytest.raises(InputError, match="edges have 3 features, but GCN reads 0"):
        dg.fit(GCN(1, 8, 3), data)


def test_adamw_is_torchs():
    models = [GCN(12, 8, 3, dropout=0), GCN(12, 8, 3, dropout=0)]
    models[1].load_state_dict(models[0].state_dict())
    dg.fit(models[0], replace(DATA, valid=None), **QUICK, optimizer="adamw", weight_decay=0.3)
    optimizer = torch.optim.AdamW(models[1].parameters(), 0.05, weight_decay=0.3)
    for _ in range(10):
        optimizer.zero_grad()
        logits = models[1](DATA.graph, DATA.feat)[DATA.train]
        torch.nn.functional.cross_entropy(logits, DATA.labels[DATA.train]).backward()
        optimizer.step()
    assert_close(*(model.state_dict() for model in models), atol=1e-4, rtol=1e-4)
