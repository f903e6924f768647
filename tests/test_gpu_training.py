"""`fit` on the GPU's path: its results, CUDA graphs, and a step's launches, waits and uploads."""

import gc
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn.execution import Recorded, recording
from dgl_deepgcn.graph.edges import on_gpu
from dgl_deepgcn.models import GAT, GCNII, GIN, DeepGCN, GraphSAGE
from dgl_deepgcn.runtime.backend import SlowPathWarning, warn_once
from dgl_deepgcn.training import fitting, regimes
from dgl_deepgcn.training.regimes import Regime, neighbors
from tests.device import DEVICE, Watcher, emulated_recorder, needs_gpu
from tests.graphs import communities, random_graph

pytestmark = pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
REGIMES = {
    "full": {"regime": "full"},
    "neighbors": {"regime": "neighbors", "batch_size": 6, "fanout": 3},
    "partitions": {"regime": "partitions", "parts": 4, "parts_per_batch": 2},
    "history": {"regime": "history", "parts": 4, "parts_per_batch": 2},
}


@pytest.fixture(autouse=True)
def cuda_graphs(monkeypatch):
    warn_once.cache_clear()
    if DEVICE.type == "cpu":
        own = recording.recorder
        monkeypatch.setattr(
            recording,
            "recorder",
            lambda to, memory: (emulated_recorder if on_gpu(to) else own)(to, memory),
        )


@pytest.fixture
def replays(monkeypatch):
    """Says of each call of a `Recorded` whether it was a replay."""
    calls, call = [], Recorded.__call__

    def noting(self):
        result = call(self)
        calls.append(self.recording.forward is not None)
        return result

    monkeypatch.setattr(Recorded, "__call__", noting)
    return calls


def train(gpu=True, data=None, model=None, kind=GCNII, **options):
    data = data or communities(30)
    dg.seed_everything(0)
    width = data.num_features + 3 * ("label_input" in options)
    place = {"device": DEVICE, "backend": "triton"} if gpu else {}
    options = {"epochs": 2, "progress": False, **place, **options}
    result = dg.fit(kind(width, 8, 3, 2, **{"dropout": 0.3, **(model or {})}), data, **options)
    return torch.tensor(
        [[epoch.train_loss, epoch.valid_loss] for epoch in result.history]
    ), result.logits


@pytest.mark.parametrize(
    ("regime", "model", "options"),
    [
        ("full", {"drop_edge": 0.3, "norm": "batch"}, {}),
        ("full", {"drop_edge": dg.sampling.DropEdge(0.3, True, True)}, {"consistency": 1.0}),
        ("full", {"checkpoint": True}, {"label_input": 0.5}),
        ("neighbors", {"dropout": 0.0}, {"label_input": 0.5}),  # unused rows move dropout's masks
        ("neighbors", {"drop_edge": 0.3, "norm": "batch"}, {}),
        ("partitions", {"drop_edge": 0.3, "norm": "layer"}, {}),
        ("partitions", {"dropout": 0.3}, {"label_input": 0.5}),
        ("history", {}, {}),
    ],
)
def test_a_gpu_follows_the_cpu(regime, model, options):
    data = replace(communities(30), inductive=regime != "full")
    results = [train(gpu, data, model, **REGIMES[regime], **options) for gpu in (True, False)]
    assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("regime", "kind", "model"),
    [
        ("full", GAT, {"drop_edge": 0.3}),
        ("full", GAT, {"dropout": 0.3}),
        ("neighbors", GAT, {"heads": 2}),
        ("partitions", GAT, {"dynamic": True, "heads": 1}),
        ("neighbors", GIN, {}),
        ("full", DeepGCN, {"reversible": True, "dropout": 0.3}),
    ],
)
@pytest.mark.slow
def test_the_other_kinds_of_layers_follow_it_too(regime, kind, model):
    options = {"model": {"dropout": 0.0, **model}, "kind": kind, "epochs": 1, **REGIMES[regime]}
    assert_close(*(train(gpu, **options) for gpu in (True, False)), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("model", [{}, {"drop_edge": 0.3, "norm": "batch"}], ids=len)
@pytest.mark.slow
def test_replays_give_the_plain_passes_bits(model, replays, monkeypatch):
    recorded = train(model=model, epochs=3)
    assert replays == [True] * 6
    monkeypatch.setattr(Regime, "can_record", lambda _: False)
    assert_close(recorded, train(model=model, epochs=3), atol=0, rtol=0)


@pytest.mark.parametrize("margin", [2, 0.7])
def test_a_sample_that_overflows_its_room_is_drawn_again(margin, replays, monkeypatch):
    options, cuts, sample = (
        {"model": {"dropout": 0.0}, "epochs": 1, **REGIMES["neighbors"]},
        [],
        neighbors.Neighbors.sample,
    )
    expected = train(False, **options)
    replays.clear()
    monkeypatch.setattr(neighbors, "_SPARE", 1)
    monkeypatch.setattr(neighbors, "_MARGIN", margin)
    monkeypatch.setattr(
        neighbors.Neighbors, "sample", lambda *args: cuts.append(len(args)) or sample(*args)
    )
    assert_close(train(**options), expected, atol=1e-4, rtol=1e-4)
    planned = neighbors._TRIALS + 1  # and one that checks the fan-out's reach
    assert replays == [True] * 2 and (cuts.count(4) > planned) == (margin < 1)


@pytest.mark.parametrize(
    "wait", [torch.Tensor.item, pytest.param(lambda _: torch.cuda.synchronize(), marks=needs_gpu)]
)
def test_a_failed_capture_falls_back_and_says_so_once(wait):
    graph, x, model = (
        random_graph(),
        torch.randn(12, 5, device=DEVICE),
        GCNII(5, 8, 3, 2).to(DEVICE),
    )

    def compute():
        logits = model.run_whole(matrix, x)
        wait(logits.detach().sum())
        return logits

    with (
        dg.use_backend("triton"),
        pytest.warns(SlowPathWarning, match="could not be recorded") as said,
    ):
        matrix, found = model.whole_graph(graph, None, DEVICE), []
        for forward in (
            compute,
            Recorded(compute, model, DEVICE),
            Recorded(compute, model, DEVICE),
        ):
            torch.manual_seed(0)
            logits = forward()
            found.append([logits, *torch.autograd.grad(logits.sum(), model.parameters())])
    assert len(said) == 1 and gc.isenabled() and torch.rand(1, device=DEVICE) < 1
    assert_close(found[:2], found[1:], atol=0, rtol=0)


@needs_gpu
def test_recording_survives_garbage_and_a_users_old_autograd_graph(replays):
    data, model = communities(), GCNII(12, 16, 3, 4).to(DEVICE)
    held = model(data.graph, data.feat.to(DEVICE))
    thresholds = gc.get_threshold()
    gc.set_threshold(10)
    try:
        for _ in range(3):
            dg.fit(model, data, epochs=2, progress=False)
    finally:
        gc.set_threshold(*thresholds)
    assert held.requires_grad and replays == [True] * 12


@pytest.mark.parametrize(
    ("regime", "model", "most"),
    [  # launches of ours, all launches, waits
        ("full", {}, (0, 12, 0)),
        ("full", {"drop_edge": 0.3}, (0, 12, 0)),
        ("neighbors", {}, (0, 15, 1)),
        ("neighbors", {"norm": "batch"}, (50, 200, 4)),
        ("partitions", {}, (0, 20, 0)),
        ("partitions", {"drop_edge": 0.3}, (25, 110, 2)),
        ("history", {}, (35, 110, 2)),
    ],
)
def test_what_a_step_launches_awaits_and_uploads(regime, model, most, monkeypatch):
    kind, steps = regimes._REGIMES[regime], []

    class Watched(kind):
        def batches(self):
            batches = super().batches()
            while True:
                with Watcher() as watcher:
                    if (batch := next(batches, None)) is None:
                        return
                    yield batch
                steps.append((watcher.kernels.total(), watcher.counts))

    monkeypatch.setitem(regimes._REGIMES, regime, Watched)
    train(
        model=model,
        epochs=3,
        **{**REGIMES[regime], **({"batch_size": 4} if regime == "neighbors" else {})},
    )
    ours, counts = steps[
        -2 if regime == "neighbors" else -1
    ]  # an epoch's first step uploads its ids
    assert counts["uploaded"] == 0
    assert ours <= most[0] and counts["launches"] <= most[1] and counts["waits"] <= most[2], counts


def test_a_small_graph_takes_one_launch_a_layer_and_pass():
    graph, x, counts = random_graph(), torch.randn(12, 5, device=DEVICE), []
    for layers in (3, 7):
        model = GCNII(5, 8, 3, layers).to(DEVICE)
        with dg.use_backend("triton"):
            model(graph, x).sum().backward()
            model.zero_grad()
            with Watcher() as watcher, torch.autograd.set_multithreading_enabled(False):
                model(graph, x).sum().backward()
        assert not watcher.counts["uploaded"]
        counts.append(watcher.kernels)
    assert counts[1] - counts[0] == {"layer": 2 * 4}


@needs_gpu
@pytest.mark.parametrize("regime", REGIMES.values(), ids=REGIMES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_seed_repeats_bit_for_bit(regime, precision):
    data = communities(20_000)
    hubs = dg.third_party.dgl.add_edges(data.graph, torch.arange(20_000), torch.arange(20_000) % 3)
    data, results = replace(data, graph=hubs, edge_weight=torch.rand(hubs.num_edges())), []
    regime = {**regime, **({"batch_size": 2000} if "batch_size" in regime else {})}
    for _ in range(2):
        dg.seed_everything(0)
        model = GraphSAGE(
            12, 64, 3, 3, norm="layer", drop_edge=0.2 if regime["regime"] == "full" else None
        )
        results.append(
            dg.fit(
                model, data, epochs=12, device=DEVICE, precision=precision, progress=False, **regime
            )
        )
    assert torch.equal(results[0].logits, results[1].logits) and results[0].test > 0.8


@needs_gpu
@pytest.mark.parametrize("regime", list(REGIMES)[1:])
@pytest.mark.parametrize("resident", ["graph", "nothing"])
def test_data_that_does_not_fit_stays_on_the_host(regime, resident, monkeypatch):
    options = {"model": {"norm": "batch"}, "label_input": 0.5, **REGIMES[regime]}
    expected, make_plan = train(**options), fitting.make_plan
    monkeypatch.setattr(
        fitting,
        "make_plan",
        lambda *args: replace(make_plan(*args), resident=resident, inference_rows=7),
    )
    assert_close(train(**options), expected, atol=1e-3, rtol=1e-3)


@needs_gpu
@pytest.mark.parametrize("batch_size", [None, 40])
def test_inference_takes_features_from_either_side(batch_size):
    data, model = communities(), GCNII(12, 8, 3, 3).eval()
    expected = model(data.graph, data.feat)
    for feat in (
        data.feat,
        data.feat.to(DEVICE),
        data.feat.to_sparse(),
        data.feat.double().numpy(),
    ):
        assert_close(model.to(DEVICE).inference(data.graph, feat, batch_size), expected)


@needs_gpu
def test_layers_and_blocks_from_a_cpu_only_dgl():
    data = communities()
    graph, x = data.graph.add_self_loop(), data.feat
    weight, nn = torch.rand(graph.num_edges()), dg.nn
    layers = [
        nn.GraphConv(12, 5),
        nn.APPNPConv(2, 0.1),
        nn.SGConv(12, 5, 2),
        GCNII(12, 8, 3, 2).eval(),
    ]
    for layer in layers:
        for given in (None, weight, weight.clone().requires_grad_()):
            expected = layer.cpu()(graph, x, edge_weight=given)
            found = layer.to(DEVICE)(graph, x.to(DEVICE), edge_weight=given)
            assert_close(found.cpu(), expected)
    cheb = nn.ChebConv(12, 5, 3)
    assert_close(cheb(graph, x), cheb.to(DEVICE)(graph, x.to(DEVICE)).cpu())
    inputs, outputs, blocks = dg.sampling.NeighborSampler([-1, -1]).sample(graph, torch.arange(9))
    assert_close(layers[-1](blocks, x[inputs].to(DEVICE)), layers[-1](graph, x.to(DEVICE))[outputs])
