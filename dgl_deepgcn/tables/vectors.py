"""A column with a vector in each cell, as one column of numbers for each entry."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Table, check_names, is_list, listed
from dgl_deepgcn.tables.values import is_missing, is_number, matches

_WRAPPING = r"np\.\w+\(|array\(|tensor\(|,? *dtype=[\w.]+|[\[\](){}]"
_ENTRY = r"(?i:[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf))"
_ENTRIES = rf"^{_ENTRY}( {_ENTRY})*$"
_SAMPLE, _MOST = 200, 0.9


def find_vectors(table: Table, names: list[str], asked: list[str]) -> dict[str, int]:
    """The width of each column of `names` that holds vectors, as those `asked` for must.

    Whole numbers in lists of any length are no vector but tags, which are read as words.
    """
    widths = {}
    for name in names:
        if name in asked or is_list(table.columns[name].type) or name in table.text_columns:
            cells = table.columns[name].drop_null()
            cells = cells if is_list(cells.type) else table.text(name)
            if not is_list(cells.type):
                cells = cells.filter(pc.greater(pc.binary_length(cells), 0))
            sample = cells.take(np.linspace(0, len(cells) - 1, min(len(cells), _SAMPLE), dtype=int))
            if width := _width(sample.combine_chunks(), table.where(0), name):
                widths[name] = width
            elif name in asked:
                raise InputError(
                    f"{table.name}: column {name!r} holds no lists of numbers of one length."
                )
    return widths


def entry_names(name: str, width: int) -> list[str]:
    return [f"{name}[{index}]" for index in range(width)]


def unpacked(table: Table, widths: dict[str, int]) -> Table:
    """The table with the columns NAME[0], NAME[1], ... added for each vector."""
    columns = dict(table.columns)
    for name, width in widths.items():
        check_names(table.name, [*columns, *entry_names(name, width)])
        matrix = _matrix(table, table.require(name, "that the model was trained on"), width)
        columns |= {
            entry: pa.chunked_array([values])
            for entry, values in zip(entry_names(name, width), matrix, strict=True)
        }
    return replace(table, columns=columns) if widths else table


def _width(sample: pa.Array, where: str, name: str) -> int:
    """0 if these cells are no vectors."""
    if not is_list(sample.type):
        sample = sample.filter(~is_missing(sample))
        if len(sample) and matches(sample, r"^(\w+\()?\[[\d\s.,e+-]+\.\.\.").all():
            raise InputError(
                f"{where}: the vectors in column {name!r} were saved cut short, with '...' for "
                "most of their numbers. Save them as lists, or as Parquet."
            )
        if is_number(sample).sum() >= _MOST * len(sample):
            return 0
    lists = _as_lists(sample)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    if not lengths.any() or lists.null_count > (1 - _MOST) * len(lists):
        return 0
    counts, entries = (
        np.bincount(lengths[lengths > 0]),
        lists.flatten().to_numpy(zero_copy_only=False),
    )
    are_tags = counts.max() < _MOST * counts.sum() and (entries == entries.round()).all()
    return 0 if are_tags else int(counts.argmax())


def _as_lists(cells: pa.Array) -> pa.Array:
    """Null where a cell is not a list of numbers."""
    floats = pa.large_list(pa.float64())
    if is_list(cells.type):
        held = cells.type.value_type
        is_numeric = (
            pa.types.is_floating(held) or pa.types.is_integer(held) or pa.types.is_boolean(held)
        )
        return cells.cast(floats, safe=False) if is_numeric else pa.nulls(len(cells), floats)
    if matches(cells, ";").any():  # which leaves the comma to be the decimal mark
        cells = pc.replace_substring(cells, ",", ".")
    bare = pc.replace_substring_regex(cells, _WRAPPING, "")
    spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(bare, r"[,;|\s]+", " "))
    sound = pc.if_else(pc.match_substring_regex(spaced, _ENTRIES), spaced, None)
    return pc.split_pattern(pc.replace_substring(sound, "+", ""), " ").cast(floats)


def _matrix(table: Table, name: str, width: int) -> np.ndarray:
    """(width, rows), with NaN for a blank cell."""
    typed = is_list(table.columns[name].type)
    cells = (table.columns[name] if typed else table.text(name)).combine_chunks()
    lists = _as_lists(cells)
    whole = pc.list_value_length(lists).fill_null(0).to_numpy() == width
    if typed:
        blank = pc.list_value_length(cells).fill_null(0).to_numpy() == 0
    else:
        blank = is_missing(pc.utf8_trim(cells, "[]() "))
    if len(wrong := np.flatnonzero(~whole & ~blank)):
        raise InputError(
            f"{table.where(wrong[0])}: {listed([str(cells[wrong[0]])])} in column {name!r} is "
            f"not a vector of {width} numbers, as is expected there. To read the column as words, "
            f"train with --kind {name}=text."
        )
    matrix = np.full((width, len(cells)), np.nan)
    matrix[:, whole] = (
        lists.filter(whole).flatten().to_numpy(zero_copy_only=False).reshape(-1, width).T
    )
    return matrix
