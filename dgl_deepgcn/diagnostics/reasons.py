"""What the chosen model of a run on tables rests on, and how far its answers can be trusted."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from torch import Tensor

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.runs.card import Card
from dgl_deepgcn.runs.explanation import column_importance
from dgl_deepgcn.runs.folder import SCORES
from dgl_deepgcn.tables.schema import Schema
from dgl_deepgcn.tasks import Classification, Task
from dgl_deepgcn.tasks.metrics import Ranking

_BINS, _MOST_CURVES, _POINTS = 10, 6, 200


def reasons_of(card: Card, dataset: Dataset, folder: Path) -> dict[str, pd.DataFrame]:
    """The report's tables by name, all from the validation rows."""
    ensemble, dataset = card.ensemble, dataset.seen_by("valid")
    task, valid = ensemble.task, dataset.labelled("valid")
    predictions = ensemble.predict(dataset.with_labels_of(dataset.train))[valid]
    truth = task.as_predictions(dataset.labels[valid])
    tables = {
        "candidates": _candidates(json.loads((folder / SCORES).read_text())),
        "calibration": _calibration(task, predictions, truth),
    }
    places = Schema.model_validate(card.tables).encoder.places()
    if places and ensemble.reads_columns:
        tables["columns"] = column_importance(ensemble, dataset, places)
    if task.kind != "regression":
        tables["precision"] = _precision(task, predictions, truth)
    return {name: table for name, table in tables.items() if len(table)}


def _candidates(summary: dict) -> pd.DataFrame:
    rows = [(row["model"], row["valid"]) for row in summary["candidates"]]
    return pd.DataFrame([*rows, ("chosen", summary["valid"])], columns=["model", summary["metric"]])


def _calibration(task: Task, predictions: Tensor, truth: Tensor) -> pd.DataFrame:
    """The mean prediction beside the mean outcome, in tenths of the predictions."""
    if isinstance(task, Classification):  # the event's probability, or the likeliest class's
        places = predictions.argmax(1, keepdim=True)
        places = places.fill_(task.rare) if len(task.names) == 2 else places
        predictions, truth = predictions.gather(1, places), truth.gather(1, places)
    elif task.kind == "regression":
        predictions, truth = predictions[:, :1], truth[:, :1]
    pairs = pd.DataFrame({"predicted": predictions.flatten(), "observed": truth.flatten()}).dropna()
    if task.kind == "regression":
        bins = np.ceil(pairs["predicted"].rank(pct=True) * _BINS)
    else:
        bins = np.floor(pairs["predicted"] * _BINS).clip(upper=_BINS - 1)
    groups = pairs.groupby(bins.to_numpy())
    return groups.mean().assign(rows=groups.size()).reset_index(drop=True)


def _precision(task: Task, predictions: Tensor, truth: Tensor) -> pd.DataFrame:
    """Precision against recall, for the rarest classes."""
    counts = truth.nansum(0)
    places = [place for place in counts.argsort(stable=True).tolist() if counts[place]]
    if isinstance(task, Classification) and len(task.names) == 2:
        places = [place for place in places if place == task.rare]
    curves = []
    for place in places[:_MOST_CURVES]:
        known = ~truth[:, place].isnan()
        ranking = Ranking.of(predictions[known, place], truth[known, place] == 1)
        columns = {
            "threshold": ranking.scores,
            "precision": ranking.precision,
            "recall": ranking.recall,
        }
        curve = pd.DataFrame({"class": task.names[place], **columns})
        # Only where recall rises, and no more points than a figure can show.
        curves.append(curve[np.ceil(curve["recall"] * _POINTS).diff().fillna(1) > 0])
    return pd.concat(curves, ignore_index=True) if curves else pd.DataFrame()
