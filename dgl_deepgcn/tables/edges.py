"""The rows of an edge table as pairs of node numbers, each pair once."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Table, listed
from dgl_deepgcn.tables.values import Cells

_WHOLE = r"^([+-]?\d+)[.,]0+$"


class EdgeList(NamedTuple):
    src: np.ndarray
    dst: np.ndarray
    weight: np.ndarray | None
    time: np.ndarray | None


def other_nodes_at(table: Table, name: str) -> tuple[np.ndarray, int]:
    """The number of each row's value among the column's distinct ones, and their count."""
    ends = table.text(name)
    if (blank := pc.index(ends, "").as_py()) >= 0:
        raise InputError(f"{table.where(blank)}: the id in column {name!r} is blank.")
    distinct = pc.unique(ends).sort()
    table.note(
        f"{table.name}: the ids in column {name!r} are not the nodes', so they are "
        f"{len(distinct):,} nodes of their own; --other-ids neither undoes that"
    )
    return pc.index_in(ends, distinct).to_numpy().astype(np.int64), len(distinct)


def nodes_at(edges: Table, name: str, nodes: Table, id_name: str, ids: pa.Array) -> np.ndarray:
    ends = edges.text(name)
    found = pc.index_in(ends, ids)
    whole = pc.replace_substring_regex(ids, _WHOLE, r"\1") if found.null_count else ids
    if found.null_count and pc.count_distinct(whole).as_py() == len(ids):
        mended = pc.coalesce(
            found, pc.index_in(pc.replace_substring_regex(ends, _WHOLE, r"\1"), whole)
        )
        if count := found.null_count - mended.null_count:
            edges.note(f"{edges.name}: ids in column {name!r} matched as 1.0 matches 1: {count:,}")
        found = mended
    if found.null_count:
        row = pc.index(found.is_null(), True).as_py()
        raise InputError(
            f"{edges.where(row)}: {listed([ends[row].as_py()])} in column {name!r} is not an id in "
            f"column {id_name!r} of {nodes.name} (rows like it: {found.null_count:,} of "
            f"{len(ends):,}). {_why(ends, row, nodes, ids)}"
        )
    return found.to_numpy().astype(np.int64)


def _why(ends: pa.ChunkedArray, row: int, nodes: Table, ids: pa.Array) -> str:
    """A likely cause of an unknown id."""
    value = ends[row].as_py()
    sample = pa.chunked_array([*ends[row : row + 1].chunks, *ends[:1000].chunks])
    for other, cells in nodes.columns.items():
        distinct = not pa.types.is_nested(cells.type) and len(pc.unique(cells[:50])) == min(
            50, len(cells)
        )
        if distinct and pc.all(pc.is_in(sample, nodes.text(other).combine_chunks())).as_py():
            return f"The column {other!r} fits the edges: pass --id {other}."

    def loose(text: pa.Array) -> pa.Array:
        return pc.utf8_ltrim(pc.utf8_lower(pc.replace_substring_regex(text, _WHOLE, r"\1")), "0 ")

    similar = ids.filter(pc.equal(loose(ids), loose(pa.array([value], ids.type))[0]))
    if value and len(similar):
        return (
            f"Ids are exact text, and the nodes have {listed(similar.to_pylist())}: "
            "spell them alike in both files."
        )
    if re.fullmatch(r"\d[.,]\d+[eE]\+?\d+", value):
        return "A spreadsheet has rounded this id. Save the column as text."
    return (
        "Add the node, or remove the edge. --id, --source and --target name the columns, and "
        "--other-ids an end that holds other things than nodes."
    )


def read_weights(cells: Cells) -> np.ndarray:
    weight = cells.numbers(required=True)
    assert weight is not None
    if not (sound := weight >= 0).all():
        raise cells.error(
            cells.column.codes[sound.argmin()],
            "is not a weight, which is a finite number of 0 or more",
        )
    return weight


def distinct_edges(edges: EdgeList, nodes: int, directed: bool, table: Table) -> EdgeList:
    """Each pair of nodes once, with its largest weight and its first time.

    With both, a pair whose largest weight rose comes again at that time, with the rise. So its
    weights up to any moment add up to the largest that was known then.
    """
    src, dst, weight, time = edges
    proper = src != dst
    pairs = (
        dst * nodes + src if directed else np.maximum(src, dst) * nodes + np.minimum(src, dst)
    )[proper]
    if weight is None and time is None:
        pairs.sort()
    else:
        order = pairs.argsort() if time is None else np.lexsort((time[proper], pairs))
        pairs = pairs[order]
        weight, time = (
            None if values is None else values[proper][order] for values in (weight, time)
        )
    kept = np.diff(pairs, prepend=-1) != 0
    if loops := len(src) - len(pairs):
        table.note(f"{table.name}: left out self-loops, which every node gets anyway: {loops:,}")
    if repeats := np.count_nonzero(~kept):
        again = "again" if directed else "again, or the other way,"
        once = "once" if weight is None else "once, with their largest weight"
        table.note(f"{table.name}: edges listed {again} that count {once}: {repeats:,}")
    if weight is not None and repeats and time is None:
        weight = np.maximum.reduceat(weight, np.flatnonzero(kept))[kept.cumsum() - 1]
    elif weight is not None and repeats:
        largest = pd.Series(weight).groupby(pairs).cummax().to_numpy()
        weight = np.where(kept, largest, np.diff(largest, prepend=0))
        kept |= weight > 0
    dst, src = np.divmod(pairs[kept], nodes)
    weight, time = (
        None if values is None else np.tile(values[kept], 1 if directed else 2)
        for values in (weight, time)
    )
    if directed:
        return EdgeList(src, dst, weight, time)
    return EdgeList(np.concatenate([src, dst]), np.concatenate([dst, src]), weight, time)
