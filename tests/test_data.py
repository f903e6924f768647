import collections
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data import geom_gcn, load_splits
from dgl_deepgcn.models import GCN
from dgl_deepgcn.third_party import dgl
from tests import oracles

pytestmark = pytest.mark.usefixtures("server")
NODES, STORED, TEST = (
    620,
    600,
    [619, 602, 611, 600],
)  # the other nodes from 600 on have no row, as in Citeseer
FEATURES = np.random.default_rng(0).integers(3, size=(NODES, 6)).astype(np.float32)
LABELS = np.arange(NODES) % 3


def write_planetoid(folder, stem="cora"):
    folder.mkdir(parents=True)
    one_hot = np.eye(3, dtype=np.int32)[LABELS]
    parts = {
        "y": one_hot[:30],
        "allx": sp.csr_matrix(FEATURES[:STORED]),
        "ally": one_hot[:STORED],
        "tx": sp.csr_matrix(FEATURES[TEST]),
        "ty": one_hot[TEST],
        "graph": collections.defaultdict(
            list, {node: [(node + 1) % NODES] * 2 for node in range(NODES)}
        ),
    }
    for part, value in parts.items():
        (folder / f"ind.{stem}.{part}").write_bytes(pickle.dumps(value, protocol=4))
    (folder / f"ind.{stem}.test.index").write_text("".join(f"{node}\n" for node in TEST))
    return folder


def write_npz(path, weight=1.0, **changes):
    links = sp.csr_matrix(
        (np.full(NODES - 1, weight), (np.arange(1, NODES), np.arange(NODES - 1))), (NODES, NODES)
    )
    members = {"labels": LABELS}
    for prefix, matrix in {"adj": links, "attr": sp.csr_matrix(FEATURES)}.items():
        members |= {
            f"{prefix}_{part}": getattr(matrix, part)
            for part in ("data", "indices", "indptr", "shape")
        }
    np.savez(
        path, **{name: value for name, value in (members | changes).items() if value is not None}
    )
    return path


def test_planetoid_rows_edges_and_splits(tmp_path):
    folder = write_planetoid(tmp_path / "cora")
    files = set(folder.iterdir())
    data = dg.load("cora", data_dir=tmp_path)
    known = [*range(STORED), *TEST]
    assert_close(
        data.feat[known],
        torch.tensor(FEATURES / np.maximum(FEATURES.sum(1, keepdims=True), 1))[known],
    )
    assert data.labels[known].tolist() == LABELS[known].tolist() and not data.feat[601].any()
    assert data.graph.in_degrees().tolist() == [2] * NODES
    assert [part.tolist() for part in (data.train, data.valid, data.test)] == [
        [*range(30)],
        [*range(30, 530)],
        sorted(TEST),
    ]
    full = dg.load("cora", "dropedge-full", tmp_path)
    assert (full.train.tolist(), full.valid.tolist()) == ([*range(100)], [*range(100, 600)])
    assert set(folder.iterdir()) == files


def test_a_download_is_kept(tmp_path, server):
    write_planetoid(server)
    first = dg.load("cora", data_dir=tmp_path / "data")
    server.rename(tmp_path / "gone")
    assert_close(dg.load("cora", data_dir=tmp_path / "data").feat, first.feat)


def test_a_download_never_goes_into_the_users_own_folder(tmp_path, server):
    write_planetoid(server)
    own = tmp_path / "data" / "cora"
    own.mkdir(parents=True)
    assert dg.load("cora", data_dir=own.parent).graph.num_nodes() == NODES
    assert not list(own.iterdir()) and (tmp_path / "cache" / "cora" / "ind.cora.y").exists()


def test_a_failed_download_says_which_files_go_where_and_can_go_on(tmp_path, server):
    graph = write_planetoid(server) / "ind.cora.graph"
    graph.rename(tmp_path / "held")
    with pytest.raises(
        InputError, match=r"(?s)not in .*data.cora.* 404 .*ind.cora.graph  from  http"
    ):
        dg.load("cora", data_dir=tmp_path / "data")
    assert not list((tmp_path / "data" / "cora").glob("*graph*"))
    (tmp_path / "held").rename(graph)
    assert dg.load("cora", data_dir=tmp_path / "data").graph.num_nodes() == NODES


@pytest.mark.parametrize("part", ["y", "tx", "ty", "allx", "ally", "graph", "test.index"])
@pytest.mark.parametrize("end", [0, 8, -2])
def test_a_truncated_file_is_named(tmp_path, part, end):
    path = write_planetoid(tmp_path / "cora") / f"ind.cora.{part}"
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(InputError, match=f"ind.cora.{part} is truncated"):
        dg.load("cora", data_dir=tmp_path)


def test_a_pickle_cannot_run_code(tmp_path):
    target = tmp_path / "made"
    (write_planetoid(tmp_path / "cora") / "ind.cora.y").write_text(
        f"cos\nmkdir\n(V{target.as_posix()}\ntR."
    )
    with pytest.raises(InputError, match=r"os\.mkdir"):
        dg.load("cora", data_dir=tmp_path)
    assert not target.exists()


def test_nell_gives_relation_nodes_a_feature_and_stays_sparse(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"ind\.nell\.0\.001\.graph"):
        dg.load("nell", data_dir=tmp_path)
    write_planetoid(tmp_path / "nell", "nell.0.001")
    monkeypatch.setattr("dgl_deepgcn.data.arrays._MAX_DENSE", 100)
    data = dg.load("nell", data_dir=tmp_path)
    relations = sorted(set(range(STORED, NODES)) - set(TEST))
    assert data.feat.is_sparse and (data.labels[relations] == -1).all()
    drawn = dg.load("nell", "random:0", tmp_path)
    assert not set(relations) & set(torch.cat([drawn.train, drawn.valid, drawn.test]).tolist())
    assert_close(data.feat.to_dense()[relations, 6:], torch.eye(16))
    assert dg.fit(GCN(data.num_features, 8, 3), data, epochs=20, progress=False).epochs == 20


def test_a_web_graph_is_downloaded_directed_and_split(tmp_path, server, monkeypatch):
    monkeypatch.setitem(geom_gcn.COUNTS, "texas", (3, 2))
    folder = server / "new_data" / "texas"
    folder.mkdir(parents=True)
    (folder / "out1_node_feature_label.txt").write_text(
        "node_id\tfeature\tlabel\n1\t0,1\t1\n0\t1,1\t0\n2\t0,0\t1\n"
    )
    (folder / "out1_graph_edges.txt").write_text("node_id\tnode_id\n0\t1\n0\t1\n2\t1\n")
    (server / "splits").mkdir()
    masks = dict(
        zip(("val_mask", "test_mask", "train_mask"), np.eye(3, dtype=np.uint8), strict=True)
    )
    np.savez(server / "splits" / "texas_split_0.6_0.2_4.npz", **masks)
    data = dg.load("texas", "geom-gcn:4", tmp_path / "data")
    assert oracles.matrix(data.graph).tolist() == [[0, 1, 0], [0, 0, 0], [0, 1, 0]]
    assert (data.feat.tolist(), data.labels.tolist()) == ([[0.5, 0.5], [0, 1], [0, 0]], [0, 1, 1])
    assert (data.train.tolist(), data.split) == ([2], "geom-gcn:4")
    (tmp_path / "data" / "texas" / "out1_graph_edges.txt").write_text(
        "node_id\tnode_id\n0\t1\n0\t1\n"
    )
    with pytest.raises(InputError, match="1 edges, where 2 are expected"):
        dg.load("texas", "geom-gcn:4", tmp_path / "data")


def test_an_npz_graph_by_path_and_by_name(tmp_path, server):
    server.mkdir()
    by_path = dg.load(write_npz(server / "amazon_electronics_computers.npz"))
    for data in (by_path, dg.load("amazon_computers", data_dir=tmp_path / "data")):
        assert_close(data.feat, torch.tensor(FEATURES))
        assert (data.graph.num_edges(), data.edge_weight, data.split) == (
            2 * NODES - 2,
            None,
            "random:0",
        )
        assert [data.labels[part].bincount().tolist() for part in (data.train, data.valid)] == [
            [20] * 3,
            [30] * 3,
        ]
        assert len(data.test) == NODES - 150
    assert dg.load(
        write_npz(tmp_path / "weighted.npz", weight=2.5)
    ).edge_weight.unique().tolist() == [2.5]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"adj_indptr": None}, "lacks adj_indptr"),
        ({"adj_indices": np.full(NODES - 1, 10**7)}, "damaged"),
        ({"labels": LABELS.astype(object)}, "allow_pickle"),
        ({"labels": LABELS[:5]}, "620 rows of features and 5 labels"),
        ({"weight": -1.0}, "negative"),
    ],
)
def test_a_bad_npz_graph(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        dg.load(write_npz(tmp_path / "graph.npz", **changes))


def test_random_splits_differ_and_repeat(tmp_path):
    write_planetoid(tmp_path / "cora")
    splits = load_splits(DataOptions(split="random:1-3"), tmp_path)
    assert len({tuple(data.train.tolist()) for data in splits}) == 3
    assert_close(dg.load("cora", "random:2", tmp_path).train, splits[1].train)
    assert (splits[0].labels[splits[0].train].bincount().tolist(), len(splits[0].valid)) == (
        [10] * 3,
        500,
    )


@pytest.mark.parametrize(
    ("name", "split", "message"),
    [
        ("Coraa", None, "Did you mean 'cora'"),
        ("cora", "full", "public, dropedge-full, geom-gcn, random"),
        ("texas", "public", "geom-gcn, random"),
        ("texas", "geom-gcn:10", "geom-gcn:0 to geom-gcn:9"),
        ("texas", "geom-gcn:x", "geom-gcn:0 to geom-gcn:9"),
        ("texas", "geom-gcn", "Choose one"),
    ],
)
def test_unknown_names_and_splits(name, split, message):
    with pytest.raises(InputError, match=message):
        dg.load(name, split)


def test_diffusion_replaces_the_graph():
    data = dg.load("digits", diffusion="heat", diffusion_top_k=8)
    assert data.graph.in_degrees().unique().tolist() == [8] and len(data.edge_weight) == 8 * 1797


@pytest.mark.parametrize(
    ("name", "split", "expected"),
    [
        ("cora", "public", (2708, 10556, 1433, 7, 140, 500, 1000)),
        ("citeseer", "public", (3327, 9228, 3703, 6, 120, 500, 1000)),
        ("pubmed", "public", (19717, 88651, 500, 3, 60, 500, 1000)),
        ("cora", "dropedge-full", (2708, 10556, 1433, 7, 1208, 500, 1000)),
        ("citeseer", "dropedge-full", (3327, 9228, 3703, 6, 1812, 500, 1000)),
        ("cora", "geom-gcn:0", (2708, 10556, 1433, 7, 1192, 796, 497)),
        ("citeseer", "geom-gcn:0", (3327, 9228, 3703, 6, 1596, 1065, 666)),
        ("chameleon", "geom-gcn:0", (2277, 36101, 2325, 5, 1092, 729, 456)),
        ("cornell", "geom-gcn:0", (183, 298, 1703, 5, 87, 59, 37)),
        ("texas", "geom-gcn:0", (183, 325, 1703, 5, 87, 59, 37)),
        ("wisconsin", "geom-gcn:0", (251, 515, 1703, 5, 120, 80, 51)),
        ("ppi", "public", (56944, 1644208, 50, 121, 44906, 6514, 5524)),
        ("amazon_computers", "random:0", (13752, 491722, 767, 10, 200, 300, 13252)),
    ],
)
def test_real_graphs_have_their_published_sizes(real_data, name, split, expected):
    real_data(name)
    data = dg.load(name, split)
    sizes = data.graph.num_nodes(), data.graph.num_edges(), data.num_features, data.num_classes
    assert (*sizes, len(data.train), len(data.valid), len(data.test)) == expected


@pytest.mark.parametrize(
    "labels", [np.eye(3)[LABELS], LABELS[:, None], np.array(["ant", "bee", "cat"])[LABELS]]
)
def test_npz_labels_in_other_forms(tmp_path, labels):
    assert (
        dg.load(write_npz(tmp_path / "graph.npz", labels=labels)).labels.tolist() == LABELS.tolist()
    )


def test_an_npz_graph_with_several_labels_a_node(tmp_path):
    data = dg.load(write_npz(tmp_path / "graph.npz", labels=1 - np.eye(3)[LABELS]))
    assert (data.fitted_task.kind, len(data.train), len(data.test)) == ("multi-label", 372, 124)


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int16, np.uint16, np.uint32, np.uint64])
def test_small_integer_types(kind, tmp_path):
    graph, labels, ids = (
        dgl.rand_graph(70_000, 10),
        (np.arange(70_000) % 100).astype(kind),
        np.arange(50, dtype=kind),
    )
    for convert in (np.asarray, torch.from_numpy, pd.Series):
        data = dg.Dataset(
            graph,
            np.ones((70_000, 2), kind),
            convert(labels),
            train=convert(ids),
            parts=convert(labels),
        )
        assert (data.train.tolist(), data.num_classes, data.parts.dtype) == (
            ids.tolist(),
            50,
            torch.int64,
        )
    path = write_npz(
        tmp_path / "graph.npz", labels=LABELS.astype(kind), adj_data=np.full(NODES - 1, 100, kind)
    )
    data = dg.load(path)
    assert data.labels.tolist() == LABELS.tolist() and data.edge_weight.unique().tolist() == [100]


@pytest.mark.parametrize(
    "form",
    [
        sp.csr_matrix,
        sp.coo_array,
        pd.DataFrame,
        lambda x: pd.DataFrame(x).convert_dtypes(),
        lambda x: pd.DataFrame(x).astype({0: np.uint8, 1: object}),
        lambda x: np.ascontiguousarray(x[::-1])[::-1],
        np.ndarray.tolist,
    ],
)
@pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
def test_features_in_ordinary_containers(form):
    labels = pd.Series(LABELS, index=np.arange(NODES)[::-1], dtype="Int8").mask(LABELS == 2)
    data = dg.Dataset(
        dgl.rand_graph(NODES, 99),
        form(FEATURES),
        labels,
        train=pd.Series(LABELS < 3),
        edge_weight=[1] * 99,
    )
    assert_close(data.feat.to_dense(), torch.tensor(FEATURES))
    assert data.labelled("train").tolist() == np.flatnonzero(LABELS < 2).tolist()
    assert dg.fit(GCN(6, 4, 2), data, epochs=1, progress=False, lr=1e-9).epochs == 1


def test_a_mask_of_bytes_is_a_mask_and_text_is_no_feature():
    graph, mask = dgl.rand_graph(NODES, 99), torch.tensor(LABELS == 1).byte()
    assert dg.Dataset(graph, FEATURES, LABELS, train=mask).train.tolist() == list(
        range(1, NODES, 3)
    )
    with pytest.raises(InputError, match="only numbers"):
        dg.Dataset(graph, pd.DataFrame({"town": ["Ulm"] * NODES}), LABELS, train=mask)


def write_heterophilous(path, splits=10, **changes):
    parts = (np.arange(6) + np.arange(splits)[:, None]) % 3
    masks = {f"{name}_masks": parts == place for place, name in enumerate(("train", "val", "test"))}
    arrays = {
        "node_features": np.eye(6),
        "node_labels": np.arange(6) // 3,
        "edges": [[0, 1], [4, 2]],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **(masks | arrays | changes))
    return path


def test_the_heterophilous_suite_by_name_and_by_path(server, tmp_path):
    path = write_heterophilous(server / "tolokers.npz")
    for data in (dg.load("tolokers", "public:4", tmp_path / "data"), dg.load(path, "public:4")):
        assert (data.train.tolist(), data.fitted_task.metric) == ([2, 5], "roc-auc")
        assert sorted(zip(*(ends.tolist() for ends in data.graph.edges()), strict=True)) == [
            (0, 1), (1, 0), (2, 4), (4, 2),
        ]  # fmt: skip
    one = dg.load(write_heterophilous(tmp_path / "one.npz", 1, node_labels=np.arange(6) // 2))
    assert (one.split, one.fitted_task.metric) == ("public", "accuracy")
    with pytest.raises(InputError, match="public:0 to public:9"):
        dg.load(path, "public:10")
    for edges in ([[0, 9]], np.zeros((2, 5), int)):
        with pytest.raises(InputError, match=r"bad\.npz"):
            dg.load(write_heterophilous(tmp_path / "bad.npz", edges=edges))


def test_the_published_splits_of_todays_benchmarks(real_data):
    real_data("minesweeper", "amazon_computers", "tunedgnn_splits")
    mines, shop = dg.load("minesweeper", "public:9"), dg.load("amazon_computers", "tunedgnn")
    assert (mines.graph.num_edges(), len(mines.train), len(mines.test)) == (78_804, 5000, 2500)
    assert (len(shop.train), len(shop.valid), len(shop.test)) == (8251, 2750, 2751)
