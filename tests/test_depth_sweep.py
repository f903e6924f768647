"""The depth sweep, its verdicts and its picture."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import ttest_ind

import dgl_deepgcn as dg
from dgl_deepgcn import diagnostics as d
from dgl_deepgcn.diagnostics import plots
from dgl_deepgcn.diagnostics.depth_verdict import compare_depths, judge_depths
from dgl_deepgcn.tasks import Classification, Regression
from dgl_deepgcn.third_party import dgl
from tests.tables import QUICK, example

ACCURACY, MAE = Classification.metrics["accuracy"], Regression.metrics["mae"]


def chain(nodes=600):
    """A node's label is the feature of the node three edges before it."""
    bits = torch.randint(2, (nodes,), generator=torch.Generator().manual_seed(0))
    graph = dgl.graph((torch.arange(nodes), torch.arange(nodes).roll(-1)))
    train, valid, test = torch.arange(nodes).chunk(3)
    return dg.Dataset(graph, torch.eye(2)[bits], bits.roll(3), train=train, valid=valid, test=test)


def judged(scores, metric=ACCURACY, node_noise=0.0, improving=(), guess=0.5):
    runs = pd.DataFrame(
        {"depth": depth, "valid": score, "still_improving": depth in improving}
        for depth, each in scores.items()
        for score in each
    )
    resampled = np.outer(np.arange(len(scores)) > 0, np.tile([-node_noise, node_noise], 50))
    table = compare_depths(runs, resampled, metric)
    return judge_depths(runs, table, metric, guess), table


LOW, HIGH = [0.700, 0.702, 0.704], [0.750, 0.752, 0.754]


@pytest.mark.parametrize(
    "scores, options, name, words",
    [
        ({2: LOW, 8: HIGH, 32: LOW}, {}, "depth pays", "Use 8 layers."),
        ({2: LOW, 8: HIGH}, {"improving": [2]}, "depth pays", "may narrow"),
        ({2: LOW, 8: HIGH, 32: LOW}, {"improving": [32]}, "depth pays", "Depth 32 was still"),
        ({2: HIGH, 8: LOW}, {"metric": MAE, "guess": 1}, "depth pays", "sweep deeper"),
        ({2: LOW, 8: HIGH}, {"metric": MAE, "guess": 1}, "depth does not pay", "Stay at depth 2"),
        ({2: HIGH, 8: LOW, 32: HIGH}, {}, "depth does not pay", "Stay at depth 2"),
        ({2: [1.0, 1.0], 8: [1.0, 1.0]}, {}, "depth does not pay", "Stay at depth 2"),
        ({2: LOW, 8: [0.6, 0.8, 0.9]}, {}, "cannot tell", "--seeds"),
        ({2: LOW, 8: HIGH}, {"node_noise": 0.05}, "cannot tell", "validation nodes"),
        ({2: HIGH, 8: LOW}, {"improving": [8]}, "cannot tell", "--epochs"),
        ({2: LOW, 8: LOW}, {"guess": 0.71}, "cannot tell", "guessing"),
        ({2: HIGH, 8: [0.9, np.nan, 0.9]}, {}, "cannot tell", "diverged at depth 8"),
    ],
)
def test_verdicts(scores, options, name, words):
    verdict, _ = judged(scores, **options)
    assert verdict.name == name and words in verdict.reason + verdict.advice


def test_without_noise_from_the_nodes_the_interval_is_welchs():
    scores = {2: LOW, 8: [0.71, 0.76, 0.74], 32: HIGH}
    expected = ttest_ind(scores[8], LOW, equal_var=False).confidence_interval(0.95)
    assert judged(scores)[1].loc[1, ["low", "high"]].tolist() == pytest.approx(list(expected))


def test_depth_pays_where_the_label_is_far_and_not_where_it_is_near():
    far = chain()
    options = {"depths": (4, 1), "seeds": 2, "epochs": 150, "lr": 0.01, "progress": False}
    sweep = d.depth_sweep(far, **options)
    assert sweep.verdict.name == "depth pays"
    assert max(sweep.scores[1]) < 0.65 and min(sweep.scores[4]) > 0.9
    near = replace(far, labels=far.feat.argmax(1))
    assert d.depth_sweep(near, **options).verdict.name == "depth does not pay"


@pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
def test_a_sweep_gives_the_scores_of_fit_and_hides_the_test_labels(monkeypatch):
    def build(depth):
        return dg.models.GCN(2, 8, 2, depth)

    def fit(model, dataset, **options):
        assert not len(dataset.labelled("test"))
        return dg.fit(model, dataset, **options)

    monkeypatch.setattr(d.depth, "fit", fit)
    data = chain().with_metric("roc-auc")
    options = {"epochs": 4, "optimizer": "adam", "lr": 0.01, "weight_decay": 0, "monitor": "loss"}
    sweep = d.depth_sweep(data, (2, 3), 2, model=build, progress=False, **options)
    dg.seed_everything(1)
    assert sweep.scores[3][1] == dg.fit(build(3), data, progress=False, **options).valid
    assert sweep.model == "GCN" and sweep.metric.title == "ROC-AUC"


def test_a_depth_that_diverges_does_not_lose_the_others():
    def build(depth):
        model = dg.models.GCN(2, 8, 2, depth)
        if depth == 3:
            torch.nn.init.constant_(list(model.parameters())[-1], torch.inf)
        return model

    sweep = d.depth_sweep(chain(), (2, 3), 2, model=build, epochs=2, progress=False)
    assert "diverged at depth 3" in sweep.verdict.reason and np.isfinite(sweep.scores[2]).all()
    assert json.loads(json.dumps(sweep.summary(), allow_nan=False))["depths"][1]["valid"] is None


@pytest.mark.parametrize(
    "options, words",
    [
        ({"depths": (4, 4)}, "two or more depths"),
        ({"depths": 8}, "two or more depths"),
        ({"depths": (0, 4)}, "A depth must be"),
        ({"seeds": 1}, "2 or more"),
        ({"epoch": 5}, "Did you mean 'epochs'"),
    ],
)
def test_mistakes(options, words):
    with pytest.raises(dg.InputError, match=words):
        d.depth_sweep(chain(), **options)


def test_the_command_sweeps_a_deepgcn_run_with_its_own_options(run, tmp_path):
    options = ["--model", "deepgcn", "--dataset", "digits", "--hidden", 8, "--epochs", 4]
    trained = json.loads(run("train", *options, "--layers", 3, "--out", tmp_path, "--json"))
    printed = json.loads(run("diagnose", tmp_path, "--depths", 1, 3, "--seeds", 2, "--json"))
    runs = pd.read_csv(tmp_path / "report/depths.csv").set_index(["depth", "seed"])["valid"]
    assert runs[3, 0] == pytest.approx(trained["runs"][0]["valid"])
    assert printed["sweep"]["baseline"] == pytest.approx(runs[3, 0])
    assert printed["sweep"]["depths"][1]["valid"] == pytest.approx(runs[3].mean())
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Score against depth" in page and printed["sweep"]["reason"] in page
    assert "without depths" in run("diagnose", tmp_path, "--epochs", 3, code=2)
    assert "--depths" in run("diagnose", tmp_path, "--layers", 3, code=2)


def test_the_command_sweeps_a_users_tables(run, tmp_path):
    dg.fit_tables(*example(), label="sport", out=tmp_path, **QUICK)
    untrained = ["--epochs", 1, "--lr", 1e-9]
    printed = run("diagnose", tmp_path, "--depths", 1, 2, "--seeds", 2, *untrained)
    assert "which no depth beats" in printed
    assert len(pd.read_csv(tmp_path / "report/depths.csv")) == 4


def test_the_picture_shows_the_given_figures(tmp_path):
    curves = {"<ours>": {8: [0.94, 0.96], 2: [0.9, 0.92]}, "theirs": 0.93}
    (axes,) = plots.depths(curves, "ROC-AUC", percent=True).axes
    np.testing.assert_allclose(axes.lines[0].get_xydata(), [[2, 91], [8, 95]])
    d.plot_depths(curves, tmp_path / "depth.svg")
    assert "<ours>" in "".join(ElementTree.parse(tmp_path / "depth.svg").getroot().itertext())
    with pytest.raises(dg.InputError, match="picture format"):
        d.plot_depths(curves, tmp_path / "depth.txt")
