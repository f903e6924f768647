import csv
import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import dgl_deepgcn as dg
from dgl_deepgcn import third_party
from dgl_deepgcn.data.catalog import split_names
from dgl_deepgcn.models import build_model
from dgl_deepgcn.recipes import load_recipe, recipe_names
from dgl_deepgcn.recipes.paper_table import cells_of, load_table, table_names
from dgl_deepgcn.runs import network
from dgl_deepgcn.runs.records import Record, summarize
from tests.test_data import write_npz

QUICK = ["train", "--recipe", "gcnii-digits", "--layers", "2", "--epochs", "15"]


@pytest.fixture
def trainings(monkeypatch):
    """The options of each call of `fit`. Call number `interrupt` is cut off."""

    class Calls(list):
        interrupt = None

    calls = Calls()

    def fit(*args, **options):
        calls.append(options)
        if len(calls) == calls.interrupt:
            raise KeyboardInterrupt
        return dg.fit(*args, **options)

    monkeypatch.setattr(network, "fit", fit)
    return calls


def scores(text):
    return [
        (run["split"], run["seed"], run["valid"], run["test"]) for run in json.loads(text)["runs"]
    ]


def test_json_has_each_seed_on_each_split(run):
    text = run(
        *QUICK, "--seeds", 2, "--split", "random:0-1", "--drop-edge", 0.2, "--lambda", 1, "--json"
    )
    summary = json.loads(text)
    assert [row[:2] for row in scores(text)] == [
        ("random:0", 0),
        ("random:1", 0),
        ("random:0", 1),
        ("random:1", 1),
    ]
    assert summary["test_mean"] == pytest.approx(sum(row[3] for row in scores(text)) / 4)
    assert summary["valid_mean"] > 0.5 and summary["seconds_per_epoch"] > 0
    assert (summary["metric"], summary["backend"]) == ("accuracy", "fused")
    assert {"layers": 2, "dropout": 0.3, "drop_edge": 0.2, "lambda_": 1}.items() <= summary[
        "config"
    ].items()


def test_the_report_names_the_split_and_a_collapse(run):
    text = run(
        "train",
        "--dataset",
        "digits",
        "--model",
        "resgcn",
        "--layers",
        3,
        "--epochs",
        1,
        "--dropout",
        1,
    )
    assert all(part in text for part in ("split random:0", "validation accuracy", "test accuracy"))
    text = run(
        "train",
        "--dataset",
        "digits",
        "--model",
        "gcn",
        "--layers",
        40,
        "--epochs",
        2,
        "--bias",
        "True",
    )
    assert "Warning for random:0, seed 0: The model predicts class" in text


def test_a_printed_recipe_runs_as_a_file(run, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(run("recipes", "gcnii-digits"), encoding="utf-8-sig", newline="\r\n")
    assert scores(run(*QUICK, "--json")) == scores(
        run("train", "--recipe", path, *QUICK[3:], "--json")
    )
    assert "gcnii-cora" in run("recipes")


def test_a_published_score_stands_only_beside_its_own_experiment():
    recipe = load_recipe("gcnii-cora")
    changes = {"seeds": 5, "device": "cpu"}, {"layers": 2}, {"tune": 3}
    found = [recipe.about_run(recipe.config.updated(**change)) for change in changes]
    assert [(about.settings, about.published) for about in found] == [
        ("published", 85.5),
        ("ours", None),
        ("ours", None),
    ]


def test_out_holds_the_best_model_and_is_never_overwritten_unasked(run, tmp_path):
    rows = scores(run(*QUICK, "--seeds", 3, "--out", tmp_path, "--json"))
    assert scores((tmp_path / "scores.json").read_text()) == rows
    data, model = (
        dg.load("digits"),
        build_model(load_recipe(str(tmp_path / "config.toml")).config, 64, 10).eval(),
    )
    model.load_state_dict(load_file(tmp_path / "model.safetensors"))
    predicted = model(data.graph, data.feat).argmax(1)
    assert (predicted == data.labels)[data.valid].double().mean().item() == pytest.approx(
        max(row[2] for row in rows)
    )
    table = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    assert [int(row["prediction"]) for row in table] == predicted.tolist()
    assert sum(float(table[0][f"probability_{label}"]) for label in range(10)) == pytest.approx(
        1, abs=1e-4
    )
    assert "--force" in run(*QUICK, "--seeds", 3, "--out", tmp_path, code=2)
    run(*QUICK, "--out", tmp_path, "--force", "--dropout", 7, code=2)
    run(*QUICK, "--out", tmp_path, "--force", "--lr", 1e30, code=2)
    assert scores((tmp_path / "scores.json").read_text()) == rows
    run(*QUICK, "--out", tmp_path, "--force")
    assert scores((tmp_path / "scores.json").read_text()) == rows[:1]


def test_an_interrupted_series_goes_on_to_the_same_files(run, tmp_path, trainings):
    command = [*QUICK, "--seeds", 3, "--json", "--out"]
    trainings.interrupt = 3
    run(*command, tmp_path / "cut", code=130)
    assert "another run" in run(*command, tmp_path / "cut", "--hidden", 8, code=2)
    resumed = run(*command, tmp_path / "cut", "--memory-gb", 4, "--save-every", 5)
    assert len(trainings) == 4
    assert scores(resumed) == scores(run(*command, tmp_path / "whole"))
    assert (
        len({(tmp_path / name / "predictions.csv").read_text() for name in ("cut", "whole")}) == 1
    )


TABLE = """
title = "Depth"
seeds = 2
search_runs = 1
search = [{ lr = 1e-6 }, { lr = 0.02 }]
[columns]
1 = { layers = 1 }
2 = { layers = 2 }
[rows.small]
recipe = "gcnii-digits"
options = { epochs = 12 }
published = { 2 = 12.5 }
"""


def test_reproduce_estimates_chooses_and_resumes(run, tmp_path, trainings):
    (tmp_path / "depth.toml").write_text(TABLE)
    command = ["reproduce", tmp_path / "depth.toml", "--out", tmp_path]
    assert "2 cells, 6 runs to go" in run(*command, "--estimate")
    (cell,) = json.loads(run(*command, "--cells", "small/2", "--json"))["cells"]
    assert (cell["published"], cell["chosen"], len(cell["runs"]), cell["settings"]) == (
        12.5,
        {"lr": 0.02},
        2,
        "ours",
    )
    trainings.clear()
    text = run(*command, "--plot")
    assert (tmp_path / "depth.png").read_bytes().startswith(b"\x89PNG")
    assert [options["epochs"] for options in trainings].count(12) == 3
    assert text == (tmp_path / "depth.md").read_text(encoding="utf-8") and "12.5" in text
    assert json.loads((tmp_path / "depth.json").read_text())["cells"][1] == cell


def test_the_spread_is_unbiased():
    runs = [Record.model_construct(valid=0, test=0.7 + i / 100, **RUN_FACTS) for i in range(10)]
    summary = summarize(runs)
    assert (summary["test_mean"], summary["test_std"]) == pytest.approx((0.745, 0.0303), abs=1e-4)


RUN_FACTS = {
    "metric": "accuracy",
    "seconds_per_epoch": 1.0,
    "epochs": 1,
    "parameters": 1,
    "backend": "fused",
    "regime": "full",
}


def test_every_recipe_and_cell_builds():
    cells = [cell for name in table_names() for cell in cells_of(load_table(name))]
    configs = {load_recipe(name).config for name in recipe_names()} | {
        c for cell in cells for _, c in cell.candidates
    }
    for config in configs:
        with torch.device("meta"):
            assert build_model(config, 4, 2).out_feats == 2 and split_names(config.data)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "Did you mean 'train'"),
        (["train", "--recipe", "gcnii-core"], "Did you mean 'gcnii-cora'"),
        (["train", "--recipe", "absent.toml"], "Cannot read"),
        (["train", "--layrs", "3"], "--layers"),
        (["train", "--seeds", "0"], "seeds"),
        ([*QUICK, "--drop-edge", "1.5"], "from 0 to 1"),
        ([*QUICK, "--model", "jknet"], "no option alpha"),
        ([*QUICK, "--diffusion-top-k", "8"], "nothing without diffusion ppr or heat"),
        ([*QUICK, "--drop-edge-symmetric"], "nothing without drop_edge"),
        ([*QUICK, "--split", "public"], "Choose from: random"),
        ([*QUICK, "--lr", "1e30"], "diverged"),
        (["reproduce", "gcnii-dept"], "Did you mean 'gcnii-depth'"),
        (["reproduce", "gcnii-depth", "--cells", "nope"], "cora-gcnii"),
    ],
)
def test_a_mistake_exits_with_2_and_a_message(run, arguments, message):
    assert message in run(*arguments, code=2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("layrs = 3", "Did you mean 'layers'"),
        ("layers = ", "not TOML"),
        ("[about]\nlayers = 3", "Move it above"),
    ],
)
def test_a_bad_recipe_file(run, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    assert message in run("train", "--recipe", tmp_path / "bad.toml", code=2)


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, text=True, capture_output=True
    )


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["-m", "dgl_deepgcn", "train", "--help"], {"torch", "dgl"}),
        (
            ["-c", "import dgl_deepgcn.nn, dgl_deepgcn.models"],
            {"ogb", "matplotlib", "sklearn", "pymetis"},
        ),
    ],
)
def test_light_imports(arguments, absent):
    done = python("-X", "importtime", *arguments)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "pydantic" in imported and not imported & absent


@pytest.mark.parametrize(
    "source",
    ["import torchdata_that_is_absent", "open('libgraphbolt.so')", "__version__ = '0.1.3'"],
)
def test_a_broken_dgl_gives_one_message_with_the_command(tmp_path, source):
    (tmp_path / "dgl.py").write_text(source)
    done = python("-m", "dgl_deepgcn", *QUICK, PYTHONPATH=str(tmp_path))
    assert (
        done.returncode == 2
        and "pip install --no-deps" in done.stderr
        and "Traceback" not in done.stderr
    )
    assert f"torch {torch.__version__}" in done.stderr and "Python 3." in done.stderr


def test_the_repair_command_is_quoted_for_windows(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        patch.setattr(sys, "version_info", (3, 11))
        patch.setattr(sys, "executable", r"C:\Program Files\Python311\python.exe")
        command = third_party._repair_command()
    assert command.startswith(r'"C:\Program Files\Python311\python.exe" -m pip install')
    assert "dgl==1.1.2" in command and "'" not in command


def test_gcn_on_real_cora(run, real_data):
    real_data("cora")
    assert (
        json.loads(run("train", "--recipe", "gcn-cora", "--seeds", 3, "--json"))["test_mean"]
        > 0.805
    )


def test_an_edited_copy_of_a_recipe_is_not_the_published_one(tmp_path):
    path, text = tmp_path / "mine.toml", load_recipe("gcnii-cora").path.read_text()
    for edited, expected in (
        (text.replace("lambda_", "lambda"), 85.5),
        (text.replace("layers = 64", "layers = 2"), None),
    ):
        path.write_text(edited)
        assert load_recipe(str(path)).about.published == expected


def test_reproduce_keeps_earlier_cells_and_notices_a_changed_graph(run, tmp_path):
    graph = write_npz(tmp_path / "graph.npz")
    (tmp_path / "depth.toml").write_text(
        TABLE.replace("epochs = 12", f"epochs = 1, dataset = '{graph}'")
    )
    command = ["reproduce", tmp_path / "depth.toml", "--out", tmp_path]
    for cell in ("small/2", "small/1"):
        run(*command, "--cells", cell)
    assert [
        cell["cell"] for cell in json.loads((tmp_path / "depth.json").read_text())["cells"]
    ] == [
        "small/1",
        "small/2",
    ]
    assert "0 runs to go" in run(*command, "--estimate")
    write_npz(graph, weight=2.0)
    assert "6 runs to go" in run(*command, "--estimate")
