"""Which columns are an edge's ends, whose ids they hold, and when an edge appeared."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.tables.snapshot import load_snapshot
from tests.tables import QUICK, club, read, saved

NODES, EDGES = club()
COLUMNS = {
    "u": EDGES["source"],
    "v": EDGES["target"],
    "few": np.arange(900) % 5,
    "many": np.arange(900) % 200,
    "row": np.arange(900),
}


def edges_with(**columns):
    return pd.DataFrame({name: COLUMNS[held] for name, held in columns.items()})


@pytest.mark.parametrize(
    "columns",
    [
        {":START_ID": "u", "times:int": "many", ":END_ID": "v"},
        {"txn_id": "many", "receiver": "v", "sender": "u"},
        {"toUser": "v", "fromUser": "u"},
        {"a": "u", "b": "v", "stars": "few"},
        {"a": "u", "b": "v", "count": "many"},
        {"Unnamed: 0": "row", "a": "u", "b": "v"},
        {"user_id": "u", "friend_id": "v"},
        {"user_id_1": "u", "user_id_2": "v"},
    ],
    ids=lambda columns: " ".join(columns),
)
def test_the_ends_are_found(columns):
    roles = read(NODES, edges_with(**columns)).graph.roles
    assert (columns[roles["source"]], columns[roles["target"]], roles["other_ids"]) == (
        "u",
        "v",
        None,
    )


@pytest.mark.parametrize(
    "columns",
    [
        {"a": "u", "n": "few", "b": "v"},
        {"k": "many", "a": "u", "b": "v"},
        {"count": "many", "a": "u", "b": "few"},
    ],
    ids=lambda columns: " ".join(columns),
)
def test_doubtful_ends_are_asked_about(columns):
    with pytest.raises(InputError, match="Pass --source and --target"):
        read(NODES, edges_with(**columns))


def test_ends_without_a_header_and_with_text_ids(tmp_path):
    def file(**columns):
        return saved(tmp_path, "", edges_with(**columns)[:250].to_csv(header=False, index=False))[1]

    assert read(NODES, file(a="u", b="v", c="few")).graph.roles["target"] == "2"
    with pytest.raises(InputError, match="Pass --source and --target"):
        read(NODES, file(k="row", a="u", b="v"))
    named = ("n" + edges_with(a="u", b="v").astype(str)).assign(k=COLUMNS["many"])[["k", "a", "b"]]
    assert read(NODES.assign(id="n" + NODES["id"].astype(str)), named).graph.roles["source"] == "a"


def purchases(users="user_id", items="item_id"):
    """Each item is bought within one class."""
    buyers = np.repeat(np.arange(300), 3)
    bought = buyers % 3 + 3 * np.random.default_rng(0).integers(20, size=900)
    return pd.DataFrame({users: buyers, items: bought})


def test_items_are_nodes_of_their_own(run, tmp_path):
    nodes, bought = NODES[["id", "label"]].rename(columns={"id": "user_id"}), purchases()
    result = dg.fit_tables(nodes, bought, model="gcn", epochs=60, out=tmp_path, progress=False)
    assert result.summary["test"] > 0.9 and len(result.predictions) == 300
    renamed = bought.assign(item_id="sku " + (99 - bought["item_id"]).astype(str))
    assert_frame_equal(
        *(result.predictor.predict(nodes, edges) for edges in (bought, renamed)), atol=1e-5
    )
    run("diagnose", tmp_path)


@pytest.mark.parametrize("sparse", [False, True])
def test_the_other_nodes_have_a_mark_and_no_features(sparse):
    nodes = NODES.assign(flag=NODES["id"] % 2) if sparse else NODES
    feat = read(nodes, purchases("a", "b"), other_ids="target").dataset.feat.to_dense()
    assert feat[:, -1].tolist() == [0] * 300 + [1] * 60 and not feat[300:, :-1].any()


@pytest.mark.parametrize(
    "id_name, names",
    [("id", ("user_id", "item_id")), ("id", ("user", "gadget")), ("member", ("member", "gadget"))],
)
def test_ids_that_may_be_of_another_kind_are_asked_about(id_name, names):
    nodes, edges = NODES.rename(columns={"id": id_name}), purchases(*names)
    with pytest.raises(InputError, match="--other-ids"):
        read(nodes, edges)
    assert [len(read(nodes, edges, other_ids=end).graph) for end in ("neither", "target")] == [
        300,
        360,
    ]


def test_ids_that_are_mostly_unknown_need_no_question():
    edges = purchases()
    assert read(NODES, edges.assign(item_id=edges["item_id"] + 5000)).graph.others == 60


DAYS = pd.date_range("2020", periods=300)
TIMES = {
    "dates": lambda days: days.strftime("%Y-%m-%d"),
    "day first": lambda days: days.strftime("%d/%m/%Y"),
    "typed": lambda days: days.tz_localize("UTC"),
    "digits": lambda days: days.strftime("%Y%m%d").astype(int),
    "seconds": lambda days: (days - pd.Timestamp(0)) // pd.Timedelta("1s"),
    "milliseconds": lambda days: (days - pd.Timestamp(0)) // pd.Timedelta("1ms"),
}
BORN = np.random.default_rng(0).integers(300, size=900)  # each edge's day


def edges_seen(problem, part):
    view, ids = problem.dataset.view(part), np.array(problem.graph.ids.to_pylist(), int)
    ids, edges = ids[view.nodes] if view.nodes is not None else ids, view.matrix.edges
    return set(zip(ids[np.asarray(edges.src)], ids[np.asarray(edges.dst)], strict=True))


@pytest.mark.parametrize(
    "node_form, edge_form, name",
    [
        ("dates", "dates", "on"),
        ("typed", "day first", "on"),
        ("dates", "seconds", "ts"),
        ("seconds", "typed", "on"),
        ("digits", "milliseconds", "createdAt"),
        ("dates", "digits", "joined"),
    ],
)
def test_each_part_sees_the_graph_as_it_stood(node_form, edge_form, name):
    edges = EDGES.assign(stars=BORN % 5, **{name: TIMES[edge_form](DAYS[BORN])})
    problem = read(
        NODES.assign(joined=TIMES[node_form](DAYS)), edges, split_time="joined", directed=True
    )
    for part, last in (("train", 179), ("valid", 239), ("test", 299)):
        stood = EDGES[(last >= BORN) & (EDGES.max(axis=1) <= last)]
        assert edges_seen(problem, part) == set(stood.itertuples(index=False, name=None))


def test_a_year_lasts_to_its_end_and_steps_need_no_calendar():
    years, pair = 2015 + NODES["id"] // 60, EDGES[:1]
    for date, count in (("2017-12-31 18:00", 1), ("2018-01-01", 0)):
        problem = read(
            NODES.assign(year=years), pair.assign(on=date), split_time="year", directed=True
        )
        assert len(edges_seen(problem, "train")) == count
    problem = read(
        NODES.assign(step=years - 2015),
        EDGES[:2].assign(step=[2, 3]),
        split_time="step",
        directed=True,
    )
    assert edges_seen(problem, "train") == {(0, 3)}


@pytest.mark.parametrize(
    "columns, message",
    [
        ({"opened": DAYS[BORN], "closed": DAYS[BORN]}, "'opened', 'closed'"),
        ({"k": TIMES["seconds"](DAYS[BORN])}, "Which column"),
        ({"time": BORN}, "cannot be compared"),
        ({"date": "spring"}, "is not a date"),
    ],
)
def test_doubtful_times_are_asked_about(columns, message):
    tables = NODES.assign(joined=DAYS), EDGES.assign(**columns)
    with pytest.raises(InputError, match=message):
        read(*tables, split_time="joined")
    assert read(*tables, split_time="joined", edge_time="").dataset.edge_time is None


def test_a_later_weight_is_hidden_too():
    edges = pd.DataFrame({"source": [0, 1, 0, 0], "target": [1, 0, 1, 1], "weight": [9, 2, 1, 5]})
    data = read(
        NODES.assign(joined=DAYS), edges.assign(on=DAYS[[290, 10, 20, 200]]), split_time="joined"
    ).dataset
    assert [
        data.view(part).matrix.weight.sum().item() / 2 for part in ("train", "valid", "test")
    ] == [3, 8, 17]


@pytest.mark.parametrize(
    "columns", [["x0", "x1"], ["x0", "town"], []], ids=["dense", "sparse", "featureless"]
)
def test_the_future_changes_no_score_and_no_scored_prediction(columns, run, tmp_path):
    nodes, edges = (
        NODES.assign(joined=DAYS, town=[f"t{node % 40}" for node in range(300)]),
        EDGES.assign(on=DAYS[BORN // 2]),
    )
    nodes = nodes[["id", "label", "joined", *columns]]
    late = pd.DataFrame(
        {"id": [300, 301], "joined": pd.Timestamp("2030"), **dict.fromkeys(columns, 99.0)}
    )
    telling = pd.DataFrame(
        {"source": range(0, 300, 3), "target": [300, 299] * 50, "on": pd.Timestamp("2030")}
    )
    grown = pd.concat([nodes, late]), pd.concat([edges, telling])
    before, after = (
        dg.fit_tables(*tables, split_time="joined", out=tmp_path / name, **QUICK)
        for name, tables in (("before", (nodes, edges)), ("after", grown))
    )
    scored = [each.predictions.filter(like="probability")[180:300] for each in (before, after)]
    assert (
        after.summary["test"]
        == (scored[1].to_numpy().argmax(1) == NODES["label"][180:])[60:].mean()
    )
    assert_frame_equal(*scored, atol=1e-5)
    snapshot, _ = load_snapshot(tmp_path / "after" / "data.safetensors", after.predictor.task)
    assert snapshot.edge_time.max() > 20_000
    reports = json.loads(run("diagnose", tmp_path / "before", tmp_path / "after", "--json"))["runs"]
    assert [report["valid"] for report in reports] == pytest.approx([before.summary["valid"]] * 2)
