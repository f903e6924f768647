"""A small graph's passes are replayed from a recording, and no loop can tell."""

import copy
import gc
import math
import warnings
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch

import dgl_deepgcn as dg
from dgl_deepgcn import models
from dgl_deepgcn.execution import recording, replayed
from tests.graphs import communities, random_graph

DATA = communities()


@pytest.fixture
def both_ways(monkeypatch):
    """Asserts that `loop(model)` replays, and gives the same without."""

    def check(loop, build=lambda: models.GCNII(12, 16, 3, 5), **tolerances):
        replays, replay = [], recording.Recording.replay

        def counted(self, *arguments):
            replays.append(self)
            return replay(self, *arguments)

        monkeypatch.setattr(recording.Recording, "replay", counted)
        dg.seed_everything(0)
        found = loop(build())
        assert replays
        replays.clear()
        monkeypatch.setattr(replayed._History, "patience", math.inf)
        monkeypatch.setattr(dg.training.regimes.Regime, "can_record", lambda _: False)
        dg.seed_everything(0)
        torch.testing.assert_close(found, loop(build()), **(tolerances or {"atol": 0, "rtol": 0}))
        assert not replays

    return check


def logits_of(model, feat=DATA.feat):
    return model(DATA.graph, feat)


def steps(model, count=6):
    optimizer, kept = torch.optim.SGD(model.parameters(), 0.1), []
    for _ in range(count):
        optimizer.zero_grad()
        kept.append(logits_of(model))
        kept[-1].square().mean().backward()
        kept += [part.grad for part in model.parameters() if part.grad is not None]
        optimizer.step()
    return kept


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.GCNII(12, 16, 3, 5, norm="layer"),
        lambda: models.JKNet(12, 16, 3, 5, mode="max"),
        lambda: models.IncepGCN(12, 16, 3, 5),
        lambda: models.APPNP(12, 16, 3, 5),
        lambda: models.ChebNet(12, 16, 3, order=2),
    ],
)
def test_results_and_gradients_that_a_loop_keeps_stay_its_own(both_ways, build):
    both_ways(steps, build)


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.GAT(12, 16, 3, 4, dropout=0.1),
        lambda: models.GAT(12, 16, 3, 4, dropout=0.1, dynamic=True),
        lambda: models.GIN(12, 16, 3, 4, learn_eps=True),
        lambda: models.DeepGCN(12, 16, 3, 4, conv="gat"),
    ],
)
@pytest.mark.parametrize("in_fit", [False, True])
@pytest.mark.filterwarnings("ignore::dgl_deepgcn.errors.CollapseWarning")
def test_backward_draws_again_what_forward_drew(both_ways, build, in_fit):
    def fitted(model):
        result = dg.fit(model, DATA, epochs=3, progress=False)
        return torch.tensor([epoch.train_loss for epoch in result.history]), result.logits

    both_ways(fitted if in_fit else steps, build, atol=1e-4, rtol=1e-4)


def test_two_passes_before_their_backward_and_a_second_backward(both_ways):
    def loop(model):
        steps(model)
        first, second = logits_of(model), logits_of(model, 2 * DATA.feat)
        first.sum().backward(retain_graph=True)
        (first * second).sum().backward()
        return [part.grad for part in model.parameters()]

    both_ways(loop, atol=1e-4, rtol=1e-5)


def test_gradients_of_gradients_after_a_change_of_mode(both_ways):
    def loop(model):
        steps(model)
        loss = logits_of(model).square().sum()
        model.eval()
        grads = torch.autograd.grad(loss, list(model.parameters()), create_graph=True)
        return torch.autograd.grad(sum(g.square().sum() for g in grads), list(model.parameters()))

    both_ways(loop, atol=1e-2, rtol=1e-4)


def freeze(model):
    next(model.conv_parameters()).requires_grad_(False)


def swap_weights(model):
    for part in model.parameters():
        part.data = 0.5 * part.data


def hook_a_part(model):
    list(model.modules())[-1].register_forward_hook(lambda _, __, out: 2 * out)


def hook_a_gradient(model):
    next(model.conv_parameters()).register_hook(lambda grad: 3 * grad)


CHANGES = [
    lambda model: setattr(model, "dropout", 0.1),
    lambda model: setattr(model, "normalization", "random-walk"),
    lambda model: setattr(model, "drop_edge", dg.sampling.DropEdge(0.5)),
    lambda model: model.load_state_dict({k: v + 1e-2 for k, v in model.state_dict().items()}),
    freeze,
    swap_weights,
    hook_a_part,
    hook_a_gradient,
]


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_takes_effect_at_once(both_ways, change):
    def loop(model):
        steps(model)
        change(model)
        return steps(model)

    both_ways(loop)


@pytest.mark.parametrize("change", CHANGES)
def test_a_callbacks_change_takes_effect_in_fit(both_ways, change):
    def loop(model):
        def in_the_third(epoch):
            if epoch.number == 3:
                change(model)

        result = dg.fit(model, DATA, epochs=6, progress=False, callbacks=in_the_third)
        return [torch.tensor([epoch.train_loss for epoch in result.history]), result.logits]

    both_ways(loop, atol=1e-5, rtol=1e-5)


def test_a_copy_and_another_graph_have_their_own_results(both_ways):
    def loop(model):
        steps(model)
        twin, other = copy.deepcopy(model), random_graph(150, 600)
        return [*steps(twin), *steps(model), model(other, DATA.feat)]

    both_ways(loop)


def test_a_recording_dies_with_its_model():
    model = models.GCNII(12, 16, 3, 5)
    steps(model)
    (found,) = replayed._histories[model].passes.values()
    watch = weakref.ref(found)
    del model, found
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("kind", [models.GraphSAGE, models.GAT, models.GIN, models.ChebNet])
def test_a_replay_holds_the_rows_that_were_cut_from_sparse_features(both_ways, kind):
    data = communities(600)
    data = replace(data, feat=(torch.rand(600, 400) < 0.05).float(), train=data.train[:20])

    def loop(model):
        def overwrite_freed_memory(_):
            _ = [np.full(size, -1, np.int32) for size in range(100, 30_000, 100)]

        history = dg.fit(model, data, epochs=3, progress=False, callbacks=overwrite_freed_memory)
        return [epoch.valid_loss for epoch in history.history]

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.errors.CollapseWarning)
        both_ways(loop, lambda: kind(400, 16, 3, 2))
