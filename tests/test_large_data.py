"""PPI, Reddit and OGB, on small generated files in their layouts, and the leaderboard scripts."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.cli import main
from dgl_deepgcn.data import ogb
from dgl_deepgcn.models import build_model
from dgl_deepgcn.recipes import load_recipe
from dgl_deepgcn.third_party import dgl
from tests import oracles
from tests.graphs import communities

pytestmark = pytest.mark.usefixtures("server")
SMALL = ["--layers", "2", "--hidden", "8", "--epochs", "2", "--parts", "4", "--json"]


def write_ogb(folder, short):
    data = communities()
    edges = torch.stack(data.graph.edges(), 1)[:600].numpy()
    tables = {"raw/edge": edges, "raw/num-node-list": [150], "raw/num-edge-list": [600]}
    if short == "proteins":
        labels = np.random.default_rng(0).integers(2, size=(150, 112))
        tables |= {
            "raw/edge-feat": np.arange(600 * 8).reshape(600, 8) / 8,
            "raw/node-label": labels,
        }
    else:
        tables |= {"raw/node-feat": data.feat, "raw/node-label": data.labels}
    split = ogb.DATASETS[f"ogbn-{short}"].split
    for name, table in (
        tables | {f"split/{split}/{p}": getattr(data, p) for p in ("train", "valid", "test")}
    ).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(folder / f"{name}.csv.gz", table, "%.9g", ",")
    return tables


def publish(folder, server, name, inner):
    shutil.make_archive(server / name, "zip", folder, inner)


def test_ogb_is_downloaded_unpacked_and_read_twice(tmp_path, server, capsys):
    tables = write_ogb(tmp_path / "source" / "proteins", "proteins")
    publish(tmp_path / "source", server, "proteins", "proteins")
    first = dg.load("ogbn-proteins", data_dir=tmp_path / "data")
    shutil.rmtree(server)
    second = dg.load("ogbn_proteins", data_dir=tmp_path / "data")
    assert_close(first.feat, second.feat)
    edges, matrix = tables["raw/edge"], oracles.matrix(first.graph)
    touching = np.r_[np.flatnonzero(edges[:, 0] == 7), np.flatnonzero(edges[:, 1] == 7)]
    assert first.feat[7].tolist() == pytest.approx(tables["raw/edge-feat"][touching].mean(0))
    assert torch.equal(matrix, matrix.T) and matrix[edges[:, 0], edges[:, 1]].unique().tolist() == [
        1
    ]
    assert (first.metric, first.num_classes, first.split) == ("rocauc", 112, "species")
    assert not capsys.readouterr().out and not list((tmp_path / "data").rglob("*.zip"))


def test_ogb_without_features_or_with_too_few_edges(tmp_path):
    write_ogb(tmp_path / "ogbn_arxiv", "arxiv")
    (tmp_path / "ogbn_arxiv/raw/node-feat.csv.gz").unlink()
    with pytest.raises(InputError, match="--features random"):
        dg.load("ogbn-arxiv", data_dir=tmp_path)
    assert [
        dg.load("ogbn-arxiv", data_dir=tmp_path, features=f).num_features
        for f in ("random", "none")
    ] == [128, 0]
    np.savetxt(tmp_path / "ogbn_arxiv/raw/num-edge-list.csv.gz", [601], "%d")
    with pytest.raises(InputError, match="600 edges, where 601"):
        dg.load("ogbn-arxiv", data_dir=tmp_path)


def test_ogbs_addresses_are_those_of_its_package(monkeypatch):
    monkeypatch.undo()  # the local server's address
    master = pd.read_csv(
        Path(ogb.import_ogb("ogb").__file__).parent / "nodeproppred" / "master.csv", index_col=0
    )
    for name, facts in ogb.DATASETS.items():
        short = name.removeprefix("ogbn-")
        assert master[name][["url", "download_name", "split"]].tolist() == [
            f"{ogb.URL}/{short}.zip",
            short,
            facts.split,
        ]


def test_importing_ogb_asks_no_server(tmp_path):
    (tmp_path / "outdated.py").write_text("raise SystemExit('the version check was imported')")
    script = f"import sys; sys.path.insert(0, {str(tmp_path)!r})\n"
    script += "from dgl_deepgcn.third_party import import_ogb\n"
    subprocess.run(
        [sys.executable, "-c", script + "assert import_ogb('ogb.version').check_outdated is None"],
        check=True,
    )


@pytest.mark.parametrize("short", ["arxiv", "products", "proteins"])
@pytest.mark.slow
def test_each_script_runs_twice_with_stdin_closed(tmp_path, short):
    write_ogb(tmp_path / "data" / f"ogbn_{short}", short)
    before = set((tmp_path / "data").rglob("*"))
    script = Path(__file__).parent.parent / "examples" / "ogb" / f"{short}.py"
    command = [
        sys.executable,
        script,
        *SMALL,
        "--data-dir",
        tmp_path / "data",
        "--out",
        tmp_path / "out",
    ]
    first, second = (
        json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL)) for _ in range(2)
    )
    assert first == second == json.loads((tmp_path / "out" / "submission.json").read_text())
    assert [run["seed"] for run in first["runs"]] == [*range(10)] and first["test_std"] > 0
    assert not first["eligible"] and [reason.split(":")[0] for reason in first["objections"]] == [
        "shortened",
        "not the official graph",
    ]
    assert (
        any(entry.startswith("ogb 1.") for entry in first["versions"])
        and f"{short}.py" in first["commands"][0]
    )
    assert set((tmp_path / "data").rglob("*")) == before


def test_jobs_merge_into_one_form(tmp_path, monkeypatch, capsys):
    write_ogb(tmp_path / "ogbn_arxiv", "arxiv")
    monkeypatch.setitem(ogb.DATASETS, "ogbn-arxiv", ogb.DATASETS["ogbn-arxiv"]._replace(nodes=150))
    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text(
        'dataset = "ogbn-arxiv"\nlayers = 1\nepochs = 1\n'
        "label_input = 0.5\ncorrect_and_smooth = true"
    )

    def form(*arguments, code=0):
        assert (
            main(["leaderboard", "--recipe", "mine.toml", "--data-dir", ".", *map(str, arguments)])
            == code
        )
        return capsys.readouterr()[code // 2]

    assert "NOT ELIGIBLE: the seeds are [0, 1, 2], not 0 to 9" in form(
        "--only", 0, 1, 2, "--out", "a"
    )
    form("--only", *range(3, 10), "--out", "b")
    for path in tmp_path.glob("[ab]/seed-*.json"):
        record = json.loads(path.read_text())
        record["run"]["test"] = 0.7 + record["run"]["seed"] / 100
        path.write_text(json.dumps(record))
    merged = form("--merge", "a", "b")
    assert "0.7450 ± 0.0303" in merged and "| yes" in merged and "mine + labels + C&S" in merged
    assert "stand-in features" in form("--only", 2, "--out", "c", "--features", "random")
    assert "Seed 2 appears twice" in form("--merge", "a", "c", code=2)
    assert "different configs" in form("--merge", "b", "c", code=2)
    assert "another config" in form("--only", 5, "--out", "c", code=2)


@pytest.mark.parametrize(("recipe", "count"), [("gcn-arxiv", 110_120), ("gcnii-arxiv", 2_148_648)])
def test_leaderboard_parameter_counts(recipe, count):
    assert (
        sum(p.numel() for p in build_model(load_recipe(recipe).config, 128, 40).parameters())
        == count
    )


@pytest.mark.parametrize("unpacked, directed", [(False, True), (True, False)])
def test_ppi(tmp_path, server, unpacked, directed):
    folder = tmp_path / "source" / "ppi"
    folder.mkdir(parents=True)
    for offset, part in enumerate(("train", "valid", "test")):
        links = [{"source": src, "target": dst} for src, dst in ((0, 1), (1, 0), (2, 3), (3, 3))]
        (folder / f"{part}_graph.json").write_text(
            json.dumps({"directed": directed, "links": links})
        )
        arrays = {
            "feats": [[0.0], [2], [0], [2]],
            "labels": [[0, 1], [1, 1], [np.nan] * 2, [0, 0]],
            "graph_id": [1, 1, 2, 2],
        }
        for kind, array in arrays.items():
            np.save(
                folder / f"{part}_{kind}.npy", np.array(array) + 10 * offset * (kind != "labels")
            )
    publish(folder, server, "ppi", ".")
    data = dg.load("ppi", data_dir=folder.parent if unpacked else tmp_path / "data")
    assert data.feat.flatten().tolist() == [
        -1,
        1,
        -1,
        1,
        9,
        11,
        9,
        11,
        19,
        21,
        19,
        21,
    ]  # scaled by the training graphs
    assert [oracles.matrix(graph).tolist() for graph in dgl.unbatch(data.graph)] == [
        [[0, 1], [1, 0]],
        [[0, 0 if directed else 1], [1, 1]],
    ] * 3
    assert data.inductive and data.labelled("test").tolist() == [8, 9, 11]


def test_reddit(tmp_path, server):
    folder = tmp_path / "source"
    folder.mkdir()
    sp.save_npz(folder / "reddit_graph.npz", sp.coo_matrix(np.eye(4, k=1) + np.eye(4, k=-1)))
    np.savez(
        folder / "reddit_data.npz",
        feature=[[0.0], [9], [2], [5]],
        label=[0, 1, 1, 0],
        node_types=[1, 3, 1, 2],
    )
    publish(folder, server, "reddit", ".")
    data = dg.load("reddit", data_dir=tmp_path / "data")
    assert (data.visible().tolist(), data.valid.tolist(), data.test.tolist()) == ([0, 2], [3], [1])
    assert data.feat.flatten().tolist() == [-1, 8, 1, 4] and data.graph.num_edges() == 6
