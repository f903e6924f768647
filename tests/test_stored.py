"""Stored state is verified, and what the first releases stored still opens.

fixtures/released.zip was written by commit da5df34.
It holds a graph as graph.npz and as two tables, and:

    recipe/, parts/    RECIPE --partition-dir parts --parts 3
    tables/            TABLES
    labels/            TABLES --ignore x z; labels.csv is what `predict` made of it
    recipe-cut/        RECIPE CUT --seeds 2, interrupted in the sixth epoch of the second seed
    tables-cut/        TABLES CUT, interrupted in the sixth epoch of the first candidate
"""

import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data import storage
from dgl_deepgcn.data.checksum import checksum
from dgl_deepgcn.data.shards import Shards
from dgl_deepgcn.graph.partition import partition
from dgl_deepgcn.runs import network
from tests.graphs import communities
from tests.test_training import train

pytestmark = pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
MODEL = ["--model", "gcn", "--hidden", 4, "--epochs", 12]
RECIPE = ["train", "--dataset", "graph.npz", *MODEL]
TABLES = ["train", "--nodes", "nodes.csv", "--edges", "edges.csv", *MODEL]
CUT = ["--save-every", 0, "--memory-gb", 2]


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "released.zip", tmp_path)
    os.utime(tmp_path / "graph.npz", ns=(10**18, 10**18))  # as the partition remembers it
    monkeypatch.chdir(tmp_path)


def flip(path, at=-5):
    content = bytearray(Path(path).read_bytes())
    content[at] ^= 0x40
    Path(path).write_bytes(content)


def rewrite(path, name, change):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file({**tensors, name: change(tensors[name])}, path, metadata)


def test_each_difference_gives_another_checksum():
    data = replace(communities(), node_time=torch.arange(150))
    shared, empty = replace(data, graph=data.matrix()), data.valid[:0]
    times = torch.arange(data.graph.num_edges())
    variants = [
        data,
        replace(shared, feat=data.feat + 1),
        replace(shared, labels=(data.labels + 1) % 3),
        replace(shared, valid=data.test, test=data.valid),
        replace(shared, valid=empty),
        replace(shared, valid=data.test, test=empty),
        replace(shared, parts=torch.arange(150) % 2),
        replace(shared, node_time=torch.arange(150) // 2),
        replace(data, edge_time=times),
        replace(data, edge_time=times // 2),
    ]
    assert len(set(map(checksum, variants))) == len(variants) and checksum(shared) == checksum(data)


def test_no_changed_byte_goes_unseen(tmp_path):
    tensors, path = (
        {"w": torch.arange(4.0).view(2, 2), "step": torch.tensor(3), "none": torch.ones(0, 2)},
        tmp_path / "f",
    )
    storage.save_file(tensors, path, {"format": "12"})
    content = path.read_bytes()
    for at in range(len(content)):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])
        try:
            with storage.opening(path, "a test", ""):
                found, metadata = storage.load_file(path)
        except InputError:
            continue
        assert metadata["format"] == "12"  # only the checksum's own name was hit
        torch.testing.assert_close(found, tensors)


def test_a_damaged_checkpoint_is_refused(tmp_path):
    train(resume=tmp_path / "state", save_every=0, epochs=3)
    flip(tmp_path / "state", -6000)
    with pytest.raises(InputError, match=r"damaged.*checksum"):
        train(resume=tmp_path / "state", epochs=3)


def test_a_lower_memory_limit_holds_on_resuming(tmp_path):
    train(resume=tmp_path / "state", save_every=0, epochs=3)
    with pytest.raises(InputError, match="are allowed"):
        train(resume=tmp_path / "state", epochs=3, memory_gb=1e-9)


@pytest.mark.parametrize("command, name", [(RECIPE, "model"), (TABLES, "model"), (TABLES, "data")])
def test_a_damaged_model_or_snapshot_is_refused(released, run, command, name):
    run(*command, "--out", "new")
    flip(f"new/{name}.safetensors")
    assert f"{name}.safetensors is damaged" in run("diagnose", "new", code=2)


def shards(root=Path("parts")):
    return Shards(DataOptions(dataset="graph.npz", split="random:0"), 3, root, None)


def load():
    return dg.load("graph.npz")


@pytest.mark.parametrize(
    "name", ["feat", "src", "indptr", "labels", "parts", "train", "new_ids", "diagonal"]
)
@pytest.mark.parametrize("folder", ["parts", "new"], ids=["released", "new"])
def test_a_damaged_partition_is_refused(released, name, folder):
    if folder == "new":
        shards(Path(folder)).ensure(load)
    flip(f"{folder}/random-0/{name}.npy", -1)
    with pytest.raises(InputError, match="is damaged"):
        shards(Path(folder)).ensure(load)
    if folder == "new" or name in ("src", "indptr", "new_ids"):
        with pytest.raises(InputError, match="is damaged"):
            shards(Path(folder)).open()


def test_a_damaged_partition_in_the_cache_is_made_again_and_keeps_its_times(released, server):
    def timed():
        return replace(load(), node_time=torch.arange(90))

    shards(None).ensure(timed)
    flip(shards(None).folder / "feat.npy")
    shards(None).ensure(timed)
    mapped, new_ids = shards(None).open()
    assert mapped.feat[new_ids].equal(load().feat) and mapped.node_time[new_ids].tolist() == list(
        range(90)
    )


def test_a_released_partition_opens_and_gains_checksums(released):
    shards().ensure(load)
    shards().ensure(lambda: pytest.fail("it is compared with its source only once"))
    mapped, new_ids = shards().open()
    assert mapped.feat[new_ids].equal(load().feat) and checksum(mapped) != checksum(
        replace(mapped, feat=-mapped.feat)
    )


@pytest.mark.parametrize("folder", ["recipe", "tables"])
def test_a_released_run_is_diagnosed_guarded_and_replaced(released, run, folder):
    (report,) = json.loads(run("diagnose", folder, "--json"))["runs"]
    assert report["valid"] == pytest.approx(
        json.loads(Path(folder, "scores.json").read_text())["valid_mean"]
    )
    assert "holds a finished run" in run(*RECIPE, "--out", folder, code=2)
    run(*RECIPE, "--out", folder, "--force")
    assert len(list(Path(folder).glob("[!.]*"))) == 5


@pytest.mark.parametrize(
    "folder, data, then",
    [
        ("labels", TABLES[1:5], "labels.csv"),
        ("tables", TABLES[1:5], "tables/predictions.csv"),
        ("recipe", [], "recipe/predictions.csv"),
    ],
)
def test_a_released_model_predicts_as_it_did_and_again_once_saved(
    released, run, folder, data, then
):
    dg.Predictor.load(folder).save("again")
    for model in (folder, "again"):
        run("predict", model, *data, "--out", "now.csv", "--force")
        now = pd.read_csv("now.csv").drop(columns="warning", errors="ignore")
        assert_frame_equal(now, pd.read_csv(then), atol=1e-4)


def test_a_released_config_repeats_and_its_weights_need_it(released, run):
    summary = json.loads(run("train", "--recipe", "recipe/config.toml", "--json"))
    assert (
        summary["config"].items()
        >= json.loads(Path("recipe/scores.json").read_text())["config"].items()
    )
    Path("recipe/config.toml").unlink()
    assert "only weights" in run("predict", "recipe", code=2)


def test_a_released_series_keeps_its_best_model(released, run):
    (record,) = Path("recipe-cut").rglob("*seed0.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "valid": 1}))
    before = pd.read_csv("recipe-cut/predictions.csv"), pd.read_csv("recipe-cut/history.csv")
    run(*RECIPE, *CUT, "--seeds", 2, "--out", "recipe-cut")
    assert_frame_equal(pd.read_csv("recipe-cut/predictions.csv"), before[0], atol=1e-4)
    assert_frame_equal(pd.read_csv("recipe-cut/history.csv"), before[1])


@pytest.mark.parametrize(
    "command, first_epochs",
    [
        ([*RECIPE, "--seeds", 2, "--out", "recipe-cut"], [6]),
        ([*TABLES, "--out", "tables-cut"], [6, 1, 1]),
    ],
    ids=["recipe", "tables"],
)
def test_a_released_run_that_was_interrupted_goes_on(
    released, run, monkeypatch, command, first_epochs
):
    trained = []

    def fit(*arguments, **options):
        trained.append(epochs := [])
        return dg.fit(*arguments, callbacks=epochs.append, **options)

    monkeypatch.setattr(network, "fit", fit)
    summary = json.loads(run(*command, *CUT, "--json"))
    assert [epochs[0].number for epochs in trained] == first_epochs
    (report,) = json.loads(run("diagnose", command[-1], "--json"))["runs"]
    assert report["valid"] == pytest.approx(max(each["valid"] for each in summary["runs"]))


@pytest.mark.parametrize(
    "name, change",
    [
        ("optimizer.0.exp_avg", lambda tensor: tensor[:1].clone()),
        ("optimizer.0.exp_avg_sq", lambda tensor: -tensor),
        ("random.0.cpu", lambda tensor: tensor[:9].clone()),
    ],
)
def test_a_released_checkpoint_is_checked_as_far_as_it_can_be(released, run, name, change):
    rewrite(next(Path("recipe-cut").rglob("*seed1.safetensors")), name, change)
    assert "is damaged" in run(*RECIPE, *CUT, "--seeds", 2, "--out", "recipe-cut", code=2)


def test_a_released_snapshot_and_model_are_checked_as_far_as_they_can_be(released, run):
    rewrite("tables/data.safetensors", "src", lambda src: src + 1000)
    rewrite(
        "recipe/model.safetensors",
        next(iter(load_file("recipe/model.safetensors"))),
        lambda weight: weight / 0,
    )
    assert all("is damaged" in run("diagnose", folder, code=2) for folder in ("tables", "recipe"))


@pytest.mark.parametrize("count", [3, 7, 150])
def test_without_pymetis_parts_are_even_and_follow_the_communities(monkeypatch, count):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    data = communities()
    parts, (src, dst) = partition(data.matrix().edges, count), data.graph.edges()
    assert np.ptp(np.bincount(parts, minlength=count)) <= 1
    assert count == 150 or (parts[src] != parts[dst]).mean() < 0.7 * (1 - 1 / count)
