"""Weight averaging, Muon and the consistency loss."""

import copy

import pytest
import torch
from torch.testing import assert_close

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.training.muon import Muon
from dgl_deepgcn.training.optimizers import MovingAverage
from tests.graphs import communities
from tests.test_training import train


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs torch 2.9")
def test_muon_takes_torchs_steps():
    ours = [torch.nn.Parameter(torch.zeros(size, size)) for size in (8, 5, 8, 8)]
    theirs = copy.deepcopy(ours)
    optimizers = Muon(ours, 0.1), torch.optim.Muon(theirs, 0.1, weight_decay=0, momentum=0.9)
    for step in range(4):
        for number, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            grad = torch.randn_like(one) * 100**number
            one.grad, other.grad = (None, None) if number == step else (grad, grad.clone())
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs, atol=0.01, rtol=0)


def test_the_average_is_the_mean_and_then_moves():
    weight = torch.nn.Parameter(torch.tensor([100.0]))
    average = MovingAverage([weight], 0.75)
    for value in (1, 2, 3, 6, 11):
        weight.data.fill_(value)
        average.step()
    average.swap()
    assert weight.item() == pytest.approx(0.75 * 3 + 0.25 * 11)


@pytest.mark.parametrize("regime", [{}, {"regime": "history", "parts": 4}], ids=str)
def test_averaging_changes_what_is_kept_and_not_the_steps(regime):
    (_, plain), (_, averaged) = train(**regime), train(average=0.9, **regime)
    assert [e.train_loss for e in plain.history] == pytest.approx(
        [e.train_loss for e in averaged.history], abs=1e-5
    )
    assert not torch.allclose(plain.logits, averaged.logits)
    data = communities()
    loss = torch.nn.functional.cross_entropy(averaged.logits[data.valid], data.labels[data.valid])
    assert loss.item() == pytest.approx(
        averaged.history[averaged.best_epoch - 1].valid_loss, rel=1e-4
    )


@pytest.mark.parametrize(
    "options",
    [
        {"muon_lr": 0.1},
        {"average": 0.9},
        {"consistency": 1.0},
        {"consistency": 1.0, "regime": "partitions", "parts": 4},
    ],
    ids=str,
)
def test_each_learns_and_resumes_exactly(options, tmp_path):
    options = {**options, "schedule": "cosine", "lr": 0.03}
    whole = train(**options)[1]
    train(
        **options,
        resume=tmp_path / "state",
        save_every=0,
        callbacks=lambda epoch: epoch.number == 17,
    )
    epochs = []
    resumed = train(**options, resume=tmp_path / "state", callbacks=epochs.append)[1]
    assert (
        epochs[0].number == 17 and torch.equal(resumed.logits, whole.logits) and whole.test > 0.85
    )


def test_the_consistency_loss_by_hand():
    passes = [
        torch.tensor([[0.9, 0.1], [0.5, 0.5]]).log(),
        torch.tensor([[0.7, 0.3], [0.6, 0.4]]).log(),
    ]
    sharp = torch.tensor([0.64, 0.04]) / 0.68  # the second node is not sure enough
    assert_close(
        communities().fitted_task.disagreement(passes, 0.5, 0.6),
        -(sharp * (passes[0][0] + passes[1][0])).sum() / 4,
    )


def test_what_they_cannot_do_is_refused():
    with pytest.raises(InputError, match="unlabelled nodes"):
        train(consistency=1.0, regime="neighbors")
    with pytest.raises(InputError, match="muon_lr"):
        dg.fit(dg.models.GCN(12, 8, 3), communities(), muon_lr=0.1)
