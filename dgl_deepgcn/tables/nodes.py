"""The node table: whether it has a header, and which column holds the ids."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.reading import TableLike, read_table
from dgl_deepgcn.tables.table import Note, Table, key, listed

ID_NAMES = ("id", "node", "node_id", "nodeid", "index")
LABEL_NAMES = ("label", "labels", "class", "target", "y")
NUMERIC = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")


def read_nodes(
    source: TableLike, options: ReadOptions, known: tuple[str, ...], note: Note
) -> Table:
    names = {
        key(name)
        for name in (*known, options.id or "", *ID_NAMES, *LABEL_NAMES)
        if not name.isdecimal()
    } - {""}
    table = read_table(
        source,
        "nodes",
        options,
        lambda name, rows: _has_header(name, rows, names, options.header),
        note,
        names,
    )
    if not len(table):
        raise InputError(f"{table.name} has a header but no rows.")
    return table


def _has_header(name: str, rows: list[list[str]], known: set[str], said: bool | None) -> bool:
    if said is not None:
        return said
    columns = [(first, [cell for cell in rest if cell]) for first, *rest in zip(*rows, strict=True)]
    if any(key(first) in known and rest.count(first) <= len(rest) / 10 for first, rest in columns):
        return True
    over_numbers = [first for first, rest in columns if rest and all(map(NUMERIC.fullmatch, rest))]
    if any(len(first) > 4 and not NUMERIC.fullmatch(first) for first in over_numbers):
        return True
    recurring = sum(first in rest for first, rest in columns)
    # These are short, and so perhaps missing values.
    named = [first for first in over_numbers if not NUMERIC.fullmatch(first)]
    if named and not recurring:
        return True
    counting = [int(first) for first in over_numbers if first.isdecimal() and len(first) < 9]
    # Years count up, and so do the names that pandas gives columns.
    numbered = len(counting) > 1 and set(np.diff(counting)) == {1}
    if not named and not numbered and (recurring or over_numbers):
        return False
    raise InputError(
        f"{name}: is the first row, {listed(rows[0])}, a header? Pass --header or --no-header."
    )


def id_column(table: Table, asked: str | None, usual: str | None) -> str:
    if asked is not None:
        return table.require(asked, "for --id")
    return table.find(*filter(None, [usual]), *ID_NAMES) or next(iter(table.columns))


def sorted_ids(table: Table, name: str) -> tuple[np.ndarray, pa.Array]:
    """The rows in the order of their ids, and those ids. Blanks and repeats are refused."""
    text = table.text(name).combine_chunks()
    rows = pc.sort_indices(text).to_numpy().astype(np.int64)
    ids = text.take(rows)
    if ids[0].as_py() == "":
        raise InputError(
            f"{table.where(rows[0])}: the id in column {name!r} is blank. "
            "--id names the column of ids."
        )
    if len(repeats := np.flatnonzero(pc.equal(ids[1:], ids[:-1]).to_numpy(zero_copy_only=False))):
        node = repeats[rows[repeats + 1].argmin()]
        raise InputError(
            f"{table.where(rows[node + 1])}: the id {listed([ids[node].as_py()])} in column "
            f"{name!r} is a duplicate of {table.place(rows[node])}. Each node needs one row; "
            "--id names the column of ids."
        )
    return rows, ids
