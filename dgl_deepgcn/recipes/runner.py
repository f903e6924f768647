"""Run a config on each of its seeds and splits."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from dgl_deepgcn.config import DataOptions, RunConfig, TrainOptions
from dgl_deepgcn.data import Dataset, load_splits
from dgl_deepgcn.data.catalog import split_names
from dgl_deepgcn.data.checksum import checksum
from dgl_deepgcn.data.shards import Shards
from dgl_deepgcn.errors import CollapseWarning, InputError
from dgl_deepgcn.models import GraphModel, build_model
from dgl_deepgcn.recipes.scores import Run, RunStore
from dgl_deepgcn.training import Result, fit, seed_everything
from dgl_deepgcn.training.inputs import input_width
from dgl_deepgcn.training.world import World

Job = tuple[str, int]  # a split and a seed


def jobs_of(config: RunConfig) -> list[Job]:
    splits = split_names(config)
    return [(split, seed) for seed in range(config.seeds) for split in splits]


class Runner:
    """Trains runs, skips those that `store` holds, and resumes those that it holds a checkpoint of.

    Under torchrun, or with a `partition_dir`, the dataset is partitioned to disk once and mapped from there.
    """

    def __init__(
        self,
        data_dir: Path | None = None,
        store: RunStore | None = None,
        progress: bool = True,
        partition_dir: Path | None = None,
    ) -> None:
        self.data_dir, self.store, self.progress, self.partition_dir = (
            data_dir,
            store,
            progress,
            partition_dir,
        )
        self.world = World.current()
        self._load = lru_cache(maxsize=3)(lambda options: load_splits(options, data_dir))
        self._map = lru_cache(maxsize=1)(self._mapped)

    def dataset(self, config: RunConfig, split: str) -> tuple[Dataset, np.ndarray | None]:
        """The split's dataset and, if its nodes were renumbered, the new id of each."""
        options = DataOptions(**config.section(DataOptions))
        if self.world.size > 1 or self.partition_dir is not None:
            return self._map(options.model_copy(update={"split": split}), config.parts)
        return next(dataset for dataset in self._load(options) if dataset.split == split), None

    def train(
        self, config: RunConfig, job: Job, label: str = "", resume: Path | None = None
    ) -> tuple[Run, GraphModel, Result]:
        split, seed = job
        dataset, new_ids = self.dataset(config, split)
        if not len(dataset.labelled("valid")) or not len(dataset.labelled("test")):
            raise InputError(
                f"{dataset.name} has too few labelled nodes for a validation and a test set."
            )
        if (
            not (width := input_width(dataset, config.label_input))
            and config.model != "label-propagation"
        ):
            raise InputError(
                "Without features the model has no input. Give it the training labels: --label-input 0.5"
            )
        seed_everything(seed)
        model = build_model(config, width, dataset.num_classes)
        progress = self.progress and f"{label or config.model}, {split}, seed {seed}"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the run carries it
            result = fit(
                model, dataset, progress=progress, resume=resume, **config.section(TrainOptions)
            )
        if new_ids is not None:
            result = replace(result, logits=result.logits[new_ids])
        facts = {
            "seed": seed,
            "parameters": sum(p.numel() for p in model.parameters()),
            "threads": torch.get_num_threads(),
        }
        return Run.model_validate({**vars(result), **facts}), model, result

    def finished(self, config: RunConfig, job: Job) -> Run | None:
        return self.world.decide(
            lambda: None if self.store is None else self.store.get(config, *job)
        )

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
            run, model, result = self.train(
                config, job, label, self.store.checkpoint(config, *job) if self.store else None
            )
            if trained is not None and self.world.rank == 0:
                trained(run, model, result)
            if self.store is not None and self.world.rank == 0:
                self.store.put(config, run)
        return run

    def _mapped(self, options: DataOptions, parts: int | None) -> tuple[Dataset, np.ndarray]:
        shards = Shards(options, parts, self.partition_dir, self.data_dir)
        # The first process goes ahead, so that machines which share a disk find the work done.
        for turn in (self.world.rank == 0, self.world.leads_machine):
            if turn:
                shards.ensure(lambda: load_splits(options, self.data_dir)[0])
            self.world.total(0)
        dataset, new_ids = shards.open()
        if len(set(self.world.gather(checksum(dataset)))) > 1:
            raise InputError(
                f"The machines hold different copies of {dataset.name}, or different partitions of it."
            )
        return dataset, new_ids
