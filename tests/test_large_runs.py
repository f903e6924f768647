"""Graphs on disk and on servers, through the commands and calls that users make."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn.data.stages import ArrayFile, Form, mapped, tensor_over
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.runs import network
from dgl_deepgcn.runtime import disk
from dgl_deepgcn.tables import output
from dgl_deepgcn.training import plan
from tests import dist_graph
from tests.test_streaming import arrays, small_pieces, write, write_papers  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's files and sockets")


def test_train_and_predict_keep_everything_on_disk(tmp_path, monkeypatch, run):
    write(path := tmp_path / "graph.npz", node_feat=arrays()["node_feat"].astype(np.float16))
    monkeypatch.setattr(plan, "_INFERENCE_ROWS", 16)
    monkeypatch.setattr(plan._Planner, "fits", lambda _, found: found.on_disk)
    monkeypatch.setattr(output, "_CHUNK_CELLS", 200)
    options = "--model", "gcn", "--epochs", 10, "--parts", 4, "--memory-gb", 1e-6, "--json"
    summary = json.loads(run("train", "--dataset", path, *options, "--out", tmp_path / "run"))
    table, given = pd.read_csv(tmp_path / "run" / "predictions.csv"), arrays()
    assert summary["regime"].endswith("on disk") and table["node"].tolist() == list(range(150))
    is_right = table["prediction"] == given["node_label"]
    assert is_right[given["test"]].mean() == pytest.approx(summary["test_mean"])
    assert summary["test_mean"] > 0.7

    monkeypatch.setattr(network, "_MANY", 0)
    monkeypatch.setattr(network, "_CHUNK", 16)
    with disk.on_disk():
        run("predict", tmp_path / "run", "--out", tmp_path / "again.parquet")
    again, columns = pd.read_parquet(tmp_path / "again.parquet"), ["node", "probability_1"]
    assert np.allclose(again[columns], table[columns], atol=1e-5)


def test_papers_by_name(tmp_path):
    write_papers(tmp_path / "ogbn_papers100M")
    assert repr(dg.load("ogbn-papers100M", data_dir=tmp_path)).endswith(
        "split time: 40 train, 40 validation, 40 test"
    )


@on_linux
def test_edges_past_two_to_the_31_are_read(tmp_path, monkeypatch):
    """Node 0 has that many, in a hole of the file. No step reads them."""
    monkeypatch.setattr("dgl_deepgcn.data.stages.reserve", lambda file, size: file.truncate(size))
    far = 2**31 + 5
    array = ArrayFile(tmp_path / "src.npy", Form((far + 3,), np.int32), is_new=True)
    with array.file:
        array.write(far, np.array([2, 3, 1]))
    edges = Edges(
        torch.tensor([0, far, far + 2, far + 3, far + 3]), tensor_over(mapped(array.path)), 4
    )
    loops = torch.zeros(4, dtype=torch.float64)
    matrix = Adjacency(edges, diagonal=loops, loop_count=loops)
    assert matrix.induced([1, 2, 3]).edges.src.tolist() == [1, 2, 0]
    block, sources = dg.graph.normalize(matrix, "mean").restrict([2, 1])
    assert sources.tolist() == [2, 1, 3]
    assert_close(block.entries(torch.float32).values, torch.tensor([1, 0.5, 0.5]))
    data = dg.Dataset(matrix, torch.ones(4, 2), [0, 1, 0, 1], train=[1, 2])
    with pytest.raises(dg.InputError, match="only read in batches"):
        dg.fit(dg.models.GCN(2, 4, 2), data, regime="full")


@on_linux
@pytest.mark.filterwarnings("ignore::UserWarning:dgl")
@pytest.mark.slow
def test_models_on_a_dist_graph_have_the_whole_graphs_degrees(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(Path(__file__).parent.parent)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    example = dist_graph.example()
    example["partition"](dist_graph.awkward_digits(), tmp_path, 1)
    example["launch_here"](tmp_path, [sys.executable, "-m", "tests.dist_graph", tmp_path])
    assert float(capfd.readouterr().out.split("test accuracy ")[1].split()[0]) > 0.7
