"""A dataset by name, with the config's model as the one candidate."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from dgl_deepgcn.config import DataOptions, RunConfig
from dgl_deepgcn.data import Dataset, load_splits
from dgl_deepgcn.data.catalog import example_of, split_names
from dgl_deepgcn.data.checksum import checksum
from dgl_deepgcn.data.shards import Shards
from dgl_deepgcn.data.streamed import is_streamed
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.neighborhoods import HEURISTICS
from dgl_deepgcn.runs.card import Card
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.evaluation import Evaluation
from dgl_deepgcn.runs.heads import NETWORKS
from dgl_deepgcn.runs.links import LinkSelection, heuristics
from dgl_deepgcn.runs.records import Job
from dgl_deepgcn.runs.selection import Selection
from dgl_deepgcn.runs.source import Source
from dgl_deepgcn.tables.lazy import LazyTable
from dgl_deepgcn.tasks import Task
from dgl_deepgcn.training.world import World

if TYPE_CHECKING:
    import pandas as pd


class Loader:
    """Reads named datasets, and keeps the last few for other configs.

    Under torchrun, with a `partition_dir`, or in OGB's binary layout, a dataset is partitioned to
    disk once, and mapped.
    """

    def __init__(self, data_dir: Path | None = None, partition_dir: Path | None = None) -> None:
        self.data_dir, self.partition_dir, self.world = data_dir, partition_dir, World.current()
        self._read = lru_cache(maxsize=3)(lambda options: load_splits(options, data_dir))
        self._map = lru_cache(maxsize=1)(self._mapped)

    def load(self, config: RunConfig, split: str) -> tuple[Dataset, np.ndarray | None]:
        """The split's dataset and, if its nodes were renumbered, the new id of each."""
        if self.world.size > 1 or self.partition_dir or is_streamed(config.data.dataset):
            if (example := example_of(config.data)) != "node":
                raise InputError(
                    f"Tasks on {example}s train in one process, on data in memory. "
                    "Leave out torchrun and --partition-dir."
                )
            options = config.data.model_copy(update={"split": split})
            return self._map(options, config.training.parts)
        return next(each for each in self._read(config.data) if each.split == split), None

    def _mapped(self, options: DataOptions, parts: int | None) -> tuple[Dataset, np.ndarray]:
        shards = Shards(options, parts, self.partition_dir, self.data_dir)
        # The first process goes ahead, so that machines which share a disk find the work done.
        for has_turn in (self.world.rank == 0, self.world.leads_machine):
            if has_turn:
                shards.ensure(lambda: load_splits(options, self.data_dir)[0])
            self.world.total(0)
        dataset, new_ids = shards.open()
        if len(set(self.world.gather(checksum(dataset)))) > 1:
            raise InputError(
                f"The machines hold different copies of {dataset.name}, or different partitions."
            )
        return dataset, new_ids


class NamedData(Source):
    def __init__(self, config: RunConfig, loader: Loader) -> None:
        super().__init__(config)
        if config.reads_tables:
            raise InputError("This command takes a dataset by name. For tables, use `train`.")
        self.loader = loader

    def splits(self) -> list[str]:
        return split_names(self.config.data)

    def dataset(self, split: str) -> Dataset:
        dataset, _ = self.loader.load(self.config, split)
        if not len(dataset.labelled("valid")) or not len(dataset.labelled("test")):
            raise InputError(
                f"{dataset.name} has too few labelled {dataset.example}s "
                "for a validation and a test set."
            )
        metric = self.config.selection.metric
        return dataset if metric is None else dataset.with_metric(metric)

    def fingerprint(self) -> dict[str, Any]:
        """A user's graph can change under its name."""
        file = Path(self.config.data.dataset).expanduser()
        if file.suffix.lower() != ".npz" or not file.is_file():
            return {}
        return {"file": [file.stat().st_size, file.stat().st_mtime_ns]}

    def candidates(self) -> list[Estimator]:
        model, training = self.config.model, self.config.training
        example = example_of(self.config.data)
        name = f"{model.model}-{model.decoder or 'ncn'}" if example == "pair" else model.model
        network = NETWORKS[example](name=name, model=model, training=training)
        return [network, *heuristics(is_bipartite=False)] if example == "pair" else [network]

    def selection(self, split: str) -> Selection:
        if example_of(self.config.data) == "pair":
            return LinkSelection(self.dataset(split), baselines=HEURISTICS)
        return super().selection(split)

    def card(self, evaluation: Evaluation, job: Job) -> Card:
        data = self.config.with_absolute_paths().data.model_copy(update={"split": job.split})
        return Card(ensemble=evaluation.ensemble, seed=job.seed, data=data)

    def predictions(self, evaluation: Evaluation) -> LazyTable:
        ensemble = evaluation.ensemble
        dataset, new_ids = self.loader.load(self.config, evaluation.selection.dataset.split)

        def predictions(rows: slice) -> Tensor:
            ids: Any = rows if new_ids is None else new_ids[rows].copy()
            return ensemble.combine([fitted.predictions[ids] for fitted in evaluation.team])

        return by_example(dataset, ensemble.task, predictions)


def by_example(dataset: Dataset, task: Task, predictions: Callable[[slice], Tensor]) -> LazyTable:
    """A table with a row for each node, graph or held-out pair."""
    names = dataset.example_columns()

    def table(rows: slice) -> "pd.DataFrame":
        import pandas as pd  # slow to import, and only runs that save need it

        own = {name: column[rows] for name, column in names.items()}
        return pd.DataFrame({**own, **task.columns(predictions(rows))})

    return LazyTable(dataset.num_examples, table)
