"""From a CSV, TSV, gzip or Parquet file, or a DataFrame, to a `Table`."""

import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.data.tables.table import Note, Table, check_names, listed
from dgl_deepgcn.errors import InputError

Source: TypeAlias = str | Path | pd.DataFrame
HasHeader = Callable[[str, list[list[str]]], bool]  # from a file's name and its first rows

MAX_BYTES = 2**32  # of a text file, unpacked
_SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "spaces"}
_SAMPLE_ROWS, _MOST_TITLES = 100, 20


def read_table(source: Source, what: str, options: ReadOptions, has_header: HasHeader, note: Note) -> Table:
    """The table of `what` (nodes or edges). A text file's cells all stay text."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, f"The {what} table", note)
    if not isinstance(source, str | Path):
        raise InputError(f"The {what} must be a path or a pandas DataFrame, not {type(source).__name__}.")
    path = Path(source).expanduser()
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return _from_frame(pd.read_parquet(path, dtype_backend="pyarrow"), str(source), note)
        if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip", ".json"):
            raise InputError(f"{source} is not a CSV, TSV or Parquet file. Save its table as one.")
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if path.stat().st_size > MAX_BYTES or len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise InputError(f"{source} holds over {MAX_BYTES >> 30} GiB of text, the limit. Save it as Parquet.")
    except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
        raise InputError(f"Cannot read {source}: {getattr(error, 'strerror', None) or error}.") from None
    data = _as_utf8(data, str(source), options.encoding, note)
    return _Delimited(data, str(source), options.separator, note).table(has_header)


def _from_frame(frame: pd.DataFrame, name: str, note: Note) -> Table:
    series = [(str(label), column) for label, column in frame.items()]
    if (any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)) and len(frame):
        levels = [(str(level or "index"), frame.index.get_level_values(i)) for i, level in enumerate(frame.index.names)]
        series = [(label, pd.Series(level)) for label, level in levels if label not in frame.columns] + series
    if not series:
        raise InputError(f"{name} is empty.")
    check_names(name, [label for label, _ in series])

    def cells(column: pd.Series) -> pa.ChunkedArray:
        try:
            array = pa.array(np.asarray(column) if isinstance(column.dtype, pd.SparseDtype) else column)
        except (pa.ArrowException, OverflowError):  # mixed types, or whole numbers past 64 bits
            array = pa.array(column.map(str, na_action="ignore"))
        return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])

    return Table(name, {label: cells(column) for label, column in series}, lambda row: f"row {row + 1}", note)


def _as_utf8(data: bytes, name: str, encoding: str | None, note: Note) -> bytes:
    if encoding is None:
        matches = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10)
        if not matches:
            raise InputError(f"{name} is not text in UTF-8, UTF-16 or Windows-1252. Name its encoding with --encoding.")
        encoding = max(matches, key=lambda match: match.encoding == "utf_8").encoding  # valid UTF-8 is no accident
        if encoding != "utf_8" and not data.isascii():
            note(f"{name}: read as {encoding}; if letters look wrong, pass --encoding")
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise InputError(f"Cannot read {name} with --encoding {encoding}: {error}.") from None
    if "\0" in text:
        raise InputError(f"{name} holds zero bytes. If it is text, name its encoding, such as --encoding utf-16-le.")
    return text.encode()


class _Delimited:
    """Arrow parses the file. Python's reader sees its first rows, and counts lines when a message needs one."""

    def __init__(self, data: bytes, name: str, separator: str | None, note: Note) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), 2**30))
        self.data, self.name, self.note = data, name, note
        self.separator = {"tab": "\t", "\\t": "\t"}.get(separator, separator) if separator else self._likeliest()

    def records(self, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The first line and the cells of each row that is not empty."""
        lines = io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="")
        reader, line = csv.reader(lines, delimiter=separator, strict=strict), 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield line, [cell.strip() for cell in cells]
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.name}, line {line}: a quotation mark is not closed ({error}).") from None

    def _likeliest(self) -> str:
        """The separator that cuts the most rows into one number of cells, and the first row too."""

        def evidence(separator: str) -> tuple[float, bool, bool]:
            widths = [len(cells) for _, cells in islice(self.records(separator), _SAMPLE_ROWS)] or [1]
            width, rows = Counter(widths).most_common(1)[0]
            share = (width > 1) * rows / len(widths) * (0.5 if separator == " " else 1)  # spaces also occur in text
            return share, widths[0] == width, separator != ","  # commas also occur in numbers

        best = max(_SEPARATORS, key=evidence)
        return best if evidence(best)[0] else ","

    def table(self, has_header: HasHeader) -> Table:
        sample = list(islice(self.records(self.separator), _SAMPLE_ROWS))
        if not sample:
            raise InputError(f"{self.name} is empty.")
        titles = self._count_titles([cells for _, cells in sample])
        for line, cells in sample[:titles]:
            self.note(f"{self.name}: skipped line {line} as a title: {listed([' '.join(cells).strip()])}")
        first_line, first = sample[titles]
        self._check_widths(iter(sample[titles:]), len(first))
        header = has_header(self.name, [cells for _, cells in sample[titles:]])
        names = [cell if header and cell else str(number) for number, cell in enumerate(first, 1)]
        check_names(self.name, names)
        cells = self._parse(names, first_line, titles)
        rows = np.setdiff1d(np.arange(len(cells)), empty := _rows_like(cells, [""] * len(names)), assume_unique=True)
        headers = _rows_like(cells, first) if header else empty[:0]
        for count, what in ((len(empty), "empty rows"), (len(headers) - 1, "repeats of the header")):
            if count > 0:
                self.note(f"{self.name}: skipped {what}: {count:,}")
        kept = ~np.isin(rows, headers)
        cells = cells.take(rows[kept]) if len(empty) or len(headers) > 1 else cells[len(headers) :]

        def place(row: int) -> str:
            return f"line {next(islice(self.records(self.separator), titles + np.flatnonzero(kept)[row], None))[0]}"

        columns = dict(zip(names, cells.columns, strict=True))
        for name, title in zip(names, first, strict=True):  # what a separator at the end of each line leaves
            if not title and pc.all(pc.equal(pc.utf8_trim_whitespace(columns[name]), "")).as_py():
                del columns[name]
        separated = _SEPARATORS.get(self.separator, repr(self.separator))
        self.note(f"{self.name}: {len(cells):,} rows, separated by {separated}, {'with' if header else 'no'} header")
        return Table(self.name, columns, place, self.note, self.separator, header)

    @staticmethod
    def _count_titles(rows: list[list[str]]) -> int:
        """Rows above the table: a lone first cell, a comment, or far fewer cells than the table has."""
        width = Counter(map(len, rows[::-1])).most_common(1)[0][0]
        for count, cells in enumerate(rows[: min(_MOST_TITLES, len(rows) - 1) + 1]):
            lone = width > 1 and not any(cells[1:])
            if not (lone or 2 * len(cells) <= width or (len(cells) != width and cells[0].startswith("#"))):
                return count
        return 0

    def _check_widths(self, records: Iterator[tuple[int, list[str]]], width: int) -> None:
        for line, cells in records:
            if len(cells) != width:
                raise InputError(
                    f"{self.name}, line {line} has {len(cells)} cells, but the first row has {width}: {listed(cells)}. "
                    f"If {self.separator!r} is not what separates cells, pass --separator."
                )

    def _parse(self, names: list[str], first_line: int, titles: int) -> pa.Table:
        """All rows from `first_line` on, a header too."""
        with io.TextIOWrapper(io.BytesIO(self.data), "utf-8", newline="") as lines:
            start = sum(len(line.encode()) for line in islice(lines, first_line - 1))
        quoted = b'"' in self.data
        try:
            cells = pyarrow.csv.read_csv(
                pa.py_buffer(self.data).slice(start),
                pyarrow.csv.ReadOptions(column_names=names, block_size=2**26, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=quoted,
                    invalid_row_handler=lambda row: "error" if row.text.replace(self.separator, "").strip() else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
            )
        except pa.ArrowInvalid as error:
            self._check_widths(islice(self.records(self.separator), titles, None), len(names))
            raise InputError(f"Cannot read {self.name}: {error}.") from None
        if quoted and pc.any(pc.match_substring(cells.columns[-1], "\n")).as_py():
            for _ in self.records(self.separator, strict=True):  # an open quote there would swallow rows unseen
                pass
        return cells


def _rows_like(cells: pa.Table, values: list[str]) -> np.ndarray:
    """The rows that hold just `values`."""
    rows = None
    for column, value in zip(cells.columns, values, strict=True):
        same = pc.equal(pc.utf8_trim_whitespace(column if rows is None else column.take(rows)), value).to_numpy()
        rows = np.flatnonzero(same) if rows is None else rows[same]
        if not len(rows):
            break
    assert rows is not None
    return rows
