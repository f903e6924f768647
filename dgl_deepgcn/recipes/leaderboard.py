"""One record for each seed of an OGB run, and the submission form that ten of them make."""

import os
import platform
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
import torch
from pydantic import BaseModel, ValidationError

from dgl_deepgcn import __version__
from dgl_deepgcn.config import FREE_ON_RESUME, RunConfig
from dgl_deepgcn.data.ogb import DATASETS
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import write_text
from dgl_deepgcn.recipes.recipe import Recipe
from dgl_deepgcn.recipes.runner import Runner
from dgl_deepgcn.recipes.scores import Run, summarize
from dgl_deepgcn.stack import dgl

SEEDS = 10
_PLACE_BOUND = {
    "seeds",
    "device",
    "checkpoint",
    *FREE_ON_RESUME,
}  # may differ between the jobs of one entry


class Record(BaseModel):
    recipe: str
    config: RunConfig
    run: Run
    objections: list[str]  # to its eligibility
    versions: dict[str, str]
    hardware: str
    command: str


def run_seed(recipe: Recipe, config: RunConfig, seed: int, runner: Runner, folder: Path) -> None:
    """Leave `folder/seed-N.json`, unless it is there already."""
    path, split = folder / f"seed-{seed}.json", DATASETS[config.dataset].split
    others = runner.world.decide(lambda: read_records([folder]))
    if any(_experiment(record.config) != _experiment(config) for record in others):
        raise InputError(f"{folder} holds seeds of another config. Choose another --out folder.")
    if any(record.run.seed == seed for record in others):
        return
    run, nodes = (
        runner.run(config, (split, seed), recipe.name),
        runner.dataset(config, split)[0].num_nodes,
    )
    objections = {
        "shortened: fewer epochs or less patience than the recipe": (
            config.epochs < recipe.config.epochs or config.patience < recipe.config.patience
        ),
        "stand-in features": config.features != "given",
        f"not the official graph: it has {nodes:,} nodes": nodes != DATASETS[config.dataset].nodes,
    }
    packages = {name: version(name) for name in ("ogb", "torch", "numba")}
    record = Record(
        recipe=recipe.name,
        config=config,
        run=run,
        objections=[reason for reason, holds in objections.items() if holds],
        versions={
            "dgl-deepgcn": __version__,
            "dgl": dgl.__version__,
            **packages,
            "python": platform.python_version(),
        },
        hardware=f"{_hardware(config.device)}; {runner.world.size} × {run.threads} threads",
        command=shlex.join(["python", *sys.argv]),
    )
    if runner.world.rank == 0:
        write_text(path, record.model_dump_json(indent=2))


def read_records(folders: Sequence[Path]) -> list[Record]:
    """The records in `folders`, by seed. Each seed may appear once, and all must be of one experiment."""
    found: dict[int, tuple[Path, Record]] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("seed-*.json"))):
        try:
            record = Record.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it, and run that seed again.") from None
        if record.run.seed in found:
            raise InputError(
                f"Seed {record.run.seed} appears twice, in {found[record.run.seed][0]} and in {path}."
            )
        first_path, first = next(iter(found.values()), (path, record))
        if _experiment(record.config) != _experiment(first.config):
            raise InputError(f"{first_path} and {path} were run with different configs.")
        found[record.run.seed] = path, record
    return [found[seed][1] for seed in sorted(found)]


def submission(records: list[Record]) -> dict[str, Any]:
    """The fields of OGB's form that can be known."""
    config, seeds = records[0].config, [record.run.seed for record in records]
    objections = list(dict.fromkeys(reason for record in records for reason in record.objections))
    if seeds != list(range(SEEDS)):
        objections.append(f"the seeds are {seeds}, not 0 to {SEEDS - 1}")

    def distinct(values: Any) -> list[Any]:
        return list(dict.fromkeys(values))

    return {
        "eligible": not objections,
        "objections": objections,
        "dataset": config.dataset,
        "method": records[0].recipe
        + " + labels" * (config.label_input > 0)
        + " + C&S" * config.correct_and_smooth,
        **summarize([record.run for record in records]),
        "external_data": False,
        "versions": distinct(
            f"{name} {number}" for record in records for name, number in record.versions.items()
        ),
        "hardware": distinct(record.hardware for record in records),
        "commands": distinct(record.command for record in records),
        "hyperparameters": config.model_dump(exclude_none=True, exclude=_PLACE_BOUND),
        "for_you_to_fill_in": ["contact", "code address", "paper", "ranges that you tuned over"],
    }


def _experiment(config: RunConfig) -> dict[str, Any]:
    return config.model_dump(exclude=_PLACE_BOUND)


def _hardware(device: str | None) -> str:
    if device is not None and device.startswith("cuda"):
        card = torch.cuda.get_device_properties(torch.device(device))
        return f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
    name = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        name = (
            Path("/proc/cpuinfo")
            .read_text()
            .split("model name")[1]
            .split(":")[1]
            .splitlines()[0]
            .strip()
        )
    return f"{name}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
