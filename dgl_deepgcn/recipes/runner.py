"""Run a config on each of its seeds and splits."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch

from dgl_deepgcn.config import DataOptions, RunConfig, TrainOptions
from dgl_deepgcn.data import Dataset, load_splits
from dgl_deepgcn.data.catalog import split_names
from dgl_deepgcn.errors import CollapseWarning, InputError
from dgl_deepgcn.models import GraphModel, build_model
from dgl_deepgcn.recipes.scores import Run, RunStore
from dgl_deepgcn.training import Result, fit, seed_everything

Job = tuple[str, int]  # a split and a seed


def jobs_of(config: RunConfig) -> list[Job]:
    splits = split_names(config)
    return [(split, seed) for seed in range(config.seeds) for split in splits]


class Runner:
    """Trains runs, and skips those that `store` already holds."""

    def __init__(self, data_dir: Path | None = None, store: RunStore | None = None, progress: bool = True) -> None:
        self.store, self.progress = store, progress
        self._load = lru_cache(maxsize=3)(lambda options: load_splits(options, data_dir))

    def datasets(self, config: RunConfig) -> dict[str, Dataset]:
        return {dataset.split: dataset for dataset in self._load(DataOptions(**config.section(DataOptions)))}

    def train(self, config: RunConfig, job: Job, label: str = "") -> tuple[Run, GraphModel, Result]:
        split, seed = job
        dataset = self.datasets(config)[split]
        if not len(dataset.valid) or not len(dataset.test):
            raise InputError(f"{dataset.name} has too few labelled nodes for a validation and a test set.")
        seed_everything(seed)
        model = build_model(config, dataset.num_features, dataset.num_classes)
        progress = self.progress and f"{label or config.model}, {split}, seed {seed}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the run carries it
            result = fit(model, dataset, progress=progress, **config.section(TrainOptions))
        facts = {
            "seed": seed,
            "parameters": sum(p.numel() for p in model.parameters()),
            "threads": torch.get_num_threads(),
        }
        return Run.model_validate({**vars(result), **facts}), model, result

    def finished(self, config: RunConfig, job: Job) -> Run | None:
        return None if self.store is None else self.store.get(config, *job)

    def run(
        self,
        config: RunConfig,
        job: Job,
        label: str = "",
        trained: Callable[[Run, GraphModel, Result], None] | None = None,
    ) -> Run:
        """The job's scores. If it has to be trained, `trained` sees the model before the run counts as finished."""
        run = self.finished(config, job)
        if run is None:
            run, model, result = self.train(config, job, label)
            if trained is not None:
                trained(run, model, result)
            if self.store is not None:
                self.store.put(config, run)
        return run
