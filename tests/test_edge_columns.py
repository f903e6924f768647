"""What the edges say reaches the models, and nothing of it comes from the future."""

import numpy as np
import pandas as pd
import pytest
from torch.testing import assert_close

import dgl_deepgcn as dg
from tests.tables import QUICK, club, read, saved

SILENT = {"progress": False}


def ratings(size=240, seed=0):
    """A node is bad if the ratings that it received are negative. It has no telling column."""
    random = np.random.default_rng(seed)
    is_bad, (source, target) = random.random(size) < 0.4, random.integers(size, size=(2, 8 * size))
    nodes = pd.DataFrame({"id": range(size), "x": random.normal(size=size), "label": is_bad})
    rating = random.integers(1, 9, len(source)) * np.where(is_bad[target], -1, 1)
    kind = random.choice(["buy", "sell"], len(source))
    return nodes, pd.DataFrame({"source": source, "target": target, "rating": rating, "kind": kind})


def score_of(summary, name):
    return next(row["test"] for row in summary["candidates"] if row["model"] == name)


@pytest.fixture(scope="module")
def rated():
    return dg.fit_tables(*ratings(), **{**QUICK, "model": "deepgcn", "epochs": 40})


def test_a_signed_rating_is_learned_and_pointed_out(rated):
    assert min(rated.summary["test"], score_of(rated.summary, "trees")) > 0.95
    assert any("'rating' all but copies" in text for text in rated.summary["warnings"])
    assert rated.predictor.card.ensemble.members[0].edge_feats == 8  # sent and received
    assert not read(*ratings(), ignore="rating").copies


def test_predict_follows_the_edges_columns_or_names_what_is_wrong(rated, tmp_path):
    nodes, edges = ratings()
    again = rated.predictor.predict(nodes, edges.sample(frac=1, random_state=0), progress=False)
    pd.testing.assert_frame_equal(again, rated.predictions[again.columns], atol=1e-5)
    with pytest.raises(dg.InputError, match="no column 'rating' that the model was trained on"):
        rated.predictor.predict(nodes, edges.drop(columns="rating"), progress=False)
    with pytest.raises(dg.InputError, match="'rating of the edges' has unseen or far-out"):
        rated.predictor.predict(nodes, edges.assign(rating=100 * edges["rating"]), progress=False)


def test_summaries_agree_with_pandas():
    nodes, edges = ratings(40)
    edges = edges[edges["source"] != edges["target"]]
    problem = read(nodes, edges)
    found = problem.encoder.edges.summaries(problem.graph, problem.options)
    ids = np.array(problem.graph.ids.to_pylist(), int)
    expected = {
        "least rating of edges sent": edges.groupby("source")["rating"].min(),
        "mean rating of edges received": edges.groupby("target")["rating"].mean(),
        "share of kind=buy of edges sent": (edges["kind"] == "buy").groupby(edges["source"]).mean(),
        "number of edges received": edges.groupby("target").size(),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].values, values.reindex(ids), rtol=1e-6)


def test_direction_alone_can_tell_the_label():
    nodes, edges = ratings(400)
    edges = edges[["source", "target"]]
    inflow = nodes["x"].to_numpy()[edges["source"]], -nodes["x"].to_numpy()[edges["target"]]
    balance = np.bincount(np.r_[edges["target"], edges["source"]], np.concatenate(inflow))
    nodes["label"] = balance > 0
    options = {**QUICK, "epochs": 60}
    assert score_of(dg.fit_tables(nodes, edges, **options).summary, "trees") > 0.8
    blind = dg.fit_tables(nodes, edges, **options, read_direction=False)
    assert score_of(blind.summary, "trees") < 0.65


def test_a_direction_that_a_sorting_gave_is_not_read():
    nodes, edges = club(60)
    rank = np.random.default_rng(0).permutation(60)
    flipped = rank[edges["source"]] > rank[edges["target"]]
    edges.loc[flipped] = edges.loc[flipped, ["target", "source"]].to_numpy()
    assert not read(nodes, edges).encoder.edges.direction
    assert read(nodes, edges, read_direction=True).encoder.edges.direction


def test_repeats_add_up_but_both_ways_count_once():
    nodes, _ = club(30)
    edges = pd.DataFrame([(0, 1), (0, 1), (0, 1), (1, 0), (1, 2), (2, 1), (2, 3)])
    graph = read(nodes, edges.set_axis(["source", "target"], axis=1)).graph
    ids = np.array(graph.ids.to_pylist(), int)
    weights = dict(zip(zip(ids[graph.src], ids[graph.dst], strict=True), graph.weight, strict=True))
    assert [weights[pair] for pair in ((0, 1), (1, 0), (1, 2), (3, 2))] == [3, 3, 1, 1]


def test_a_table_that_lists_both_ways_reads_as_one_that_does_not():
    nodes, edges = ratings(40)
    edges = edges[edges["source"] < edges["target"]]
    mirrored = edges.rename(columns={"source": "target", "target": "source"})
    once, twice = (read(nodes, each).dataset for each in (edges, pd.concat([edges, mirrored])))
    assert once.graph.num_edges() == twice.graph.num_edges()
    assert_close(once.feat, twice.feat, atol=0.1, rtol=0)


@pytest.mark.parametrize("hiding", ["time", "inductive"])
def test_a_nodes_summaries_count_no_edge_that_its_part_may_not_see(hiding):
    nodes, edges = ratings(100)
    nodes["joined"] = 2000 + nodes["id"]
    edges["year"] = 2000 + np.maximum(edges["source"], edges["target"])
    options = {"split_time": "joined"} if hiding == "time" else {"inductive": True}
    before = read(nodes, edges, **options)
    ids = np.array(before.graph.ids.to_pylist(), int)
    train, test = ids[before.dataset.train], ids[before.dataset.test]
    other = train[::-1] if hiding == "time" else np.resize(test, len(train))
    later = pd.DataFrame(
        {"source": other, "target": train, "rating": 8, "kind": "buy", "year": 2099}
    )
    after = read(nodes, pd.concat([edges, later]), **options).dataset
    assert_close(after.feat[after.train], before.dataset.feat[after.train])
    assert not after.feat[after.test].equal(before.dataset.feat[after.test]) or hiding == "time"


@pytest.mark.parametrize("when", ["Oct 2011", "2011Q4", "Mon Oct 17 10:00:00 +0000 2011"])
def test_a_time_that_cannot_be_read_is_not_passed_over(when):
    nodes, edges = club(30)
    with pytest.raises(dg.InputError, match="'rated' of The edges table seems to say when"):
        read(nodes.assign(joined=2000 + nodes["id"]), edges.assign(rated=when), split_time="joined")


def test_a_blank_weight_is_named(tmp_path):
    nodes = "id,x,label\n" + "".join(f"{n},{n % 7},{n % 2}\n" for n in range(20))
    files = saved(tmp_path, nodes, "source,target,weight\n0,1,2\n1,2,\n2,3,1\n")
    with pytest.raises(dg.InputError, match=r"edges\.csv, line 3: '' in column 'weight'"):
        read(*files)


def test_the_flag_that_the_error_names_adds_the_nodes():
    nodes, edges = club(90)
    with pytest.raises(dg.InputError, match="--add-nodes"):
        read(nodes[:80], edges)
    run = dg.fit_tables(nodes[:80], edges, add_nodes=True, **QUICK)
    assert run.predictions["id"].tolist() == list(range(90))
    assert (run.predictions["prediction"][80:] == nodes["label"][80:]).mean() > 0.7
    assert len(run.predictor.predict(nodes[:80], edges, progress=False)) == 90
    nodes = nodes[:40]
    predictor = dg.fit_tables(nodes, edges, add_nodes=True, **QUICK).predictor
    assert predictor.predict(nodes, edges, only=[3, 85], **SILENT)["id"].tolist() == [3, 85]


def dated(size=240):
    nodes, edges = ratings(size)
    later_end = np.maximum(edges["source"], edges["target"]) + np.arange(len(edges)) % 90
    day = pd.Timestamp("2020") + pd.to_timedelta(later_end, "D")
    joined = pd.Timestamp("2020") + pd.to_timedelta(nodes["id"], "D")
    return nodes.assign(joined=joined), edges.assign(date=day)


def test_the_test_rows_get_what_the_saved_model_said_then_and_others_what_it_says_now(tmp_path):
    nodes, edges = dated()
    nodes["label"] = nodes["label"].astype("boolean").mask(nodes["id"] % 7 == 0)
    run = dg.fit_tables(nodes, edges, split_time="joined", out=tmp_path, **QUICK)
    then = edges[edges["date"] <= nodes["joined"].max()]
    for part, known in (("test", then), ("", edges)):
        rows, found = (
            run.predictions["split"] == part,
            run.predictor.predict(nodes, known, **SILENT),
        )
        pd.testing.assert_frame_equal(
            *(each.filter(like="probability")[rows] for each in (found, run.predictions)), atol=1e-5
        )
    later = dg.fit_tables(nodes, edges, start_from=str(tmp_path), epochs=1, **SILENT)
    assert later.summary["split"] == "time joined"


def test_a_stray_date_moves_nothing_and_a_node_needs_no_edge():
    nodes, edges = dated()
    predictor = dg.fit_tables(nodes, edges, **QUICK).predictor
    more = pd.concat([nodes, nodes[:3].assign(id=[900, 901, 902])])
    stray = edges[:1].assign(source=900, target=901, date=pd.Timestamp("2099"))
    before, after = (
        predictor.predict(more, each, **SILENT).filter(like="probability")
        for each in (edges, pd.concat([edges, stray]))
    )
    pd.testing.assert_frame_equal(before[:240], after[:240], atol=0.02)
    alone = predictor.predict(more, edges, only=902, **SILENT).filter(like="probability")
    np.testing.assert_allclose(alone.iloc[0], before.iloc[-1], atol=1e-6)


def test_a_neighbours_effect_is_that_of_deleting_its_rows():
    nodes, edges = ratings()
    predictor = dg.fit_tables(nodes, edges, **QUICK).predictor
    found = predictor.explain(5, nodes, edges, **SILENT)
    _, name, effect = found.causes[found.causes["kind"] == "neighbour"].iloc[0]
    between = edges[["source", "target"]].isin([5, int(name)]).all(axis=1)
    without = predictor.predict(nodes, edges[~between], **SILENT)
    column = found.subject.replace(" of ", "_")
    assert effect == pytest.approx(found.value - without[column][5], abs=1e-5)


@pytest.mark.parametrize("end", ["source", "target"])
def test_a_column_that_copies_an_ends_label_is_pointed_out(end):
    nodes, edges = ratings()
    edges = edges[:300].drop(columns="rating")
    edges["status"] = np.where(nodes["label"][edges[end]], "shut", "open")
    assert read(nodes, edges, read_direction=False).copies == ["status"]
