"""Which nodes of a table train, validate and test."""

import re
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from dgl_deepgcn.config import TableOptions
from dgl_deepgcn.data.splits import ranks_within
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.graph import TableGraph
from dgl_deepgcn.tables.table import Table, key, listed, words
from dgl_deepgcn.tables.values import MISSING, Cells
from dgl_deepgcn.tasks import Task
from dgl_deepgcn.tasks.base import is_labelled

_TRAIN, _VALID, _TEST, _NONE = range(4)
_WORDS = {"train": _TRAIN, "training": _TRAIN, "test": _TEST, "testing": _TEST}
_WORDS |= dict.fromkeys(("valid", "val", "validation", "dev"), _VALID)
_WORDS |= dict.fromkeys(("holdout", "hold-out", "heldout", "held-out"), _TEST)
_MASK_WORDS = {"mask", "is", "in", "set", "split", "idx", "flag"}
_TURNS = np.array([_TRAIN, _VALID, _TRAIN, _TEST, _TRAIN])  # 60%, 20% and 20%


class TableSplit(NamedTuple):
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    name: str
    columns: list[str]  # that hold this split or another, and so are no features


def split_nodes(
    graph: TableGraph,
    task: Task,
    labels: Tensor,
    options: TableOptions,
    name: str | None,
    free: list[str],
) -> TableSplit:
    """The split that is asked for, else one that the `free` columns hold, else a stratified one."""
    table, labelled = graph.nodes, is_labelled(labels).numpy()
    choices = sum(choice is not None for choice in (name, options.split_column, options.split_time))
    if choices > 1:
        raise InputError("Choose one of --split, --split-column and --split-time.")
    masks = _mask_columns(table, free)
    marked = [column for column in free if _marks_parts(table, column)]
    columns, by_row = [*masks, *marked], None
    if options.split_column or (marked and not choices):
        column = table.require(options.split_column or _only(table, marked), "for --split-column")
        by_row, name = _given(Cells(table, column, options)), f"column {column}"
        columns.append(column)
    elif masks and not choices:
        by_row, name = _masked(table, masks, options), f"columns {', '.join(masks)}"

    def stratified(chosen: np.ndarray, turns: np.ndarray, seed: int) -> np.ndarray:
        return _deal_out(task.strata(labels[chosen]).numpy(), turns, seed)

    parts = np.full(len(labels), _NONE)
    if by_row is not None:
        parts = graph.by_node(by_row, _NONE)
        if not (labelled & (parts == _VALID)).any():
            table.note(
                "split: no labelled row is marked valid, so a quarter of the training rows validate"
            )
            nodes = np.flatnonzero(labelled & (parts == _TRAIN))
            parts[nodes] = stratified(nodes, np.array([_TRAIN, _VALID, _TRAIN, _TRAIN]), 0)
    elif options.split_time is not None:
        column = table.require(options.split_time, "for --split-time")
        parts[labelled] = _by_time(graph, np.flatnonzero(labelled), column)
        name = f"time {column}"
        columns.append(column)
    else:
        name = name or "stratified"
        if not (match := re.fullmatch(r"stratified(?::(\d{1,9}))?", name)):
            raise InputError(
                f"A table has no split {name!r}. "
                "Choose stratified:N, --split-column or --split-time."
            )
        parts[labelled] = stratified(labelled, _TURNS, int(match[1] or 0))
    train, valid, test = (np.flatnonzero(parts == part) for part in (_TRAIN, _VALID, _TEST))
    for part, nodes in (("training", train), ("validation", valid)):
        if not labelled[nodes].any():
            raise InputError(
                f"The split ({name}) of {labelled.sum():,} labelled rows leaves none for {part}."
            )
    return TableSplit(train, valid, test, str(name), columns)


def _only(table: Table, columns: list[str]) -> str:
    if (named := table.find("split")) in columns:
        return str(named)
    if len(columns) > 1:
        raise InputError(
            f"Which column of {table.name} is the split: {listed(columns)}? Pass --split-column."
        )
    return columns[0]


def _marks_parts(table: Table, name: str) -> bool:
    """Whether a column is named split, or mostly says train and at least one other part."""
    if key(name) == "split" or name not in table.text_columns:
        return key(name) == "split"
    text = table.text(name)
    short = pc.utf8_lower(pc.utf8_trim_whitespace(text.filter(pc.less(pc.binary_length(text), 16))))
    found = short.filter(pc.is_in(short, pa.array(list(_WORDS), short.type)))
    parts = {_WORDS[word] for word in pc.unique(found).to_pylist()}
    return parts > {_TRAIN} and len(found) > 0.7 * pc.sum(pc.not_equal(text, "")).as_py()


def _mask_columns(table: Table, names: list[str]) -> dict[str, int]:
    """The part of each column named like `train_mask`, or like `test` beside a `train`."""
    masks, is_plain = {}, False
    for name in names:
        parts = [word for word in words(name) if word not in _MASK_WORDS and not word.isdecimal()]
        says_mask = "mask" in words(name)
        if (
            len(parts) == 1
            and parts[0] in _WORDS
            and (says_mask or len(table.column(name).values) <= 3)
        ):
            masks[name] = _WORDS[parts[0]]
            is_plain |= says_mask or key(name) in ("is_train", "is_test", "is_holdout")
    return masks if is_plain or set(masks.values()) > {_TRAIN} else {}


def _masked(table: Table, masks: dict[str, int], options: TableOptions) -> np.ndarray:
    """Without a training mask all other rows train, and with only that they test."""
    if len(set(masks.values())) < len(masks):
        raise InputError(
            f"{table.name} has the masks of several splits: {listed(masks)}. Leave all but one "
            "split out with --ignore, or draw a new one with --split stratified."
        )
    parts = np.full(len(table), _NONE)
    for name, part in masks.items():
        cells = Cells(table, name, options)
        values = cells.numbers(required=True)
        assert values is not None
        if (wrong := ~np.isin(np.nan_to_num(values), (0, 1))).any():
            raise cells.error(
                cells.column.codes[wrong.argmax()], "is not 0 or 1, as a mask's values are"
            )
        if (twice := (values == 1) & (parts != _NONE)).any():
            raise InputError(
                f"{table.where(twice.argmax())} is in two of {listed(masks)}, "
                "which would leak its label."
            )
        parts[values == 1] = part
    if _TRAIN not in masks.values():
        parts[parts == _NONE] = _TRAIN
    elif len(masks) == 1:
        parts[parts == _NONE] = _TEST
    return parts


def _deal_out(strata: np.ndarray, turns: np.ndarray, seed: int) -> np.ndarray:
    """Each stratum deals its nodes out in turns, so one with a single example trains on it."""
    order = np.random.RandomState(seed).permutation(len(strata))
    parts = np.empty(len(strata), np.int64)
    parts[order] = turns[ranks_within(strata[order])[0] % len(turns)]
    return parts


def _given(cells: Cells) -> np.ndarray:
    codes, values = cells.column
    marks = [word.strip().casefold() for word in values.to_pylist()]
    parts = np.array([_WORDS.get(mark, _NONE if mark in MISSING else -1) for mark in marks])
    if (parts < 0).any():
        nearest = get_close_matches(marks[parts.argmin()], _WORDS, n=1)
        hint = (
            f"Perhaps it should be {nearest[0]!r}"
            if nearest
            else "If the column is no split, see --ignore and --kind"
        )
        raise cells.error(parts.argmin(), f"is not train, valid, test or blank. {hint}")
    return parts[codes]


def _by_time(graph: TableGraph, nodes: np.ndarray, column: str) -> np.ndarray:
    """The earliest train and the latest test. Rows of one moment stay together."""
    assert graph.node_time is not None
    times = graph.node_time[nodes]
    if np.isnan(times).any():
        row = graph.rows[nodes[np.isnan(times)]].min()
        raise InputError(f"{graph.nodes.where(row)} has a label but no time in column {column!r}.")
    moments, moment, counts = np.unique(times, return_inverse=True, return_counts=True)
    if len(moments) < 3:
        raise InputError(
            f"A split by time needs three different times in column {column!r}, not {len(moments)}."
        )
    shares = counts.cumsum() / len(nodes)
    last_train = min(abs(shares - 0.6).argmin(), len(moments) - 3)
    last_valid = np.clip(abs(shares - 0.8).argmin(), last_train + 1, len(moments) - 2)
    return np.searchsorted([last_train, last_valid], moment)
