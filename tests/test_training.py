import inspect
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.config import ModelOptions, TrainOptions
from dgl_deepgcn.errors import CollapseWarning, DivergedError
from dgl_deepgcn.models import GCN, GCNII, GraphModel, LabelPropagation, State, build_model
from dgl_deepgcn.models.registry import MODELS
from dgl_deepgcn.tasks import Classification
from dgl_deepgcn.third_party import dgl
from tests.graphs import communities


def train(dataset=None, seed=0, dtype=torch.float32, **options):
    dg.seed_everything(seed)
    model = GCNII(12, 16, 3, 4, dropout=0.3, drop_edge=0.2).to(dtype)
    return model, dg.fit(
        model, dataset or communities(), **{"epochs": 40, "progress": False, **options}
    )


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns(name):
    result = dg.fit(
        build_model(ModelOptions(model=name), 12, 3), communities(), epochs=80, progress=False
    )
    assert result.test > (0.55 if name in ("mlp", "label-propagation") else 0.85)
    assert (result.backend, result.split, result.metric) == ("fused", "custom", "accuracy")


def test_a_seed_repeats_bit_for_bit():
    first, again, other = (train(seed=seed)[1] for seed in (3, 3, 4))
    assert torch.equal(first.logits, again.logits) and first.history == again.history
    assert not torch.equal(first.logits, other.logits)


def test_back_ends_follow_the_same_loss_curve():
    fused, defined = (
        train(dtype=torch.float64, backend=name)[1] for name in ("fused", "update_all")
    )
    assert (fused.backend, defined.backend) == ("fused", "update_all")
    assert [e.train_loss for e in fused.history] == pytest.approx(
        [e.train_loss for e in defined.history], rel=1e-8
    )


def test_fit_follows_an_enclosing_back_end():
    with dg.use_backend("update_all"):
        assert train()[1].backend == "update_all"


@pytest.mark.parametrize("monitor", ["loss", "score"])
def test_early_stopping_restores_the_best_weights(monitor):
    data = communities()
    model, result = train(data, epochs=500, patience=7, lr=0.05, monitor=monitor)
    best = min(
        result.history,
        key=lambda epoch: epoch.valid_loss if monitor == "loss" else -epoch.valid_score,
    )
    assert (result.best_epoch, result.epochs, result.valid) == (
        best.number,
        best.number + 7,
        best.valid_score,
    )
    logits = model(data.graph, data.feat)
    assert_close(logits, result.logits)
    loss = torch.nn.functional.cross_entropy(logits[data.valid], data.labels[data.valid])
    assert loss.item() == pytest.approx(best.valid_loss)
    assert result.test == pytest.approx(
        (logits.argmax(1) == data.labels)[data.test].double().mean().item()
    )


def test_the_train_mode_monitor_makes_no_evaluation_pass():
    model, modes = GCN(12, 8, 3), []
    model.register_forward_hook(lambda module, *_: modes.append(module.training))
    dg.fit(model, communities(), epochs=30, monitor="train-mode-loss", progress=False)
    assert modes == [*[True] * 30, False]


def test_test_labels_change_nothing():
    data = communities()
    labels = data.labels.clone()
    labels[data.test] = (labels[data.test] + 1) % 3
    for run in (lambda d: train(d)[1], lambda d: dg.fit(LabelPropagation(3), d)):
        honest, shuffled = run(data), run(replace(data, labels=labels))
        assert torch.equal(honest.logits, shuffled.logits) and honest.test > shuffled.test


def test_callbacks_see_every_epoch_and_can_stop(capsys):
    seen = []
    _, result = train(callbacks=[lambda epoch: epoch.number == 30, seen.append], progress=True)
    assert seen == result.history and len(seen) == 30
    printed = capsys.readouterr()
    assert "GCNII" in printed.err and not printed.out


def test_without_validation_the_last_weights_stay():
    result = train(replace(communities(), valid=None, test=None))[1]
    assert (result.best_epoch, result.valid, result.test) == (40, None, None)


def test_any_module_on_a_graph_trains():
    layer = dgl.nn.SAGEConv(12, 3, "mean")
    assert (
        dg.fit(layer, communities(), epochs=200, progress=False, device=torch.device("cpu")).test
        > 0.8
    )


def test_a_collapsed_model_says_so():
    data = communities()
    with pytest.warns(CollapseWarning, match="100% of the cases"):
        result = dg.fit(GCN(12, 8, 3), replace(data, feat=0 * data.feat), epochs=3, progress=False)
    assert "class 0" in result.warning


def test_a_good_ranking_is_no_collapse():
    labels = (torch.arange(100) < 20).long()
    logits = torch.stack([torch.full((100,), 2.0), labels.float()], 1)
    assert "class 0" in Classification(names=["0", "1"]).warning(logits, labels)
    assert Classification(names=["0", "1"], metric="roc-auc").warning(logits, labels) is None


def test_divergence_is_an_error():
    with pytest.raises(DivergedError, match="Lower the learning rate"):
        train(lr=1e30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epocs": 3}, "Did you mean 'epochs'"),
        ({"lr": 0}, "greater than 0"),
        ({"device": "gpu"}, "'gpu' cannot be used"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        train(**options)


def test_labels_beyond_the_models_outputs():
    with pytest.raises(InputError, match="label 2 is out of range"):
        dg.fit(GCN(12, 8, 2), communities())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train": torch.zeros(150, dtype=torch.bool)}, "no training labels"),
        ({"labels": -torch.ones(150)}, "Node 0 of `train` has the label -1"),
        ({"labels": torch.full((150,), 0.5)}, "does not vary"),
        ({"labels": torch.rand(150), "task": "classification"}, "does not fit the task classif"),
        ({"labels": torch.ones(150, 2), "task": "classification"}, "one label a node, not 2"),
        ({"labels": 1 / torch.arange(150)}, "Node 0 .* inf, .* a finite number"),
        ({"labels": 1000 * torch.arange(150)}, "149,001 classes, .* task='regression'"),
        ({"task": "regresion"}, "Did you mean 'regression'"),
        ({"metric": "rmse"}, "metric for classification"),
        ({"labels": torch.full((150,), torch.nan)}, "no training labels"),
        ({"labels": torch.full((150, 2), 2)}, "each is 0 or 1"),
        ({"labels": torch.zeros(149)}, "each of the 150 nodes"),
        ({"feat": torch.zeros(149, 3)}, "150 nodes"),
        ({"test": [150]}, "node 150"),
        ({"test": [0]}, "both `train` and `test`"),
        ({"train": (torch.arange(150) < 9).long()}, r"mask.bool\(\)"),
    ],
)
def test_bad_datasets(change, message):
    with pytest.raises(InputError, match=message):
        replace(communities(), **change)


@pytest.mark.parametrize(
    ("answer", "epochs"), [(np.True_, 1), (torch.tensor(True), 1), (np.False_, 40), (17, 40)]
)
@pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
def test_only_a_truth_value_stops_training(answer, epochs):
    assert train(callbacks=lambda _: answer)[1].epochs == epochs


@pytest.mark.parametrize("regime", ["full", "history"])
def test_a_users_model_gets_dense_features_unless_it_asks(regime):
    class Mine(GraphModel):
        def __init__(self):
            super().__init__(400, 3, 1)
            self.linear = torch.nn.Linear(400, 3)

        def encode(self, x):
            return State(self.linear(x))

        def step(self, hop, adjacency, state):
            return State(dg.ops.propagate(adjacency, state.h))

    data = communities()
    assert (
        dg.fit(
            Mine(), replace(data, feat=torch.eye(400)[data.labels]), epochs=30, regime=regime
        ).test
        > 0.9
    )


def test_options_that_need_weights_or_a_file_say_so(tmp_path):
    data = communities()
    with pytest.raises(dg.InputError, match="has no weights"):
        dg.fit(dg.models.LabelPropagation(3), data, average=0.9)
    with pytest.raises(dg.InputError, match="not a folder"):
        dg.fit(dg.models.MLP(12, 8, 3), data, resume=tmp_path)


def test_the_signature_shows_and_explains_every_option():
    parameters = inspect.signature(dg.fit).parameters
    defaults = {name: parameters[name].default for name in TrainOptions.model_fields}
    assert defaults == TrainOptions().model_dump() | {"backend": None}
    assert all(f"\n        {name}: " in dg.fit.__doc__ for name in parameters)
