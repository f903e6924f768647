"""Scores of probabilities, shaped (nodes, classes), against labels as `Target.read` gives them."""

from typing import Any

import numpy as np
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score


def correct(shares: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each node, the share of its labels that are predicted right."""
    if labels.ndim == 1:
        return (shares.argmax(1) == labels).astype(float)
    return ((shares > 0.5) == labels).sum(1) / (~np.isnan(labels)).sum(1)


def squared_errors(shares: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each node's Brier score, which ranks models as accuracy does but with less noise."""
    if labels.ndim == 2:
        return np.nanmean((shares - labels) ** 2, 1)
    return ((shares - (labels[:, None] == np.arange(shares.shape[1]))) ** 2).sum(1)


def scores(shares: np.ndarray, labels: np.ndarray, classes: list[str]) -> dict[str, Any]:
    """Accuracy or micro-F1, macro-F1, ROC-AUC where labels are binary, and each class's recall and precision."""
    several = labels.ndim == 2
    known = ~np.isnan(labels) if several else np.ones(shares.shape, bool)
    numbers = np.arange(len(classes))
    actual = labels == 1 if several else labels[:, None] == numbers
    predicted = (shares > 0.5) & known if several else shares.argmax(1)[:, None] == numbers
    precision, recall, f1, support = precision_recall_fscore_support(
        actual, predicted, zero_division=0
    )
    occurring = (actual | predicted).any(0)
    found: dict[str, Any] = {"macro-f1": float(f1[occurring].mean()) if occurring.any() else 0.0}
    if several:
        found["micro-f1"] = (
            2 * int((actual & predicted).sum()) / max(1, int(actual.sum() + predicted.sum()))
        )
    else:
        found["accuracy"] = float(correct(shares, labels).mean())
    areas = [
        roc_auc_score(actual[rows, number], shares[rows, number])
        for number, rows in enumerate(known.T)
        if (several or (len(classes), number) == (2, 1)) and 0 < support[number] < rows.sum()
    ]
    found["roc-auc"] = float(np.mean(areas)) if areas else None
    found["classes"] = {
        name: {
            "nodes": int(support[number]),
            "recall": float(recall[number]) if support[number] else None,
            "precision": float(precision[number]) if predicted[:, number].any() else None,
        }
        for number, name in enumerate(classes)
    }
    return found
