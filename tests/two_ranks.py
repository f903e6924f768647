"""Run by torchrun, and imported by the test that compares it with one process."""

import sys
from dataclasses import replace
from pathlib import Path

import torch

import dgl_deepgcn as dg
from dgl_deepgcn.models import GCNII, JKNet
from dgl_deepgcn.third_party import dgl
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


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with joined(None):
        runs = uneven(folder / "cut", stop_at=3), uneven(folder / "cut"), uneven(None)
        torch.save((experiments(2), runs), folder / f"rank{World.current().rank}.pt")
