"""Label columns that hold quantities."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.config import ReadOptions, TableOptions
from dgl_deepgcn.tables.classes import class_key, means_no_label
from dgl_deepgcn.tables.encoders import has_codes
from dgl_deepgcn.tables.table import Table, listed, words
from dgl_deepgcn.tables.values import Cells, is_number

_FEW_FRACTIONS, _FEW_WHOLE_NUMBERS = 10, 20  # distinct values, which may well name classes
_CLASS_WORDS = {"class", "category", "code", "id", "type", "group", "cluster"}


def read_quantity(
    table: Table, name: str, unlabelled: list[str], options: ReadOptions, required: bool = True
) -> np.ndarray | None:
    """By row, with NaN for the `unlabelled` texts. None if the column holds no numbers."""
    if unlabelled:
        text = table.text(name)
        is_marked = pc.is_in(text, pa.array(unlabelled, text.type))
        table = replace(table, columns={**table.columns, name: pc.if_else(is_marked, "", text)})
    return Cells(table, name, options).numbers(required)


def find_quantity(
    table: Table, name: str, options: TableOptions, required: bool
) -> list[str] | None:
    """The texts in a column of quantities that mean no label. None if it holds classes."""
    codes, values = table.column(name)
    is_numeric = is_number(values)
    if not required and (is_numeric.sum() <= 5 or has_codes(Cells(table, name, options))):
        return None
    asked = set(map(class_key, options.unlabelled))
    texts = values.filter(~is_numeric).to_pylist() if not asked else values.to_pylist()
    marks = [text for text in texts if text and (class_key(text) in asked or means_no_label(text))]
    numbers = read_quantity(table, name, marks, options, required)
    if numbers is None:
        return None
    if (placeholder := _placeholder(numbers)) is not None:
        spellings = values.take(np.unique(codes[numbers == placeholder])).to_pylist()
        if not set(map(class_key, spellings)) & set(map(class_key, options.keep_class)):
            marks, numbers = marks + spellings, numbers[numbers != placeholder]
    if not required and not _is_quantity(numbers[~np.isnan(numbers)], name):
        table.note(f"label: {name!r} numbers classes; if it is a quantity, pass --task regression")
        return None
    if found := [mark for mark in marks if class_key(mark) not in asked]:
        table.note(f"label: {listed(found)} is read as no label; --keep-class keeps a number")
    return list(dict.fromkeys([*options.unlabelled, *marks]))


def _placeholder(numbers: np.ndarray) -> float | None:
    """A lowest value such as −1 or −999, if it stands apart from all others."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    if len(distinct) < 4 or not re.fullmatch(r"-(1|9+)\.0", str(distinct[0])):
        return None
    stands_apart = distinct[1] >= 0 or distinct[0] < min(10 * distinct[1], -90)
    return distinct[0] if stands_apart else None


def _is_quantity(numbers: np.ndarray, name: str) -> bool:
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) > max(5, len(numbers) / 2):  # too many for classes
        return True
    if _CLASS_WORDS & set(words(name)):
        return False
    if (distinct != distinct.round()).any():
        return len(distinct) > _FEW_FRACTIONS
    if len(distinct) <= _FEW_WHOLE_NUMBERS:
        return False
    if distinct[0] in (0, 1) and len(distinct) >= 0.9 * distinct[-1]:
        return _is_bell_shaped(counts)  # classes are numbered like this too, but in no order
    steps = np.diff(distinct)
    has_even_steps = np.mean(steps == steps.min()) > 0.5  # as ages have, and postal codes have not
    return bool(has_even_steps or np.mean(counts == 1) > 0.1)


def _is_bell_shaped(counts: np.ndarray) -> bool:
    """Whether each count is near the one before, and the largest is not at the start."""
    return bool(counts.argmax() > 2 and np.diff(counts).var() < counts.var() / 2)
