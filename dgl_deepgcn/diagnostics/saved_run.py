"""A finished run, read back from its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset, load_splits
from dgl_deepgcn.data.raw import reading
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.runs.folder import CONFIG, DATA, HISTORY, MODEL, SCORES
from dgl_deepgcn.runs.predictor import Predictor, best_network, with_task
from dgl_deepgcn.tables.snapshot import load_snapshot


@dataclass(frozen=True, eq=False)
class SavedRun:
    """A run's best network, with the graph that it was validated on."""

    folder: Path
    title: str
    model: GraphModel
    dataset: Dataset
    x: ops.Features  # what the model reads
    ids: list[Any]
    history: pd.DataFrame | None
    notes: list[str]


def open_run(folder: Path, data_dir: Path | None = None) -> SavedRun:
    for name in (MODEL, SCORES, CONFIG):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} is not a finished run: it has no {name}. Name the folder that `train "
                "--out` wrote; if that was interrupted, the same command finishes it."
            )
    card, notes = Predictor.load(folder).card, []
    network, task = best_network(card), card.ensemble.task
    task = task.with_metric(next(iter(task.metrics)))  # verdicts need a score that rises to 1
    ids: list[Any]
    if card.data is None:
        dataset, ids = load_snapshot(folder / DATA, task, card.data_mark)
    else:
        dataset = with_task(load_splits(card.data, data_dir)[0], task)
        ids = list(range(dataset.num_nodes))
    if (members := len(card.ensemble.members)) > 1:
        notes.append(f"The predictions average {members} models. This is their best network.")
    if dataset.node_time is not None:  # later nodes and edges would leak into the validation score
        view, dataset = dataset.view("valid"), dataset.seen_by("valid")
        ids = [ids[node] for node in view.outside(torch.arange(dataset.num_nodes)).tolist()]
        notes.append("The graph is the one that stood at the end of the validation period.")
    if (history := _read_history(folder / HISTORY)) is None:
        notes.append("This run has no learning curves on record.")
    name, layers = network.name, network.model.layers
    if card.data is not None and layers:
        name = f"{name}-{layers}"
    title = f"{name} on {Path(dataset.name).name}"
    return SavedRun(
        folder, title, network.module, dataset, network.input(dataset), ids, history, notes
    )


def _read_history(path: Path) -> pd.DataFrame | None:
    if not path.is_file():
        return None
    with reading(path):
        history = pd.read_csv(path, dtype=float)
        history = history[["number", "train_loss", "valid_loss", "valid_score"]]
    return history if len(history) else None
