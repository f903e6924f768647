"""What `train --out` leaves: the config, the scores, the best model and its predictions."""

import csv
import json
import shutil
from dataclasses import astuple, fields
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
import torch
from safetensors.torch import save_file

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import check_writable, digest, write_text, writing
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.recipes.scores import Run, RunStore
from dgl_deepgcn.training import Epoch, Result

FORMAT = 1
CONFIG, SCORES, MODEL, PREDICTIONS = "config.toml", "scores.json", "model.safetensors", "predictions.csv"
HISTORY, DATA, REPORT, COMPARISON = "history.csv", "data.safetensors", "report.html", "comparison.html"
_UNFINISHED = ".unfinished"


def is_our_report(page: Path) -> bool:
    """Whether `diagnose` wrote this page, and so the folder of the same name."""
    return page.is_file() and b'<meta name="generator" content="dgl-deepgcn">' in page.read_bytes()


class RunFolder:
    """A run with the same `identity` goes on from its last checkpoint. Anything else in the way needs `force`."""

    def __init__(self, path: Path, options: dict[str, Any], identity: object, force: bool) -> None:
        self.path, self.options = path, options
        self.store = RunStore(path / _UNFINISHED / digest(identity))
        if not self.store.folder.exists():
            self.check_unfinished(path, force, resumable=False)
        check_writable(path)

    @staticmethod
    def of(path: Path, config: RunConfig, force: bool) -> "RunFolder":
        identity = config.model_dump(exclude={"save_every"}, exclude_defaults=True)
        return RunFolder(path, config.model_dump(), identity, force)

    @staticmethod
    def check_unfinished(path: Path, force: bool, resumable: bool = True) -> None:
        """Refuse a folder with a result in it. If `resumable`, one with checkpoints passes, as they may be ours."""
        check_writable(path)
        if force or (resumable and (path / _UNFINISHED).exists()):
            return
        if (path / SCORES).exists():
            raise InputError(f"{path} holds a finished run. Choose another folder, or replace it with --force.")
        if (path / _UNFINISHED).exists():
            raise InputError(
                f"{path} holds another run, interrupted, with other options or data. Its own command finishes it, "
                "and --force replaces it."
            )
        for name in (CONFIG, MODEL, PREDICTIONS, HISTORY, DATA):
            if (path / name).exists():
                raise InputError(
                    f"{path} holds another run, or a file {name}. Choose another folder, or replace it with --force."
                )

    def claim(self) -> None:
        """Clear an earlier run away, which happens only once the new one has a result."""
        self.store.folder.mkdir(parents=True, exist_ok=True)
        for page in (self.path / REPORT, self.path / COMPARISON):
            if is_our_report(page):
                shutil.rmtree(page.with_suffix(""), ignore_errors=True)
                page.unlink()
        for name in (SCORES, DATA):
            (self.path / name).unlink(missing_ok=True)
        for other in set(self.store.folder.parent.iterdir()) - {self.store.folder}:
            shutil.rmtree(other)
        options = {name: value for name, value in self.options.items() if value is not None}
        write_text(self.path / CONFIG, tomlkit.dumps(options))

    def keep_if_best(self, earlier: list[Run], run: Run, model: GraphModel, result: Result) -> None:
        """Save the model if it is the first split's best so far, by validation."""
        from dgl_deepgcn.data.tables.output import prediction_frame, with_ids, write_frame  # pandas is slow to import

        if not earlier:
            self.claim()
        first_split = (earlier or [run])[0].split
        if run.split != first_split or any(other.valid >= run.valid for other in earlier if other.split == first_split):
            return
        facts = {"format": FORMAT, "in_feats": model.in_feats, "out_feats": model.out_feats, "seed": run.seed}
        with writing(self.path / MODEL) as path:
            save_file(model.state_dict(), path, {name: str(value) for name, value in facts.items()})
        self.write_history(result)
        several, scores = result.metric != "accuracy", result.logits.float()
        if model.reads_labels:  # not logits, but how much of each label arrives
            shares = scores.clamp(0, 1) if several else torch.nn.functional.normalize(scores + 1e-30, p=1, eps=0)
        else:
            shares = scores.sigmoid() if several else scores.softmax(1)
        frame = prediction_frame(shares.numpy(), list(map(str, range(model.out_feats))), " " if several else None)
        write_frame(with_ids("node", np.arange(len(frame)), frame), self.path / PREDICTIONS)

    def write_history(self, result: Result) -> None:
        with writing(self.path / HISTORY) as path, path.open("w", newline="") as file:
            csv.writer(file).writerows([[field.name for field in fields(Epoch)], *map(astuple, result.history)])

    def finish(self, summary: dict[str, Any]) -> None:
        write_text(self.path / SCORES, json.dumps(summary, indent=2) + "\n")
        shutil.rmtree(self.path / _UNFINISHED, ignore_errors=True)
