"""A user's tables, with several candidates."""

import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from dgl_deepgcn.config import (
    IN_MEMORY,
    NAMED_DATA_ONLY,
    SECTIONS,
    About,
    RunConfig,
    read_config,
    takes,
)
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.checksum import bytes_of
from dgl_deepgcn.data.dataset import PARTS
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import build_model
from dgl_deepgcn.runs.candidates import BASELINES, FOLLOWS, table_candidates
from dgl_deepgcn.runs.card import Card
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.evaluation import Evaluation
from dgl_deepgcn.runs.folder import CONFIG, DATA, MODEL, RESULTS
from dgl_deepgcn.runs.link_tables import LinkTableData
from dgl_deepgcn.runs.pipeline import Run, train
from dgl_deepgcn.runs.predictor import Predictor
from dgl_deepgcn.runs.records import Job
from dgl_deepgcn.runs.selection import Selection
from dgl_deepgcn.runs.source import Source
from dgl_deepgcn.runs.table_source import TableSource
from dgl_deepgcn.tables.drift import Drift
from dgl_deepgcn.tables.earlier import EarlierRun
from dgl_deepgcn.tables.problem import Problem, read_problem
from dgl_deepgcn.tables.reading import TableLike
from dgl_deepgcn.tables.schema import Schema, prediction_table, with_known_labels
from dgl_deepgcn.tables.snapshot import load_snapshot, mark_of, save_snapshot
from dgl_deepgcn.tables.table import listed
from dgl_deepgcn.tasks import Links, Task, as_task
from dgl_deepgcn.tasks.classification import RARE_EVENT_METRICS
from dgl_deepgcn.training.world import World

_MOST_MEMBERS = 4


@takes(*SECTIONS.values(), without=NAMED_DATA_ONLY)
def fit_tables(
    nodes: TableLike | None = None,
    edges: TableLike | None = None,
    *,
    task: str | type[Task] | Task | None = None,
    estimators: Iterable[Estimator] = (),
    out: str | Path | None = None,
    force: bool = False,
    progress: bool = True,
    **options: Any,
) -> Run:
    """Learn a label column from a node table and an edge table, each a DataFrame or a file.

    Several models are tried, and the best on the validation rows are averaged. With `model`, that
    one is kept. Every flag of `dgl-deepgcn train` is a keyword here.

    Args:
        nodes: Each node's id, any columns, and a label or a blank. Or a NetworkX graph.
        edges: The ids at the two ends of each edge; also a NetworkX graph or a sparse matrix.
            None takes the edges of the graph `nodes`.
        task: `"classification"`, `"multi-label"`, `"regression"`, or a `Task` or its class. None
            tells it from the labels. `"links"` learns the edges, and needs no `nodes`.
        estimators: Your own, which compete with ours.
        out: A folder for the model, the scores and the predictions. The same call goes on after an
            interruption.
        force: Replace a finished or different run there. Other files are never replaced.
        progress: Whether to say on stderr what was read, and show bars.

    Example:
        >>> files = "examples/tables/nodes.csv", "examples/tables/edges.csv"
        >>> run = fit_tables(*files, label="sport", model="gcn", epochs=30, progress=False)
        >>> run.summary["metric"], run.predictions.columns[:3].tolist()
        ('accuracy', ['member', 'prediction', 'probability_climbing'])
    """
    own_task = None if task is None else as_task(task)
    if own_task is not None:
        is_own = own_task.class_name().startswith("own.")
        options["task"] = own_task.class_name() if is_own else own_task.kind
    for name, table in (("nodes", nodes), ("edges", nodes if edges is None else edges)):
        if table is not None:
            options[name] = str(table) if isinstance(table, str | Path) else IN_MEMORY
    config = RunConfig().updated(**options)
    source = table_source(config, nodes, edges, own_task, estimators, progress)
    return train(source, About(), out, force, progress)


def table_source(
    config: RunConfig, nodes: TableLike | None, edges: TableLike | None, *more: Any
) -> Source:
    """Of links or of labels, as the config's task says. `more` are `TableData`'s arguments."""
    if config.data.task and isinstance(as_task(config.data.task), Links):
        return LinkTableData(config, nodes, edges, *more)
    if nodes is None:
        raise InputError("Learning labels needs a node table. For links, pass task='links'.")
    if config.data.negatives != "random":
        raise InputError("The option negatives does nothing without task links.")
    return TableData(config, nodes, edges, *more)


class TableData(TableSource):
    """Labels of the node table's rows."""

    results = (*RESULTS, DATA)
    nodes: TableLike

    def __init__(
        self,
        config: RunConfig,
        nodes: TableLike,
        edges: TableLike | None,
        task: Task | None = None,
        estimators: Iterable[Estimator] = (),
        progress: bool = True,
    ) -> None:
        config = _as_earlier(config)
        super().__init__(config, nodes, edges, task, estimators, progress)
        if config.training.correct_and_smooth:
            raise InputError("correct_and_smooth is not for tables. Use label_input 0.5.")
        if World.current().size > 1:
            raise InputError(
                "Tables are trained in one process, which batches a large graph by itself. "
                "Leave torchrun out."
            )
        if self.has_model:
            build_model(config, 1, 2)  # refuses wrong options before any work
        self.earlier = None
        if (start := config.tables.start_from) is not None:
            if config.model.model_fields_set:
                raise InputError(
                    f"With --start-from the networks are those of {start}. "
                    f"Leave out {listed(sorted(config.model.model_fields_set))}."
                )
            self.earlier = Path(start).expanduser()
            self.files.append(self.earlier / MODEL)

    @cached_property
    def problem(self) -> Problem:
        earlier = None if self.earlier is None else _earlier_run(self.earlier, self._earlier_card)
        return read_problem(self.nodes, self.edges, self.config, self.task, self._note, earlier)

    @cached_property
    def _earlier_card(self) -> Card:
        assert self.earlier is not None
        if missing := [name for name in (DATA, CONFIG) if not (self.earlier / name).is_file()]:
            raise InputError(
                f"--start-from needs the folder of a run on tables, and {self.earlier} has no "
                f"{missing[0]}. That says which rows the model has seen, "
                "and so must not be scored on."
            )
        return Predictor.load(self.earlier).card

    def splits(self) -> list[str]:
        return [self.problem.dataset.split]

    def dataset(self, split: str) -> Dataset:
        return self.problem.dataset

    def labels(self, split: str) -> Tensor:
        return self.problem.labels

    def fingerprint(self) -> dict[str, Any]:
        return self._fingerprint

    def reads_more(self) -> bool:
        encoder, graph = self.problem.encoder, self.problem.graph
        has_text = any(column.kind == "text" for column in encoder.columns.values())
        has_edge_data = graph.edge_rows is not None or graph.weight is not None
        return has_text or has_edge_data or bool(encoder.bag_mean)

    def candidates(self) -> list[Estimator]:
        problem = self.problem
        earlier = None if self.earlier is None else self._earlier_card.estimators
        ours = table_candidates(self.config, problem.dataset, problem.encoder.has_features, earlier)
        return self._with_own(ours)

    def rescored(self, estimator: Estimator, predictions: Tensor) -> Tensor:
        for part, (nodes, seen) in self._later_parts.items():
            shown = seen.with_labels_of(seen.train if estimator.reads_labels else seen.train[:0])
            predictions[nodes] = estimator.predict(shown)[getattr(seen, part)]
        return predictions

    @cached_property
    def _later_parts(self) -> dict[str, tuple[Tensor, Dataset]]:
        """Their nodes and what they see, if the edges' summaries differ between the parts."""
        problem, dataset = self.problem, self.problem.dataset
        if not problem.encoder.summaries or dataset.view("train").hides_nothing:
            return {}
        return {
            part: (getattr(dataset, part), problem.as_of(part).seen_by(part))
            for part in ("valid", "test")
        }

    def follows(self) -> dict[str, str]:
        return FOLLOWS if self.earlier is None and not self.has_model else {}

    def selection(self, split: str) -> Selection:
        dataset, by_metric = (
            self.problem.dataset,
            self.config.selection.metric in RARE_EVENT_METRICS,
        )
        if self.has_model:
            return Selection(dataset, most_members=1, baselines=BASELINES, by_metric=by_metric)
        return Selection(dataset, _MOST_MEMBERS, baselines=(), by_metric=by_metric)

    def details(self, evaluation: Evaluation) -> dict[str, Any]:
        details = evaluation.details(has_columns=self.problem.encoder.has_features)
        details["warnings"][:0] = [
            f"The column {listed([name])} all but copies the label, or spells it out. If it is not "
            "known before the label is, these scores are too good: leave it out with --ignore."
            for name in self.problem.copies
        ]
        return details

    def card(self, evaluation: Evaluation, job: Job) -> Card:
        selection, schema = evaluation.selection, self.problem.schema()
        card = Card(ensemble=evaluation.ensemble, seed=job.seed, tables=schema.model_dump())
        card.data_mark = mark_of(self.problem.as_of("valid"))
        plain = selection.without_labels(list(selection.fitted.values()))
        if card.ensemble.reads_labels and plain is not None:
            metric, score = selection.task.main_metric, selection.score(evaluation.team)
            loss = metric.merit(score - selection.score(plain))
            card.fallback = selection.ensemble(plain)
            card.fallback_loss = loss if metric.higher_is_better else loss / (score or 1)
        network = evaluation.network
        if network is not None and not any(network is member for member in evaluation.team):
            card.spare = network.estimator
        return card

    def predictions(self, evaluation: Evaluation) -> pd.DataFrame:
        """Rows in the split are as scored. The others see the whole graph and more labels."""
        problem, dataset, ensemble = self.problem, self.problem.dataset, evaluation.ensemble
        outside = torch.ones(dataset.num_nodes, dtype=torch.bool)
        outside[torch.cat([getattr(dataset, part) for part in PARTS])] = False
        known = torch.cat([dataset.train, dataset.valid])
        found = []
        latest = replace(problem.as_of(), train=known, valid=known[:0], task=dataset.fitted_task)
        has_grown = dataset.node_time is not None or bool(self._later_parts)
        for estimator, predictions, _ in evaluation.team:
            if outside.any() and (estimator.reads_labels or has_grown):
                predictions = torch.where(outside[:, None], estimator.predict(latest), predictions)
            found.append(predictions)
        columns = ensemble.task.columns(ensemble.combine(found))
        drift = problem.drift if ensemble.reads_columns else Drift({})
        table = prediction_table(problem.graph, problem.target, columns, drift)
        return with_known_labels(table, problem.graph, problem.target, dataset, problem.labels)

    def save(self, folder: Path) -> None:
        graph, dataset, labels = (
            self.problem.graph,
            self.problem.as_of("valid"),
            self.problem.labels,
        )
        labels = labels.where(dataset.fitted_task.allows(labels), torch.nan)
        ids = graph.ids.to_pylist() + [""] * graph.others
        save_snapshot(replace(dataset, labels=labels), ids, folder / DATA)

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        checksums = [zlib.crc32(bytes_of(self.problem.labels).data)]
        if self.earlier is not None:
            checksums.append(zlib.crc32((self.earlier / MODEL).read_bytes()))
        return self._fingerprint_of(self.problem.dataset, *checksums)


def _as_earlier(config: RunConfig) -> RunConfig:
    """With the split and the metric of a run to start from, unless it has its own."""
    start = config.tables.start_from
    if start is None or not (file := Path(start).expanduser() / CONFIG).is_file():
        return config
    given, earlier = config.given(), read_config(file)[0].given()
    kept = ["inductive", "metric", "top_k"]
    if not given.keys() & {"split", "split_column", "split_time"}:
        kept += ["split", "split_column", "split_time", "edge_time"]
    return RunConfig.of(**{name: earlier[name] for name in kept if name in earlier} | given)


def _earlier_run(folder: Path, card: Card) -> EarlierRun:
    task = card.ensemble.task
    dataset, ids = load_snapshot(folder / DATA, task, card.data_mark)
    parts = {
        ids[node]: place
        for place, part in enumerate(PARTS)
        for node in dataset.labelled(part).tolist()
    }
    schema = Schema.model_validate(card.tables)
    return EarlierRun(str(folder), schema, task.uncalibrated(), pd.Series(parts))
