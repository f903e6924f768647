"""One entry for each seed of an OGB run, and the submission form that ten of them make."""

import platform
import shlex
import sys
from collections import ChainMap
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from dgl_deepgcn import __version__
from dgl_deepgcn.config import FREE_ON_RESUME, RunConfig
from dgl_deepgcn.data import ogb, ogb_graphs, ogb_links
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import write_text
from dgl_deepgcn.recipes import machine
from dgl_deepgcn.recipes.recipe import Recipe
from dgl_deepgcn.runs.card import write_model
from dgl_deepgcn.runs.folder import MODEL
from dgl_deepgcn.runs.records import Job, Record, summarize
from dgl_deepgcn.runs.runner import Runner
from dgl_deepgcn.third_party import dgl

SEEDS = 10
DATASETS = ChainMap(ogb.DATASETS, ogb_graphs.DATASETS, ogb_links.DATASETS)
_PREDICTIONS = "predictions.parquet"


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
    # The first releases recorded none of these.
    method: str | None = None
    tuned: str | None = None
    commit: str | None = None
    peak_memory: dict[str, int] = {}  # bytes, on the host and on a GPU
    files: list[str] = []  # its weights and predictions

    @property
    def experiment(self) -> dict[str, Any]:
        return RunConfig.of(**self.config).experiment()


def run_seed(recipe: Recipe, seed: int, runner: Runner, folder: Path) -> None:
    """Leave `folder/seed-N.json`, and its files in `folder/seed-N/`, unless it is there already."""
    config, path = runner.config, folder / f"seed-{seed}.json"
    official, asked = DATASETS[config.data.dataset], recipe.config.training
    others = runner.world.decide(lambda: read_entries([folder]))
    if any(entry.experiment != config.experiment() for entry in others):
        raise InputError(f"{folder} holds seeds of another config. Choose another --out folder.")
    if any(entry.run.seed == seed for entry in others):
        return
    job = Job(official.split, seed)
    (run,) = runner.run([job], keep_best=True)
    memory = machine.peak_memory(config.training.device)
    files = _save(runner, job, run, folder / f"seed-{seed}")
    dataset = runner.source.dataset(official.split)
    counted = "graphs" if dataset.example == "graph" else "nodes"
    size = dataset.num_examples if dataset.example == "graph" else dataset.num_nodes
    objections = {
        "shortened: fewer epochs or less patience than the recipe": (
            config.training.epochs < asked.epochs or config.training.patience < asked.patience
        ),
        "stand-in features": config.data.features != "given",
        f"not OGB's metric: {run.metric}": run.metric != official.metric,
        f"not the official graph: it has {size:,} {counted}": official.nodes not in (None, size),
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
        hardware=f"{machine.hardware(config.training.device)}; {threads}",
        command=shlex.join(["python", *sys.argv]),
        method=_method(recipe, config),
        tuned=recipe.about.tuned if config.data.dataset == recipe.config.data.dataset else None,
        commit=machine.commit(),
        peak_memory=memory,
        files=list(map(str, files)),
    )
    if runner.world.rank == 0:
        write_text(path, entry.model_dump_json(indent=2))
    runner.discard(job)


def _save(runner: Runner, job: Job, run: Record, folder: Path) -> list[Path]:
    from dgl_deepgcn.tables.output import write_frame  # pandas is slow to import

    evaluation, source = runner.best([run]), runner.source
    if runner.world.rank == 0:
        write_model(source.card(evaluation, job), folder / MODEL)
        write_frame(source.predictions(evaluation), folder / _PREDICTIONS)
    return [folder / MODEL, folder / _PREDICTIONS]


def _method(recipe: Recipe, config: RunConfig) -> str:
    """The recipe's name, unless flags have changed its model or its dataset."""
    original, model = recipe.config, config.model
    is_same_model = (
        model.model_copy(update={"checkpoint": original.model.checkpoint}) == original.model
    )
    if is_same_model and config.data.dataset == original.data.dataset:
        return recipe.name
    return "-".join(str(part) for part in (model.model, model.layers, model.decoder) if part)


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


def submission(
    entries: list[Entry], is_official: bool = False, tuned: str | None = None
) -> dict[str, Any]:
    """The fields of OGB's form that can be known.

    Args:
        entries: One for each seed.
        is_official: Whether the submitter is an author of the method.
        tuned: The values that were tried, in place of those that the recipe names.
    """
    config, seeds = RunConfig.of(**entries[0].config), [entry.run.seed for entry in entries]
    objections = list(dict.fromkeys(reason for entry in entries for reason in entry.objections))
    if seeds != list(range(SEEDS)):
        objections.append(f"the seeds are {seeds}, not 0 to {SEEDS - 1}")

    method = [entries[0].method or entries[0].recipe]
    if config.training.label_input:
        method.append("labels")
    if config.training.correct_and_smooth:
        method.append("C&S")
    incidental = {"seeds", "device", *FREE_ON_RESUME}

    def distinct(values: Any) -> list[Any]:
        return list(dict.fromkeys(values))

    summary = summarize([entry.run for entry in entries])
    if len(entries) == 1:
        summary |= {"valid_std": None, "test_std": None}
    tuned = "; ".join(filter(None, [tuned or entries[0].tuned, _searched(entries)])) or None
    commits = distinct(entry.commit for entry in entries if entry.commit)
    unknown = {"ranges that you tuned over": tuned, "commit": commits}
    memory = [pair for entry in entries for pair in entry.peak_memory.items()]
    return {
        "eligible": not objections,
        "objections": objections,
        "dataset": config.data.dataset,
        "method": " + ".join(method),
        "settings": entries[0].settings,
        "model": entries[0].run.model,
        "official": is_official,
        **summary,
        "external_data": False,
        "versions": distinct(
            f"{name} {number}" for entry in entries for name, number in entry.versions.items()
        ),
        "hardware": distinct(entry.hardware for entry in entries),
        "peak_memory": dict(sorted(memory)),  # the largest of each kind stays
        "commits": commits,
        "files": [file for entry in entries for file in entry.files],
        "tuned": tuned,
        "commands": distinct(entry.command for entry in entries),
        "hyperparameters": {
            name: value for name, value in config.options().items() if name not in incidental
        },
        "for_you_to_fill_in": [
            "contact",
            "code address",
            "paper",
            *(name for name, known in unknown.items() if not known),
        ],
    }


def _searched(entries: list[Entry]) -> str:
    """The ranges that `--tune` has tried."""
    tried: dict[str, list[float]] = {}
    for trial in (trial for entry in entries for trial in entry.run.trials):
        for name, value in trial.options.items():
            tried.setdefault(name, []).append(value)
    return ", ".join(f"{name} {min(each):.3g} to {max(each):.3g}" for name, each in tried.items())
