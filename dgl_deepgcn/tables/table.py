"""A table with named columns, from a file or a DataFrame, that can say where each row came from."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import Note

MAX_COLUMNS = 50_000
_SPREAD = 2000  # rows


def key(name: str) -> str:
    """What spellings of a name share. Case, padding and the mark between words do not count."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def words(name: str) -> list[str]:
    """The words of a column's name: from, user and id for `fromUserID` or `from_user_id`."""
    return [
        word.casefold() for word in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\dA-Z_]*|\d+", name)
    ]


def is_list(held: pa.DataType) -> bool:
    return (
        pa.types.is_list(held) or pa.types.is_large_list(held) or pa.types.is_fixed_size_list(held)
    )


def is_text(held: pa.DataType) -> bool:
    held = held.value_type if pa.types.is_dictionary(held) else held
    return pa.types.is_string(held) or pa.types.is_large_string(held)


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quoted, so that no control character in a user's text reaches the terminal."""
    shown = [repr(name if len(str(name)) <= 60 else f"{str(name)[:57]}...") for name in names]
    return ", ".join(
        shown
        if len(shown) <= most
        else [*shown[: most - 2], f"... {shown[-1]} ({len(shown):,} in all)"]
    )


class Column(NamedTuple):
    """Row i holds `values[codes[i]]`. Only distinct values are parsed, which is far cheaper."""

    codes: np.ndarray
    values: pa.Array  # text; a missing one is ""


@dataclass(eq=False)
class Table:
    name: str  # what messages call it
    columns: dict[str, pa.ChunkedArray]
    place: Callable[[int], str]  # of a row, such as "line 7"
    note: Note
    separator: str | None = None  # None for typed data, whose text is exact
    has_header: bool = True
    matrix_shape: tuple[int, int] | None = None  # if the rows are a matrix's entries
    whole: "Table | None" = None  # as it was read, if rows have since been taken or added
    _keys: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self._keys = {key(name): name for name in self.columns}

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def where(self, row: int | np.integer) -> str:
        return f"{self.name}, {self.place(int(row))}"

    def take(self, rows: np.ndarray) -> "Table":
        """Those rows, which still know their places and how the whole file writes numbers."""
        columns = {name: cells.take(rows) for name, cells in self.columns.items()}
        part = replace(self, columns=columns, place=lambda row: self.place(int(rows[row])))
        part.whole = self.whole or self
        return part

    def spread(self) -> "Table":
        """Rows from all over the table as it was read: all of them, unless this is a small part."""
        if self.whole is None or len(self.whole) <= len(self):
            return self.whole or self
        return self.whole.take(np.arange(0, len(self.whole), len(self.whole) // _SPREAD + 1))

    def find(self, *names: str) -> str | None:
        """The first of `names` that is a column, as this table spells it."""
        return next((self._keys[key(name)] for name in names if key(name) in self._keys), None)

    def require(self, name: str, purpose: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        nearest = get_close_matches(key(name), self._keys, n=1) if self.has_header else []
        hint = f" Did you mean {self._keys[nearest[0]]!r}?" if nearest else ""
        numbered = (
            ""
            if self.has_header
            else " It has no header, so they are numbered; if it has one, pass --header."
        )
        raise InputError(
            f"{self.name} has no column {name!r} {purpose}.{hint} "
            f"Its columns are {listed(self.columns)}.{numbered}"
        )

    def is_plain(self, name: str) -> bool:
        """Whether a column holds text, numbers or dates, and so may hold ids or times."""
        held = self.columns[name].type
        held = held.value_type if pa.types.is_dictionary(held) else held
        kinds = (
            pa.types.is_integer,
            pa.types.is_floating,
            pa.types.is_decimal,
            pa.types.is_timestamp,
            pa.types.is_date,
        )
        return is_text(held) or any(is_kind(held) for is_kind in kinds)

    def text(self, name: str) -> pa.ChunkedArray:
        return self.as_text(self.columns[name], name)

    def original(self, name: str) -> Any:
        """A column for pandas, with the type that the user's data has."""
        return self.columns[name].to_pandas()

    def column(self, name: str) -> Column:
        cells = self.columns[name]
        if pa.types.is_nested(cells.type) or pa.types.is_dictionary(cells.type):
            cells = self.as_text(cells, name)
        coded = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
        return Column(coded.indices.to_numpy(), self.as_text(coded.dictionary, name))

    @cached_property
    def sample(self) -> pa.Array:
        """The distinct text of some first rows, from which to learn how the file writes numbers."""
        if self.whole is not None:
            return self.whole.sample
        rows = max(20, 200_000 // len(self.columns))
        heads = (self.as_text(self.columns[name][:rows], name) for name in self.text_columns)
        return pc.unique(
            pa.chunked_array([chunk for head in heads for chunk in head.chunks], pa.large_string())
        )

    @cached_property
    def text_columns(self) -> set[str]:
        """Those of text, but for the many of a wide table that hold only a digit or two."""
        names = (name for name, cells in self.columns.items() if is_text(cells.type))
        return {
            name for name in names if (pc.max(pc.binary_length(self.text(name))).as_py() or 0) > 2
        }

    def as_text(self, cells: pa.Array, name: str) -> pa.Array:
        """Some `cells` of the column `name`."""
        if cells.type == pa.large_string() and not cells.null_count:
            return cells
        try:
            if is_list(cells.type):
                cells = pc.binary_join(cells.cast(pa.list_(pa.string())), "|")
            elif pa.types.is_floating(cells.type):
                cells = pc.if_else(pc.is_nan(cells), None, cells)
                is_whole = pc.and_(
                    pc.equal(pc.floor(cells), cells), pc.less(pc.abs(cells), 2.0**53)
                )
                if pc.all(is_whole).as_py():  # as when a missing value has turned ints into floats
                    cells = cells.cast(pa.int64())
            return cells.cast(pa.large_string()).fill_null("")
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
            raise InputError(
                f"{self.name}: column {name!r} holds {cells.type}, which is neither text, numbers "
                "nor dates. Convert it, or leave it out with --ignore."
            ) from None


def check_names(table: str, names: list[str]) -> None:
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{table} has {len(names):,} columns. The limit is {MAX_COLUMNS:,}.")
    seen: dict[str, int] = {}
    for number, name in enumerate(names, 1):
        if (first := seen.setdefault(key(name), number)) != number:
            raise InputError(
                f"{table}: columns {first} and {number} are both named {name!r}. Rename one or, if "
                "the first row is no header, pass --no-header."
            )
