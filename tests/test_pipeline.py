"""Any run's config repeats it, and any run's model predicts, whatever its data and its classes."""

import inspect
import json
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import dgl_deepgcn as dg
from dgl_deepgcn import InputError, storable
from dgl_deepgcn.config import SECTIONS, RunConfig
from dgl_deepgcn.data import storage
from dgl_deepgcn.models.registry import MODELS
from dgl_deepgcn.runs import Estimator, network
from tests.graphs import communities
from tests.tables import QUICK, answers, club, saved
from tests.test_data import LABELS, write_npz

NAMED = ["train", "--dataset", "graph.npz", "--epochs", 8]
FILES = ["--nodes", "nodes.csv", "--edges", "edges.csv"]
TABLES = ["train", *FILES, "--ignore", "x3", "--epochs", 8]


@pytest.fixture(autouse=True)
def data_files(tmp_path, monkeypatch):
    write_npz(tmp_path / "graph.npz")
    saved(tmp_path, *(table.to_csv(index=False) for table in club()))
    monkeypatch.chdir(tmp_path)


def test_no_two_sections_share_a_name_and_signatures_show_them():
    names = [name for section in SECTIONS.values() for name in section.model_fields]
    assert len(set(names)) == len(names)
    assert {"label", "layers", "lr", "tune"} < set(inspect.signature(dg.fit_tables).parameters)
    assert "accept_changed: Go on although" in dg.Predictor.predict.__doc__


def test_on_tables_an_option_counts_even_at_its_default():
    for data, differs in (({"dataset": "cora"}, False), ({"nodes": "n.csv"}, True)):
        plain, explicit = RunConfig.of(**data), RunConfig.of(**data, epochs=1000, memory_gb=2)
        assert (plain.identity() != explicit.identity()) == differs


@pytest.mark.parametrize("command", [NAMED, TABLES], ids=["named", "tables"])
def test_a_runs_config_repeats_it_from_any_folder(command, run, tmp_path, monkeypatch):
    first = json.loads(run(*command, "--tune", 2, "--hidden", 8, "--out", "first", "--json"))
    monkeypatch.chdir("first")
    again = json.loads(run("train", "--recipe", "config.toml", "--out", "../again", "--json"))
    assert (
        first["runs"][0]["trials"] == again["runs"][0]["trials"] and first["test"] == again["test"]
    )
    for name in ("predictions.csv", "config.toml"):
        assert (tmp_path / "first" / name).read_text() == (tmp_path / "again" / name).read_text()


def test_a_config_of_dataframes_asks_for_the_tables(run):
    first = dg.fit_tables(*club(), out="run", **QUICK).summary
    assert "given in Python" in run("train", "--recipe", "run/config.toml", code=2)
    again = json.loads(run("train", "--recipe", "run/config.toml", *FILES, "--json"))
    assert again["test"] == first["test"]


def test_a_recipe_lends_its_settings_to_other_data_and_is_then_ours(run, tmp_path):
    recipe = 'dataset = "graph.npz"\nmodel = "gcn"\nepochs = 3\n[about]\nsettings = "published"'
    (tmp_path / "paper.toml").write_text(recipe)
    assert "settings: published" in run("train", "--recipe", "paper.toml", "--out", "run")
    assert "settings: published" in run("train", "--recipe", "run/config.toml", "--seeds", 2)
    summary = json.loads(run("train", "--recipe", "paper.toml", *FILES, "--json"))
    assert (summary["settings"], summary["model"], summary["dataset"]) == (
        "ours",
        "gcn",
        "nodes.csv",
    )


def test_a_search_on_a_recipe_logs_each_value_and_no_test_score(run, capsys):
    command = ["train", "--recipe", "gcnii-digits", "--layers", 2, "--epochs", 8, "--tune", 3]
    summary = json.loads(run(*command, "--json"))
    trials, (_, start, tuned) = summary["runs"][0]["trials"], summary["candidates"]
    best = min(trials, key=lambda trial: trial["error"])
    assert len(trials) == 3 and all(set(trial) == {"options", "valid", "error"} for trial in trials)
    assert (
        "layers" not in best["options"] and "dropout" in best["options"]
    )  # a flag, and the recipe's
    assert tuned["valid"] == best["valid"] and tuned["options"]["lr"] == best["options"]["lr"]
    assert summary["model"] in (start["model"], tuned["model"])


@pytest.mark.parametrize(
    "flags",
    [
        *(["--model", name] for name in MODELS),
        ["--label-input", 0.5, "--correct-and-smooth", "--norm", "batch"],
        ["--task", "regression", "--standardize", "--split", "random:2-3"],
        ["--partition-dir", "parts", "--metric", "macro-f1"],
    ],
    ids=lambda flags: " ".join(map(str, flags[:2])),
)
def test_any_named_runs_model_predicts(flags, run):
    run(*NAMED, *flags, "--out", "run")
    run("predict", "run", "--dataset", "graph.npz", "--out", "again.csv")
    again, written = pd.read_csv("again.csv"), pd.read_csv("run/predictions.csv")
    numbers = [name for name in written if name != "prediction"]
    assert list(again) == list(written) and len(numbers) >= 3
    assert_frame_equal(again[numbers], written[numbers], atol=1e-4, check_dtype=False)


def test_a_model_of_another_task_or_of_other_data_says_so(run, tmp_path):
    write_npz(tmp_path / "prices.npz", labels=LABELS + np.random.rand(len(LABELS)))
    run(*NAMED, "--out", "classes")
    run(*NAMED, "--dataset", "prices.npz", "--out", "prices")
    run(*TABLES, "--model", "gcn", "--out", "tables")
    for command, message in [
        (["predict", "classes", "--dataset", "prices.npz"], "another task: classification with 3"),
        (["predict", "prices", "--dataset", "graph.npz"], "another task: regression with 1"),
        (["predict", "classes", "--dataset", "digits"], "10 classes"),
        (["predict", "classes", *FILES], "reads no tables"),
        (["predict", "tables"], "trained on tables"),
        (["diagnose", "classes", "prices"], "another task"),
        ([*NAMED, "--dataset", "prices.npz", "--task", "classification"], "does not fit the task"),
        ([*NAMED, "--task", "multi-label"], "does not fit the task"),
    ]:
        assert message in run(*command, code=2)


@pytest.mark.parametrize(
    "old, new", [("", ""), ('"Network"', '"Forest"'), ('"model":"gcnii"', '"model":"gcn3"')]
)
def test_a_file_from_a_newer_release_says_so(old, new, run, tmp_path):
    run(*NAMED, "--out", "run")
    tensors, facts = storage.load_file(path := tmp_path / "run" / "model.safetensors")
    change = {"card": facts["card"].replace(old, new)} if old else {"format": "4"}
    storage.save_file(tensors, path, facts | change)
    assert "newer dgl-deepgcn" in run("predict", "run", code=2)


def test_only_the_best_seeds_candidates_are_kept_and_a_resumed_run_returns_them(
    monkeypatch, tmp_path
):
    calls = []

    def fit(*arguments, **options):
        calls.append(len(list(tmp_path.rglob("*.fitted.safetensors"))))
        if len(calls) == 10:
            raise KeyboardInterrupt
        return dg.fit(*arguments, **options)

    whole = dg.fit_tables(*club(), seeds=4, **QUICK)
    monkeypatch.setattr(network, "fit", fit)
    with pytest.raises(KeyboardInterrupt):
        dg.fit_tables(*club(), seeds=4, out="run", **QUICK)
    resumed = dg.fit_tables(*club(), seeds=4, out="run", **QUICK)
    assert calls == [0, 1, 3, *[4, 5, 7] * 2, 4, 4, 5, 7]  # the trees come third
    assert resumed.predictions.equals(whole.predictions)


class Spy(Estimator):
    """Predicts from the column x0 to x2 that is largest, and notes what it is shown."""

    seen: ClassVar[list] = []

    def fit(self, dataset):
        self._sharpness = torch.tensor(9.0)
        self.seen.append((dataset.num_nodes, int(dataset.labels.isfinite().sum())))

    def predict(self, dataset):
        self.seen.append((dataset.num_nodes, int(dataset.labels.isfinite().sum())))
        return (self._sharpness * dataset.feat[:, :3]).softmax(1)

    def state(self):
        return {"sharpness": self._sharpness}

    def load_state(self, state):
        self._sharpness = state["sharpness"]


@pytest.mark.parametrize(
    "change, reads_labels, expected",
    [
        ({}, False, [(150, 100), (150, 0)]),
        ({"inductive": True}, True, [(50, 50), (150, 50)]),
        ({"node_time": torch.arange(150)}, True, [(50, 50), (150, 50), (100, 50), (150, 50)]),
    ],
)
def test_a_users_estimator_is_shown_nothing_that_would_leak(change, reads_labels, expected):
    Spy.seen.clear()
    Spy(reads_labels=reads_labels).fit_predict(replace(communities(), **change))
    assert Spy.seen == expected


def test_a_users_task_and_estimator_are_saved_and_need_their_classes(run, monkeypatch):
    class Weighted(dg.tasks.Classification):
        factor: float = 1.0

        def loss(self, outputs, targets):
            return self.factor * super().loss(outputs, targets)

    options = {"task": Weighted(factor=2), "estimators": [Spy()], **QUICK, "epochs": 1}
    first = dg.fit_tables(*club(), out="run", **options)
    loaded = dg.Predictor.load("run")
    assert first.summary["model"].startswith("Spy") and loaded.task.factor == 2
    assert_frame_equal(
        loaded.predict(*club(), progress=False), answers(first.predictions), atol=1e-5
    )
    monkeypatch.delitem(storable._CLASSES, "own.Spy")
    assert "your own class Spy" in run("predict", "run", *FILES, code=2)


def test_an_estimator_that_predicts_the_wrong_shape_is_named():
    class Flat(Spy):
        def predict(self, dataset):
            return super().predict(dataset).argmax(1)

    with pytest.raises(InputError, match=r"Flat must predict .* \(300, 3\)"):
        dg.fit_tables(*club(), estimators=[Flat()], **QUICK)
