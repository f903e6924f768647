"""One entry for each seed of an OGB run, and the submission form that ten of them make."""

import os
import platform
import re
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
from dgl_deepgcn.runs.records import Job, Record, summarize
from dgl_deepgcn.runs.runner import Runner
from dgl_deepgcn.third_party import dgl

SEEDS = 10


class Entry(BaseModel):
    """One seed's scores, and how they came about."""

    recipe: str
    settings: str = "ours"
    config: dict[str, Any]
    run: Record
    objections: list[str]  # to its eligibility
    versions: dict[str, str]
    hardware: str
    command: str

    @property
    def experiment(self) -> dict[str, Any]:
        return RunConfig.of(**self.config).experiment()


def run_seed(recipe: Recipe, seed: int, runner: Runner, folder: Path) -> None:
    """Leave `folder/seed-N.json`, unless it is there already."""
    config, path = runner.config, folder / f"seed-{seed}.json"
    official, asked = DATASETS[config.data.dataset], recipe.config.training
    others = runner.world.decide(lambda: read_entries([folder]))
    if any(entry.experiment != config.experiment() for entry in others):
        raise InputError(f"{folder} holds seeds of another config. Choose another --out folder.")
    if any(entry.run.seed == seed for entry in others):
        return
    (run,) = runner.run([Job(official.split, seed)])
    nodes = runner.source.dataset(official.split).num_nodes
    objections = {
        "shortened: fewer epochs or less patience than the recipe": (
            config.training.epochs < asked.epochs or config.training.patience < asked.patience
        ),
        "stand-in features": config.data.features != "given",
        f"not OGB's metric: {run.metric}": run.metric != official.metric,
        f"not the official graph: it has {nodes:,} nodes": nodes != official.nodes,
    }
    packages = {name: version(name) for name in ("ogb", "torch", "numba")}
    threads = f"{runner.world.size} × {run.threads} threads"
    entry = Entry(
        recipe=recipe.name,
        settings=recipe.about_run(config).settings,
        config=config.options(),
        run=run,
        objections=[reason for reason, holds in objections.items() if holds],
        versions={
            "dgl-deepgcn": __version__,
            "dgl": dgl.__version__,
            **packages,
            "python": platform.python_version(),
        },
        hardware=f"{_hardware(config.training.device)}; {threads}",
        command=shlex.join(["python", *sys.argv]),
    )
    if runner.world.rank == 0:
        write_text(path, entry.model_dump_json(indent=2))


def read_entries(folders: Sequence[Path]) -> list[Entry]:
    """Those in `folders`, by seed. A seed may appear once, and all must be of one experiment."""
    found: dict[int, tuple[Path, Entry]] = {}
    for path in (path for folder in folders for path in sorted(folder.glob("seed-*.json"))):
        try:
            entry = Entry.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it, and run that seed again.") from None
        if entry.run.seed in found:
            other, _ = found[entry.run.seed]
            raise InputError(f"Seed {entry.run.seed} appears twice, in {other} and in {path}.")
        first_path, first = next(iter(found.values()), (path, entry))
        if entry.experiment != first.experiment:
            raise InputError(f"{first_path} and {path} were run with different configs.")
        found[entry.run.seed] = path, entry
    return [found[seed][1] for seed in sorted(found)]


def submission(entries: list[Entry]) -> dict[str, Any]:
    """The fields of OGB's form that can be known."""
    config, seeds = RunConfig.of(**entries[0].config), [entry.run.seed for entry in entries]
    objections = list(dict.fromkeys(reason for entry in entries for reason in entry.objections))
    if seeds != list(range(SEEDS)):
        objections.append(f"the seeds are {seeds}, not 0 to {SEEDS - 1}")

    method = [entries[0].recipe]
    if config.training.label_input:
        method.append("labels")
    if config.training.correct_and_smooth:
        method.append("C&S")
    incidental = {"seeds", "device", *FREE_ON_RESUME}

    def distinct(values: Any) -> list[Any]:
        return list(dict.fromkeys(values))

    return {
        "eligible": not objections,
        "objections": objections,
        "dataset": config.data.dataset,
        "method": " + ".join(method),
        "settings": entries[0].settings,
        **summarize([entry.run for entry in entries]),
        "external_data": False,
        "versions": distinct(
            f"{name} {number}" for entry in entries for name, number in entry.versions.items()
        ),
        "hardware": distinct(entry.hardware for entry in entries),
        "commands": distinct(entry.command for entry in entries),
        "hyperparameters": {
            name: value for name, value in config.options().items() if name not in incidental
        },
        "for_you_to_fill_in": ["contact", "code address", "paper", "ranges that you tuned over"],
    }


def _hardware(device: str | None) -> str:
    if device is not None and device.startswith("cuda"):
        card = torch.cuda.get_device_properties(torch.device(device))
        return f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: *(.*)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{name}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
