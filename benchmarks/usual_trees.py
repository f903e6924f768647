"""The peer on tables, as GADBench and GraphLand describe it. It shares only our encoders.

LightGBM, stopped on the validation rows, reads a node's columns, its degree, and its neighbours'
mean, least and greatest values and training labels. For a bag of words the neighbours' values are
32 principal components and the probabilities of a logistic regression, stacked in out of fold.
"""

import lightgbm
import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from dgl_deepgcn.data.arrays import feature_matrix


def test_error(problem):
    data, task = problem.dataset, problem.dataset.fitted_task
    train, valid, test = (getattr(data, part).numpy() for part in ("train", "valid", "test"))
    y = task.targets(data.labels).numpy().ravel()
    x = feature_matrix(data.feat)
    if x.shape[1] <= 100:
        own = data.feat.to_dense().numpy()
    else:
        linear = LogisticRegression(C=10, max_iter=200)
        stacked = linear.fit(x[train], y[train]).predict_proba(x)
        stacked[train] = cross_val_predict(linear, x[train], y[train], method="predict_proba")
        own = np.hstack([stacked, TruncatedSVD(32, random_state=0).fit_transform(x)])
    known = np.full((data.num_nodes, task.num_outputs), np.nan)
    known[train] = task.as_predictions(task.targets(data.labels[train]))
    src, dst, nodes = problem.graph.src, problem.graph.dst, range(data.num_nodes)
    around = pd.DataFrame(own[src]).groupby(dst).agg(["mean", "min", "max"]).reindex(nodes)
    labels = pd.DataFrame(known[src]).groupby(dst).agg(["mean", "sum"]).reindex(nodes)
    table = np.column_stack([own, around, labels, np.bincount(dst, minlength=len(nodes))])
    settings = {"objective": task.objective, "num_class": task.num_outputs, "learning_rate": 0.05}
    booster = lightgbm.train(
        {**settings, "feature_fraction": 0.5, "verbosity": -1},
        lightgbm.Dataset(table[train], y[train]),
        2000,
        [lightgbm.Dataset(table[valid], y[valid])],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )
    outputs = torch.tensor(booster.predict(table[test], raw_score=True)).view(len(test), -1)
    return float(task.errors(task.predict(outputs), problem.labels[test]).mean())
