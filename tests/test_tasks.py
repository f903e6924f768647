"""Metrics against scikit-learn, and regression in `fit` and on tables."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from sklearn import metrics
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.models import GCNII, MLP, LabelPropagation
from dgl_deepgcn.tasks import Classification, Examples, MultiLabel, Regression
from tests.graphs import communities
from tests.tables import QUICK, answers, chain, club, read, saved
from tests.test_regimes import every_regime


def test_classification_scores_match_scikit_learn():
    chances, labels = np.random.random(80).round(1), np.random.randint(2, size=80)  # with ties
    predictions = torch.tensor(np.stack([1 - chances, chances], 1))
    found = Classification(names=["a", "b"]).all_scores(predictions, torch.tensor(labels))
    chosen = predictions.argmax(1)
    assert [found[name] for name in ("accuracy", "macro-f1", "roc-auc")] == pytest.approx(
        [
            metrics.accuracy_score(labels, chosen),
            metrics.f1_score(labels, chosen, average="macro"),
            metrics.roc_auc_score(labels, chances),
        ]
    )
    assert found["classes"]["b"] == pytest.approx(
        {
            "nodes": labels.sum(),
            "recall": metrics.recall_score(labels, chosen),
            "precision": metrics.precision_score(labels, chosen),
        }
    )


def test_multi_label_scores_match_scikit_learn_and_skip_gaps():
    chances, labels = np.random.random((80, 3)), np.random.randint(2, size=(80, 3)).astype(float)
    labels[60:] = np.nan
    found = MultiLabel(names=list("abc")).all_scores(torch.tensor(chances), torch.tensor(labels))
    chances, labels = chances[:60], labels[:60]
    for average in ("micro", "macro"):
        expected = metrics.f1_score(labels, chances > 0.5, average=average)
        assert found[f"{average}-f1"] == pytest.approx(expected)
    assert found["roc-auc"] == pytest.approx(metrics.roc_auc_score(labels, chances))


def test_regression_scores_match_scikit_learn_and_skip_gaps():
    labels = np.random.normal(size=(80, 2)) * [1, 100]
    values = labels + np.random.normal(size=(80, 2))
    labels[60:] = np.nan
    found = Regression(names=["a", "b"]).all_scores(torch.tensor(values), torch.tensor(labels))
    oracles = metrics.r2_score, metrics.root_mean_squared_error, metrics.mean_absolute_error
    assert list(found.values()) == pytest.approx([f(labels[:60], values[:60]) for f in oracles])


def priced():
    """Two quantities of very different sizes, with gaps."""
    data = communities(300)
    labels = torch.stack([5e6 + 1e5 * data.labels, -1e-3 * (data.labels == 1)], 1).double()
    labels += 0.1 * labels.std(0) * torch.randn(300, 2)
    labels[::7, 0] = labels[::5, 1] = torch.nan
    return replace(data, labels=labels)


def train(data, width=12, **options):
    dg.seed_everything(0)
    model = GCNII(width, 16, data.num_outputs, 3, dropout=0.1)
    return model, dg.fit(model, data, **{"epochs": 40, "lr": 0.03, "progress": False, **options})


@every_regime
@pytest.mark.parametrize("options", [{}, {"width": 16, "label_input": 0.5}], ids=len)
def test_quantities_are_learned_in_every_regime(regime, options):
    data = priced()
    model, result = train(data, **regime, **options)
    known = ~data.labels[data.test].isnan()
    columns = zip(data.labels[data.test].T, result.predictions[data.test].T, known.T, strict=True)
    expected = np.mean([metrics.r2_score(y[rows], found[rows]) for y, found, rows in columns])
    assert result.metric == "r2" and result.test == pytest.approx(expected) and expected > 0.6
    if not options:
        assert_close(result.task.predict(model(data.graph, data.feat)), result.predictions)


def test_an_error_is_monitored_downward_and_consistency_works():
    _, result = train(replace(priced(), metric="mae"), monitor="score", consistency=0.5)
    assert result.valid == pytest.approx(min(epoch.valid_score for epoch in result.history))


@pytest.mark.parametrize("task", ["classification", "multi-label", "regression"])
def test_what_a_step_calls_neither_waits_nor_uploads(task):
    from tests.device import DEVICE, Watcher

    data = communities()
    examples = Examples(replace(data, labels=data.labels % 2, task=task))
    nodes = data.train.to(DEVICE)
    outputs, shown = torch.ones(50, examples.task.num_outputs, device=DEVICE), nodes < 9
    examples.loss(outputs, nodes)  # the labels go up once
    with Watcher() as watcher:
        examples.loss(outputs, nodes), examples.label_input(nodes, shown)
        examples.task.disagreement([outputs, outputs], 0.5, 0.1)
    assert watcher.counts["launches"] and not (
        watcher.counts["waits"] or watcher.counts["uploaded"]
    )


def test_a_module_may_give_one_number_a_node():
    class Flat(torch.nn.Linear):
        def forward(self, graph, feat):
            return super().forward(feat).squeeze(1)

    data = communities()
    data = replace(data, labels=7 + 300 * data.feat[:, 0])
    assert dg.fit(Flat(12, 1), data, epochs=150, lr=0.05, progress=False).test > 0.99


def test_no_label_but_a_training_nodes_sets_the_scale_or_the_input():
    data = priced()
    other = replace(data, labels=torch.cat([data.labels[:100], 9 * data.labels[100:]]))
    first, second = (train(each, 16, label_input=0.5, epochs=1)[1] for each in (data, other))
    assert torch.equal(first.predictions, second.predictions)


def test_heavy_tails_are_learned_and_intervals_cover():
    feat = torch.randn(6000, 3)
    labels = (2 * feat[:, 0] + 0.3 * torch.randn(6000)).exp()
    train, valid, test = torch.arange(6000).chunk(3)
    graph = dg.third_party.dgl.graph(([], []), num_nodes=6000)
    data = dg.Dataset(graph, feat, labels, train=train, valid=valid, test=test)
    result = dg.fit(MLP(3, 32, 1, dropout=0), data, epochs=200, progress=False)
    (lower, upper), truth = result.task.interval(result.predictions[test]), data.labels[test]
    assert (result.predictions[test] / truth).log().abs().median() < 0.25  # the noise's is 0.2
    assert 0.87 < ((lower <= truth) & (truth <= upper)).double().mean() < 0.93
    assert lower.min() >= 0 and (upper - lower).max() > 100 * (upper - lower).median()


def test_what_does_not_suit_a_regression_is_refused(tmp_path):
    data = priced()
    with pytest.raises(InputError, match="3 outputs, but the task, regression with 2 quantities"):
        dg.fit(MLP(12, 4, 3), data)
    with pytest.raises(InputError, match="spreads classes"):
        dg.fit(LabelPropagation(2), data)
    with pytest.raises(InputError, match="needs one class a node"):
        train(data, correct_and_smooth=True)

    class Absolute(Regression):
        def loss(self, outputs, targets):
            return (outputs - targets).abs().nanmean()

    train(data, epochs=2, resume=tmp_path / "state", save_every=0)
    with pytest.raises(InputError, match="another task"):
        train(data, epochs=2, resume=tmp_path / "state", task=Absolute)


ROWS, DRAWS = np.arange(600), np.random.default_rng(0)


@pytest.mark.parametrize(
    "labels, task",
    [
        (ROWS % 113 / 10, "regression"),
        (18 + ROWS % 63, "regression"),  # ages
        (DRAWS.lognormal(3, 1.5, 600).astype(int), "regression"),  # counts
        ([f"${1000 + 37 * row:,}" for row in ROWS], "regression"),
        (DRAWS.normal(15, 6, 3000).clip(0, 30).round(), "regression"),  # marks from 0 to 30
        (DRAWS.choice(40, 3000, p=DRAWS.dirichlet([2] * 40)), "classification"),
        (ROWS % 40, "classification"),
        (1 + ROWS % 5, "classification"),
        (DRAWS.integers(10_000, 99_999, 30)[ROWS % 30], "classification"),  # postal codes
        ([f"{row % 63:03}" for row in ROWS], "classification"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_column_of_quantities_is_told_from_numbered_classes(labels, task):
    assert read(*chain(labels)).target.task == task


def test_marks_for_no_label_among_quantities():
    labels = [
        ["unknown", "-999", "", "later"][row] if row < 4 else f"{row / 4}" for row in ROWS % 50
    ]
    found = read(*chain(labels), unlabelled="later").labels[:6, 0]
    assert_close(found, torch.tensor([np.nan] * 4 + [1, 1.25]).double(), equal_nan=True)
    assert read(*chain(labels), unlabelled="later", keep_class=-999).labels[1] == -999


@pytest.mark.parametrize(
    "labels, options, message",
    [
        (["a", "b"] * 50, {"task": "regression"}, "needs numbers .* row 1: 'a'"),
        (ROWS / 7, {"task": "classification"}, "600 classes .* --task regression"),
        (ROWS / 7, {"task": "multi-label"}, "600 classes"),
        (["a|b", "b"] * 50, {"task": "classification"}, "one label a node"),
        (ROWS % 2, {"task": "classification", "label": ["label", "x"]}, "one label column"),
        (ROWS % 3, {"label": ["label", "x"]}, "row 3: '2' .* without --task regression"),
        (ROWS / 7, {"metric": "accuracy"}, "metric for regression"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_task_that_does_not_fit_the_labels(labels, options, message):
    with pytest.raises(InputError, match=message):
        read(*chain(labels, x=np.arange(len(labels)) % 2), **options)


def test_a_copy_of_a_quantity_is_found():
    labels = np.random.normal(size=600)
    columns = {"cents": 100 * labels, "hint": labels + np.random.normal(size=600) / 2}
    assert read(*chain(labels, **columns)).copies == ["cents"]


def test_quantities_from_the_command_line(run, tmp_path):
    nodes, edges = club(600)
    nodes = nodes.assign(
        label=(1000 + 50 * nodes["x0"]).mask(nodes["id"] % 9 == 0), size=nodes["x1"]
    )
    nodes = nodes.assign(x1=nodes["x1"] + np.random.normal(size=600) / 2)
    paths = saved(tmp_path, nodes.to_csv(index=False), edges.to_csv(index=False))
    files, out = ["--nodes", paths[0], "--edges", paths[1]], tmp_path / "run"
    flags = ["--model", "graphsage", "--epochs", 60, "--metric", "rmse", "--seeds", 2, "--out", out]
    text = run("train", *files, "--label", "label", "size", *flags)
    assert all(part in text for part in ("Test R²", "Test MAE", "test RMSE", "90% interval"))
    summary, written = (
        json.loads((out / "scores.json").read_text()),
        pd.read_csv(out / "predictions.csv"),
    )
    assert summary["valid"] == min(each["valid"] for each in summary["runs"])
    assert summary["test_scores"]["r2"] > 0.8 and 0.8 < summary["test_scores"]["coverage"] < 0.98
    assert list(written)[1:5] == [
        "prediction_label",
        "lower_label",
        "upper_label",
        "prediction_size",
    ]
    run("predict", out, *files, "--out", tmp_path / "again.csv")
    assert_frame_equal(pd.read_csv(tmp_path / "again.csv"), answers(written), atol=1e-3)
    (report,) = json.loads(run("diagnose", out, "--json"))["runs"]
    assert (report["metric"], report["verdict"]) == ("r2", "healthy")


def test_a_model_that_reads_quantities_hides_a_rows_own_and_notices_another_unit():
    values = np.repeat(np.random.normal(50, 5, 200), 2)  # each pair of nodes shares a value
    nodes = pd.DataFrame({"id": range(400), "label": values})
    edges = pd.DataFrame({"source": range(0, 400, 2), "target": range(1, 400, 2)})
    predictor = dg.fit_tables(nodes, edges, **{**QUICK, "epochs": 80}).predictor
    half = nodes.assign(label=nodes["label"].mask(nodes["id"] % 2 == 1))
    misses = abs(predictor.predict(half, edges, progress=False)["prediction"] - values)
    assert misses[1::2].mean() < 1.5 and misses[::2].mean() > 3.5
    with pytest.raises(InputError, match="'label' is spread unlike"):
        predictor.predict(nodes.assign(label=100 * values), edges, progress=False)


def test_unemployment_by_county(real_data):
    real_data("county")
    files = [Path(os.environ["DGL_DEEPGCN_DATA"], "county", f"{n}.csv") for n in ("nodes", "edges")]
    scores = dg.fit_tables(
        *files, label="Unemployment_rate_2016", epochs=80, progress=False
    ).summary["test_scores"]
    assert scores["r2"] >= 0.65 and 0.87 <= scores["coverage"] <= 0.93
