"""Delimited text. Arrow parses it, and Python's reader sees the first rows and counts lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from itertools import islice

import charset_normalizer
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Note, Table, check_names, key, listed

HasHeader = Callable[[str, list[list[str]]], bool]  # from a file's name and its first rows
Row = tuple[int, list[str]]  # its first line, and its cells

_SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "spaces"}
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
        self.data = b"\n" * above.count(b"\n") + data[len(above) :] if above else data
        self.separator = self._settle_separator(options.separator)
        self._note_skipped("lines of comments", above.count(b"\n") + self._blank_later_comments())

    def table(self, has_header: HasHeader, known: Collection[str]) -> Table:
        """A comment above the rows is their header if only it has one of the `known` names."""
        sample = list(islice(self._rows(self.data, self.separator), _SAMPLE_ROWS))
        if not sample:
            raise InputError(f"{self.name} is empty.")
        titles = _count_titles([cells for _, cells in sample])
        for line, cells in sample[:titles]:
            self.note(
                f"{self.name}: skipped line {line} as a title: {listed([' '.join(cells).strip()])}"
            )
        start, first = sample[titles]
        self._check_widths(sample[titles:], len(first))
        comment = self.comment.split(self.separator.strip() or None)
        if len(comment) == len(first) and set(map(key, comment)) & set(known) - set(
            map(key, first)
        ):
            header = [cell.strip() for cell in comment]
        else:
            header = first if has_header(self.name, [cells for _, cells in sample[titles:]]) else []
        names = [cell or str(number) for number, cell in enumerate(header or [""] * len(first), 1)]
        check_names(self.name, names)

        cells = self._parse(names, start, titles)
        cells, empty = _without(cells, [""] * len(names))
        cells, headers = _without(cells, header) if header else (cells, 0)
        self._note_skipped("empty rows", empty)
        self._note_skipped("repeats of the header", headers - 1)
        columns = {  # a separator at the end of each line leaves a column that is blank throughout
            name: column
            for name, title, column in zip(names, first, cells.columns, strict=True)
            if title or not pc.all(pc.equal(column, "")).as_py()
        }

        def place(row: int) -> str:
            rows = self._rows(self.data, self.separator)
            lines = (line for line, each in rows if line >= start and each != header)
            return f"line {next(islice(lines, row, None))}"

        separated = _SEPARATORS.get(self.separator, repr(self.separator))
        self.note(
            f"{self.name}: {len(cells):,} rows, separated by {separated}, {'with' if header else 'no'} header"
        )
        return Table(self.name, columns, place, self.note, self.separator, bool(header))

    def _as_utf8(self, data: bytes, encoding: str | None) -> bytes:
        if encoding is None:
            matches = charset_normalizer.from_bytes(
                data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10
            )
            if not matches:
                raise InputError(
                    f"{self.name} is not text in UTF-8, UTF-16 or Windows-1252. Pass its --encoding."
                )
            encoding = max(
                matches, key=lambda match: match.encoding == "utf_8"
            ).encoding  # valid UTF-8 is no accident
            if encoding != "utf_8" and not data.isascii():
                self.note(
                    f"{self.name}: read as {encoding}; if letters look wrong, pass --encoding"
                )
        try:
            data = data.decode(encoding).removeprefix("\ufeff").encode()
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"Cannot read {self.name} with --encoding {encoding}: {error}."
            ) from None
        if b"\0" in data:
            raise InputError(
                f"{self.name} holds zero bytes. If it is text, pass its --encoding, such as utf-16-le."
            )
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

    def _blank_later_comments(self) -> int:
        """Only those that can be neither a row nor part of a quoted cell."""
        if b'"' in self.data or not (b"#" in self.data or b"%" in self.data):
            return 0
        letter = "." if self.separator == " " else f"[^{re.escape(self.separator)}\n]"
        comment = rf"\n[#%]+( {letter}*)?\r?(?=\n|\Z)"
        self.data, count = re.subn(comment.encode(), b"\n", self.data)
        return count

    def _note_skipped(self, what: str, count: int) -> None:
        if count > 0:
            self.note(f"{self.name}: skipped {what}: {count:,}")

    def _rows(self, data: bytes, separator: str) -> Iterator[Row]:
        """Those that are not empty."""
        lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
        quoting = csv.QUOTE_NONE if self.quotes is False else csv.QUOTE_MINIMAL
        reader, line = csv.reader(lines, delimiter=separator, quoting=quoting), 1  # type: ignore[arg-type]
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1

    def _evidence(self, data: bytes, separator: str) -> tuple[float, bool, bool]:
        """The share of the rows that are cut into equally many cells, and what breaks a tie."""
        widths = [len(cells) for _, cells in islice(self._rows(data, separator), _SAMPLE_ROWS)] or [
            1
        ]
        width, rows = Counter(widths).most_common(1)[0]
        if width == 1:
            return 0, separator == ",", False
        share = rows / len(widths) * (0.6 if separator == " " else 1)  # spaces also occur in text
        return share, widths[0] == width, separator != ","  # commas also occur in numbers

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

    def _parse(self, names: list[str], first_line: int, titles: int) -> pa.Table:
        """All rows from `first_line` on, a header too."""
        quoted = self.quotes is not False and b'"' in self.data
        rows = islice(self._rows(self.data, self.separator), titles, None)
        start = sum(map(len, islice(io.BytesIO(self.data), first_line - 1)))
        try:
            cells = pyarrow.csv.read_csv(
                pa.py_buffer(self.data).slice(start),
                pyarrow.csv.ReadOptions(column_names=names, block_size=2**26, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char=quoted and '"',
                    newlines_in_values=quoted,
                    invalid_row_handler=lambda row: (
                        "error" if row.text.replace(self.separator, "").strip() else "skip"
                    ),
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid as error:
            self._check_widths(rows, len(names))
            raise InputError(f"Cannot read {self.name}: {error}.") from None
        if quoted and self.quotes is None and (swallower := _swallower(cells, self.separator)):
            line = next((line for line, row in rows if swallower in row), first_line)
            raise InputError(
                f"{self.name}, line {line}: a quotation mark is not closed in its row, so the next "
                "rows would be one cell. Mend it, or pass --quotes False to read such marks as "
                "text, or --quotes True if it is one cell."
            )
        return pa.table([pc.utf8_trim_whitespace(column) for column in cells.columns], names)


def _unaligned(data: bytes) -> bytes:
    """With one space between cells."""
    text = pa.array([data.replace(b"\t", b" ")], pa.large_binary())
    return pc.replace_substring_regex(text, _PADDING, r"\1\2\3")[0].as_py()


def _count_titles(rows: list[list[str]]) -> int:
    """Rows above the table: a lone first cell, a remark, or far fewer cells than the table has."""
    width = Counter(map(len, rows[::-1])).most_common(1)[0][0]
    for count, cells in enumerate(rows[: _MOST_TITLES + 1]):
        lone = width > 1 and not any(cells[1:])
        if not (
            lone
            or 2 * len(cells) <= width
            or (len(cells) != width and cells[0].startswith(("#", "%")))
        ):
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
