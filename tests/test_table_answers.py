"""Rare events, text, explanations, a few new nodes, and going on from an earlier run."""

import shutil
import sys
import zlib
from importlib.machinery import ModuleSpec
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics

import dgl_deepgcn as dg
from dgl_deepgcn.cli import main
from dgl_deepgcn.diagnostics.subject import open_run
from dgl_deepgcn.runs import Network, Trees
from dgl_deepgcn.runs.explanation import strongest
from dgl_deepgcn.runs.selection import Selection
from dgl_deepgcn.tables import text_model
from dgl_deepgcn.tasks.metrics import Ranking
from tests.tables import QUICK, chain, club, read

SILENT = {"progress": False}


def ring(size=400):
    """The label is whether x of a node, or x of a neighbour, is very large."""
    random = np.random.default_rng(0)
    nodes = pd.DataFrame(random.normal(size=(size, 3)), columns=["age", "x", "size"])
    is_large = (nodes["x"] > 1.2).to_numpy()
    label = is_large | np.roll(is_large, 1) | np.roll(is_large, -1)
    nodes = nodes.assign(id=range(size), label=np.where(label, "yes", "no"))
    return nodes, pd.DataFrame({"source": range(size), "target": np.roll(range(size), 1)})


@pytest.fixture
def choose_all(monkeypatch):
    monkeypatch.setattr(Selection, "choose", lambda self: list(self.fitted.values()))


def test_rankings_agree_with_scikit_learn_on_ties():
    scores, is_true = torch.randint(8, (200,)).float(), torch.rand(200) < 0.2
    expected = metrics.average_precision_score(is_true, scores)
    assert Ranking.of(scores, is_true).average_precision() == pytest.approx(expected)
    tied = Ranking.of(torch.tensor([3.0, 2, 2, 1]), torch.tensor([True, True, False, False]))
    assert [tied.precision_at(k) for k in (1, 2, 4, 9, None)] == [1, 0.75, 0.5, 0.5, 0.75]


@pytest.mark.parametrize("metric", ["average-precision", "precision-at-k", "f1", "macro-f1"])
def test_a_user_can_check_every_score_from_the_predictions(metric):
    nodes, edges = ring()
    nodes["label"] = np.where(nodes["x"] + nodes["age"] / 2 > 1.3, "fraud", "ok")
    run = dg.fit_tables(nodes.drop(columns="age"), edges, metric=metric, top_k=7, **QUICK)
    table, threshold = run.predictions, run.predictor.task.threshold
    assert table.columns[-3:].tolist() == ["warning", "split", "label"]
    assert (table["label"] == nodes["label"]).all()
    assert ((table["probability_fraud"] >= threshold) == (table["prediction"] == "fraud")).all()
    test = table[table["split"] == "test"]
    actual, said = (test[name] == "fraud" for name in ("label", "prediction"))
    expected = {
        "accuracy": (actual == said).mean(),
        "f1": metrics.f1_score(actual, said),
        "macro-f1": metrics.f1_score(actual, said, average="macro"),
        "average-precision": metrics.average_precision_score(actual, test["probability_fraud"]),
        "precision-at-k": actual[test["probability_fraud"].nlargest(7).index].mean(),
    }
    scores = run.summary["test_scores"]
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert run.summary["test"] == pytest.approx(expected[metric])


def test_the_threshold_is_the_best_on_validation():
    labels, task = (torch.rand(60) < 0.2).long(), dg.tasks.Classification(names=["a", "b"])
    chance = (labels + 2 * torch.rand(60)) / 3
    predictions = torch.stack([1 - chance, chance], dim=1)
    (task,) = task.with_metric("f1").adjustments(predictions, labels, predictions.mean(0))
    best = max(metrics.f1_score(labels, chance >= cut) for cut in chance)
    assert task.score(predictions, labels) == pytest.approx(best)


def names(count=120):
    """No word recurs, but the endings tell the class."""
    stems = np.random.default_rng(0).choice(list("bcdfghklmn"), (count, 3, 5))
    endings = ["ovich", "sdottir"] * (count // 2)
    texts = [
        "the " + " ".join("".join(stem) + ending for stem in three)
        for three, ending in zip(stems, endings, strict=True)
    ]
    return chain(endings, name=texts)


def test_parts_of_words_are_read():
    nodes, edges = names()
    summary = dg.fit_tables(nodes, edges[:0], **{**QUICK, "model": "mlp", "epochs": 30}).summary
    assert summary["test"] == 1


def test_a_text_model_is_loaded_only_by_the_users_word(monkeypatch):
    class Model:
        def __init__(self, name, trust_remote_code, model_kwargs):
            assert not trust_remote_code and model_kwargs["use_safetensors"]
            self.name = name

        def encode(self, texts, **_):
            seeds = (zlib.crc32((self.name + text[-3:]).encode()) for text in texts)
            return np.array([np.random.default_rng(seed).normal(size=8) for seed in seeds])

    package = ModuleType("sentence_transformers")
    package.SentenceTransformer, package.__spec__ = Model, ModuleSpec(package.__name__, None)
    monkeypatch.setitem(sys.modules, package.__name__, package)
    text_model._loaded.cache_clear()
    tables = names(40)
    assert (
        read(*tables, text_model="a").dataset.num_features == read(*tables).dataset.num_features + 8
    )
    run = dg.fit_tables(*tables, text_model="a", **QUICK)
    again = run.predictor.predict(*tables, text_model="a", **SILENT)
    pd.testing.assert_frame_equal(again, run.predictions[again.columns], atol=1e-5)
    with pytest.raises(dg.InputError, match="reads text with 'a'"):
        run.predictor.predict(*tables, **SILENT)
    with pytest.raises(dg.InputError, match="'b' gives other vectors"):
        run.predictor.predict(*tables, text_model="b", **SILENT)


def test_the_strongest_of_many_is_found_with_few_tries():
    tries = []
    found = strongest(list(range(5000)), lambda group: tries.append(1) or (4321 in group) * 1.0)
    assert found == {4321: 1} and len(tries) < 100


def test_a_planted_column_and_a_planted_neighbour_come_first(tmp_path, capsys):
    nodes, edges = ring()
    run = dg.fit_tables(nodes, edges, model="deepgcn", layers=1, epochs=80, out=tmp_path, **SILENT)
    x, calm = nodes["x"].to_numpy(), nodes["x"].rolling(5, center=True).apply(sorted_second)
    planted = int(np.flatnonzero((x > 1.6) & (calm < 0.8))[0])
    own = run.predictor.explain(planted, nodes, edges, **SILENT)
    assert own.subject == "probability of yes" and own.causes.iloc[0].tolist()[:2] == [
        "column",
        "x",
    ]
    beside = run.predictor.explain(planted + 1, nodes, edges, **SILENT)
    assert beside.value == pytest.approx(run.predictions["probability_yes"][planted + 1], abs=1e-5)
    first_two = set(map(tuple, beside.causes[["kind", "name"]][:2].to_numpy()))
    assert first_two == {("neighbour", str(planted)), ("neighbours' column", "x")}

    assert main(["diagnose", str(tmp_path)]) == 0
    importance, curve = (
        pd.read_csv(tmp_path / f"report/{n}.csv") for n in ("columns", "precision")
    )
    assert importance["column"][0] == "x" and importance["error_growth"][1] < 0.5
    valid = run.predictions[run.predictions["split"] == "valid"]
    flagged = valid["label"][valid["probability_yes"] >= curve["threshold"].iloc[-1] - 1e-6]
    assert (flagged == "yes").mean() == pytest.approx(curve["precision"].iloc[-1])
    calibration = pd.read_csv(tmp_path / "report/calibration.csv")
    assert calibration["observed"] @ calibration["rows"] == pytest.approx(
        (valid["label"] == "yes").sum()
    )

    capsys.readouterr()
    files = [tmp_path / "n.csv", tmp_path / "e.csv"]
    for table, file in zip((nodes, edges), files, strict=True):
        table.to_csv(file, index=False)
    command = ["predict", str(tmp_path), "--nodes", str(files[0]), "--edges", str(files[1])]
    assert main([*command, "--explain", str(planted)]) == 0
    assert "| column" in capsys.readouterr().out.splitlines()[4]
    assert main([*command, "--explain", "4000"]) != 0
    assert "n.csv: '4000'" in capsys.readouterr().err


def sorted_second(values):
    return sorted(values)[-2]


@pytest.mark.parametrize("kind", ["columns", "no columns", "edge columns", "items"])
def test_a_few_nodes_get_the_whole_graphs_result(kind, choose_all, capsys):
    nodes, edges = ring(200)
    random = np.random.default_rng(1)
    edges = pd.concat([edges, edges[::3].assign(target=lambda few: (few["target"] + 3) % 200)])
    nodes.loc[::4, "label"] = None
    options = {**QUICK, "epochs": 3, "label_input": 0.5}
    if kind == "no columns":
        nodes = nodes[["id", "label"]]
    elif kind == "edge columns":
        days = pd.Timestamp("2024") + pd.to_timedelta(random.integers(300, size=len(edges)), "D")
        edges = edges.assign(weight=random.random(len(edges)), date=days).astype({"source": float})
        options["model"] = "deepgcn"
    elif kind == "items":
        edges, options["other_ids"] = edges.assign(target=edges["target"] // 2), "target"
    predictor = dg.fit_tables(nodes, edges, **options).predictor
    assert {Trees, Network} == set(map(type, predictor.card.estimators))
    whole, ids = predictor.predict(nodes, edges, **SILENT), [101, 8, 100]
    few = predictor.predict(nodes, edges, only=ids)
    pd.testing.assert_frame_equal(few, whole.iloc[ids].reset_index(drop=True), atol=1e-5)
    assert int(capsys.readouterr().err.split("neighbourhood: ")[1].split()[0]) < 120


def test_a_few_nodes_are_not_scored_from_a_changed_column():
    nodes, edges = ring()
    predictor = dg.fit_tables(nodes, edges, **QUICK).predictor
    with pytest.raises(dg.InputError, match="'x' has unseen or far-out"):
        predictor.predict(nodes.assign(x=100 * nodes["x"]), edges, only=[3], **SILENT)


@pytest.fixture(scope="module")
def last_month(tmp_path_factory):
    nodes, edges = club(240)
    folder = tmp_path_factory.mktemp("run")
    nodes["label"] = nodes["label"].where(nodes["id"] < 150).astype("Int64")
    return folder, dg.fit_tables(nodes, edges, out=folder, **{**QUICK, "epochs": 60})


def test_a_run_goes_on_from_the_weights_and_scores_no_row_they_have_seen(last_month):
    folder, before = last_month
    run = dg.fit_tables(*club(240), start_from=str(folder), epochs=1, **SILENT)
    scores = {row["model"]: row["test"] for row in run.summary["candidates"]}
    assert scores["gcnii-2"] > 0.95
    assert (run.predictions["split"][:150] == before.predictions["split"][:150]).all()
    assert set(run.predictions["split"][150:]) == {"train", "valid", "test"}


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"split": ["test", "valid", "train"] * 80}, {}, "so its score would be too good"),
        ({"label": [0, 1, 7] * 80}, {}, "has no class '7'"),
        ({"x0": np.arange(240.0) * 7}, {}, "'x0' has unseen"),
        ({}, {"ignore": "x0"}, "another --ignore"),
        ({}, {"layers": 9}, "Leave out 'layers'"),
    ],
)
def test_what_an_earlier_model_cannot_go_on_with(last_month, change, options, message):
    nodes, edges = club(240)
    with pytest.raises(dg.InputError, match=message):
        dg.fit_tables(nodes.assign(**change), edges, start_from=str(last_month[0]), **options)


def test_another_runs_data_is_refused(last_month, tmp_path):
    nodes, edges = club(240)
    dg.fit_tables(nodes, edges, out=tmp_path, **{**QUICK, "epochs": 1})
    shutil.copy(last_month[0] / "data.safetensors", tmp_path)
    with pytest.raises(dg.InputError, match="from different runs"):
        open_run(tmp_path)


def test_a_dataset_that_was_prepared_in_another_way_is_refused(run, tmp_path):
    run(
        "train",
        "--recipe",
        "gcnii-digits",
        "--layers",
        1,
        "--epochs",
        1,
        "--standardize",
        "--out",
        tmp_path,
    )
    predictor = dg.Predictor.load(tmp_path)
    with pytest.raises(dg.InputError, match="Prepare digits with standardize=True"):
        predictor.predict(dg.load("digits", standardize=False))
    assert len(predictor.predict(dg.load("digits", standardize=True))) == 1797


def test_a_users_loss_decides_what_is_predicted():
    class Upper(dg.tasks.Regression):
        def loss(self, outputs, targets):
            return torch.maximum(0.9 * (targets - outputs), 0.1 * (outputs - targets)).mean()

    nodes, edges = ring()
    nodes["label"] = np.random.default_rng(1).normal(size=len(nodes))
    run = dg.fit_tables(nodes, edges, task=Upper, **{**QUICK, "epochs": 100})
    assert 0.83 < (run.predictions["prediction"] > nodes["label"]).mean() < 0.97


FRACTIONS = [f"{2 + number % 45 / 10:.1f}" for number in range(200)]


@pytest.mark.parametrize("codes", [["-666666666"], ["9999"], ["999"], ["-999", "-888"]])
def test_codes_for_a_missing_quantity(codes):
    problem = read(*chain(FRACTIONS + codes * 3, x=np.random.rand(200 + 3 * len(codes))))
    assert problem.target.unlabelled == codes and problem.labels.nan_to_num(3).max() < 7


@pytest.mark.parametrize(
    "labels", [FRACTIONS[:170] + ["<3"] * 30, [f"{text} kg" for text in FRACTIONS]], ids=len
)
def test_fractions_beside_text_do_not_become_classes(labels):
    with pytest.raises(dg.InputError, match="The label seems to be a quantity"):
        read(*chain(labels, x=np.random.rand(200)))


def test_other_spellings_of_labels_and_splits():
    x = np.random.rand(200)
    nodes, edges = chain(FRACTIONS, x=x)
    named = nodes.rename(columns={"label": "working_class_share"})
    assert read(named, edges, label="working_class_share").target.task == "regression"
    towns = ["Salem, OR", "Salem, MA", "Portland, OR", "Boston, MA", "--"]
    assert read(*chain(towns * 40, x=x)).target.names == sorted(towns[:4])
    with pytest.raises(dg.InputError, match="spells yes and no in several ways"):
        read(*chain(["True", "False", "1", "0"] * 50, x=x))
    for column in (
        {"is_test": np.arange(200) // 150},
        {"subset": ["train"] * 150 + ["holdout"] * 50},
    ):
        assert read(nodes.assign(**column), edges).dataset.test.tolist() == list(range(150, 200))


def test_a_value_far_below_a_skewed_column_is_marked():
    nodes, edges = chain(
        ["a", "b"] * 100, income=20 + np.random.default_rng(0).lognormal(3, 1, 200)
    )
    predictor = dg.fit_tables(nodes, edges, **QUICK).predictor
    nodes.loc[0, "income"] = 0
    assert predictor.predict(nodes, edges, **SILENT)["warning"][0] == "unusual income"
