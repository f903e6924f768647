"""Label columns that hold quantities."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.config import ReadOptions, TableOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.classes import class_key, means_no_label
from dgl_deepgcn.tables.encoders import has_codes
from dgl_deepgcn.tables.table import Table, listed, words
from dgl_deepgcn.tables.values import Cells, is_number, matches

_FEW_FRACTIONS, _FEW_WHOLE_NUMBERS = 10, 20  # distinct values, which may well name classes
_MEASURED = r"^\s*[+-]?\d+[.,]\d+\s*[^\d\s.,]{0,8}\s*$"  # a fraction, perhaps with a unit
_CODE = r"-?(\d)\1{2,}"  # such as 999 or -888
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
    if not required and matches(values, _MEASURED).sum() > max(_FEW_WHOLE_NUMBERS, len(values) / 2):
        _refuse_text_among_fractions(Cells(table, name, options), options)
    if not required and (is_numeric.sum() <= 5 or has_codes(Cells(table, name, options))):
        return None
    asked = set(map(class_key, options.unlabelled))
    texts = values.filter(~is_numeric).to_pylist() if not asked else values.to_pylist()
    marks = [text for text in texts if text and (class_key(text) in asked or means_no_label(text))]
    numbers = read_quantity(table, name, marks, options, required)
    if numbers is None:
        return None
    for placeholder in _placeholders(numbers):
        spellings = values.take(np.unique(codes[numbers == placeholder])).to_pylist()
        if not set(map(class_key, spellings)) & set(map(class_key, options.keep_class)):
            marks, numbers = marks + spellings, np.where(numbers == placeholder, np.nan, numbers)
    if not required and not _is_quantity(numbers[~np.isnan(numbers)], name):
        table.note(f"label: {name!r} numbers classes; if it is a quantity, pass --task regression")
        return None
    if found := [mark for mark in marks if class_key(mark) not in asked]:
        table.note(f"label: {listed(found)} is read as no label; --keep-class keeps a number")
    return list(dict.fromkeys([*options.unlabelled, *marks]))


def _refuse_text_among_fractions(cells: Cells, options: TableOptions) -> None:
    """Many fractions are no classes, whatever stands beside them."""
    if _CLASS_WORDS & set(words(cells.name)[-1:]):
        return
    asked = set(map(class_key, options.unlabelled))
    marks = [
        text
        for text in cells.column.values.to_pylist()
        if class_key(text) in asked or means_no_label(text)
    ]
    try:
        read_quantity(cells.table, cells.name, marks, options)
    except InputError as error:
        raise InputError(
            f"{error} The label seems to be a quantity. Write only numbers, name a mark for no "
            "label with --unlabelled, or pass --task classification."
        ) from None


def _placeholders(numbers: np.ndarray) -> list[float]:
    """Values such as −1, −888 or 9999 that stand apart from all others, and so mean no label."""
    distinct, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    is_code = np.zeros(len(distinct), bool)
    for place in {*range(len(distinct))[:3], *range(len(distinct))[-3:]}:
        text = f"{distinct[place]:.12g}"
        is_code[place] = bool(re.fullmatch(r"-(1|9+)", text)) and place == 0
        is_code[place] |= bool(re.fullmatch(_CODE, text)) and (text < "0" or counts[place] > 1)
    others = distinct[~is_code]
    if len(others) < 3:
        return []
    floor = 0 if others[0] >= 0 else min(10 * others[0], -90)
    is_apart = (distinct < floor) | (distinct > max(5 * others[-1], 0))
    return distinct[is_code & is_apart].tolist()


def _is_quantity(numbers: np.ndarray, name: str) -> bool:
    distinct, counts = np.unique(numbers, return_counts=True)
    if len(distinct) > max(5, len(numbers) / 2):  # too many for classes
        return True
    if (distinct != distinct.round()).any():  # an icd_code names classes, a class_share does not
        return len(distinct) > _FEW_FRACTIONS and not _CLASS_WORDS & set(words(name)[-1:])
    if len(distinct) <= _FEW_WHOLE_NUMBERS or _CLASS_WORDS & set(words(name)):
        return False
    if distinct[0] in (0, 1) and len(distinct) >= 0.9 * distinct[-1]:
        return _is_bell_shaped(counts)  # classes are numbered like this too, but in no order
    steps = np.diff(distinct)
    has_even_steps = np.mean(steps == steps.min()) > 0.5  # as ages have, and postal codes have not
    return bool(has_even_steps or np.mean(counts == 1) > 0.1)


def _is_bell_shaped(counts: np.ndarray) -> bool:
    """Whether each count is near the one before, and the largest is not at the start."""
    return bool(counts.argmax() > 2 and np.diff(counts).var() < counts.var() / 2)
