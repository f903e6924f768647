"""Suggestions and scores from a user's edge table."""

import json
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.config import TableOptions
from dgl_deepgcn.runs import Heuristic, suggestions
from dgl_deepgcn.tables.links import read_links

QUICK = {"task": "links", "epochs": 3, "hidden": 8, "progress": False}


def friends():
    graph = nx.planted_partition_graph(6, 12, 0.6, 0.02, seed=0)
    return nx.to_pandas_edgelist(nx.relabel_nodes(graph, "p{}".format))


def purchases():
    """Each third of the users buys from its own third of the items. Both count from 0."""
    random = np.random.default_rng(0)
    users = random.integers(60, size=400)
    return pd.DataFrame(
        {"user_id": users, "item_id": users % 3 + 3 * random.integers(10, size=400)}
    )


def rows(frame):
    return set(frame.iloc[:, :2].itertuples(index=False, name=None))


def test_from_the_command_line(tmp_path, run, monkeypatch):
    monkeypatch.chdir(tmp_path)
    edges = friends()
    edges.to_csv("e.csv", index=False)
    train = ["train", "--edges", "e.csv", "--task", "links", "--epochs", 5, "--hidden", 8]
    summary = json.loads(run(*train, "--out", "a", "--json"))
    assert {"common-neighbors", "adamic-adar", "resource-allocation", "gcn-ncn"} < {
        each["model"] for each in summary["candidates"]
    }
    assert summary["valid"] == max(each["valid"] for each in summary["candidates"])
    again = json.loads(run("train", "--recipe", "a/config.toml", "--json"))
    assert again["test"] == summary["test"] and summary["test_scores"]["roc-auc"] > 0.8

    run("predict", "a", "--edges", "e.csv", "--top", 3, "--out", "new.csv")
    new = pd.read_csv("new.csv")
    assert list(new) == ["source", "target", "score"] and set(new.value_counts("source")) == {3}
    assert not rows(new) & (rows(edges) | rows(edges.iloc[:, ::-1]))
    assert (new.groupby("source").score.diff().dropna() <= 0).all()
    shuffled = new.sample(frac=1, random_state=0)
    shuffled.iloc[:, :2].to_csv("p.csv", index=False, header=False)
    run("predict", "a", "--edges", "e.csv", "--pairs", "p.csv", "--out", "s.csv")
    assert pd.read_csv("s.csv").score.tolist() == pytest.approx(shuffled.score.tolist(), abs=1e-5)

    Path("p.csv").write_text("source,target\np1,p2\np1,nobody\n")
    predict = ["predict", "a", "--edges", "e.csv", "--out", "x.csv"]
    assert "line 3: 'nobody' in column 'target' is an unknown id" in run(
        *predict, "--pairs", "p.csv", code=2
    )
    assert "--top or --pairs" in run(*predict, code=2)
    assert "at most 1,000" in run(*predict, "--top", 5000, code=2)
    assert "for labels of nodes" in run(*train, "--directed", code=2)
    assert "--task links" in run("train", "--edges", "e.csv", code=2)


@pytest.mark.parametrize("layout", ["edges", "items first", "users' table", "one table"])
def test_users_get_only_items(layout):
    edges, nodes = purchases(), None
    if layout == "users' table":
        nodes = pd.DataFrame({"user_id": range(60), "town": list("abc") * 20})
    elif layout == "one table":
        edges = pd.DataFrame({"source": edges.user_id, "target": edges.item_id + 100})
        nodes = pd.DataFrame({"id": [*range(60), *range(100, 131)], "size": np.arange(91) % 7})
    given = edges.iloc[:, ::-1] if layout == "items first" else edges
    predictor = dg.fit_tables(nodes, given, model="gcn", **QUICK).predictor
    new = predictor.suggest(given, nodes, top=40, progress=False)
    users, items = (set(edges.iloc[:, end]) for end in (0, 1))
    assert rows(new) == {(user, item) for user in users for item in items} - rows(edges)
    asked = new.iloc[:5, :2].set_axis(edges.columns, axis=1)[given.columns]
    for pairs in (asked, new[:5]):
        scored = predictor.score_pairs(pairs, given, nodes, progress=False)
        pd.testing.assert_frame_equal(scored, new[:5], atol=1e-5)


def test_learned_vectors_follow_their_ids_into_a_grown_graph(tmp_path):
    edges = friends()
    dg.fit_tables(edges=edges, model="sgc", out=tmp_path, **QUICK)
    predictor, pairs = dg.Predictor.load(tmp_path), edges[:20]
    newcomers = pd.DataFrame({"source": ["a0", "a1"], "target": ["a1", "a2"]})  # numbered first
    grown = pd.concat([edges, newcomers]).sample(frac=1, random_state=0)
    before, after = (predictor.score_pairs(pairs, e, progress=False) for e in (edges, grown))
    pd.testing.assert_frame_equal(before, after, atol=1e-5)
    assert before.score.nunique() == 20
    assert "a0" in set(predictor.suggest(grown, top=1, progress=False).source)


def test_learned_vectors_refuse_ids_that_are_spelled_anew(capsys):
    edges = friends()
    predictor = dg.fit_tables(edges=edges, model="sgc", **QUICK).predictor
    with pytest.raises(InputError, match=r"new ids and lack .* --accept-changed"):
        predictor.suggest("0" + edges, top=1)
    assert len(predictor.suggest("0" + edges, top=1, accept_changed=True))
    assert "no learned vector" in capsys.readouterr().err


def test_a_split_by_time_tests_the_last_links():
    edges = friends().sample(frac=1, random_state=0)
    edges["since"] = pd.date_range("2020-01-01", periods=len(edges))
    held_out = dg.fit_tables(edges=edges, model="gcn", split_time="since", **QUICK).predictions
    tested = set(map(frozenset, rows(held_out.query("split == 'test' and link == 1"))))
    assert tested == set(map(frozenset, rows(edges[-len(tested) :]))) and len(tested) > 20
    edges.iloc[3, 2] = None
    with pytest.raises(InputError, match="row 4: the time in column 'since' is blank"):
        dg.fit_tables(edges=edges, split_time="since", **QUICK)


@pytest.mark.parametrize(
    "text",
    [
        "ann,bob\nbob,cy\ncy,ann\n",
        "who,whom\nann,bob\nbob,cy\ncy,ann\n",
        "Friends\n\nSource;Target;rating\nann;bob;1\nbob;cy;2\n\ncy;ann;5\n",
        "date\tsender\treceiver\n2020-01-01\tann\tbob\n2020-01-02\tbob\tcy\n2020-01-03\tcy\tann\n",
    ],
)
def test_edge_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "e.csv").write_text(text)
    tables = read_links(None, tmp_path / "e.csv", TableOptions(), print)
    assert [side.to_pylist() for side in tables.sides] == [["ann", "bob", "cy"]]
    assert tables.pairs.tolist() == [[0, 1], [1, 2], [2, 0]]


def test_shortlists_hold_the_best_by_resource_allocation(monkeypatch):
    graph = nx.powerlaw_cluster_graph(400, 4, 0.5, seed=0)
    data = dg.LinkDataset.from_pairs(list(graph.edges), num_nodes=401)  # the last has no edge
    score, asked = Heuristic(name="resource-allocation").scorer(data), []
    exact = suggestions.suggest(data, score, 10, progress=False)
    monkeypatch.setattr(suggestions, "_ALL_PAIRS", 0)
    short = suggestions.suggest(data, lambda p: asked.append(len(p)) or score(p), 10, False)
    torch.testing.assert_close(short.scores, exact.scores)
    assert sum(asked) == 50 * 401
    assert short.pairs[-10, 1] == max(graph.degree, key=lambda pair: pair[1])[0]


def test_a_users_own_estimator_competes_and_suggests():
    class SameGroup(dg.runs.Estimator):
        def fit(self, dataset):
            pass

        def predict(self, dataset):
            groups = dataset.feat.to_dense().argmax(1)[dataset.pairs]
            return (groups[:, :1] == groups[:, 1:]).float()

    edges = nx.to_pandas_edgelist(nx.planted_partition_graph(20, 6, 0.4, 0, seed=0))
    nodes = pd.DataFrame({"id": range(120), "group": [f"g{node // 6}" for node in range(120)]})
    run = dg.fit_tables(nodes, edges, estimators=[SameGroup()], **{**QUICK, "epochs": 1})
    new = run.predictor.suggest(edges, nodes, top=1, progress=False).query("score == 1")
    assert run.summary["model"] == "SameGroup" and len(new) > 100
    assert (new.source // 6 == new.target // 6).all()
    with pytest.raises(InputError, match="Give it --nodes too"):
        run.predictor.suggest(edges, progress=False)


def test_whole_numbers_saved_as_fractions_are_the_same_ids(tmp_path):
    (tmp_path / "e.csv").write_text("from,to\n1,2.0\n2,3.0\n3,1.0\n")
    tables = read_links(None, tmp_path / "e.csv", TableOptions(), print)
    assert tables.pairs.tolist() == [[0, 1], [1, 2], [2, 0]]
    assert (
        tables.read_pairs(tmp_path / "e.csv", TableOptions(), print).tolist()
        == tables.pairs.tolist()
    )


@pytest.mark.parametrize("names", [("source", "target"), ("item_id", "user_id")])
def test_a_pair_of_two_kinds_is_never_scored_the_wrong_way_round(names):
    edges = pd.DataFrame(np.random.default_rng(0).integers(30, size=(300, 2)), columns=names)
    options = {"task": "links", "other_ids": "source", "model": "gcn", "epochs": 1}
    predictor = dg.fit_tables(None, edges, progress=False, **options).predictor
    found = predictor.suggest(edges, top=2, progress=False)
    pd.testing.assert_frame_equal(predictor.score_pairs(found, edges, progress=False), found)
    renamed = found.iloc[:, :2].set_axis(["user", "item"], axis=1)
    if names[0] == "source":
        with pytest.raises(dg.InputError, match="Which of 'user', 'item'"):
            predictor.score_pairs(renamed, edges, progress=False)
    else:
        scores = predictor.score_pairs(renamed, edges, progress=False)["score"]
        np.testing.assert_allclose(scores, found["score"], atol=1e-6)
