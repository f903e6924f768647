"""The files of a run on a built-in dataset: its best model, with its epochs and predictions."""

import csv
from dataclasses import astuple, fields
from pathlib import Path

import numpy as np
import torch

from dgl_deepgcn.config import ModelOptions
from dgl_deepgcn.data.storage import check_finite, load_file, opening, save_file
from dgl_deepgcn.files import writing
from dgl_deepgcn.models import GraphModel, build_model
from dgl_deepgcn.recipes.run_folder import HISTORY, MODEL, PREDICTIONS
from dgl_deepgcn.recipes.scores import Run
from dgl_deepgcn.training import Epoch, Result

FORMAT = 1  # of the model


def keep_if_best(
    folder: Path, earlier: list[Run], run: Run, model: GraphModel, result: Result
) -> None:
    """Write the three files if the model is the first split's best so far, by validation."""
    from dgl_deepgcn.data.tables.output import (
        prediction_frame,
        with_ids,
        write_frame,
    )  # pandas is slow to import

    first_split = (earlier or [run])[0].split
    if run.split != first_split or any(
        other.valid >= run.valid for other in earlier if other.split == first_split
    ):
        return
    facts = {
        "format": FORMAT,
        "in_feats": model.in_feats,
        "out_feats": model.out_feats,
        "seed": run.seed,
    }
    with writing(folder / MODEL) as path:
        save_file(model.state_dict(), path, {name: str(value) for name, value in facts.items()})
    write_history(result.history, folder / HISTORY)
    multi_label, scores = result.metric != "accuracy", result.logits.float()
    if model.reads_labels:  # not logits, but how much of each label arrives
        shares = (
            scores.clamp(0, 1)
            if multi_label
            else torch.nn.functional.normalize(scores + 1e-30, p=1, eps=0)
        )
    else:
        shares = scores.sigmoid() if multi_label else scores.softmax(1)
    frame = prediction_frame(
        shares.numpy(), list(map(str, range(model.out_feats))), " " if multi_label else None
    )
    write_frame(with_ids("node", np.arange(len(frame)), frame), folder / PREDICTIONS)


def load_model(path: Path, options: ModelOptions) -> GraphModel:
    """What `keep_if_best` saved, with the run's `options`."""
    with opening(path, "the model of this run's config", "Train it again."):
        weights, facts = load_file(path)
        check_finite(weights)
        model = build_model(options, int(facts["in_feats"]), int(facts["out_feats"]))
        model.load_state_dict(weights)
    return model


def write_history(history: list[Epoch], path: Path) -> None:
    with writing(path) as partial, partial.open("w", newline="") as file:
        csv.writer(file).writerows(
            [[field.name for field in fields(Epoch)], *map(astuple, history)]
        )
