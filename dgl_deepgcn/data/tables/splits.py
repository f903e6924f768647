"""Which nodes of a table train, validate and test."""

import re

import numpy as np

from dgl_deepgcn.config import TableOptions
from dgl_deepgcn.data.source import Split
from dgl_deepgcn.data.splits import ranks_within
from dgl_deepgcn.data.tables.labels import is_labelled
from dgl_deepgcn.data.tables.network import Network
from dgl_deepgcn.data.tables.values import Cells
from dgl_deepgcn.errors import InputError

_TRAIN, _VALID, _TEST, _NONE = range(4)
_WORDS = {"train": _TRAIN, "training": _TRAIN, "test": _TEST, "testing": _TEST, "": _NONE}
_WORDS |= dict.fromkeys(("valid", "val", "validation", "dev"), _VALID)
_TURNS = np.array([_TRAIN, _VALID, _TRAIN, _TEST, _TRAIN])  # 60%, 20% and 20%


def split_nodes(
    network: Network, labels: np.ndarray, options: TableOptions, name: str | None
) -> tuple[Split, str, str | None]:
    """The three parts, the split's name, and the column that it was read from, if any."""
    table, labelled = network.nodes, is_labelled(labels)
    if sum(choice is not None for choice in (name, options.split_column, options.split_time)) > 1:
        raise InputError("Choose one of --split, --split-column and --split-time.")
    column = options.split_column and table.require(options.split_column, "for --split-column")
    if not (column or name or options.split_time) and (column := table.find("split")):
        column = (
            column if {word.casefold() for word in table.column(column).values.to_pylist()} <= set(_WORDS) else None
        )
    if column:
        parts, name = _given(Cells(table, column, options))[network.rows], f"column {column}"
        if not (labelled & (parts == _VALID)).any():
            table.note("split: no labelled row is marked valid, so a quarter of the training rows validate")
            nodes = np.flatnonzero(labelled & (parts == _TRAIN))
            parts[nodes] = _stratified(labels[nodes], np.array([_TRAIN, _VALID, _TRAIN, _TRAIN]), 0)
    else:
        parts = np.full(len(labels), _NONE)
        if options.split_time is not None:
            column = table.require(options.split_time, "for --split-time")
            parts[labelled], name = _by_time(Cells(table, column, options), network.rows[labelled]), f"time {column}"
        else:
            name = name or "stratified"
            if not (match := re.fullmatch(r"stratified(?::(\d{1,9}))?", name)):
                raise InputError(f"A table has no split {name!r}. Choose stratified:N, --split-column or --split-time.")
            parts[labelled] = _stratified(labels[labelled], _TURNS, int(match[1] or 0))
    train, valid, test = (np.flatnonzero(parts == part) for part in (_TRAIN, _VALID, _TEST))
    for part, nodes in (("training", train), ("validation", valid)):
        if not labelled[nodes].any():
            raise InputError(f"The split ({name}) of {labelled.sum():,} labelled rows leaves none for {part}.")
    return (train, valid, test), name, column or None


def _stratified(labels: np.ndarray, turns: np.ndarray, seed: int) -> np.ndarray:
    """Each class deals its nodes out in turns, so one with a single example trains on it."""
    order = np.random.RandomState(seed).permutation(len(labels))
    if labels.ndim == 2:  # by each node's rarest label
        labels = np.where(labels == 1, np.nansum(labels, 0), np.inf).argmin(1)
    parts = np.empty(len(labels), np.int64)
    parts[order] = turns[ranks_within(labels[order])[0] % len(turns)]
    return parts


def _given(cells: Cells) -> np.ndarray:
    codes, values = cells.column
    parts = np.array([_WORDS.get(word.strip().casefold(), -1) for word in values.to_pylist()])
    for code in np.flatnonzero(parts < 0)[:1]:
        raise cells.error(code, "is not train, valid, test or blank")
    return parts[codes]


def _by_time(cells: Cells, rows: np.ndarray) -> np.ndarray:
    """The earliest train and the latest test. Rows of one moment stay together."""
    times = cells.numbers()
    times = cells.dates(required=True) if times is None else times
    assert times is not None
    for row in rows[np.isnan(times[rows])][:1]:
        raise InputError(f"{cells.table.where(row)} has a label but no time in column {cells.name!r}.")
    moments, moment, counts = np.unique(times[rows], return_inverse=True, return_counts=True)
    if len(moments) < 3:
        raise InputError(f"A split by time needs three different times in column {cells.name!r}, not {len(moments)}.")
    shares = counts.cumsum() / len(rows)
    last_train = min(abs(shares - 0.6).argmin(), len(moments) - 3)
    last_valid = np.clip(abs(shares - 0.8).argmin(), last_train + 1, len(moments) - 2)
    return np.searchsorted([last_train, last_valid], moment)
