"""The label columns as classes, or as several labels a node."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from dgl_deepgcn.config import ReadOptions, TableOptions
from dgl_deepgcn.data.tables.network import LABEL_NAMES, Network
from dgl_deepgcn.data.tables.table import Table, listed
from dgl_deepgcn.data.tables.values import MISSING, TRUTH, Cells
from dgl_deepgcn.errors import InputError

Kind = Literal["text", "integer", "boolean"]
MAX_CLASSES = 1000
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


class Target(BaseModel):
    """What is predicted, and how a table spells it."""

    columns: list[str]
    classes: list[str]
    separator: str | None = None  # between the labels in one cell
    unlabelled: list[str] = []
    kind: Kind = "text"  # of a DataFrame's or a Parquet file's column

    @property
    def multi_label(self) -> bool:
        return len(self.columns) > 1 or self.separator is not None

    def typed(self, names: np.ndarray) -> np.ndarray:
        """Class names as the label column held them."""
        return names if self.kind == "text" else names == "true" if self.kind == "boolean" else names.astype(np.int64)

    def read(self, network: Network, options: ReadOptions) -> np.ndarray:
        """Each node's class, or its row of 0 and 1. NaN is unlabelled, and a class not in `classes` is −1."""
        table = network.nodes
        names = [table.require(name, "with the labels") for name in self.columns]
        if len(names) > 1:
            return np.stack([_yes_or_no(Cells(table, name, options)) for name in names], 1)[network.rows]
        codes, values = table.column(names[0])
        numbers = {_same(name): number for number, name in enumerate(self.classes)}
        rows = np.full((len(values), len(self.classes) if self.multi_label else 1), np.nan, np.float32)
        for row, value in zip(rows, values.to_pylist(), strict=True):
            if value.strip() and value not in self.unlabelled:
                found = [numbers.get(_same(name), -1) for name in _parts(value, self.separator)]
                row[:] = np.isin(np.arange(len(row)), found) if self.multi_label else found[0]
        return (rows if self.multi_label else rows[:, 0])[codes[network.rows]]


@dataclass(frozen=True)
class _Spellings:
    """How often each text stands in a label column."""

    table: Table
    name: str
    counts: Counter[str]

    def unlabelled(self, asked: tuple[str, ...]) -> list[str]:
        """Words such as NA mean no label among numbers or truth values. Among names they may be a class."""
        marks = [value for value in self.counts if value.casefold() in MISSING and value not in asked]
        others = [value for value in self.counts if value not in (*marks, *asked)]
        if marks and len(others) > 1 and all(_NUMBER.fullmatch(value) or value.casefold() in TRUTH for value in others):
            self.table.note(f"label: {listed(marks)} is read as no label")
            return [*asked, *marks]
        if marks:
            self.table.note(f"label: {listed(marks)} is read as a class; if it means no label, pass it to --unlabelled")
        return list(asked)

    def separator(self) -> str | None:
        """A bar, or a mark whose parts recur in other cells, as labels do and the words of a class's name do not."""
        if any("|" in value for value in self.counts):
            return "|"
        for mark in ";,":
            parts = Counter(part for value in self.counts for part in _parts(value, mark))
            recurring = sum(count > 1 for count in parts.values())
            has_parts = parts.total() > len(self.counts) and not all(map(_NUMBER.fullmatch, self.counts))
            if has_parts and 2 * recurring > len(parts):
                return mark
        return None

    def classes(self, separator: str | None, unlabelled: list[str]) -> list[str]:
        groups: dict[str, Counter[str]] = {}
        for value, count in sorted(self.counts.items()):
            for part in _parts(value, separator) if value not in unlabelled else ():
                groups.setdefault(_same(part), Counter())[_plain(part)] += count
        for group in groups.values():
            if len(group) > 1:
                self.table.note(f"label: {listed(group)} count as one class")
        names = [group.most_common(1)[0][0] for group in groups.values()]
        numeric = all(map(_NUMBER.fullmatch, names))
        return sorted(names, key=lambda name: float(name.replace(",", ".")) if numeric else name.casefold())


def is_labelled(labels: np.ndarray) -> np.ndarray:
    """For each node of `Target.read`, whether any of its labels is known."""
    return ~np.isnan(labels).reshape(len(labels), -1).all(1)


def find_target(network: Network, options: TableOptions) -> Target:
    table = network.nodes
    columns = [table.require(name, "for --label") for name in options.label]
    guess = table.find(*LABEL_NAMES) if table.has_header else list(table.columns)[-1]
    if not columns and guess in (None, network.roles["id"]):
        raise InputError(f"Which column of {table.name} is the label? Pass --label: {listed(table.columns)}.")
    columns = list(dict.fromkeys(columns)) or [str(guess)]
    if network.roles["id"] in columns:
        raise InputError(f"The column {network.roles['id']!r} is both the id and the label. See --id.")
    if len(columns) > 1:
        return Target(columns=columns, classes=columns)
    (name,) = columns
    codes, values = table.column(name)
    counts: Counter[str] = Counter()
    for value, count in zip(values.to_pylist(), np.bincount(codes).tolist(), strict=True):
        counts[value] += count * bool(value.strip())
    spellings = _Spellings(table, name, +counts)
    unlabelled = spellings.unlabelled(options.unlabelled)
    separator = spellings.separator() if options.label_separator is None else options.label_separator or None
    classes = spellings.classes(separator, unlabelled)
    labelled = sum(count for value, count in counts.items() if value not in unlabelled)
    if not classes:
        raise InputError(f"{table.name} has no labels: the column {name!r} is blank in every row.")
    if len(classes) == 1:
        raise InputError(f"The column {name!r} of {table.name} has one class, {classes[0]!r}. Learning needs two.")
    if len(classes) > MAX_CLASSES or (separator is None and len(classes) > max(5, labelled / 2)):
        raise InputError(
            f"The column {name!r} of {table.name} has {len(classes):,} classes in {labelled:,} labelled rows. "
            f"The limit is {MAX_CLASSES:,} classes, and half the rows. Put a quantity in bins, or see --label."
        )
    kind: Kind = "text" if separator else _kind(table.columns[name].type, classes)
    return Target(columns=columns, classes=classes, separator=separator, unlabelled=unlabelled, kind=kind)


def _kind(held: pa.DataType, classes: list[str]) -> Kind:
    whole = pa.types.is_primitive(held) and all(re.fullmatch(r"-?\d{1,18}", name) for name in classes)
    return "boolean" if pa.types.is_boolean(held) else "integer" if whole else "text"


def _parts(value: str, separator: str | None) -> list[str]:
    return [value] if separator is None else [part.strip() for part in value.split(separator) if part.strip()]


def _plain(name: str) -> str:
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", name.strip())


def _same(name: str) -> str:
    """What the spellings of one class share: 1 and 1.0, or Spam and spam, but not A and a."""
    name = unicodedata.normalize("NFKC", _plain(name))
    return name.casefold().removesuffix(".") if len(name) > 1 else name


def _yes_or_no(cells: Cells) -> np.ndarray:
    if (values := cells.numbers()) is None:
        raise InputError(
            f"Several label columns must each hold 0 and 1, but {cells.name!r} of {cells.table.name} has text."
        )
    for row in np.flatnonzero((values != 0) & (values != 1) & ~np.isnan(values))[:1]:
        raise cells.error(cells.column.codes[row], "is not 0 or 1, as each of several label columns must be")
    return values.astype(np.float32)
