"""Scores of finished runs: their summary, and the folder that lets an interrupted series go on."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dgl_deepgcn import __version__
from dgl_deepgcn.config import FREE_ON_RESUME, RunConfig
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import digest, write_text


class Run(BaseModel):
    """One seed on one split. Scores are from 0 to 1."""

    seed: int
    split: str
    metric: str
    valid: float
    test: float
    best_epoch: int
    epochs: int
    seconds_per_epoch: float
    parameters: int
    backend: str
    regime: str
    threads: int
    warning: str | None


def mean_and_spread(runs: Sequence[dict[str, Any]]) -> dict[str, float | None]:
    """Means, and unbiased standard deviations (0 for one run). None where the runs have no such score."""
    summary: dict[str, float | None] = {}
    for part in ("valid", "test"):
        scores = [run[part] for run in runs if run[part] is not None]
        summary[f"{part}_mean"] = statistics.fmean(scores) if scores else None
        summary[f"{part}_std"] = (
            statistics.stdev(scores) if len(scores) > 1 else 0.0 if scores else None
        )
    return summary


def summarize(runs: Sequence[Run]) -> dict[str, Any]:
    records = [run.model_dump() for run in runs]
    seconds = sum(run.seconds_per_epoch * run.epochs for run in runs)
    return {
        "metric": runs[0].metric,
        **mean_and_spread(records),
        "parameters": runs[0].parameters,
        "backend": runs[0].backend,
        "regime": runs[0].regime,
        "seconds": seconds,
        "seconds_per_epoch": seconds / max(1, sum(run.epochs for run in runs)),
        "runs": records,
    }


class RunStore:
    """One JSON file a finished run, named by all that decides its result. Several processes may share the folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, config: RunConfig, split: str, seed: int) -> Run | None:
        path = self._path(config, split, seed)
        try:
            return Run.model_validate_json(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it, and that run is made again.") from None

    def put(self, config: RunConfig, run: Run) -> None:
        write_text(self._path(config, run.split, run.seed), run.model_dump_json())
        self.checkpoint(config, run.split, run.seed).unlink(missing_ok=True)

    def checkpoint(self, config: RunConfig, split: str, seed: int) -> Path:
        """Where the run keeps its state until it is finished."""
        return self._path(config, split, seed).with_suffix(".safetensors")

    def _path(self, config: RunConfig, split: str, seed: int) -> Path:
        former = self._named(config, split, seed, {"save_every"})  # as the first releases did
        if former.exists() or former.with_suffix(".safetensors").exists():
            return former
        return self._named(config, split, seed, FREE_ON_RESUME)

    def _named(self, config: RunConfig, split: str, seed: int, free: set[str]) -> Path:
        options = config.model_dump(exclude={"seeds", "split", *free}, exclude_defaults=True)
        if (file := Path(config.dataset).expanduser()).suffix.lower() == ".npz" and file.is_file():
            options["file"] = (
                file.stat().st_size,
                file.stat().st_mtime_ns,
            )  # a user's graph can change under its name
        name = f"{config.model}-{digest([__version__, options])}-{split.replace(':', '-')}-seed{seed}.json"
        return self.folder / name
