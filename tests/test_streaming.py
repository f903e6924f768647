"""Graphs larger than memory, with pieces so small that these tiny ones take many."""

import json
import os
import shutil
import sys
import threading
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pooch
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data import shards, stages
from dgl_deepgcn.data.checksum import checksum
from dgl_deepgcn.data.shards import Shards
from dgl_deepgcn.data.streamed import is_streamed, load_streamed
from dgl_deepgcn.graph import partition
from dgl_deepgcn.graph.convert import to_scipy
from dgl_deepgcn.models import GCN, GCNII, DeepGCN, JKNet
from dgl_deepgcn.runtime import disk
from dgl_deepgcn.third_party import dgl
from dgl_deepgcn.training import plan
from tests.graphs import communities, random_graph, weights

pytestmark = pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
NODES = 150


@pytest.fixture(autouse=True)
def small_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "PIECE_BYTES", 2000)
    monkeypatch.setattr(disk, "_ROWS", 32)
    monkeypatch.setattr(stages.os, "fsync", lambda _: None)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")


def arrays(**changes):
    """Directed edges with duplicates, loops and a hub. The last nodes have none."""
    data = communities(NODES)
    ends = np.stack(data.graph.edges())[:, :600]
    ends = np.c_[ends, ends[:, :20], [[3, 3, 9], [3, 3, 9]], [[5] * 140, range(140)]]
    found = {"edge_index": ends[:, (ends < 145).all(0)], "node_feat": data.feat.numpy()}
    found |= {part: getattr(data, part).numpy() for part in ("train", "valid", "test")}
    found |= {"node_label": data.labels.numpy(), **changes}
    return {name: array for name, array in found.items() if array is not None}


def write(path, save=np.savez, **changes):
    save(path, **arrays(**changes))
    return DataOptions(dataset=str(path), split="public")


def write_papers(folder):
    """As OGB has it: compressed, with float labels that are NaN outside the split."""
    given = arrays()
    labels = given["node_label"].astype(np.float32)[:, None]
    labels[140:] = np.nan
    (folder / "raw").mkdir(parents=True)
    (folder / "split" / "time").mkdir(parents=True)
    np.savez_compressed(
        folder / "raw" / "data.npz",
        edge_index=given["edge_index"],
        node_feat=given["node_feat"],
        num_nodes_list=[NODES],
        num_edges_list=[given["edge_index"].shape[1]],
        node_year=np.zeros((NODES, 1), np.int64),
    )
    np.savez_compressed(folder / "raw" / "node-label.npz", node_label=labels)
    for part in ("train", "valid", "test"):
        np.savetxt(folder / "split" / "time" / f"{part}.csv.gz", given[part][:40], "%d")


def undirected(edge_index):
    matrix = np.zeros((NODES, NODES))
    matrix[tuple(edge_index)] = matrix[tuple(edge_index[::-1])] = 1
    return matrix


def dense(dataset):
    return to_scipy(dataset.matrix()).toarray()


def mapped(options, root):
    folder = Shards(options, 4, root, None)
    folder.ensure(lambda: load_streamed(options, None))
    return folder.open()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {name: np.asfortranarray(arrays()[name]) for name in ("edge_index", "node_feat")},
        {
            "edge_index": arrays()["edge_index"].astype(np.uint32),
            "node_feat": arrays()["node_feat"].astype(np.float16),
        },
        {"edge_index": np.zeros((2, 0), int)},
    ],
    ids=["plain", "by columns", "small types", "no edges"],
)
def test_an_archive_and_its_partition_are_the_graph(tmp_path, save, changes):
    options, given = write(tmp_path / "graph.npz", save, **changes), arrays(**changes)
    assert is_streamed(options.dataset)
    data, expected = load_streamed(options, None), undirected(given["edge_index"])
    assert np.array_equal(dense(data), expected)
    cut, new_ids = mapped(options, tmp_path / "parts")
    assert np.array_equal(dense(cut)[new_ids][:, new_ids], expected)
    assert_close(cut.feat[new_ids], torch.tensor(given["node_feat"]), atol=0, rtol=0)
    assert cut.labels[new_ids].tolist() == given["node_label"].tolist()
    assert (cut.parts.diff() >= 0).all() and cut.test.tolist() == sorted(new_ids[given["test"]])


def test_a_partition_keeps_weights_directions_and_edge_features(tmp_path):
    graph = random_graph(NODES, 900)
    feat = torch.randn(900, 2)
    data = replace(communities(), graph=graph, edge_weight=weights(graph), edge_feat=feat)
    folder = Shards(DataOptions(dataset="digits"), 5, tmp_path, None)
    folder.ensure(lambda: data)
    (cut, new_ids), model = folder.open(), DeepGCN(12, 8, 3, 2, conv="gin", edge_feats=2)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    assert_close(
        model.inference(cut.graph, cut.feat)[new_ids], model.inference(data.matrix(), data.feat)
    )


def test_papers_is_read_as_ogb_reads_it(tmp_path):
    options = DataOptions(dataset="ogbn_papers100M")
    with pytest.raises(InputError, match=r"lacks raw/data\.npz.*papers100M-bin\.zip"):
        load_streamed(options, tmp_path)
    write_papers(folder := tmp_path / "ogbn_papers100M")
    before, data = set(folder.rglob("*")), load_streamed(options, tmp_path)
    reader = dg.third_party.import_ogb("ogb.io.read_graph_raw").read_binary_graph_raw
    (graph,) = reader(str(folder / "raw"))
    assert np.array_equal(dense(data), undirected(graph["edge_index"]))
    assert np.array_equal(data.feat, graph["node_feat"]) and set(folder.rglob("*")) == before
    result = dg.fit(GCN(12, 8, 3), data, epochs=30, regime="partitions", parts=2, progress=False)
    assert (data.split, data.evaluator, len(data.test)) == ("time", "ogbn-papers100M", 40)
    assert result.test > 0.8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"edge_index": np.array([[0, 1], [2, NODES]])}, "edge 1 joins 1 and 150"),
        ({"edge_index": np.array([[0, -1], [2, 3]])}, "edge 1 joins -1 and 3"),
        ({"edge_index": np.zeros((7, 2), int)}, r"shape \(2, edges\)"),
        ({"edge_index": np.zeros((2, 7))}, "whole numbers"),
        ({"node_feat": np.zeros((NODES, 2), object)}, "node_feat must hold float16"),
        ({"node_feat": None}, "lacks node_feat"),
        ({"valid": None}, "lacks valid"),
        ({"node_label": np.zeros(3)}, "a row for each of the 150 nodes"),
        ({"edge_weight": np.ones(3)}, "has edge_weight"),
        ({"num_nodes_list": [100, 50]}, "for one graph"),
    ],
)
def test_a_wrong_archive(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load_streamed(write(tmp_path / "graph.npz", **changes), None)


def test_a_damaged_or_changed_archive_or_cache(tmp_path):
    options = write(path := tmp_path / "graph.npz")
    first = checksum(load_streamed(options, None))
    with pytest.raises(InputError, match="cannot take standardize"):
        load_streamed(options.model_copy(update={"standardize": True}), None)
    (cached,) = (tmp_path / "cache").rglob("src.npy")
    cached.write_bytes(b"cut short")
    assert np.array_equal(dense(load_streamed(options, None)), undirected(arrays()["edge_index"]))
    write(path, node_feat=-arrays()["node_feat"])
    data = load_streamed(options, None)
    assert checksum(data) != first and np.array_equal(data.feat, -arrays()["node_feat"])
    with zipfile.ZipFile(path) as archive:
        place = archive.getinfo("node_feat.npy").header_offset + 5000
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    for _ in range(2):  # nor does a second try pass over it
        with pytest.raises(InputError, match="truncated or damaged"):
            load_streamed(options, None)


def test_every_stage_goes_on_after_a_kill(tmp_path, monkeypatch):
    options, write_bytes, writes = write(tmp_path / "graph.npz"), stages.ArrayFile.write_bytes, []

    def dying(self, offset, content):
        writes.append(self.path.name)
        if len(writes) % period == 0:
            write_bytes(self, offset, bytes(memoryview(content).nbytes // 2 * [255]))
            raise KeyboardInterrupt
        write_bytes(self, offset, content)

    monkeypatch.setattr(stages, "_SAVE_EVERY", 0)
    monkeypatch.setattr(stages.ArrayFile, "write_bytes", dying)
    period = 10**9
    mapped(options, tmp_path / "whole")
    shutil.rmtree(tmp_path / "cache")
    needed, kills, period, cuts = len(writes), 0, 23, []
    monkeypatch.setattr(
        shards, "partition", lambda *args: cuts.append(1) or partition.partition(*args)
    )
    while not (tmp_path / "cut" / "public" / "manifest.json").exists():
        try:
            mapped(options, tmp_path / "cut")
        except KeyboardInterrupt:
            kills += 1
            assert kills < needed  # each try gets further
    whole, cut = (
        json.loads((tmp_path / name / "public" / "manifest.json").read_bytes())
        for name in ("whole", "cut")
    )
    assert whole == cut and kills > 5 and len(cuts) <= 2


def test_a_journal_that_outlived_its_work_vouches_for_nothing(tmp_path, monkeypatch):
    options = write(tmp_path / "graph.npz")
    with monkeypatch.context() as patch:
        patch.setattr(stages.Stages, "finish", lambda _: None)
        mapped(options, None)
    for cached in (tmp_path / "cache").rglob("*feat.npy"):
        cached.write_bytes(cached.read_bytes()[:-4] + b"oops")
    data, new_ids = mapped(options, None)
    assert np.array_equal(data.feat[new_ids], arrays()["node_feat"])


def test_too_little_disk_is_refused_before_writing(tmp_path, monkeypatch):
    options = write(tmp_path / "graph.npz")
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9000))
        with pytest.raises(InputError, match=r"Unpacking .* GB of disk .* 9e-06 GB are free"):
            load_streamed(options, None)
    assert not list((tmp_path / "cache").rglob("*.npy"))
    data = load_streamed(options, None)
    mapped(options, tmp_path / "fits")
    needed = sum(file.stat().st_size for file in (tmp_path / "fits").rglob("*.npy"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0.9 * needed))
    with pytest.raises(InputError, match=r"The partition of .* --partition-dir"):
        mapped(options, tmp_path / "parts")
    assert not list((tmp_path / "parts").rglob("*.npy"))
    monkeypatch.setattr(plan, "_INFERENCE_ROWS", 8)
    monkeypatch.setattr(plan._Planner, "fits", lambda _, found: found.on_disk)
    with pytest.raises(InputError, match=r"Exact inference needs .* XDG_CACHE_HOME"):
        dg.fit(GCNII(12, 64, 3, 2), data, regime="partitions", memory_gb=1e-6)


@pytest.mark.parametrize("has_metis", [True, False])
@pytest.mark.parametrize("clusters", [10**6, 40])
def test_a_graph_of_many_edges_is_cut_through_clusters(monkeypatch, has_metis, clusters):
    if not has_metis:
        monkeypatch.setitem(sys.modules, "pymetis", None)
    monkeypatch.setattr(partition, "_MAX_EDGES", 4000)
    monkeypatch.setattr(partition, "_MAX_CLUSTERS", clusters)
    graphs = [random_graph(500, 4000, seed) for seed in range(4)] + [random_graph(400, 0)]
    graph = dgl.node_subgraph(dgl.to_bidirected(dgl.batch(graphs)), torch.randperm(2400))
    parts = partition.partition(dg.graph.adjacency_of(graph).edges, 4)
    src, dst = graph.edges()
    assert np.bincount(parts).max() <= 1.03 * 600 and (parts[src] != parts[dst]).mean() < 0.25


@pytest.mark.parametrize(
    ("kind", "changes", "options"),
    [
        (GCNII, {}, {"regime": "partitions"}),
        (GCN, {"feat": communities().feat.half()}, {"regime": "neighbors"}),
        (JKNet, {"inductive": True}, {"regime": "history", "label_input": 0.5}),
    ],
)
def test_inference_on_disk_changes_nothing(tmp_path, monkeypatch, kind, changes, options):
    data, results, touch, threads = replace(communities(), **changes), [], disk._touch, set()
    folder = Shards(DataOptions(dataset="digits"), 4, tmp_path, None)
    folder.ensure(lambda: data)
    monkeypatch.setattr(plan, "_INFERENCE_ROWS", 16)
    monkeypatch.setattr(
        disk, "_touch", lambda *args: touch(*args) or threads.add(threading.current_thread())
    )
    options = {"epochs": 2, "progress": False, **options}
    options |= {"batch_size": 9} if kind is GCN else {"parts_per_batch": 1}
    for memory_gb in (1, 1e-6):
        dg.seed_everything(0)
        model = kind(12 + 3 * ("label_input" in options), 8, 3, 3)
        results.append(dg.fit(model, folder.open()[0], memory_gb=memory_gb, **options))
        monkeypatch.setattr(plan._Planner, "fits", lambda _, found: found.on_disk)
    plain, spilled = results
    assert spilled.regime == f"{plain.regime}, inference on disk"
    assert disk.is_on_disk(spilled.logits) and not disk.is_on_disk(plain.logits)
    assert_close(spilled.logits, plain.logits)
    assert threads and threading.main_thread() not in threads
    assert not list((tmp_path / "cache").iterdir())


def test_the_planner_turns_to_the_disk_only_when_chunks_do_not_fit(monkeypatch):
    monkeypatch.setattr(plan, "_INFERENCE_ROWS", 512)
    ids = torch.arange(20_000)
    data = dg.Dataset(random_graph(20_000, 40_000), torch.randn(20_000, 4), ids % 2, train=ids[:9])
    regimes = [
        dg.fit(GCNII(4, 64, 2, 2), data, regime="partitions", epochs=1, memory_gb=gb).regime
        for gb in (0.03, 0.01)
    ]
    assert ["on disk" in regime for regime in regimes] == [False, True]


def test_a_matrix_on_disk_is_transformed_and_copied_there():
    matrix = disk.new_on_disk((100, 3), torch.bfloat16).copy_(torch.randn(100, 3))
    for found, expected in (
        (disk.by_rows(torch.exp, matrix), matrix.exp()),
        (disk.copied(matrix), matrix),
    ):
        assert disk.is_on_disk(found) and torch.equal(found, expected)
    assert disk.is_finite(matrix) and not disk.is_on_disk(matrix.exp())
    matrix[-1, -1] = torch.inf
    assert not disk.is_finite(matrix)


def options_for(path, **changes):
    write(path, **changes)
    return DataOptions(dataset=str(path), split="public")


def test_a_partition_replaces_no_array_of_the_users(tmp_path):
    own = tmp_path / "data" / "public" / "feat.npy"
    own.parent.mkdir(parents=True)
    np.save(own, [1, 2, 3])
    with pytest.raises(InputError, match="would be replaced"):
        mapped(options_for(tmp_path / "g.npz"), tmp_path / "data")
    assert np.load(own).tolist() == [1, 2, 3]


def test_another_archive_of_the_same_size_and_time_is_noticed(tmp_path):
    path, feat = tmp_path / "g.npz", arrays()["node_feat"]
    options = options_for(path)
    mapped(options, tmp_path / "parts")
    stamp = path.stat()
    write(path, node_feat=feat + 1)
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert path.stat().st_size == stamp.st_size
    np.testing.assert_array_equal(load_streamed(options, None).feat, feat + 1)
    with pytest.raises(InputError, match="another graph"):
        mapped(options, tmp_path / "parts")


def test_a_feature_that_float32_cannot_hold_is_named_by_the_users_id(tmp_path):
    feat = arrays()["node_feat"].astype(np.float64)
    feat[137, 1] = 1e300
    with pytest.raises(InputError, match="node 137, column 1 is inf"):
        mapped(options_for(tmp_path / "g.npz", node_feat=feat), None)
