"""Boosted trees, their aggregates, and the race among candidates."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn.runs import Trees, race
from dgl_deepgcn.runs.aggregates import aggregates
from dgl_deepgcn.runs.trees import _apply_ridges, _fit_ridges
from tests.graphs import communities, make
from tests.tables import QUICK, club


def test_aggregates_of_a_path_by_hand():
    data = dg.Dataset(
        make([0, 1, 1, 2], [1, 0, 2, 1], 4), torch.ones(4, 1), [0, 1, 0, 1], train=[0]
    )
    x, labels = np.array([[1.0], [2.0], [7.0], [9.0]]), np.array([[1.0], [np.nan], [0.0], [1.0]])
    found, nan = aggregates(data.matrix(), x, labels), np.nan
    # Without the neighbours' mean degree: degree, mean, own less mean, mean of means, largest,
    # least negated, and for one hop and for two the mean label and how much of it is known.
    expected = [
        [1, 2, -1, 4, 2, -2, nan, 0, 0, 0.5],
        [2, 4, -2, 2, 7, -1, 0.5, 2, nan, 0],
        [1, 2, 5, 4, 2, -2, nan, 0, 1, 0.5],
        [0, nan, nan, nan, 0, 0, nan, 0, nan, 0],
    ]
    np.testing.assert_allclose(np.delete(found, 1, axis=1), expected)


def test_no_aggregate_depends_on_a_nodes_own_label():
    data, random = communities(60), np.random.default_rng(0)
    count = data.graph.num_edges()
    data = replace(data, edge_weight=torch.rand(count) + 0.1, edge_feat=torch.randn(count, 2))
    labels = random.normal(size=(60, 2))
    before = aggregates(data.matrix(), data.feat.numpy(), labels)
    for node, other in enumerate([5.0, -3.0, np.nan] * 4):
        changed = labels.copy()
        changed[node] = other
        after = aggregates(data.matrix(), data.feat.numpy(), changed)
        np.testing.assert_allclose(after[node], before[node], atol=1e-7)
        assert not np.allclose(after, before, equal_nan=True)


def test_a_row_is_summed_up_by_a_regression_that_never_saw_it():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(150, 400)), random.normal(size=(150, 1))
    summed = _apply_ridges(_fit_ridges(x, noise).numpy(), x)
    assert abs(np.corrcoef(summed[:, 0], noise[:, 0])[0, 1]) < 0.3  # its own would be above 0.9


@pytest.mark.parametrize("task", ["classification", "multi-label", "regression"])
def test_trees_learn_each_task_and_are_stored_as_text(task):
    data = communities(300)
    labels = data.labels if task == "classification" else torch.eye(3)[data.labels]
    data, trees = replace(data, labels=labels, task=task), Trees(reads_labels=True, rounds=40)
    predictions, _ = trees.fit_predict(data)
    assert data.fitted_task.score(predictions[data.test], data.labels[data.test]) > 0.7
    assert bytes(trees.state()["booster0"]).startswith(b"tree")
    again = Trees.restored(trees.model_dump())
    again.load_state(trees.state())
    assert_close(again.predict_parts(data), predictions)


def test_coin_flips_stay_at_chance():
    data = communities(900)
    data = replace(data, labels=torch.randint(2, (900,)))
    predictions, _ = Trees(reads_labels=True).fit_predict(data)
    assert data.fitted_task.score(predictions[data.test], data.labels[data.test]) < 0.6


def test_a_network_that_trails_stops_early(monkeypatch):
    monkeypatch.setattr(race, "_WORTH_RACING", 0)
    nodes, edges = club(150)
    nodes["label"] = (nodes["x3"] > 0).astype(int)
    model, training = dg.config.ModelOptions(model="gcn"), dg.config.TrainOptions(lr=1e-6)
    slow = dg.runs.Network(name="slow", model=model, training=training)
    monkeypatch.setattr("dgl_deepgcn.runs.candidates._READERS", [])
    monkeypatch.setattr("dgl_deepgcn.runs.candidates._LABEL_READERS", [])
    epochs, fit = {}, dg.runs.Network.fit_predict

    def counted(self, *arguments):
        predictions, log = fit(self, *arguments)
        epochs[self.name] = len(log.history)
        return predictions, log

    monkeypatch.setattr(dg.runs.Network, "fit_predict", counted)
    dg.fit_tables(nodes, edges, estimators=[slow], epochs=60, progress=False)
    assert epochs["slow"] == 25 and epochs["mlp-2"] == 60


def test_when_time_is_up_the_best_so_far_is_kept(monkeypatch, capsys):
    ticks = iter(range(10**6))
    monkeypatch.setattr(race, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    run = dg.fit_tables(*club(90), minutes=0.1)
    said = capsys.readouterr().err
    assert said.index("need roughly") < said.index("trained trees") < said.index("time is up")
    assert 1 <= len(run.summary["candidates"]) - 1 < 6 and len(run.predictions) == 90


def test_the_users_model_is_kept_beside_the_trees():
    summary = dg.fit_tables(*club(90), **QUICK).summary
    assert [row["model"] for row in summary["candidates"][1:]] == [
        *("mlp-2", "gcn-2", "trees", "gcnii-2")
    ]
    assert summary["model"] == "gcnii-2"
