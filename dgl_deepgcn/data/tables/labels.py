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
from dgl_deepgcn.data.tables.table import Table, key, listed
from dgl_deepgcn.data.tables.values import MISSING, TRUTH, Cells
from dgl_deepgcn.errors import InputError

Kind = Literal["text", "integer", "boolean"]
MAX_CLASSES = 1000
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")
_UNKNOWN = {
    "unknown",
    "unk",
    "not_known",
    "unlabelled",
    "unlabeled",
    "no_label",
    "missing",
    "undefined",
    "tbd",
    "??",
}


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
        return (
            names
            if self.kind == "text"
            else names == "true"
            if self.kind == "boolean"
            else names.astype(np.int64)
        )

    def read(self, network: Network, options: ReadOptions) -> np.ndarray:
        """Each node's class, or its row of 0 and 1. NaN is unlabelled, and a class not in `classes` is −1."""
        table = network.nodes
        names = [table.require(name, "with the labels") for name in self.columns]
        if len(names) > 1:
            return network.by_node(
                np.stack([_yes_or_no(Cells(table, name, options)) for name in names], 1), np.nan
            )
        codes, values = table.column(names[0])
        numbers = {_same(name): number for number, name in enumerate(self.classes)}
        unpadded = {
            _unpadded(name): number for name, number in numbers.items()
        }  # pandas reads 01 as 1
        unpadded = unpadded if len(unpadded) == len(numbers) else {}
        unlabelled = set(map(_same, self.unlabelled))
        rows = np.full(
            (len(values), len(self.classes) if self.multi_label else 1), np.nan, np.float32
        )
        for row, value in zip(rows, values.to_pylist(), strict=True):
            if value.strip() and _same(value) not in unlabelled:
                parts = map(_same, _parts(value, self.separator))
                found = [numbers.get(name, unpadded.get(_unpadded(name), -1)) for name in parts]
                row[:] = np.isin(np.arange(len(row)), found) if self.multi_label else found[0]
        return network.by_node((rows if self.multi_label else rows[:, 0])[codes], np.nan)


@dataclass(frozen=True)
class _Spellings:
    """How often each text stands in a label column."""

    table: Table
    name: str
    counts: Counter[str]

    def unlabelled(self, asked: tuple[str, ...], kept: tuple[str, ...]) -> list[str]:
        """The texts for no label: those `asked` for, and marks such as unknown, unless `kept`."""
        said, wanted = set(map(_same, asked)), set(map(_same, kept))
        values = [value for value in self.counts if _same(value) not in said]
        marks = [
            value
            for value in values
            if value.strip().casefold() in MISSING or key(value) in _UNKNOWN
        ]
        names = [value for value in values if value not in marks]
        others = set(map(_same, names))
        if all(map(_NUMBER.fullmatch, others)):
            marks += self._placeholders(names, wanted)
        elif not others <= set(TRUTH):
            if set(filter(_NUMBER.fullmatch, others)) == {"-1"} and len(others) > 2:
                marks += [name for name in names if _same(name) == "-1"]
            if any(map(str.isupper, names)) and max(map(len, names)) <= 5:
                wanted.add("na")  # among codes it may be a place
            if "None" not in marks or not all(map(str.islower, names)):
                wanted.add("none")  # an amount, unless Python wrote it
        found = [value for value in marks if _same(value) not in wanted and len(others) > 1]
        if found:
            self.table.note(
                f"label: {listed(found)} is read as no label; --keep-class makes it a class"
            )
        if classes := [value for value in marks if value not in found]:
            self.table.note(
                f"label: {listed(classes)} is read as a class; if it means no label, pass --unlabelled"
            )
        return list(
            dict.fromkeys(
                [*asked, *(value for value in self.counts if _same(value) in said), *found]
            )
        )

    def _placeholders(self, numbers: list[str], wanted: set[str]) -> list[str]:
        """The spellings of a lone −1, −99 or the like beside two or more classes from 0 up."""
        distinct = set(map(_same, numbers))
        negative = {name for name in distinct if name.startswith("-")}
        if len(negative) != 1 or len(distinct) < 3 or negative & wanted:
            return []
        if not all(re.fullmatch(r"-(10*|9+)|\d+", name) for name in distinct):
            return []
        if distinct == {"-1", "0", "1"}:
            raise InputError(
                f"In column {self.name!r} of {self.table.name}, does -1 beside 0 and 1 mean "
                "no label, or is it a class? Pass --unlabelled=-1 or --keep-class=-1."
            )
        return [value for value in numbers if _same(value) in negative]

    def separator(self) -> str | None:
        """A bar, or a mark whose parts recur in other cells, as labels do and the words of a class's name do not."""
        if any("|" in value for value in self.counts):
            return "|"
        for mark in ";,":
            parts = Counter(part for value in self.counts for part in _parts(value, mark))
            recurring = sum(count > 1 for count in parts.values())
            has_parts = parts.total() > len(self.counts) and not all(
                map(_NUMBER.fullmatch, self.counts)
            )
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
        return sorted(
            names, key=lambda name: float(name.replace(",", ".")) if numeric else name.casefold()
        )


def is_labelled(labels: np.ndarray) -> np.ndarray:
    """For each node of `Target.read`, whether any of its labels is known."""
    return ~np.isnan(labels).reshape(len(labels), -1).all(1)


def find_target(network: Network, options: TableOptions) -> Target:
    table = network.nodes
    columns = [table.require(name, "for --label") for name in options.label]
    guess = table.find(*LABEL_NAMES) if table.has_header else list(table.columns)[-1]
    if not columns and guess in (None, network.roles["id"]):
        raise InputError(
            f"Which column of {table.name} is the label? Pass --label: {listed(table.columns)}."
        )
    columns = list(dict.fromkeys(columns)) or [str(guess)]
    if network.roles["id"] in columns:
        raise InputError(
            f"The column {network.roles['id']!r} is both the id and the label. See --id."
        )
    if len(columns) > 1:
        return Target(columns=columns, classes=columns)
    (name,) = columns
    codes, values = table.column(name)
    counts: Counter[str] = Counter()
    for value, count in zip(values.to_pylist(), np.bincount(codes).tolist(), strict=True):
        counts[value] += count * bool(value.strip())
    spellings = _Spellings(table, name, +counts)
    unlabelled = spellings.unlabelled(options.unlabelled, options.keep_class)
    separator = (
        spellings.separator()
        if options.label_separator is None
        else options.label_separator or None
    )
    classes = spellings.classes(separator, unlabelled)
    labelled = sum(count for value, count in counts.items() if value not in unlabelled)
    if not classes:
        raise InputError(f"{table.name} has no labels: the column {name!r} is blank in every row.")
    if len(classes) == 1:
        raise InputError(
            f"The column {name!r} of {table.name} has one class, {classes[0]!r}. Learning needs two."
        )
    if len(classes) > MAX_CLASSES or (separator is None and len(classes) > max(5, labelled / 2)):
        raise InputError(
            f"The column {name!r} of {table.name} has {len(classes):,} classes in {labelled:,} labelled rows. "
            f"The limit is {MAX_CLASSES:,} classes, and half the rows. Put a quantity in bins, or see --label."
        )
    kind: Kind = "text" if separator else _kind(table.columns[name].type, classes)
    return Target(
        columns=columns, classes=classes, separator=separator, unlabelled=unlabelled, kind=kind
    )


def _kind(held: pa.DataType, classes: list[str]) -> Kind:
    whole = pa.types.is_primitive(held) and all(
        re.fullmatch(r"-?\d{1,18}", name) for name in classes
    )
    return "boolean" if pa.types.is_boolean(held) else "integer" if whole else "text"


def _parts(value: str, separator: str | None) -> list[str]:
    return (
        [value]
        if separator is None
        else [part.strip() for part in value.split(separator) if part.strip()]
    )


def _plain(name: str) -> str:
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", name.strip())


def _unpadded(name: str) -> str:
    return re.sub(r"^0+(?=\d+$)", "", name)


def _same(name: str) -> str:
    """What the spellings of one class share: 1 and 1.0, or Spam and spam, but not A and a."""
    name = unicodedata.normalize("NFKC", _plain(name))
    return name.casefold().removesuffix(".") if len(name) > 1 else name


def _yes_or_no(cells: Cells) -> np.ndarray:
    if (values := cells.numbers()) is None:
        raise InputError(
            f"Several label columns must each hold 0 and 1, but {cells.name!r} of {cells.table.name} has text."
        )
    if (wrong := (values != 0) & (values != 1) & ~np.isnan(values)).any():
        raise cells.error(
            cells.column.codes[wrong.argmax()],
            "is not 0 or 1, as each of several label columns must be",
        )
    return values.astype(np.float32)
