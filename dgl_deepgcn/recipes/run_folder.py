"""What `train --out` leaves: the config, the scores, the best model and its predictions."""

import csv
import json
import shutil
from pathlib import Path
from typing import Any

import tomlkit
from safetensors.torch import save_file

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.recipes.recipe import load_recipe
from dgl_deepgcn.recipes.scores import Run, RunStore, check_writable, write_text, writing
from dgl_deepgcn.training import Result

FORMAT = 1
_CONFIG, _SCORES, _MODEL, _PREDICTIONS = "config.toml", "scores.json", "model.safetensors", "predictions.csv"
_UNFINISHED = ".finished-runs"


class RunFolder:
    """The same config goes on from its last finished run. Anything else in the way needs `force`."""

    def __init__(self, folder: Path, config: RunConfig, force: bool) -> None:
        self.folder, self.config = folder, config
        self.store = RunStore(folder / _UNFINISHED / f"{config.seeds}-{config.split}".replace(":", "-"))
        check_writable(folder)
        present = [name for name in (_SCORES, _CONFIG, _MODEL, _PREDICTIONS) if (folder / name).exists()]
        if present and not force:
            if _SCORES in present:
                raise InputError(f"{folder} holds a finished run. Choose another folder, or replace it with --force.")
            if _CONFIG not in present or load_recipe(str(folder / _CONFIG)).config != config:
                raise InputError(f"{folder} holds another run's {present[0]}. Choose another folder, or use --force.")

    def _claim(self) -> None:
        """Clear an earlier run away, which happens only once the new one has a result."""
        (self.folder / _SCORES).unlink(missing_ok=True)
        shutil.rmtree(self.folder / _UNFINISHED, ignore_errors=True)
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
        scores = result.logits.cpu().double()
        if model.reads_labels:  # shares of the labels that reach each node; equal where none does
            scores = scores.clamp(min=1e-300).log()
        with writing(self.folder / _PREDICTIONS) as path, path.open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(["node", "prediction", *(f"probability_{label}" for label in range(model.out_feats))])
            for node, row in enumerate(scores.softmax(1).numpy()):
                table.writerow([node, row.argmax(), *(f"{share:.6g}" for share in row)])

    def finish(self, summary: dict[str, Any]) -> None:
        write_text(self.folder / _SCORES, json.dumps(summary, indent=2) + "\n")
        shutil.rmtree(self.folder / _UNFINISHED, ignore_errors=True)
