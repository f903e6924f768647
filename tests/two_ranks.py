"""Run by torchrun, and imported by the test that compares it with one process."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

import dgl_deepgcn as dg
from dgl_deepgcn.models import GCNII, JKNet
from dgl_deepgcn.third_party import dgl
from dgl_deepgcn.training import fitting, plan
from dgl_deepgcn.training.regimes import History
from dgl_deepgcn.training.world import World, joined
from tests.graphs import communities, weights


def experiments(ranks):
    """Each step holds every label, unevenly shared, so the gradients must be one process's."""
    data = communities()
    data = replace(data, edge_weight=weights(data.graph), train=data.train[:49])
    feat, labels = data.feat.repeat(2, 1), data.labels.repeat(2)
    twins = dg.Dataset(
        dgl.batch([data.graph] * 2), feat, labels, train=range(140, 190), valid=range(100)
    )
    lopsided = replace(twins, train=range(100, 140))  # one rank has no label
    cases = {
        "neighbors": (data, {"regime": "neighbors", "fanout": -1}),
        "history": (
            data,
            {"regime": "history", "parts": 4, "parts_per_batch": 4 // ranks, "epochs": 1},
        ),
        "deep history": (twins, {"regime": "history", "parts_per_batch": 2 // ranks}),
        "partitions": (twins, {"regime": "partitions", "parts_per_batch": 2 // ranks}),
        "quantities": (
            replace(twins, labels=feat[:, :3].exp()),
            {"regime": "partitions", "parts_per_batch": 2 // ranks},
        ),
        "lopsided": (lopsided, {"regime": "partitions", "parts_per_batch": 2 // ranks}),
    }
    results = {}
    for name, (dataset, options) in cases.items():
        # History passes no gradient over a border, which one hop never needs.
        dg.seed_everything(0)
        model = (
            GCNII(12, 8, 3, 1, dropout=0) if name == "history" else JKNet(12, 8, 3, 3, dropout=0)
        ).double()
        gradients = []

        def note(_, model=model, gradients=gradients):
            gradients.append([parameter.grad.clone() for parameter in model.parameters()])

        result = dg.fit(
            model, dataset, **{"epochs": 3, "progress": False, "callbacks": [note], **options}
        )
        results[name] = (
            gradients,
            result.logits,
            torch.tensor([epoch.train_loss for epoch in result.history]),
        )
    return results


def uneven(path, stop_at=None):
    """Three parts for two ranks, with dropout and BatchNorm. Only the second rank asks to stop."""
    dg.seed_everything(0)
    model = GCNII(12, 8, 3, 3, norm="batch", drop_edge=0.2, checkpoint=True)
    stop = [lambda epoch: World.current().rank == 1 and epoch.number == stop_at]
    options = {
        "regime": "partitions",
        "parts": 3,
        "parts_per_batch": 1,
        "save_every": 0,
        "epochs": 5,
    }
    result = dg.fit(model, communities(), resume=path, callbacks=stop, progress=False, **options)
    return result.epochs, result.logits, model(communities().graph, communities().feat).detach()


def shared_history(on_disk, **model_options):
    """With a fresh store a first step gives the whole graph's loss, whoever holds its border.

    Returns that loss, the last layer's gradient, the logits, and the rows that were stored.
    """
    dg.seed_everything(0)
    data, ranks = replace(communities(), inductive=on_disk), World.current().size
    model, seen, make_plan = (
        GCNII(12, 8, 3, 4, dropout=0, **model_options).double(),
        [],
        plan.make_plan,
    )
    refill = History._storing

    def planned(*arguments):
        return replace(make_plan(*arguments), inference_rows=11, disk_bytes=float(on_disk))

    @contextmanager
    def noting(regime):
        with refill(regime):
            yield
        seen.append([len(rows) for rows in regime._stored.values()])

    gradients = []
    with patch.object(fitting, "make_plan", planned), patch.object(History, "_storing", noting):
        result = dg.fit(
            model,
            data,
            **{"regime": "history", "parts": 4, "parts_per_batch": 4 // ranks, "epochs": 1},
            callbacks=lambda _: gradients.extend(p.grad.clone() for p in model.output.parameters()),
            progress=False,
            lr=1e-30,
        )
    return [torch.tensor(result.history[0].train_loss), gradients, result.logits], seen[0]


def histories():
    return [shared_history(False), shared_history(True), shared_history(False, checkpoint=True)]


def refusals():
    """Every process must get the message, also where only the first could know of the fault."""
    rank, data = World.current().rank, communities()
    cases = {
        "differ in lr: process 0 has 0.01, and process 1 has 0.02": {"lr": 0.01 * (1 + rank)},
        "differ in dataset": {"dataset": replace(data, feat=data.feat + rank)},
        "differ in model": {"model": GCNII(12, 8, 3, 2, alpha=0.1 * (1 + rank))},
        "are allowed": {"memory_gb": 1e-9},
    }
    for message, options in cases.items():
        with pytest.raises(dg.InputError, match=message):
            dg.fit(**{"model": GCNII(12, 8, 3, 2), "dataset": data, "epochs": 1, **options})


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with joined(None):
        runs = uneven(folder / "cut", stop_at=3), uneven(folder / "cut"), uneven(None)
        refusals()
        torch.save((experiments(2), runs, histories()), folder / f"rank{World.current().rank}.pt")
