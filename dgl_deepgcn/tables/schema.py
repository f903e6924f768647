"""What a saved model remembers of its tables, and new tables read by that."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel
from torch import Tensor

from dgl_deepgcn.config import PredictOptions, ReadOptions
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import Note
from dgl_deepgcn.tables.drift import Drift, describe_change, label_groups
from dgl_deepgcn.tables.features import FeatureEncoder
from dgl_deepgcn.tables.graph import Roles, TableGraph, read_graph
from dgl_deepgcn.tables.neighborhood import Neighborhood, find_nodes
from dgl_deepgcn.tables.output import with_ids
from dgl_deepgcn.tables.reading import TableLike
from dgl_deepgcn.tables.target import Target
from dgl_deepgcn.tasks import Task
from dgl_deepgcn.tasks.base import is_labelled

Reading = TypeVar("Reading", bound=ReadOptions)
ALL = slice(None)
_FOLDS = 5
_FEWEST_LABELS = 0.25  # times the share of the rows that had one in training
_MOST_RESCALED = 5  # the factor by which the typical weight may change


class Schema(BaseModel):
    """The columns' roles and encoders. A model of format 2 lacks the fields that have a default."""

    roles: Roles
    directed: bool
    unnamed_columns: int | None  # how many columns the node table had, if it had no header
    target: Target
    encoder: FeatureEncoder
    spelling: dict[str, str] = {}  # the options `decimal` and `date_order`, if they were given
    profiles: dict[str, list[float]] = {}  # by column, the label's too; see `drift`
    labelled_share: float = 0.0  # of the rows whose labels the members were shown
    typical_weight: float | None = None
    adds_repeats: bool = False  # see `distinct_edges`
    add_nodes: bool = False
    held_out: list[str] | None = None  # only in format 2: the ids whose labels it never reads

    def reading(self, options: Reading) -> Reading:
        """The `options`, with those of training in place of any left out."""
        usual: dict[str, Any] = dict(self.spelling)
        if self.unnamed_columns is not None:
            usual["header"] = False
        add_nodes = options.add_nodes or self.add_nodes
        return options.with_defaults(usual).model_copy(update={"add_nodes": add_nodes})


class NewTables:
    """Tables that a saved model is applied to. `drift` collects how they differ from its own."""

    def __init__(
        self,
        schema: Schema,
        nodes: TableLike,
        edges: TableLike | None,
        options: PredictOptions,
        note: Note,
        around: Neighborhood | None = None,
    ) -> None:
        self.schema, self.options, self.note = schema, schema.reading(options), note
        known = (*schema.encoder.columns, *schema.encoder.vectors, str(schema.roles["id"]))
        graph = read_graph(
            nodes,
            edges,
            self.options,
            schema.directed,
            note,
            known,
            schema.roles,
            adds_repeats=schema.adds_repeats,
            around=around,
        )
        self.drift = Drift(schema.profiles)
        self.graph = schema.encoder.edges.encode(graph, self.options, self.drift)
        self.label_changes = Drift({})
        self._check_positions()

    def labels(self, task: Task) -> Tensor | None:
        """By node. If they are absent, mostly gone or recoded, `label_changes` is told."""
        schema, changes = self.schema, self.label_changes.changes
        columns, why = schema.target.columns, "the model predicts from the neighbours' known labels"
        if absent := [name for name in columns if self.graph.nodes.find(name) is None]:
            changes[absent[0]] = f"is absent, but {why}"
            return None
        labels = schema.target.read(self.graph, self.options)
        sample = torch.from_numpy(schema.target.by_row(self.graph.nodes.spread(), self.options))
        share = float(is_labelled(sample).double().mean())
        if share <= _FEWEST_LABELS * schema.labelled_share:
            changes[columns[0]] = f"has a label in only {share:.0%} of the rows, but {why}"
        else:
            for name, grouping in zip(columns, task.groupings(sample), strict=False):
                profile = schema.profiles.get(name)
                if change := describe_change(profile, label_groups(grouping.codes)):
                    changes[name] = change
        if schema.held_out is not None:
            is_held_out = pd.Series(self.graph.ids.to_pylist()).isin(schema.held_out)
            labels[np.flatnonzero(is_held_out)] = torch.nan
        return labels.where(task.allows(labels), torch.nan)

    def dataset(self, task: Task, labels: Tensor | None, with_columns: bool) -> Dataset:
        """The encoded tables, with all labelled nodes in `train`. A changed column is refused."""
        graph, encoder = self.graph, self.schema.encoder
        structure = encoder.encode_structure(graph)
        feat = encoder.encode(graph, self.options, self.drift) if with_columns else structure
        self.drift.changes |= self.label_changes.changes
        self._check_changes()
        if labels is None:
            width = 1 if task.kind == "classification" else len(task.names)
            labels = torch.full((len(graph), width), torch.nan)
        return Dataset(
            graph.dgl_graph,
            feat,
            labels,
            train=is_labelled(labels),
            task=task,
            edge_weight=graph.edge_weight,
            edge_feat=graph.edge_feat,  # type: ignore[arg-type]
            structure=structure,
        )

    def with_only(self, keep: np.ndarray, dataset: Dataset) -> Dataset:
        """The `dataset` of these tables, had they held only those of the graph's edges."""
        graph, encoder = self.graph.with_only(keep), self.schema.encoder
        structure = encoder.encode_structure(graph)
        has_columns = encoder.has_features and dataset.feat is not dataset.structure
        return replace(
            dataset,
            graph=graph.dgl_graph,
            feat=encoder.as_of(dataset.feat, graph, self.options, None)
            if has_columns
            else structure,
            edge_weight=graph.edge_weight,
            edge_feat=graph.edge_feat,  # type: ignore[arg-type]
            structure=structure,
        )

    def folds(self) -> Tensor | None:
        """For each node, the fifth whose labels are hidden with its own. It follows from the id."""
        if self.schema.held_out is not None:
            return None
        folds = pd.util.hash_array(self.graph.ids.to_numpy(zero_copy_only=False)) % _FOLDS
        return torch.from_numpy(np.pad(folds.astype(np.int64), (0, self.graph.others)))

    def nodes_of(self, ids: Sequence[str]) -> np.ndarray:
        graph = self.graph
        return find_nodes(ids, graph.ids, graph.nodes, str(graph.roles["id"]))

    def rows_of(self, ids: Sequence[str]) -> Any:
        """Their rows of the node table. No id stands for all."""
        return self.graph.rows[self.nodes_of(ids)] if ids else ALL

    def _check_positions(self) -> None:
        """Columns without names must not have moved. Only a label at the end may be missing."""
        expected, table = self.schema.unnamed_columns, self.graph.nodes
        found = len(table.columns)
        ends_in_label = self.schema.target.columns == [str(expected)]
        if expected not in (None, found) and not (ends_in_label and found + 1 == expected):
            raise InputError(
                f"{table.name} has {found} columns, but the model was trained on {expected} "
                "without a header, which it knows only by their places."
            )

    def _check_changes(self) -> None:
        before, now, drift = self.schema.typical_weight, self.graph.typical_weight, self.drift
        if before and now and not 1 / _MOST_RESCALED < now / before < _MOST_RESCALED:
            name = str(self.graph.roles["weight"])
            drift.changes[name] = f"has a median of {now:g}, against {before:g} in training"
        drift.check(self.options.accept_changed, self.note)


def with_known_labels(
    table: pd.DataFrame, graph: TableGraph, target: Target, dataset: Dataset, labels: Tensor
) -> pd.DataFrame:
    """A `prediction_table` with each row's part of the split and its label, to check scores by."""
    parts, order = np.full(len(graph), "", object), np.argsort(graph.rows)
    for part in PARTS:
        parts[getattr(dataset, part).numpy()] = part
    known = {"split": parts[order]}
    columns = dataset.fitted_task.label_columns(labels[order])
    if target.separator is not None or target.type != "text":
        columns = [graph.nodes.original(target.columns[0])]
    elif target.task == "classification":  # there may be a class that no training row has
        as_written = graph.nodes.text(target.columns[0]).to_numpy()
        columns = [np.where(labels[order] < 0, as_written, columns[0])]
    for name, column in zip(target.columns, columns, strict=True):
        known[f"known_{name}" if name in table or name in known else name] = column
    return table.assign(**known)


def by_row(graph: TableGraph, columns: dict[str, np.ndarray], rows: Any = ALL) -> pd.DataFrame:
    """Columns by node as a table with a row for each of the node table's `rows`, ids first."""
    name, order = str(graph.roles["id"]), np.argsort(graph.rows)[rows]
    ordered = {title: values[order] for title, values in columns.items()}
    ids = graph.nodes.original(name).iloc[rows].reset_index(drop=True)
    return with_ids(name if graph.nodes.has_header else "id", ids, ordered)


def prediction_table(
    graph: TableGraph, target: Target, columns: dict[str, np.ndarray], drift: Drift, rows: Any = ALL
) -> pd.DataFrame:
    """A task's `columns` by row, in the labels' own type, and with a `warning` for unusual rows."""
    table = by_row(graph, columns, rows)
    if target.type != "text":
        table["prediction"] = target.typed(table["prediction"].to_numpy())
    table["warning"] = remarks = drift.remarks(graph.has_edges[np.argsort(graph.rows)])[rows]
    if count := np.count_nonzero(remarks != ""):
        graph.nodes.note(f"unusual rows, marked in the column 'warning': {count:,}")
    return table
