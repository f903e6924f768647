"""The run that another starts from: how it read its tables, and which rows it has seen."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from dgl_deepgcn.config import TableOptions
from dgl_deepgcn.data.dataset import PARTS
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.drift import Drift
from dgl_deepgcn.tables.graph import TableGraph
from dgl_deepgcn.tables.schema import Schema
from dgl_deepgcn.tables.splits import TableSplit
from dgl_deepgcn.tables.table import listed
from dgl_deepgcn.tables.target import Target
from dgl_deepgcn.tasks import Task

_AFRESH = "or train without --start-from"


@dataclass(frozen=True, eq=False)
class EarlierRun:
    name: str
    schema: Schema
    task: Task  # as it was fitted, so that the networks' outputs keep their meaning
    parts: pd.Series  # by id, a place in `PARTS`

    def reading(self, options: TableOptions) -> TableOptions:
        """The `options`, with this run's in place of those left out."""
        schema, encoder = self.schema, self.schema.encoder
        read = [*encoder.columns, *encoder.vectors, *encoder.edges.columns]
        conflicts = {
            "--label": options.label and list(options.label) != schema.target.columns,
            "--directed": options.directed and not schema.directed,
            "--ignore": set(options.ignore) & set(read),
            "--kind": any(not self._has_kind(pair) for pair in options.kind),
            "--read-direction": options.read_direction not in (None, encoder.edges.direction),
        }
        for flag, is_other in conflicts.items():
            if is_other:
                raise InputError(
                    f"The model in {self.name} was trained with another {flag}. "
                    f"Leave that out, {_AFRESH}."
                )
        usual = {"label": tuple(schema.target.columns), "directed": schema.directed}
        return schema.reading(options).model_copy(update=usual)

    def target_in(self, graph: TableGraph, options: TableOptions) -> Target:
        """Its own, if the table has no other class."""
        target = self.schema.target
        labels = target.read(graph, options)
        if len(new := (~self.task.allows(labels) & ~labels.isnan()).nonzero()):
            row = graph.rows[int(new[0, 0])]
            value = graph.nodes.text(str(graph.nodes.find(target.columns[0])))[row].as_py()
            raise InputError(
                f"{graph.nodes.where(row)}: the model in {self.name} has no class "
                f"{listed([value])}. Correct it, {_AFRESH}."
            )
        return target

    def check_columns(self, graph: TableGraph, options: TableOptions) -> None:
        """Refuse columns that the encoders would misread."""
        drift, encoder = Drift(self.schema.profiles), self.schema.encoder
        encoder.encode(encoder.edges.encode(graph, options, drift), options, drift)
        if drift.changes:
            raise InputError(
                f"A column no longer means what the model in {self.name} learned: "
                f"{drift.summary()}. Write it as it was then, {_AFRESH}."
            )

    def continued(self, split: TableSplit, graph: TableGraph) -> TableSplit:
        """The split, such that no row is scored that the earlier model has learned from."""
        before = self.parts.reindex(graph.ids.to_pylist()).to_numpy(float)
        before = np.r_[before, np.full(graph.others, np.nan)]
        now = np.full(len(graph), np.nan)
        for place, part in enumerate(PARTS):
            now[getattr(split, part)] = place
        if split.name.startswith("stratified"):
            now = np.where(np.isnan(before) | np.isnan(now), now, before)
        elif len(seen := np.flatnonzero(now > before)):
            was, becomes = PARTS[int(before[seen[0]])], PARTS[int(now[seen[0]])]
            raise InputError(
                f"{graph.nodes.where(graph.rows[seen[0]])} is in the part {becomes}, but "
                f"{self.name} had it in {was}, so its score would be too good (rows like it: "
                f"{len(seen):,}). Keep the earlier parts, {_AFRESH}."
            )
        train, valid, test = (np.flatnonzero(now == place) for place in range(len(PARTS)))
        if not len(train) or not len(valid):
            raise InputError(
                f"With the parts of {self.name} kept, no row is left for training or validation."
            )
        return split._replace(train=train, valid=valid, test=test)

    def _has_kind(self, pair: str) -> bool:
        name, _, kind = pair.rpartition("=")
        encoder = self.schema.encoder
        found = {**encoder.edges.columns, **encoder.columns}.get(name)
        return found is None or found.kind.replace("flag", "number") == kind
