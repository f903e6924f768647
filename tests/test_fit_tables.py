"""From tables to predictions, and from a saved model to new nodes."""

import json
import re
from functools import partial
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
from dgl_deepgcn.runs import network
from dgl_deepgcn.runs.comparison import Answers, Bootstrap
from dgl_deepgcn.tasks import Classification, Regression
from tests.tables import EXAMPLE, QUICK, answers, chain, club, example, saved

FIXTURES = Path(__file__).parent / "fixtures"
FILES = ["--nodes", EXAMPLE / "nodes.csv", "--edges", EXAMPLE / "edges.csv"]
TRAIN = ["train", *FILES, "--label", "sport", "--model", "gcnii", "--layers", 2, "--epochs", 15]


@pytest.fixture(scope="module")
def default():
    return dg.fit_tables(*example(), label="sport", progress=False)


def test_the_defaults_show_their_baselines_and_beat_them(default):
    summary = default.summary
    majority, mlp, gcn, *_ = summary["candidates"]
    assert [row["model"] for row in (majority, mlp, gcn)] == ["majority class", "mlp-2", "gcn-2"]
    assert summary["test"] > mlp["test"] + 0.1 > majority["test"]
    assert default.predictions["member"].tolist() == example()[0]["member"].tolist()
    np.testing.assert_allclose(
        default.predictions.filter(like="probability").sum(axis=1), 1, atol=1e-5
    )


def test_rewired_edges_are_not_said_to_help():
    nodes, edges = example()
    edges["target"] = np.random.default_rng(0).permutation(edges["target"].to_numpy())
    summary = dg.fit_tables(nodes, edges, label="sport", epochs=40, progress=False).summary
    assert summary["verdicts"]["graph"] in ("cannot tell", "does not help")
    assert not summary["graph_helps"]


@pytest.mark.parametrize(
    "columns", [slice(None), ["member", "sport"]], ids=["features", "featureless"]
)
def test_test_labels_change_no_prediction(columns):
    nodes, edges = example()
    nodes = nodes.loc[:, columns].assign(part=["train", "train", "valid", "test"] * 90 + [""] * 40)
    nodes.loc[360:, "sport"] = None
    other = nodes.copy()
    shuffled = np.random.default_rng(0).permutation(nodes["sport"][7:360:4].to_numpy())
    other.loc[3:359:4, "sport"] = ["a new class", *shuffled]
    first, second = (
        dg.fit_tables(n, edges, label="sport", split_column="part", epochs=12, progress=False)
        for n in (nodes, other)
    )
    assert (
        answers(first.predictions).equals(answers(second.predictions))
        and first.summary["test"] > second.summary["test"]
    )
    again = first.predictor.predict(
        nodes.assign(sport=nodes["sport"].mask(nodes["part"] == "test")), edges
    )
    assert_frame_equal(again[360:], answers(first.predictions)[360:], atol=1e-5)


def test_a_saved_model_gives_the_same_answers_in_any_order(default, tmp_path):
    default.predictor.save(tmp_path)
    predictor, (nodes, edges) = dg.Predictor.load(tmp_path), example()
    assert_frame_equal(
        predictor.predict(nodes, edges, progress=False), answers(default.predictions), atol=1e-5
    )
    shuffled = [
        table.sample(frac=1, random_state=0).iloc[:, ::-1]
        for table in (nodes.drop(columns="sport"), edges)
    ]
    found = predictor.predict(*shuffled, progress=False)
    assert found["member"].tolist() == shuffled[0]["member"].tolist()
    assert found.sort_values("member", ignore_index=True).equals(
        predictor.predict(nodes, edges, progress=False)
    )
    with pytest.raises(InputError, match="exists"):
        predictor.save(tmp_path)


def test_new_nodes_take_after_their_neighbours(default):
    nodes, edges = example()
    new = pd.DataFrame(
        {"member": ["new 1", "new 2"], "district": "Unseen", "about": "unheard of", "spend": 1e12}
    )
    friends = [nodes["member"][nodes["sport"] == sport][:8] for sport in ("running", "cycling")]
    links = [
        pd.DataFrame({"source": name, "target": ids})
        for name, ids in zip(new["member"], friends, strict=True)
    ]
    grown = pd.concat([nodes, new]), pd.concat([edges, *links])
    assert default.predictor.predict(*grown, progress=False)["prediction"][-2:].tolist() == [
        "running",
        "cycling",
    ]
    assert default.predictor.embed(*grown, progress=False).shape == (402, 65)
    assert (
        len(
            default.predictor.predict(new.reindex(columns=nodes.columns), edges[:0], progress=False)
        )
        == 2
    )
    with pytest.raises(InputError, match="no column 'age' that the model was trained on"):
        default.predictor.predict(nodes.drop(columns="age"), edges, progress=False)


def test_the_model_saved_in_format_2_still_opens():
    found = dg.Predictor.load(FIXTURES / "format-2.safetensors").predict(*example(), progress=False)
    expected = pd.read_csv(FIXTURES / "format-2.csv", dtype={"member": str})
    assert_frame_equal(
        found[: len(expected)].drop(columns="warning"), expected, check_dtype=False, atol=1e-5
    )


def test_a_damaged_or_newer_model_is_refused(tmp_path):
    original, path = FIXTURES / "format-2.safetensors", tmp_path / "model.safetensors"
    content = original.read_bytes()
    for damaged in (b"", content[:-100], content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            dg.Predictor.load(tmp_path)
    with safe_open(original, "pt") as file:
        save_file(load_file(original), path, {**file.metadata(), "format": "99"})
    with pytest.raises(InputError, match="newer"):
        dg.Predictor.load(tmp_path)


def test_a_rare_class_is_not_ignored():
    random = np.random.default_rng(0)
    rare = random.random(900) < 0.06
    tables = chain(np.where(rare, "fraud", "fine"), x=random.normal(size=900) + 1.5 * rare)
    auto, plain = (
        dg.fit_tables(*tables, model="mlp", epochs=80, progress=False, metric=metric).summary
        for metric in (None, "accuracy")
    )
    recalls = [summary["test_scores"]["classes"]["fraud"]["recall"] for summary in (auto, plain)]
    assert (
        auto["metric"] == "macro-f1"
        and recalls[0] > recalls[1]
        and auto["test_scores"]["roc-auc"] > 0.7
    )


def test_several_label_columns():
    x = np.random.default_rng(0).normal(size=(2, 300))
    nodes, edges = chain(x[0] > 0, other=np.where(x[1] > 0, "yes", "no"), x0=x[0], x1=x[1])
    run = dg.fit_tables(
        nodes, edges, label=["label", "other"], model="mlp", epochs=60, progress=False
    )
    assert run.summary["metric"] == "micro-f1" and run.summary["test"] > 0.9
    assert set(run.predictions["prediction"]) == {"", "label", "other", "label|other"}


def test_tuning_adds_a_candidate_and_keeps_given_options():
    tuned = dg.fit_tables(*example(), label="sport", tune=3, **QUICK).summary["candidates"][-1]
    assert (
        tuned["model"] == "gcnii-tuned"
        and tuned["options"]["hidden"] == 16
        and "lr" in tuned["options"]
    )


def test_the_command_line_trains_predicts_and_overwrites_nothing(run, tmp_path):
    out, file = tmp_path / "run", tmp_path / "new.csv"
    summary = json.loads(run(*TRAIN, "--inductive", "--seeds", 2, "--out", out, "--json"))
    assert summary["model"] == "gcnii-2" and summary["valid"] == max(
        each["valid"] for each in summary["runs"]
    )
    assert {"metric", "test_mean", "test_std", "valid_mean", "backend", "seconds_per_epoch"} <= set(
        summary
    )
    assert "--force" in run(*TRAIN, "--out", out, code=2)
    run("predict", out, *FILES, "--out", file, "--embeddings", tmp_path / "e.parquet")
    assert_frame_equal(
        *(
            answers(pd.read_csv(path, dtype={"member": str}))
            for path in (file, out / "predictions.csv")
        ),
        atol=1e-5,
    )
    assert pd.read_parquet(tmp_path / "e.parquet")["member"][0] == "0001"
    assert "--force" in run("predict", out, *FILES, "--out", file, code=2)
    assert "not an input" in run("predict", out, *FILES, "--out", FILES[1], "--force", code=2)
    assert "majority class" in run(*TRAIN, "--out", out, "--force")
    assert "both --nodes and --edges" in run("train", "--label", "sport", code=2)


def test_an_interrupted_run_keeps_its_finished_candidates_and_its_epochs(
    run, tmp_path, monkeypatch
):
    trained = []  # the epochs of each call of `fit`

    def fit(*arguments, cut_at=None, **options):
        trained.append(epochs := [])

        def note(epoch):
            epochs.append(epoch.number)
            if (len(trained), epoch.number) == cut_at:
                raise KeyboardInterrupt

        return dg.fit(*arguments, callbacks=note, **options)

    monkeypatch.setattr(network, "fit", partial(fit, cut_at=(3, 9)))
    run(*TRAIN, "--save-every", 0, "--out", tmp_path / "cut", code=130)
    assert "another run" in run(*TRAIN, "--out", tmp_path / "cut", "--ignore", "age", code=2)
    trained.clear()
    monkeypatch.setattr(network, "fit", fit)
    resumed = json.loads(run(*TRAIN, "--memory-gb", 3, "--json", "--out", tmp_path / "cut"))
    assert trained == [list(range(9, 16))]
    assert (
        resumed["candidates"][1]["test"]
        == json.loads(run(*TRAIN, "--json", "--out", tmp_path / "whole"))["candidates"][1]["test"]
    )
    assert (
        len({(tmp_path / name / "predictions.csv").read_text() for name in ("cut", "whole")}) == 1
    )


def test_unnamed_columns_must_not_move(tmp_path):
    nodes, edges = example()

    def files(table):
        return saved(tmp_path, *(part.to_csv(index=False, header=False) for part in (table, edges)))

    run = dg.fit_tables(*files(nodes), **QUICK)
    assert_frame_equal(
        run.predictor.predict(*files(nodes.iloc[:, :-1]), progress=False),
        answers(run.predictions),
        atol=1e-5,
    )
    with pytest.raises(InputError, match="only by their places"):
        run.predictor.predict(*files(nodes.iloc[:, :-2]), progress=False)


def test_an_inductive_model_without_columns_learns():
    nodes, edges = example()
    nodes = nodes[["member", "sport"]]
    run = dg.fit_tables(nodes, edges, label="sport", inductive=True, **{**QUICK, "epochs": 100})
    assert run.summary["graph_helps"] and "majority class" in run.summary["findings"][0]
    unlabelled = nodes["sport"].isna()
    agree = (
        run.predictor.predict(nodes, edges, progress=False)["prediction"]
        == run.predictions["prediction"]
    )
    assert agree[unlabelled].mean() > 0.85


@pytest.mark.parametrize(
    "values", [[3, -7], [3.0, 7.0], [True, False], ["3", "7"], [0.5, 1.5]], ids=str
)
def test_predictions_have_the_labels_type(values):
    nodes, edges = chain(values * 20, size=[1, 9] * 20)
    found = dg.fit_tables(nodes, edges, **{**QUICK, "model": "mlp", "epochs": 60}).predictions[
        "prediction"
    ]
    assert found.tolist() == (["0.5", "1.5"] if values[0] == 0.5 else values) * 20


@pytest.fixture(scope="module")
def by_labels():
    """A run on a table whose one column is noise."""
    nodes, edges = club(450)
    nodes = nodes[["id", "label"]].assign(age=np.random.default_rng(0).integers(18, 80, 450))
    nodes["label"] = nodes["label"].astype("Int64").mask(nodes["id"] % 10 == 0)
    return dg.fit_tables(nodes, edges, epochs=60, progress=False), nodes, edges


def test_a_useless_column_costs_nothing(by_labels, tmp_path):
    run, nodes, edges = by_labels
    assert (
        run.predictor.card.ensemble.reads_labels
        and run.summary["test"] > 0.95
        and run.summary["graph_helps"]
    )
    run.predictor.save(tmp_path)
    found = dg.Predictor.load(tmp_path).predict(
        nodes.drop(columns="age").assign(age=nodes["age"]), edges
    )
    assert (found["prediction"] == nodes["id"] % 3).mean() > 0.95


def test_labels_are_read_only_for_a_clear_gain(default):
    assert any(row["model"].endswith("-labels") for row in default.summary["candidates"])
    assert "-labels" not in default.summary["model"]


@pytest.mark.parametrize(
    "change",
    [
        lambda nodes: nodes.drop(columns="label"),
        lambda nodes: nodes.assign(label=None),
        lambda nodes: nodes.assign(label=nodes["label"] + 1),
    ],
    ids=["absent", "blank", "recoded"],
)
def test_a_model_that_needs_labels_says_so_and_can_do_without(by_labels, change, capsys):
    run, nodes, edges = by_labels
    with pytest.raises(InputError, match=r"'label' .* points less .* --accept-changed"):
        run.predictor.predict(change(nodes), edges)
    assert len(run.predictor.predict(change(nodes), edges, accept_changed=True)) == 450
    assert "Warning: the column 'label'" in capsys.readouterr().err


def test_predict_reads_every_known_label_but_a_nodes_own():
    """Pairs of nodes share a coin flip, so only a node's partner tells its label."""
    labels = np.repeat(np.random.default_rng(0).integers(2, size=200), 2)
    nodes = pd.DataFrame({"id": range(400), "label": labels})
    edges = pd.DataFrame({"source": range(0, 400, 2), "target": range(1, 400, 2)})
    predictor = dg.fit_tables(nodes, edges, model="gcn", epochs=60, progress=False).predictor
    half = predictor.predict(nodes.assign(label=nodes["label"].mask(nodes["id"] % 2 == 1)), edges)
    right = half["prediction"] == labels
    assert right[1::2].all() and right[::2].mean() < 0.65


def test_a_verdict_quotes_what_it_tested():
    nodes, edges = club(900)
    noisy = nodes[["id", "label"]].join(nodes.filter(like="x") + 3 * np.random.randn(900, 4))
    summary = dg.fit_tables(noisy, edges, **{**QUICK, "epochs": 40}).summary
    pattern = r"The graph helps \(accuracy on 180 test nodes: (\S+) (\S+) and mlp-2 (\S+)\)\."
    name, ours, theirs = re.fullmatch(pattern, summary["findings"][0]).groups()
    tests = {row["model"]: f"{100 * row['test']:.1f}" for row in summary["candidates"]}
    assert (ours, theirs) == (tests[name], tests["mlp-2"]) and summary["verdicts"][
        "graph"
    ] == "helps"


@pytest.mark.parametrize(
    "nodes, first, second, verdict",
    [
        (22, 0.73, 0.59, "cannot tell"),
        (2200, 0.73, 0.59, "helps"),
        (20_000, 0.7, 0.7, "does not help"),
        (4, 1, 0, "helps"),
    ],
)
def test_verdicts_on_known_accuracies(nodes, first, second, verdict):
    random = np.random.default_rng(0)
    right = [random.permutation(nodes) < round(share * nodes) for share in (first, second)]
    bootstrap = Bootstrap(torch.ones(nodes), 2)
    gain = bootstrap.gain(*(said(each.astype(int), "accuracy") for each in right))
    assert gain.verdict == verdict and gain.size == pytest.approx(first - second, abs=0.02)
    error = np.std(right[0] * 1.0 - right[1]) / np.sqrt(nodes)
    assert gain.margin == pytest.approx(2 * np.hypot(error, 1 / nodes), rel=0.2)


def said(classes, metric):
    return Answers(torch.eye(2)[classes], Classification(metric=metric).main_metric)


def test_a_lower_error_is_a_gain():
    labels, noise = 1000 * torch.randn(2, 5000, 1)
    close, far = (Answers(labels + size * noise, Regression.metrics["rmse"]) for size in (0.5, 1))
    bootstrap = Bootstrap(labels, 1)
    gain = bootstrap.gain(close, far)
    assert gain.verdict == "helps" and gain.size == pytest.approx(500, rel=0.05)
    assert bootstrap.gain(far, close).verdict == "does not help"


def test_noise_that_beats_the_majority_class_in_macro_f1_does_not_beat_chance():
    random = np.random.default_rng(0)
    labels, noise = (random.random((2, 5000)) < 0.2).astype(int)
    bootstrap = Bootstrap(torch.tensor(labels), 2)
    majority = said(0 * labels, "macro-f1")
    assert bootstrap.gain(said(noise, "macro-f1"), majority).verdict == "helps"
    assert bootstrap.gain_over_chance(said(noise, "macro-f1")).verdict != "helps"
    assert bootstrap.gain_over_chance(said(labels, "macro-f1")).verdict == "helps"
