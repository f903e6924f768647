"""Scores of finished runs: their summary, and the folder that lets an interrupted series go on."""

import hashlib
import json
import os
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dgl_deepgcn import __version__
from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.errors import InputError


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
    threads: int
    warning: str | None


def summarize(runs: Sequence[Run]) -> dict[str, Any]:
    """Means, and unbiased standard deviations (0 for one run)."""
    summary: dict[str, Any] = {"metric": runs[0].metric}
    for part in ("valid", "test"):
        scores = [getattr(run, part) for run in runs]
        summary[f"{part}_mean"] = statistics.fmean(scores)
        summary[f"{part}_std"] = statistics.stdev(scores) if len(scores) > 1 else 0.0
    seconds = sum(run.seconds_per_epoch * run.epochs for run in runs)
    return {
        **summary,
        "parameters": runs[0].parameters,
        "backend": runs[0].backend,
        "seconds": seconds,
        "seconds_per_epoch": seconds / max(1, sum(run.epochs for run in runs)),
        "runs": [run.model_dump() for run in runs],
    }


def check_writable(folder: Path) -> None:
    """Refuse an output folder before the work whose results it is to hold."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write into {folder}: {nearest} is not a writable folder.")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` when the block ends, so that the file appears whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def write_text(path: Path, text: str) -> None:
    with writing(path) as partial:
        partial.write_text(text, encoding="utf-8")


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

    def _path(self, config: RunConfig, split: str, seed: int) -> Path:
        options = config.model_dump(exclude={"seeds", "split"}, exclude_defaults=True)
        digest = hashlib.sha256(json.dumps([__version__, options], sort_keys=True).encode()).hexdigest()[:16]
        return self.folder / f"{config.model}-{digest}-{split.replace(':', '-')}-seed{seed}.json"
