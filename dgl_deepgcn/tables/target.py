"""Which columns hold the labels, for which task, and how they are read."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from pydantic import BaseModel
from torch import Tensor

from dgl_deepgcn.config import ReadOptions, TableOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.classes import Spellings, class_key, labels_in, unpadded
from dgl_deepgcn.tables.graph import TableGraph
from dgl_deepgcn.tables.nodes import LABEL_NAMES
from dgl_deepgcn.tables.quantities import find_quantity, read_quantity
from dgl_deepgcn.tables.table import Table, listed
from dgl_deepgcn.tables.values import Cells

LabelType = Literal["text", "integer", "boolean"]
MAX_CLASSES = 1000


class Target(BaseModel):
    """What is predicted, and how a table spells it."""

    task: str  # the built-in one that reads such labels
    columns: list[str]
    names: list[str]  # of the classes, labels or quantities
    separator: str | None = None  # between the labels in one cell
    unlabelled: list[str] = []  # texts that mean no label
    type: LabelType = "text"  # of the classes in a DataFrame's or a Parquet file's column

    def typed(self, names: np.ndarray) -> np.ndarray:
        """Class names as the label column held them."""
        if self.type == "boolean":
            return names == "true"
        return names.astype(np.int64) if self.type == "integer" else names

    def read(self, graph: TableGraph, options: ReadOptions) -> Tensor:
        """The labels by node. NaN is unlabelled, and a class that is not in `names` is −1."""
        return torch.from_numpy(graph.by_node(self.by_row(graph.nodes, options), np.nan))

    def by_row(self, table: Table, options: ReadOptions) -> np.ndarray:
        columns = [table.require(name, "with the labels") for name in self.columns]
        if self.task == "regression":
            return np.stack([self._quantity(table, name, options) for name in columns], 1)
        if len(columns) > 1:
            return np.stack([_yes_or_no(Cells(table, name, options)) for name in columns], 1)
        return self._classes(table, columns[0])

    def _quantity(self, table: Table, name: str, options: ReadOptions) -> np.ndarray:
        try:
            return np.asarray(read_quantity(table, name, self.unlabelled, options))
        except InputError as error:
            raise _no_quantity(error) from None

    def _classes(self, table: Table, name: str) -> np.ndarray:
        codes, values = table.column(name)
        numbers = {class_key(each): number for number, each in enumerate(self.names)}
        as_pandas_reads = {unpadded(each): number for each, number in numbers.items()}  # 01 as 1
        if len(as_pandas_reads) < len(numbers):
            as_pandas_reads = {}
        unlabelled = set(map(class_key, self.unlabelled))
        shape = (len(values), len(self.names)) if self.separator else len(values)
        labels = np.full(shape, np.nan, np.float32)
        for row, value in enumerate(values.to_pylist()):
            if value.strip() and class_key(value) not in unlabelled:
                keys = map(class_key, labels_in(value, self.separator))
                found = [
                    numbers.get(each, as_pandas_reads.get(unpadded(each), -1)) for each in keys
                ]
                labels[row] = np.isin(range(len(self.names)), found) if self.separator else found[0]
        return labels[codes]


def find_target(graph: TableGraph, options: TableOptions, task: str | None) -> Target:
    """For the built-in `task`, or else for the one that the labels suggest."""
    table, columns = graph.nodes, _label_columns(graph, options)
    if task in (None, "regression"):
        try:
            marks = [find_quantity(table, name, options, task is not None) for name in columns]
        except InputError as error:
            raise (error if task is None else _no_quantity(error)) from None
        if any(found is not None for found in marks):
            unlabelled = list(dict.fromkeys(mark for found in marks for mark in found or []))
            return Target(task="regression", columns=columns, names=columns, unlabelled=unlabelled)
    if len(columns) == 1:
        return _find_classes(table, columns[0], options, task)
    if task == "classification":
        raise InputError(
            f"The task classification takes one label column, not {listed(columns)}. "
            "The tasks multi-label and regression take several."
        )
    return Target(task="multi-label", columns=columns, names=columns)


def _label_columns(graph: TableGraph, options: TableOptions) -> list[str]:
    table = graph.nodes
    columns = [table.require(name, "for --label") for name in options.label]
    guess = table.find(*LABEL_NAMES) if table.has_header else list(table.columns)[-1]
    if not columns and guess in (None, graph.roles["id"]):
        raise InputError(
            f"Which column of {table.name} is the label? Pass --label: {listed(table.columns)}."
        )
    if graph.roles["id"] in columns:
        raise InputError(
            f"The column {graph.roles['id']!r} is both the id and the label. See --id."
        )
    return list(dict.fromkeys(columns)) or [str(guess)]


def _find_classes(table: Table, name: str, options: TableOptions, task: str | None) -> Target:
    spellings = Spellings(table, name)
    unlabelled = spellings.unlabelled(options.unlabelled, options.keep_class)
    separator = options.label_separator
    separator = spellings.separator() if separator is None else separator or None
    if separator and task == "classification":
        raise InputError(
            f"The task classification takes one label a node, but cells of column {name!r} hold "
            f"several, with {separator!r} between. Pass --label-separator '' to keep each whole."
        )
    classes = spellings.classes(separator, unlabelled)
    labelled = sum(count for value, count in spellings.counts.items() if value not in unlabelled)
    if not classes:
        raise InputError(f"{table.name} has no labels: the column {name!r} is blank in every row.")
    if len(classes) == 1:
        raise InputError(
            f"The column {name!r} of {table.name} has one class, {classes[0]!r}. "
            "Learning needs two."
        )
    if len(classes) > MAX_CLASSES or (separator is None and len(classes) > max(5, labelled / 2)):
        raise InputError(
            f"The column {name!r} of {table.name} has {len(classes):,} classes in {labelled:,} "
            f"labelled rows. The limit is {MAX_CLASSES:,} classes, and half the rows. For a "
            "quantity pass --task regression, or see --label."
        )
    target = Target(task="classification", columns=[name], names=classes, unlabelled=unlabelled)
    if separator or task == "multi-label":
        target.task, target.separator = "multi-label", separator or "|"
    else:
        target.type = _label_type(table.columns[name].type, classes)
    return target


def _no_quantity(cause: InputError) -> InputError:
    return InputError(f"The task is regression, which needs numbers as labels. {cause}")


def _label_type(held: pa.DataType, classes: list[str]) -> LabelType:
    if pa.types.is_boolean(held):
        return "boolean"
    are_whole = all(re.fullmatch(r"-?\d{1,18}", name) for name in classes)
    return "integer" if pa.types.is_primitive(held) and are_whole else "text"


def _yes_or_no(cells: Cells) -> np.ndarray:
    if (values := cells.numbers()) is None:
        raise InputError(
            "Several label columns must each hold 0 and 1, or quantities, "
            f"but {cells.name!r} of {cells.table.name} has text."
        )
    if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        raise cells.error(
            cells.column.codes[wrong.argmax()],
            "is not 0 or 1, as each of several label columns must be without --task regression",
        )
    return values.astype(np.float32)
