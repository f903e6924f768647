"""A finished run, read back from its folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import safe_open

from dgl_deepgcn import ops
from dgl_deepgcn.auto import Predictor
from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data import Dataset, load_splits
from dgl_deepgcn.data.source import reading
from dgl_deepgcn.data.tables.snapshot import load_snapshot
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.recipes import load_recipe, outputs, run_folder
from dgl_deepgcn.training.inputs import Inputs
from dgl_deepgcn.training.task import task_of


@dataclass(frozen=True, eq=False)
class SavedRun:
    folder: Path
    title: str
    model: GraphModel
    dataset: Dataset
    x: ops.Features  # what the model reads
    ids: list[Any]
    classes: list[str]
    history: pd.DataFrame | None
    notes: list[str]


def open_run(folder: Path, data_dir: Path | None = None) -> SavedRun:
    for name in (run_folder.MODEL, run_folder.SCORES, run_folder.CONFIG):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} is not a finished run: it has no {name}. Name the folder that `train --out` wrote; "
                "if that was interrupted, the same command finishes it."
            )
    with reading(folder / run_folder.SCORES) as path:
        split = json.loads(path.read_bytes())["runs"][0]["split"]
    with reading(folder / run_folder.MODEL) as path, safe_open(path, "pt") as file:
        from_tables = int(file.metadata()["format"]) > outputs.FORMAT
    notes = []
    ids: list[Any]
    if from_tables:
        predictor, (dataset, ids) = Predictor.load(folder), load_snapshot(folder / run_folder.DATA)
        member, model, classes = predictor.card.members[0], predictor.models[0], predictor.classes
        title, reads_labels = f"{member.name} on {Path(dataset.name).name}", member.reads_labels
        if (members := len(predictor.card.members)) > 1:
            notes.append(f"The predictions average {members} networks. This is the best of them.")
        if dataset.node_time is not None:
            dataset, ids = _as_validated(dataset, ids)
            notes.append("The graph is the one that stood at the end of the validation period.")
    else:
        config = load_recipe(str(folder / run_folder.CONFIG)).config
        (dataset,) = load_splits(
            DataOptions(**{**config.section(DataOptions), "split": split}), data_dir
        )
        model = outputs.load_model(folder / run_folder.MODEL, config)
        ids, classes = list(range(dataset.num_nodes)), list(map(str, range(model.out_feats)))
        title, reads_labels = (
            f"{config.model}{f'-{config.layers}' * bool(config.layers)} on {config.dataset}",
            config.label_input > 0,
        )
    assert isinstance(model, GraphModel)
    if not list(model.parameters()):
        raise InputError(f"{folder} holds {title}, which has no weights or layers to diagnose.")
    history = None
    if (folder / run_folder.HISTORY).is_file():
        with reading(folder / run_folder.HISTORY) as path:
            history = pd.read_csv(path, dtype=float)[
                ["number", "train_loss", "valid_loss", "valid_score"]
            ]
    if history is None or not len(history):
        history = None
        notes.append("This run has no learning curves on record.")
    x = Inputs(model, dataset, task_of(dataset), float(reads_labels)).batch()
    return SavedRun(folder, title, model.eval(), dataset, x, ids, classes, history, notes)


def _as_validated(dataset: Dataset, ids: list[Any]) -> tuple[Dataset, list[Any]]:
    """Without the later nodes and edges, which would leak into the validation score."""
    view = dataset.view("valid")
    nodes = view.outside(torch.arange(view.matrix.num_dst))
    feat = dataset.feat.index_select(0, nodes)
    earlier = Dataset(
        view.matrix,
        feat.coalesce() if feat.is_sparse else feat,
        dataset.labels[nodes],
        train=view.inside(dataset.train),
        valid=view.inside(dataset.valid),
        name=dataset.name,
        split=dataset.split,
    )
    return earlier, [ids[node] for node in nodes.tolist()]
