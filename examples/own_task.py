"""A new task: ratings, whose classes have an order. It has its own outputs, loss and metric."""

from typing import ClassVar

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

import dgl_deepgcn as dg
from dgl_deepgcn.tasks import Classification, Metric


def stars_off(predictions, labels):
    return float((predictions.argmax(1) - labels).abs().float().mean())


class Ratings(Classification):
    """Output k is the logit of a rating above k, given one of at least k."""

    metrics: ClassVar = {
        **Classification.metrics,
        "stars-off": Metric("stars off", stars_off, False, False),
    }

    @property
    def num_outputs(self):
        return len(self.names) - 1

    def loss(self, outputs, targets):
        steps = targets[:, None] - torch.arange(self.num_outputs, device=targets.device)
        return F.binary_cross_entropy_with_logits(
            outputs, (steps > 0).float(), (steps >= 0).float()
        )

    def predict(self, outputs):
        at_least = F.pad(outputs.sigmoid().cumprod(1), (1, 0), value=1)
        return at_least - F.pad(at_least[:, 1:], (0, 1))


# Shops along a street. Neighbours are of like quality, which one noisy column shows.
ids, random = np.arange(900), np.random.default_rng(0)
quality = 3 + 2 * np.sin(ids / 20)
nodes = pd.DataFrame({"id": ids, "survey": random.normal(quality), "stars": quality.round()})
edges = pd.DataFrame({"source": ids[:-1], "target": ids[1:]})

options = {"label": "stars", "metric": "stars-off", "model": "gcnii", "layers": 8, "dropout": 0.1}
run = dg.fit_tables(nodes, edges, task=Ratings, **options)
print(run.predictions.head(), f"stars off on the test rows: {run.summary['test']:.3f}", sep="\n")
