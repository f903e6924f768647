"""Delimited text. Arrow parses it, and Python's reader sees the first rows and counts lines."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from itertools import islice
from statistics import mode

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Note, Table, check_names, key, listed

HasHeader = Callable[[str, list[list[str]]], bool]  # from a file's name and its first rows
Row = tuple[int, list[str]]  # its first line, and its cells

_SEPARATORS, _ENCODINGS = ",\t;| ", ["utf_8", "utf_16", "cp1252"]
_SAMPLE_ROWS, _MOST_TITLES = 100, 20
# Pairs of numbers below a comment, or a space after its mark, set it apart from a hashtag.
_COMMENTS_ABOVE = re.compile(rb"(\s*[#%].*\n)+(?=\s*\d+[ \t]+\d)|(\s*[#%]+( .*)?\r?\n)*")
_PADDING = r'(?m)("[^"\n]*")|^ +| +(\r|$)|( ) +'


class Delimited:
    """All cells stay text, without the spaces around them."""

    def __init__(self, data: bytes, name: str, options: ReadOptions, note: Note) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), 2**30))
        self.name, self.note, self.quotes = name, note, options.quotes
        data = self._as_utf8(data, options.encoding)
        above = _COMMENTS_ABOVE.match(data)[0]  # type: ignore[index]
        self.comment = above.strip().rpartition(b"\n")[2].lstrip(b"#% ").decode()
        # Comments become empty lines, so that messages still count lines as an editor does.
        comments = above.count(b"\n")
        self.data = b"\n" * comments + data[len(above) :] if above else data
        self.separator = self._settle_separator(options.separator)
        if b'"' not in self.data and (b"#" in self.data or b"%" in self.data):
            # Later ones, if they can be neither a row nor part of a quoted cell.
            letter = "." if self.separator == " " else f"[^{re.escape(self.separator)}\n]"
            comment = rf"\n[#%]+( {letter}*)?\r?(?=\n|\Z)"
            self.data, later = re.subn(comment.encode(), b"\n", self.data)
            comments += later
        self._note_skipped("lines of comments", comments)

    def table(self, has_header: HasHeader, known: Collection[str]) -> Table:
        """A comment above the rows is their header if only it has one of the `known` names."""
        sample = list(islice(self._rows(), _SAMPLE_ROWS))
        if not sample:
            raise InputError(f"{self.name} is empty.")
        titles = _count_titles([cells for _, cells in sample])
        self._note_skipped("title lines", titles)
        sample = sample[titles:]
        start, first = sample[0]
        self._check_widths(sample, len(first))
        header = [cell.strip() for cell in self.comment.split(self.separator.strip() or None)]
        only_there = set(map(key, header)) - set(map(key, first))
        if len(header) != len(first) or not only_there & set(known):
            header = first if has_header(self.name, [cells for _, cells in sample]) else []
        names = [cell or str(number) for number, cell in enumerate(header or [""] * len(first), 1)]
        check_names(self.name, names)

        cells, empty = _without(self._parse(names, start), [""] * len(names))
        cells, headers = _without(cells, header) if header else (cells, 0)
        self._note_skipped("empty rows", empty)
        self._note_skipped("repeats of the header", headers - 1)
        columns = {  # a separator at the end of each line leaves a column that is blank throughout
            name: column
            for name, title, column in zip(names, first, cells.columns, strict=True)
            if title or not pc.all(pc.equal(column, "")).as_py()
        }

        def place(row: int) -> str:
            lines = (line for line, each in self._rows(start) if each != header)
            return f"line {next(islice(lines, row, None))}"

        layout = f"separated by {self.separator!r}, {'with' if header else 'no'} header"
        self.note(f"{self.name}: {len(cells):,} rows, {layout}")
        return Table(self.name, columns, place, self.note, self.separator, bool(header))

    def _as_utf8(self, data: bytes, encoding: str | None) -> bytes:
        if encoding is None:
            matches = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=10)
            found = [match.encoding for match in matches]
            encoding = "utf_8" if "utf_8" in found or not found else found[0]
            if encoding != "utf_8" and not data.isascii():
                self.note(f"{self.name}: read as {encoding}; if letters look wrong, see --encoding")
        try:
            data = data.decode(encoding).removeprefix("\ufeff").encode()
            if b"\0" in data:
                raise UnicodeError("it holds zero bytes, as utf-16-le does")
        except (LookupError, UnicodeError) as error:
            raise InputError(f"{self.name} is not {encoding}: {error}. See --encoding.") from None
        return data if b"\n" in data else data.replace(b"\r", b"\n")

    def _settle_separator(self, asked: str | None) -> str:
        """Aligned columns are rewritten with one space between cells."""
        separator = "\t" if asked in ("tab", "\\t") else asked
        separator = separator or max(_SEPARATORS, key=lambda mark: self._evidence(self.data, mark))
        head = b"".join(islice(io.BytesIO(self.data), 2 * _SAMPLE_ROWS))
        if asked in (None, " ") and _unaligned(head) != head:
            aligned = self._evidence(_unaligned(head), " ")[0]
            if aligned and aligned >= self._evidence(head, separator)[0]:
                self.data, separator = _unaligned(self.data), " "
        return separator

    def _note_skipped(self, what: str, count: int) -> None:
        if count > 0:
            self.note(f"{self.name}: skipped {what}: {count:,}")

    def _rows(self, first_line: int = 1) -> Iterator[Row]:
        return (row for row in _cut(self.data, self.separator, self.quotes) if row[0] >= first_line)

    def _evidence(self, data: bytes, separator: str) -> tuple[float, bool, bool]:
        """The share of the rows that are cut into equally many cells, and what breaks a tie."""
        sample = islice(_cut(data, separator, self.quotes), _SAMPLE_ROWS)
        widths = [len(cells) for _, cells in sample] or [1]
        if (width := mode(widths)) == 1:
            return 0, separator == ",", False
        share = widths.count(width) / len(widths)
        # Spaces also occur in text, and commas in numbers.
        return share * (0.6 if separator == " " else 1), widths[0] == width, separator != ","

    def _check_widths(self, rows: Iterable[Row], width: int) -> None:
        for line, cells in rows:
            if len(cells) != width:
                cause = f"If {self.separator!r} is not what separates cells, pass --separator."
                if "\n" in "".join(cells):
                    cause = "A quotation mark may not be closed: see --quotes."
                raise InputError(
                    f"{self.name}, line {line} has {len(cells)} cells, but the first row has "
                    f"{width}: {listed(cells)}. {cause}"
                )

    def _parse(self, names: list[str], first_line: int) -> pa.Table:
        """All rows from `first_line` on, a header too."""
        quoted = self.quotes is not False and b'"' in self.data
        start = sum(map(len, islice(io.BytesIO(self.data), first_line - 1)))

        def skip_if_empty(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.replace(self.separator, "").strip() else "skip"

        as_text = dict.fromkeys(names, pa.large_string())
        try:
            cells = pyarrow.csv.read_csv(
                pa.py_buffer(self.data).slice(start),
                pyarrow.csv.ReadOptions(column_names=names, block_size=2**26, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if quoted else False,
                    newlines_in_values=quoted,
                    invalid_row_handler=skip_if_empty,
                ),
                pyarrow.csv.ConvertOptions(column_types=as_text, check_utf8=False),
            )
        except pa.ArrowInvalid as error:
            self._check_widths(self._rows(first_line), len(names))
            raise InputError(f"Cannot read {self.name}: {error}.") from None
        if quoted and self.quotes is None and (swallower := _swallower(cells, self.separator)):
            line = next((line for line, row in self._rows() if swallower in row), first_line)
            raise InputError(
                f"{self.name}, line {line}: a quotation mark is not closed in its row, so the next "
                "rows would be one cell. Mend it, or pass --quotes False to read such marks as "
                "text, or --quotes True if it is one cell."
            )
        return pa.table([pc.utf8_trim_whitespace(column) for column in cells.columns], names)


def _cut(data: bytes, separator: str, quotes: bool | None) -> Iterator[Row]:
    """The rows that are not empty."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    quoting = csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL
    reader, line = csv.reader(lines, delimiter=separator, quoting=quoting), 1  # type: ignore[arg-type]
    for cells in reader:
        if any(map(str.strip, cells)):
            yield line, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _unaligned(data: bytes) -> bytes:
    """With one space between cells."""
    text = pa.array([data.replace(b"\t", b" ")], pa.large_binary())
    return pc.replace_substring_regex(text, _PADDING, r"\1\2\3")[0].as_py()


def _count_titles(rows: list[list[str]]) -> int:
    """Rows above the table: a lone first cell, a remark, or far fewer cells than the table has."""
    width = mode(map(len, reversed(rows)))
    for count, cells in enumerate(rows[: _MOST_TITLES + 1]):
        is_lone = width > 1 and not any(cells[1:])
        is_remark = len(cells) != width and cells[0].startswith(("#", "%"))
        if not (is_lone or is_remark or 2 * len(cells) <= width):
            return count
    return 0


def _without(cells: pa.Table, row: list[str]) -> tuple[pa.Table, int]:
    """The other rows, and how many held just this one's values."""
    same = reduce(pc.and_, map(pc.equal, cells.columns, row))
    count = pc.sum(same, min_count=0).as_py()
    return cells.filter(pc.invert(same)) if count else cells, count


def _swallower(cells: pa.Table, separator: str) -> str | None:
    """A cell of several lines that hold just the separators that rows of the table would."""
    gaps = cells.num_columns - 1
    for number, column in enumerate(cells.columns):
        texts = column.filter(pc.match_substring(column, "\n")).to_pylist()
        counts = [
            [line.count(separator) for line in text.split("\n") if line.strip()] for text in texts
        ]
        like_rows = [each == [gaps - number, *[gaps] * (len(each) - 2), number] for each in counts]
        for text, each, suspect in zip(texts, counts, like_rows, strict=True):
            if suspect and (len(each) >= 10 or 2 * sum(like_rows) > len(texts)):
                return text.strip()
    return None
