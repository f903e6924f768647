"""`fit` in every regime: learning, exactness, leaks, memory plans and resuming."""

import re
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.cli.parsing import parse
from dgl_deepgcn.config import SECTIONS, ModelOptions, Options
from dgl_deepgcn.data.catalog import standardized
from dgl_deepgcn.models import GCN, GCNII, PPNP, build_model
from dgl_deepgcn.recipes import load_recipe
from dgl_deepgcn.sampling import DropEdge
from dgl_deepgcn.third_party import dgl
from dgl_deepgcn.training import resume
from dgl_deepgcn.training.regimes import Regime
from dgl_deepgcn.training.smoothing import correct_and_smooth
from tests import oracles
from tests.graphs import communities, ring, weights
from tests.model_cases import BY_HOPS, each

pytestmark = pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
REGIMES = {
    "full": {"regime": "full"},
    "neighbors": {
        "regime": "neighbors",
        "batch_size": 7,
        "fanout": 4,
    },  # the last batch has one node
    "partitions": {"regime": "partitions", "parts": 5, "parts_per_batch": 2},
    "history": {"regime": "history", "parts": 5, "parts_per_batch": 2},
}
every_regime = pytest.mark.parametrize("regime", REGIMES.values(), ids=REGIMES)


def train(data=None, drop_edge=0.2, hidden=16, norm="batch", checkpoint=False, **options):
    data = data or communities()
    dg.seed_everything(0)
    width = data.num_features + data.num_classes * ("label_input" in options)
    model = GCNII(
        width,
        hidden,
        data.num_classes,
        3,
        dropout=0.2,
        drop_edge=drop_edge,
        norm=norm,
        checkpoint=checkpoint,
    )
    return dg.fit(model, data, **{"epochs": 5, "progress": False, **options})


@every_regime
@pytest.mark.parametrize(
    "drop_edge", [None, DropEdge(0.2, symmetric=True), DropEdge(0.2, layerwise=True)]
)
def test_every_regime_learns(backend, regime, drop_edge):
    result = train(
        drop_edge=drop_edge and drop_edge.train(), epochs=25, lr=0.02, norm="none", **regime
    )
    assert result.test > 0.85 and result.regime.startswith(regime["regime"])


@every_regime
@pytest.mark.parametrize("layerwise", [False, True])
def test_checkpointing_changes_nothing_in_any_regime(regime, layerwise):
    plain, frugal = (
        train(drop_edge=DropEdge(0.2, layerwise=layerwise), checkpoint=on, **regime)
        for on in (False, True)
    )
    assert frugal.regime.endswith("checkpointing")
    assert_close(plain.logits, frugal.logits)


@each(BY_HOPS)
def test_batches_that_lose_no_edge_give_the_full_graphs_loss(options):
    """With the weights held still, a fresh history is exact."""
    data = communities()
    data = replace(data, edge_weight=weights(data.graph))
    options = {
        name: value
        for name, value in options.items()
        if name not in ("norm", "output_norm", "heads")
    }
    model = build_model(ModelOptions(**options, dropout=0), 12, 3).double()
    regimes = [REGIMES["full"], REGIMES["history"], {**REGIMES["neighbors"], "fanout": -1}]
    regimes.append({**REGIMES["partitions"], "parts_per_batch": 5})
    results = [
        dg.fit(model, data, epochs=2, lr=1e-300, progress=False, **regime) for regime in regimes
    ]
    for result in results[1:]:
        assert [e.train_loss for e in result.history] == pytest.approx(
            [e.train_loss for e in results[0].history], rel=1e-9
        )
        assert_close(result.logits, results[0].logits)


@every_regime
def test_inductive_training_never_sees_hidden_nodes(regime):
    data = replace(communities(), inductive=True)
    feat = data.feat.clone()
    feat[50:] = 9 * torch.randn(100, 12)
    graph = dgl.add_edges(data.graph, torch.arange(150), torch.randint(50, 150, (150,)))
    graph = dgl.add_edges(graph, torch.randint(50, 150, (150,)), torch.arange(150))
    first, second = (
        train(standardized(d), **regime) for d in (data, replace(data, graph=graph, feat=feat))
    )
    assert [e.train_loss for e in first.history] == [e.train_loss for e in second.history]
    assert first.history[0].valid_loss != second.history[0].valid_loss


@every_regime
def test_with_times_no_part_sees_what_came_after_it(regime):
    """The parts end at the times 49, 99 and 139. What comes after that changes nothing in them."""
    data = communities()
    data = replace(
        data, test=data.test[:40], node_time=torch.arange(150), edge_time=torch.zeros(1200)
    )

    def with_news(time):
        graph = dgl.add_edges(data.graph, torch.randint(150, (300,)), torch.randint(150, (300,)))
        feat = torch.where(data.node_time[:, None] >= time, 9 * torch.randn(150, 12), data.feat)
        later = replace(
            data,
            graph=graph,
            feat=feat,
            edge_time=torch.cat([data.edge_time, torch.full((300,), time)]),
        )
        result = train(later, **regime)
        return (
            [e.train_loss for e in result.history],
            result.logits[50:100].tolist(),
            result.logits[100:140].tolist(),
        )

    plain = with_news(1000)
    for time, unchanged in ((140, 3), (100, 2), (50, 1)):
        assert [
            found == expected for found, expected in zip(with_news(time), plain, strict=True)
        ] == [part < unchanged for part in range(3)]


@every_regime
def test_no_label_but_a_training_nodes_reaches_the_model(regime):
    data = communities()
    labels = torch.cat([data.labels[:50], (data.labels[50:] + 1) % 3])
    options = {"label_input": 0.5, "correct_and_smooth": True, "epochs": 1, **regime}
    assert_close(
        train(data, **options).logits,
        train(replace(data, labels=labels), **options).logits,
        atol=0,
        rtol=0,
    )


@every_regime
def test_a_node_in_the_loss_never_reads_its_own_label(regime):
    """Pairs of nodes with unrelated labels: only a leak, direct or not, could lower the loss."""
    nodes = torch.arange(400)
    graph = dgl.graph((nodes, nodes ^ 1))
    data = dg.Dataset(
        graph, torch.empty(400, 0), torch.randint(2, (400,)), train=nodes, parts=nodes % 2
    )
    regime = {
        **regime,
        **{
            name: size
            for name, size in (("batch_size", 100), ("parts_per_batch", 1))
            if name in regime
        },
    }
    result = train(
        replace(data, train=nodes[:-2], valid=nodes[-2:]),
        None,
        label_input=0.5,
        epochs=30,
        **regime,
    )
    assert min(epoch.train_loss for epoch in result.history) > 0.6


def test_labels_alone_are_input_enough():
    data = communities()
    assert (
        train(replace(data, feat=data.feat[:, :0]), label_input=0.5, epochs=40).test > 0.65
    )  # guessing: 1/3


def test_correct_and_smooth_follows_its_equations():
    data, logits = communities(), torch.randn(150, 3, dtype=torch.float64)
    walk = 0.2 * (torch.eye(150) - 0.8 * oracles.operator(data.graph)).inverse()
    y, z = torch.eye(3, dtype=torch.float64)[data.labels[:50]], logits.softmax(1)
    spread = walk[:, :50] @ (y - z[:50])
    z = z + (y - z[:50]).abs().sum(1).mean() * spread / spread.abs().sum(1, keepdim=True)
    expected = (walk @ torch.cat([y, z[50:]])).clamp(min=1e-12)
    assert_close(
        correct_and_smooth(data.matrix(), logits, data.train, y).exp(),
        expected / expected.sum(1, keepdim=True),
    )


def several_graphs():
    """Three graphs, two labels a node, and some unlabelled rows."""
    one = communities()
    labels = torch.stack([one.labels == 0, one.labels != 1], 1).float().repeat(3, 1)
    labels[::7] = torch.nan
    train, valid, test = torch.arange(450).chunk(3)
    graph = dgl.batch([one.graph] * 3)
    return dg.Dataset(
        graph, one.feat.repeat(3, 1), labels, train=train, valid=valid, test=test, inductive=True
    )


@pytest.mark.parametrize("metric", ["micro-f1", "rocauc"])
@pytest.mark.parametrize("regime", ["full", "partitions"])
def test_several_graphs_and_labels(metric, regime):
    data = replace(several_graphs(), metric=metric)
    result = train(data, epochs=30, regime=regime, monitor="score")
    for part, score in (
        ("valid", result.history[result.best_epoch - 1].valid_score),
        ("test", result.test),
    ):
        truth, logits = data.labels[data.labelled(part)], result.logits[data.labelled(part)]
        expected = (
            f1_score(truth, logits > 0, average="micro")
            if metric == "micro-f1"
            else roc_auc_score(truth, logits)
        )
        assert len(truth) in (128, 129) and score == pytest.approx(expected) and score > 0.9


def test_the_ppi_recipe_steps_once_for_each_training_graph(monkeypatch):
    config, steps = load_recipe("gcnii-ppi").config.updated(hidden=8, epochs=1), []
    data = several_graphs()
    data = replace(
        data, train=torch.arange(300), valid=torch.arange(300, 400), test=torch.arange(400, 450)
    )
    model = build_model(config, 12, 2)
    model.output.register_forward_hook(
        lambda module, _, logits: steps.append((module.training, len(logits)))
    )
    dg.fit(model, data, progress=False, **dict(config.training))
    assert steps[-4:] == [(True, 150), (True, 150), (False, 150), (False, 450)]


@every_regime
def test_unlabelled_rows_and_parts_without_labels(regime):
    data = communities()
    labels = data.labels.float()
    labels[3:50] = labels[60:70] = labels[140:] = torch.nan
    result = train(replace(data, labels=labels), **regime)
    assert result.test == (result.logits.argmax(1) == labels)[100:140].sum().item() / 40


def large():
    ids = torch.arange(8192)
    return dg.Dataset(ring(8192), torch.randn(8192, 4), ids % 2, train=ids[:4000], valid=ids[4000:])


def planned(memory_gb, **options):
    model = GCNII(4, 64, 2, 32, checkpoint=options.pop("checkpoint", False))
    return dg.fit(model, large(), epochs=1, memory_gb=memory_gb, **options).regime


def test_auto_takes_the_first_that_fits_and_says_so(capsys):
    assert planned(1) == "full"
    assert planned(0.05) == "full, with checkpointing"
    assert re.fullmatch(r"partitions, \d of \d+ parts a step", planned(0.02))
    assert "regime: full, with checkpointing; about 0.0" in capsys.readouterr().err


@pytest.mark.parametrize(
    "request_",
    [
        {"regime": "full"},
        {"regime": "history"},
        {"regime": "neighbors"},
        {"regime": "partitions", "parts": 1},
    ],
)
@pytest.mark.parametrize("memory_gb", [0.05, 0.02])
def test_a_refusal_comes_at_once_with_a_setting_that_fits(monkeypatch, request_, memory_gb):
    with (
        monkeypatch.context() as patch,
        pytest.raises(InputError, match=rf"needs about 0\.\d+ GB, but {memory_gb} GB") as error,
    ):
        patch.delattr(Regime, "__init__")  # nothing may get that far
        planned(memory_gb, **request_)
    _, advice = parse("train", str(error.value).split("GB: ")[1].split(), Options, **SECTIONS)
    assert planned(memory_gb, **advice).startswith(advice["regime"])


def test_impossible_requests():
    with pytest.raises(InputError, match="Not even exact inference"):
        planned(1e-4)
    with pytest.raises(InputError, match="whole graph, not blocks"):
        dg.fit(PPNP(12, 4, 3), communities(), regime="neighbors")
    with pytest.raises(InputError, match="Only a GraphModel"):
        dg.fit(dgl.nn.SAGEConv(12, 3, "mean"), communities(), regime="partitions")
    with pytest.raises(InputError, match="15 columns with the 3 for label_input"):
        dg.fit(GCN(12, 4, 3), communities(), label_input=0.5)
    with pytest.raises(InputError, match="train-mode-loss"):
        train(regime="partitions", monitor="train-mode-loss")


@every_regime
@pytest.mark.parametrize("while_saving", [False, True])
def test_a_resumed_run_ends_as_an_uninterrupted_one(tmp_path, monkeypatch, regime, while_saving):
    options = {
        "epochs": 8,
        "patience": 3,
        "schedule": "cosine",
        "lr": 0.05,
        "label_input": 0.3,
        "save_every": 0,
        **regime,
    }
    path, seen = tmp_path / "run.safetensors", []

    def torn(tensors, partial, metadata):
        partial.write_bytes(b"half a fi")
        raise KeyboardInterrupt

    def interrupt(epoch):
        if epoch.number == 3 and not while_saving:
            raise KeyboardInterrupt
        if epoch.number == 3:
            monkeypatch.setattr(resume, "save_file", torn)

    with pytest.raises(KeyboardInterrupt):
        train(resume=path, callbacks=[interrupt], **options)
    monkeypatch.undo()
    resumed, whole = train(resume=path, callbacks=[seen.append], **options), train(**options)
    assert seen[0].number == 3 and (resumed.history, resumed.best_epoch) == (
        whole.history,
        whole.best_epoch,
    )
    assert torch.equal(resumed.logits, whole.logits)


def test_a_checkpoint_of_anything_else_is_refused(tmp_path):
    data, options = communities(), {"resume": tmp_path / "run", "save_every": 0}
    train(**options)
    for change, what in [
        ({"data": replace(data, graph=dgl.add_edges(data.graph, 0, 9))}, "dataset"),
        ({"data": replace(data, feat=data.feat + 1)}, "dataset"),
        ({"hidden": 8}, "model"),
        ({"drop_edge": 0.3}, "model"),
        ({"lr": 0.02}, "config"),
    ]:
        with pytest.raises(InputError, match=f"another {what}"):
            train(**options, **change)
    options["resume"].write_bytes(options["resume"].read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        train(**options)
