"""The rows of an edge table as pairs of node numbers, each pair once."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Table, listed
from dgl_deepgcn.tables.values import WHOLE, Cells, matches

_RULES = {
    True: "Repeats add up, but a pair listed both ways counts as its heavier way",
    False: "Each pair counts once, with its largest weight",
}
INTEGER = r"^(0|-?[1-9]\d{0,17})$"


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


def _matched(edges: Table, name: str, ids: pa.Array) -> pa.ChunkedArray:
    """Each row's place among the `ids`, or null."""
    ends = edges.text(name)
    found = pc.index_in(ends, ids)
    whole = pc.replace_substring_regex(ids, WHOLE, r"\1") if found.null_count else ids
    if found.null_count and pc.count_distinct(whole).as_py() == len(ids):
        mended = pc.coalesce(
            found, pc.index_in(pc.replace_substring_regex(ends, WHOLE, r"\1"), whole)
        )
        if count := found.null_count - mended.null_count:
            edges.note(f"{edges.name}: ids in column {name!r} matched as 1.0 matches 1: {count:,}")
        found = mended
    return found


def with_added_nodes(nodes: Table, id_name: str, edges: Table, ends: list[str]) -> Table:
    """The node table, and after it a blank row for each id that only the edges have."""
    ids = nodes.text(id_name).combine_chunks()
    unknown = [edges.text(name).filter(_matched(edges, name, ids).is_null()) for name in ends]
    added = pc.unique(pa.chunked_array([each.combine_chunks() for each in unknown], ids.type))
    added = added.filter(pc.not_equal(added, "")).sort()
    if not len(added):
        return nodes
    nodes.note(f"{nodes.name}: nodes added for ids that only the edges have: {len(added):,}")
    columns = {
        name: pa.chunked_array([*cells.chunks, pa.nulls(len(added), cells.type)])
        for name, cells in nodes.columns.items()
    }
    columns[id_name] = pa.chunked_array([ids, added])
    if pa.types.is_integer(nodes.columns[id_name].type) and matches(added, INTEGER).all():
        columns[id_name] = columns[id_name].cast(pa.int64())

    def place(row: int) -> str:
        return nodes.place(row) if row < len(nodes) else "a node that --add-nodes added"

    return replace(nodes, columns=columns, place=place, whole=nodes.whole or nodes)


def nodes_at(edges: Table, name: str, nodes: Table, id_name: str, ids: pa.Array) -> np.ndarray:
    found = _matched(edges, name, ids)
    if found.null_count:
        row, ends = pc.index(found.is_null(), True).as_py(), edges.text(name)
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
        return pc.utf8_ltrim(pc.utf8_lower(pc.replace_substring_regex(text, WHOLE, r"\1")), "0 ")

    similar = ids.filter(pc.equal(loose(ids), loose(pa.array([value], ids.type))[0]))
    if value and len(similar):
        return (
            f"Ids are exact text, and the nodes have {listed(similar.to_pylist())}: "
            "spell them alike in both files."
        )
    if re.fullmatch(r"\d[.,]\d+[eE]\+?\d+", value):
        return "A spreadsheet has rounded this id. Save the column as text."
    return (
        "--add-nodes makes a node of each such id. --id, --source and --target name the "
        "columns, and --other-ids an end that holds other things than nodes."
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


def distinct_edges(
    rows: EdgeList, nodes: int, directed: bool, table: Table, adds_repeats: bool = False
) -> EdgeList:
    """Each pair of nodes once, or with times once for each time at which its weight rose.

    So a pair's weights up to any moment add up to what was known then.

    Args:
        adds_repeats: Whether the weights of repeated rows add up. Else the largest counts. Either
            way an undirected pair takes the heavier of its two directions, as many files list both.
    """
    src, dst, weight, time = rows
    proper = np.flatnonzero(src != dst)
    if loops := len(src) - len(proper):
        table.note(f"{table.name}: left out self-loops, which every node gets anyway: {loops:,}")
    pairs = dst * nodes + src if directed else np.maximum(src, dst) * nodes + np.minimum(src, dst)
    keys = (2 * pairs + (src > dst))[proper]  # the pair, and the way that it is listed
    if weight is None and time is None:
        keys.sort()
    else:
        order = keys.argsort() if time is None else np.lexsort((time[proper], keys // 2))
        keys, proper = keys[order], proper[order]
        weight, time = (None if values is None else values[proper] for values in (weight, time))
    pairs = keys // 2
    kept = np.diff(pairs, prepend=-1) != 0
    if not kept.all():
        weight, kept = _merged(keys, weight, time, adds_repeats)
        table.note(
            f"{table.name}: rows that list a pair of nodes again: "
            f"{np.count_nonzero(np.diff(pairs) == 0):,}. {_RULES[adds_repeats]}"
        )
    dst, src = np.divmod(pairs[kept], nodes)
    weight, time = (
        None if values is None else np.tile(values[kept], 1 if directed else 2)
        for values in (weight, time)
    )
    if directed:
        return EdgeList(src, dst, weight, time)
    return EdgeList(np.concatenate([src, dst]), np.concatenate([dst, src]), weight, time)


def _merged(
    keys: np.ndarray,
    weight: np.ndarray | None,
    time: np.ndarray | None,
    adds_repeats: bool,
) -> tuple[np.ndarray | None, np.ndarray]:
    """For sorted rows: the weight of the edge that begins at each, and which begin one."""
    pairs = keys // 2
    begins_pair = np.diff(pairs, prepend=-1) != 0
    so_far = pd.Series(np.ones(len(keys)) if weight is None else weight)
    if adds_repeats:
        so_far = so_far.groupby(keys, sort=False).cumsum()
    heaviest = so_far.groupby(pairs, sort=False).cummax().to_numpy()
    rise = np.where(begins_pair, heaviest, np.diff(heaviest, prepend=0))
    begins = begins_pair if time is None else begins_pair | (np.diff(time, prepend=np.nan) != 0)
    merged = np.zeros(len(keys))
    merged[begins] = np.add.reduceat(rise, np.flatnonzero(begins))
    kept = begins_pair | (merged > 0)
    return None if weight is None and (merged[kept] == 1).all() else merged, kept
