"""What `train --out` leaves: the config, the scores, the best model and its predictions."""

import csv
import json
import shutil
from pathlib import Path
from typing import Any

import tomlkit
import torch
from safetensors.torch import save_file
from tqdm.auto import tqdm

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import check_writable, digest, write_text, writing
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.recipes.scores import Run, RunStore
from dgl_deepgcn.training import Result

FORMAT = 1
_CONFIG, _SCORES, _MODEL, _PREDICTIONS = "config.toml", "scores.json", "model.safetensors", "predictions.csv"
_UNFINISHED = ".unfinished"


class RunFolder:
    """The same config goes on from its last checkpoint. Anything else in the way needs `force`."""

    def __init__(self, folder: Path, config: RunConfig, force: bool) -> None:
        self.folder, self.config = folder, config
        self.store = RunStore(
            folder / _UNFINISHED / digest(config.model_dump(exclude={"save_every"}, exclude_defaults=True))
        )
        check_writable(folder)
        if force or self.store.folder.exists():
            return
        if (folder / _SCORES).exists():
            raise InputError(f"{folder} holds a finished run. Choose another folder, or replace it with --force.")
        if any((folder / name).exists() for name in (_UNFINISHED, _CONFIG, _MODEL, _PREDICTIONS)):
            raise InputError(f"{folder} holds another run. Choose another folder, or replace it with --force.")

    def _claim(self) -> None:
        """Clear an earlier run away, which happens only once the new one has a result."""
        self.store.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / _SCORES).unlink(missing_ok=True)
        for other in set(self.store.folder.parent.iterdir()) - {self.store.folder}:
            shutil.rmtree(other)
        write_text(self.folder / _CONFIG, tomlkit.dumps(self.config.model_dump(exclude_none=True)))

    def keep_if_best(self, earlier: list[Run], run: Run, model: GraphModel, result: Result) -> None:
        """Save the model if it is the first split's best so far, by validation."""
        if not earlier:
            self._claim()
        first_split = (earlier or [run])[0].split
        if run.split != first_split or any(other.valid >= run.valid for other in earlier if other.split == first_split):
            return
        facts = {"format": FORMAT, "in_feats": model.in_feats, "out_feats": model.out_feats, "seed": run.seed}
        with writing(self.folder / _MODEL) as path:
            save_file(model.state_dict(), path, {name: str(value) for name, value in facts.items()})
        with writing(self.folder / _PREDICTIONS) as path, path.open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["node", "prediction", *(f"probability_{label}" for label in range(model.out_feats))])
            several = result.metric != "accuracy"
            scores = result.logits.float()
            if model.reads_labels:  # not logits, but how much of each label arrives
                shares = scores.clamp(0, 1) if several else torch.nn.functional.normalize(scores + 1e-30, p=1, eps=0)
            else:
                shares = scores.sigmoid() if several else scores.softmax(1)
            for node, row in enumerate(tqdm(shares.numpy(), desc="predictions", delay=2, leave=False)):
                prediction = " ".join(map(str, (row > 0.5).nonzero()[0])) if several else row.argmax()
                table.writerow([node, prediction, *(f"{share:.6g}" for share in row.tolist())])

    def finish(self, summary: dict[str, Any]) -> None:
        write_text(self.folder / _SCORES, json.dumps(summary, indent=2) + "\n")
        shutil.rmtree(self.folder / _UNFINISHED, ignore_errors=True)
