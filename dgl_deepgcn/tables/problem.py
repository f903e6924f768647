"""Two tables as a dataset to learn from."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dgl_deepgcn.config import RunConfig, TableOptions
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import Note
from dgl_deepgcn.tables.drift import Drift, label_groups, profile_of
from dgl_deepgcn.tables.earlier import EarlierRun
from dgl_deepgcn.tables.edge_columns import fit_edge_encoder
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
        options: By which the tables were read.
    """

    graph: TableGraph
    target: Target
    encoder: FeatureEncoder
    dataset: Dataset
    labels: Tensor
    copies: list[str]
    drift: Drift
    options: TableOptions

    def as_of(self, *parts: str) -> Dataset:
        """The dataset as `predict` would read it when that part ended, or without one today.

        In `dataset` itself each node's edges are summed up as the first part to see it does.
        """
        dataset = self.dataset
        feat = self.encoder.as_of(dataset.feat, self.graph, self.options, dataset, *parts)
        return dataset if feat is dataset.feat else replace(dataset, feat=feat)

    def schema(self) -> Schema:
        """What a saved model needs to read such tables again."""
        graph, dataset, profiles = self.graph, self.dataset, dict(self.drift.profiles)
        groupings = dataset.fitted_task.groupings(dataset.labels)
        for name, grouping in zip(self.target.columns, groupings, strict=False):
            profiles[name] = profile_of(label_groups(grouping.codes))
        return Schema(
            roles=graph.roles,
            directed=self.options.directed,
            unnamed_columns=None if graph.nodes.has_header else len(graph.nodes.columns),
            target=self.target,
            encoder=self.encoder,
            spelling=self.options.spelling(),
            profiles=profiles,
            labelled_share=len(dataset.labelled("train")) / len(graph.rows),
            typical_weight=graph.typical_weight,
            adds_repeats=True,
            add_nodes=self.options.add_nodes,
        )


def read_problem(
    nodes: TableLike,
    edges: TableLike | None,
    config: RunConfig,
    task: Task | None,
    note: Note,
    earlier: EarlierRun | None = None,
) -> Problem:
    """Read the tables, split them and encode them. Without a `task` the labels suggest one.

    With an `earlier` run they are read as its were, and its rows keep their parts of the split.
    """
    options = config.tables if earlier is None else earlier.reading(config.tables)
    asked = dict(pair.rsplit("=", 1) for pair in options.kind)
    splitting = options.split_column or "", options.split_time or ""
    known = (*options.label, *options.ignore, *asked, *splitting)
    time_columns = options.split_time, options.edge_time
    usual = None if earlier is None else earlier.schema.roles
    graph = read_graph(nodes, edges, options, options.directed, note, known, usual, time_columns)
    if earlier is not None:
        target, task = earlier.target_in(graph, options), earlier.task
    else:
        target = find_target(graph, options, task.kind if task else None)
    if task is None and target.task == "regression":
        note("label: read as a quantity; if its numbers name classes, pass --task classification")
    task, labels = task or as_task(target.task), target.read(graph, options)

    kinds, edge_kinds, free = _free_columns(graph, target, options, asked)
    may_split = [name for name in free if name not in kinds]
    split = split_nodes(graph, task, labels, options, config.data.split, may_split)
    if earlier is not None:
        split = earlier.continued(split, graph)
    else:
        if isinstance(task, Classification):
            target.names = _learnable_classes(target.names, labels, split)
            labels = target.read(graph, options)
        task = task.model_copy(update={"names": target.names, "is_fitted": False})
    task = _with_options(task, target, options)
    note(f"label {listed(target.columns)}: {task.kind}, {task}: {listed(target.names)}")

    # The encoders must first learn from this dataset which nodes and edges they may see.
    dataset = _without_features(graph, task, labels, split, bool(config.data.inductive))
    drift = Drift({}, learn=True)
    copies: list[str] = []
    if earlier is not None:
        earlier.check_columns(graph, options)
        encoder = earlier.schema.encoder
        graph = encoder.edges.encode(graph, options, drift)
    else:
        edge_encoder = fit_edge_encoder(graph, edge_kinds, options, dataset)
        graph = edge_encoder.encode(graph, options, drift)
        columns = {name: kinds.get(name) for name in free if name not in split.columns}
        encoder, copies = fit_features(graph, columns, edge_encoder, options, dataset)
        if not encoder.has_features:
            stand_ins = "degrees and the neighbours'" if encoder.structure else "the neighbours'"
            graph.nodes.note(f"features: no column to read, so {stand_ins} known labels stand in")
    dataset = replace(
        dataset,
        graph=graph.dgl_graph,
        feat=encoder.encode(graph, options, drift, dataset),
        structure=encoder.encode_structure(graph),
        edge_weight=graph.edge_weight,
        edge_feat=graph.edge_feat,  # type: ignore[arg-type]
        edge_time=graph.edge_time,  # type: ignore[arg-type]
    )
    dataset = dataset.with_metric(config.selection.metric or _usual_metric(dataset))
    _describe(dataset, labels, options.directed, note)
    return Problem(graph, target, encoder, dataset, labels, copies, drift, options)


def _free_columns(
    graph: TableGraph, target: Target, options: TableOptions, asked: dict[str, str]
) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """The kinds asked for in each table, and the nodes' columns that may become features."""
    table, edges = graph.nodes, graph.edges

    def of_nodes(name: str) -> bool:
        return bool(table.find(name) or not edges.find(name))

    kinds = {table.require(name, "for --kind"): asked[name] for name in filter(of_nodes, asked)}
    edge_kinds = {found: kind for name, kind in asked.items() if (found := edges.find(name))}
    ignored = [table.require(name, "for --ignore") for name in filter(of_nodes, options.ignore)]
    taken = {graph.roles["id"], *target.columns, *ignored}
    if idle := taken & set(kinds):
        raise InputError(
            f"--kind is for features, but {listed(idle)} is the id, a label or ignored."
        )
    return kinds, edge_kinds, [name for name in table.columns if name not in taken]


def _with_options(task: Task, target: Target, options: TableOptions) -> Task:
    if isinstance(task, MultiLabel):
        return task.model_copy(update={"separator": target.separator or "|"})
    if options.top_k is None:
        return task
    if not isinstance(task, Classification) or len(task.names) != 2:
        raise InputError(f"--top-k is for a label of two classes, not {task.kind} with {task}.")
    return task.model_copy(update={"k": options.top_k})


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
