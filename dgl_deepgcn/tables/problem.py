"""Two tables as a dataset to learn from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dgl_deepgcn.config import RunConfig
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import Note
from dgl_deepgcn.tables.drift import Drift, label_groups, profile_of
from dgl_deepgcn.tables.features import FeatureEncoder, fit_features
from dgl_deepgcn.tables.graph import TableGraph, read_graph
from dgl_deepgcn.tables.reading import TableLike
from dgl_deepgcn.tables.schema import Schema
from dgl_deepgcn.tables.splits import TableSplit, split_nodes
from dgl_deepgcn.tables.table import listed
from dgl_deepgcn.tables.target import Target, find_target
from dgl_deepgcn.tasks import Classification, MultiLabel, Task, as_task
from dgl_deepgcn.tasks.base import is_labelled

_ONE_SIDED = 0.8  # with this share of the labels in one class, accuracy says little


@dataclass(frozen=True, eq=False)
class Problem:
    """All that was read.

    Attributes:
        dataset: Without the test labels, so nothing that is fitted or chosen can depend on them.
        labels: With them, for the last score; see `Target.read`.
        copies: Columns that all but copy the label, or spell it out.
        drift: With the columns' profiles.
    """

    graph: TableGraph
    target: Target
    encoder: FeatureEncoder
    dataset: Dataset
    labels: Tensor
    copies: list[str]
    drift: Drift

    def schema(self, config: RunConfig) -> Schema:
        """What a saved model needs to read such tables again."""
        graph, dataset, profiles = self.graph, self.dataset, dict(self.drift.profiles)
        groupings = dataset.fitted_task.groupings(dataset.labels)
        for name, grouping in zip(self.target.columns, groupings, strict=False):
            profiles[name] = profile_of(label_groups(grouping.codes))
        return Schema(
            roles=graph.roles,
            directed=config.tables.directed,
            unnamed_columns=None if graph.nodes.has_header else len(graph.nodes.columns),
            target=self.target,
            encoder=self.encoder,
            spelling=config.tables.model_dump(include={"decimal", "date_order"}, exclude_none=True),
            profiles=profiles,
            labelled_share=len(dataset.labelled("train")) / len(graph.rows),
            typical_weight=graph.typical_weight,
        )


def read_problem(
    nodes: TableLike, edges: TableLike | None, config: RunConfig, task: Task | None, note: Note
) -> Problem:
    """Read the tables, split them and encode them. Without a `task` the labels suggest one."""
    options = config.tables
    asked = dict(pair.rsplit("=", 1) for pair in options.kind)
    splitting = options.split_column or "", options.split_time or ""
    known = (*options.label, *options.ignore, *asked, *splitting)
    time_columns = options.split_time, options.edge_time
    graph = read_graph(nodes, edges, options, options.directed, note, known, None, time_columns)
    table, target = graph.nodes, find_target(graph, options, task.kind if task else None)
    if task is None and target.task == "regression":
        note("label: read as a quantity; if its numbers name classes, pass --task classification")
    task, labels = task or as_task(target.task), target.read(graph, options)

    kinds = {table.require(name, "for --kind"): kind for name, kind in asked.items()}
    ignored = [table.require(name, "for --ignore") for name in options.ignore]
    taken = {graph.roles["id"], *target.columns, *ignored}
    if idle := taken & set(kinds):
        raise InputError(
            f"--kind is for features, but {listed(idle)} is the id, a label or ignored."
        )
    free = [name for name in table.columns if name not in taken]
    may_split = [name for name in free if name not in kinds]
    split = split_nodes(graph, task, labels, options, config.data.split, may_split)
    if isinstance(task, Classification):
        target.names = _learnable_classes(target.names, labels, split)
        labels = target.read(graph, options)
    task = task.model_copy(update={"names": target.names, "is_fitted": False})
    if isinstance(task, MultiLabel):
        task.separator = target.separator or "|"
    note(f"label {listed(target.columns)}: {task.kind}, {task}: {listed(target.names)}")

    # The encoders must first learn from this dataset which nodes they may see.
    dataset = _without_features(graph, task, labels, split, bool(config.data.inductive))
    columns = {name: kinds.get(name) for name in free if name not in split.columns}
    encoder, copies = fit_features(graph, columns, options, dataset)
    drift = Drift({}, learn=True)
    dataset = replace(
        dataset,
        feat=encoder.encode(graph, options, drift),
        structure=encoder.encode_structure(graph),
    )
    dataset = dataset.with_metric(config.selection.metric or _usual_metric(dataset))
    _describe(dataset, labels, options.directed, note)
    return Problem(graph, target, encoder, dataset, labels, copies, drift)


def _learnable_classes(names: list[str], labels: Tensor, split: TableSplit) -> list[str]:
    """A class that only test rows have is one that the model cannot know."""
    trained, validated = (labels[part][is_labelled(labels[part])] for part in split[:2])
    if len(trained.unique()) < 2:
        raise InputError(
            f"The training rows of the split ({split.name}) have one class. Learning needs two."
        )
    return [names[int(number)] for number in torch.cat([trained, validated]).unique()]


def _without_features(
    graph: TableGraph, task: Task, labels: Tensor, split: TableSplit, inductive: bool
) -> Dataset:
    shown = torch.full_like(labels, torch.nan)
    shown[split.train], shown[split.valid] = labels[split.train], labels[split.valid]
    return Dataset(
        graph.dgl_graph,
        torch.empty(len(graph), 0),
        shown,
        **{part: getattr(split, part) for part in PARTS},
        task=task,
        edge_weight=graph.edge_weight,
        inductive=inductive,
        node_time=graph.node_time,  # type: ignore[arg-type]
        edge_time=graph.edge_time,  # type: ignore[arg-type]
        name=graph.nodes.name,
        split=split.name,
    )


def _usual_metric(dataset: Dataset) -> str:
    task = dataset.fitted_task
    guess = task.guess(dataset.labels[dataset.labelled("train")])
    is_one_sided = task.metric == "accuracy" and guess.max() >= _ONE_SIDED
    return "macro-f1" if is_one_sided and "macro-f1" in task.metrics else task.metric


def _describe(dataset: Dataset, labels: Tensor, directed: bool, note: Note) -> None:
    by_part = "{:,} train, {:,} validation, {:,} test".format
    sizes = (int(is_labelled(labels[getattr(dataset, part)]).sum()) for part in PARTS)
    split = f"{dataset.split}, inductive" if dataset.inductive else dataset.split
    note(f"split {split}: {by_part(*sizes)}; {dataset.num_features:,} features")
    if dataset.node_time is not None:
        seen = (len(dataset.view(part).matrix.edges) // (1 if directed else 2) for part in PARTS)
        note(f"edges that stood at each part's end: {by_part(*seen)}")
