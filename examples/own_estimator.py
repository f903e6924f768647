"""A new estimator: logistic regression on each node's columns and its neighbours' averages.

It competes with the networks, may join their ensemble, and is saved with the model.
"""

from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression

import dgl_deepgcn as dg
from dgl_deepgcn.runs import Estimator


class NeighborLogistic(Estimator):
    strength: float = 1.0  # a field is a setting, and is saved as JSON

    def features(self, dataset):
        own = dataset.feat.to_dense()
        around = dg.ops.propagate(dg.graph.normalize(dataset.matrix(), "mean"), own)
        return torch.cat([own, around, torch.ones(len(own), 1)], dim=1)

    def fit(self, dataset):
        train = dataset.labelled("train")
        model = LogisticRegression(C=1 / self.strength, fit_intercept=False, max_iter=1000)
        model.fit(self.features(dataset)[train].numpy(), dataset.labels[train].numpy())
        self._weight = torch.tensor(model.coef_.T, dtype=torch.float32)
        if len(model.classes_) == 2:  # scikit-learn then keeps only the second class's column
            self._weight = torch.nn.functional.pad(self._weight, (1, 0))

    def predict(self, dataset):
        return (self.features(dataset) @ self._weight).softmax(1)

    def state(self):
        return {"weight": self._weight}

    def load_state(self, state):
        self._weight = state["weight"]


files = [Path(__file__).parent / "tables" / name for name in ("nodes.csv", "edges.csv")]
run = dg.fit_tables(*files, label="sport", estimators=[NeighborLogistic()], epochs=60)
for row in run.summary["candidates"]:
    print(f"{row['model']:<20} validation accuracy {row['valid']:.3f}")
