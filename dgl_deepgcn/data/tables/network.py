"""The two tables as a graph: which columns are which, and which node each end of an edge is."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.data.tables.reading import Source, read_table
from dgl_deepgcn.data.tables.table import Note, Table, key, listed
from dgl_deepgcn.data.tables.values import Cells
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.stack import dgl

ID_NAMES = ("id", "node", "node_id", "nodeid", "index")
LABEL_NAMES = ("label", "labels", "class", "target", "y")
_END_NAMES = [("source", "target"), ("src", "dst"), ("from", "to"), ("source", "destination"), ("src", "dest")]
_END_NAMES += [("node1", "node2"), ("node_1", "node_2"), ("id1", "id2"), ("id_1", "id_2"), ("head", "tail")]
_END_NAMES += [(f"{first}_id", f"{second}_id") for first, second in _END_NAMES[:3]]
_NUMERIC = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?")
_WHOLE = r"^([+-]?\d+)[.,]0+$"


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes are numbered in the order of their ids, so the order of the rows changes nothing."""

    nodes: Table
    rows: np.ndarray  # the table's row of each node
    ids: pa.Array  # as text, by node
    src: np.ndarray  # distinct edges without loops; an undirected one stands both ways
    dst: np.ndarray
    weight: np.ndarray | None
    roles: dict[str, str | None]  # the columns read as id, source, target and weight

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def graph(self) -> dgl.DGLGraph:
        return dgl.graph((torch.from_numpy(self.src), torch.from_numpy(self.dst)), num_nodes=len(self))

    @property
    def edge_weight(self) -> torch.Tensor | None:
        return None if self.weight is None else torch.from_numpy(self.weight)


def read_network(
    nodes: Source,
    edges: Source,
    options: ReadOptions,
    directed: bool,
    note: Note,
    known: tuple[str, ...] = (),
    usual: dict[str, str | None] | None = None,
) -> Network:
    """`known` names columns of the node table, and `usual` the roles that held in training."""
    usual = usual or {}
    names = {key(name) for name in (*known, options.id or "", *ID_NAMES, *LABEL_NAMES) if not name.isdecimal()} - {""}
    node_table = read_table(
        nodes, "nodes", options, lambda name, rows: _nodes_have_header(name, rows, names, options.header), note
    )
    if not len(node_table):
        raise InputError(f"{node_table.name} has a header but no rows.")
    id_name = _id_column(node_table, options.id, usual.get("id"))
    rows, ids = _sorted_ids(node_table, id_name)
    edge_table = read_table(edges, "edges", options, lambda _, rows: _edges_have_header(rows[0], ids, options), note)
    roles = {"id": id_name, **_edge_columns(edge_table, options, usual)}
    src, dst = (_nodes_at(edge_table, str(roles[end]), node_table, id_name, ids) for end in ("source", "target"))
    weight = None if roles["weight"] is None else _weights(Cells(edge_table, roles["weight"], options))
    note("columns: " + ", ".join(f"{role} {name!r}" for role, name in roles.items() if name is not None))
    if unused := [name for name in edge_table.columns if name not in list(roles.values())[1:]]:
        note(f"{edge_table.name}: not used: {listed(unused)}" + "; --weight names a weight" * (weight is None))
    src, dst, weight = _distinct(src, dst, weight, len(ids), directed, edge_table)
    isolated = len(ids) - np.count_nonzero(np.bincount(src, minlength=len(ids)) + np.bincount(dst, minlength=len(ids)))
    last = int(rows.argmax())
    if key(ids[last].as_py()) in ("total", "totals", "sum", "grand_total") and last not in src and last not in dst:
        raise InputError(
            f"{node_table.where(rows[last])} looks like a row of totals. Remove it; if it is a node, move it up."
        )
    count, kind = (len(src), "directed") if directed else (len(src) // 2, "undirected")
    note(f"graph: {len(ids):,} nodes, {count:,} {kind} edges; nodes without an edge: {isolated:,}")
    return Network(node_table, rows, ids, src, dst, weight, roles)


def _nodes_have_header(name: str, rows: list[list[str]], known: set[str], said: bool | None) -> bool:
    if said is not None:
        return said
    columns = [(first, [cell for cell in rest if cell]) for first, *rest in zip(*rows, strict=True)]
    if any(key(first) in known and rest.count(first) <= len(rest) / 10 for first, rest in columns):
        return True
    over_numbers = [first for first, rest in columns if rest and all(map(_NUMERIC.fullmatch, rest))]
    if any(len(first) > 4 and not _NUMERIC.fullmatch(first) for first in over_numbers):
        return True
    recurring = sum(first in rest for first, rest in columns)
    named = [first for first in over_numbers if not _NUMERIC.fullmatch(first)]  # short, so perhaps a missing value
    if named and not recurring:
        return True
    counting = [int(first) for first in over_numbers if first.isdecimal() and len(first) < 9]
    numbered = len(counting) > 1 and set(np.diff(counting)) == {1}  # as pandas names columns, or years
    if not named and not numbered and (recurring or over_numbers):
        return False
    raise InputError(f"{name}: is the first row, {listed(rows[0])}, a header? Pass --header or --no-header.")


def _edges_have_header(first: list[str], ids: pa.Array, options: ReadOptions) -> bool:
    keys = set(map(key, first))
    named = {key(name) for name in (options.source, options.target) if name and not name.isdecimal()}
    if any(keys >= set(pair) for pair in _END_NAMES) or named & keys or (options.header and first[:2] == ["0", "1"]):
        return True
    is_node = pc.any(pc.is_in(ids, pa.array(first, ids.type))).as_py()
    return options.header is not False and not is_node and not any(map(_NUMERIC.fullmatch, first))


def _id_column(table: Table, asked: str | None, usual: str | None) -> str:
    if asked is not None:
        return table.require(asked, "for --id")
    return table.find(*filter(None, [usual]), *ID_NAMES) or next(iter(table.columns))


def _sorted_ids(table: Table, name: str) -> tuple[np.ndarray, pa.Array]:
    text = table.text(name).combine_chunks()
    rows = pc.sort_indices(text).to_numpy().astype(np.int64)
    ids = text.take(rows)
    if ids[0].as_py() == "":
        raise InputError(f"{table.where(rows[0])}: the id in column {name!r} is blank. --id names the column of ids.")
    if len(repeats := np.flatnonzero(pc.equal(ids[1:], ids[:-1]).to_numpy(zero_copy_only=False))):
        node = repeats[rows[repeats + 1].argmin()]
        raise InputError(
            f"{table.where(rows[node + 1])}: the id {listed([ids[node].as_py()])} in column {name!r} is a duplicate of "
            f"{table.place(rows[node])}. Each node needs one row; --id names the column of ids."
        )
    return rows, ids


def _edge_columns(table: Table, options: ReadOptions, usual: dict[str, str | None]) -> dict[str, str | None]:
    roles = {
        role: None if (name := getattr(options, role)) is None else table.require(name, f"for --{role}")
        for role in ("source", "target", "weight")
    }
    if usual and usual["weight"] is None and roles["weight"] is not None:
        raise InputError("The model was trained without edge weights, so it takes no --weight.")
    if roles["weight"] is None and (not usual or usual["weight"]):
        roles["weight"] = table.find("weight", "weights") if not usual else table.find(str(usual["weight"]), "weight")
        if usual and roles["weight"] is None:
            table.require(str(usual["weight"]), "with the edge weights that the model was trained on (see --weight)")
    pairs = [(str(usual["source"]), str(usual["target"]))] * bool(usual) if usual else []
    found = [[table.find(end) for end in pair] for pair in (*pairs, *_END_NAMES)]
    ends = next((pair for pair in found if all(pair)), [])
    free = [name for name in (*ends, *table.columns) if name not in roles.values()]
    if not ends and table.has_header and len(free) > 2 and free[0] == "1":  # the unnamed index that pandas writes
        free = free[1:]
    for role in ("source", "target"):
        if roles[role] is None:
            if not free:
                raise InputError(f"{table.name} needs a source and a target column, but has {listed(table.columns)}.")
            roles[role] = free.pop(0)
    return roles


def _nodes_at(edges: Table, name: str, nodes: Table, id_name: str, ids: pa.Array) -> np.ndarray:
    ends = edges.text(name)
    found = pc.index_in(ends, ids)
    whole = pc.replace_substring_regex(ids, _WHOLE, r"\1") if found.null_count else ids
    if found.null_count and pc.count_distinct(whole).as_py() == len(ids):
        mended = pc.coalesce(found, pc.index_in(pc.replace_substring_regex(ends, _WHOLE, r"\1"), whole))
        if count := found.null_count - mended.null_count:
            edges.note(f"{edges.name}: ids in column {name!r} matched as 1.0 matches 1: {count:,}")
        found = mended
    if found.null_count:
        row = pc.index(found.is_null(), True).as_py()
        raise InputError(
            f"{edges.where(row)}: {listed([ends[row].as_py()])} in column {name!r} is not an id in column {id_name!r} "
            f"of {nodes.name} (rows like it: {found.null_count:,} of {len(ends):,}). {_why(ends, row, nodes, ids)}"
        )
    return found.to_numpy().astype(np.int64)


def _why(ends: pa.ChunkedArray, row: int, nodes: Table, ids: pa.Array) -> str:
    """A likely cause of an unknown id."""
    value, sample = ends[row].as_py(), pa.chunked_array([*ends[row : row + 1].chunks, *ends[:1000].chunks])
    for other, cells in nodes.columns.items():
        distinct = not pa.types.is_nested(cells.type) and len(pc.unique(cells[:50])) == min(50, len(cells))
        if distinct and pc.all(pc.is_in(sample, nodes.text(other).combine_chunks())).as_py():
            return f"The column {other!r} fits the edges: pass --id {other}."

    def loose(text: pa.Array) -> pa.Array:
        return pc.utf8_ltrim(pc.utf8_lower(pc.replace_substring_regex(text, _WHOLE, r"\1")), "0 ")

    if value and len(similar := ids.filter(pc.equal(loose(ids), loose(pa.array([value], ids.type))[0]))):
        return f"Ids are exact text, and the nodes have {listed(similar.to_pylist())}: spell them alike in both files."
    if re.fullmatch(r"\d[.,]\d+[eE]\+?\d+", value):
        return "A spreadsheet has rounded this id. Save the column as text."
    return "Add the node, or remove the edge. --id, --source and --target name the columns."


def _weights(cells: Cells) -> np.ndarray:
    weight = cells.numbers(required=True)
    assert weight is not None
    for row in np.flatnonzero(~(weight >= 0))[:1]:
        raise cells.error(cells.column.codes[row], "is not a weight, which is a finite number of 0 or more")
    return weight


def _distinct(
    src: np.ndarray, dst: np.ndarray, weight: np.ndarray | None, nodes: int, directed: bool, table: Table
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    proper = src != dst
    pairs = (dst * nodes + src if directed else np.maximum(src, dst) * nodes + np.minimum(src, dst))[proper]
    if weight is None:
        pairs.sort()
    else:
        order = pairs.argsort()
        pairs, weight = pairs[order], weight[proper][order]
    starts = np.flatnonzero(np.diff(pairs, prepend=-1))
    if loops := len(src) - len(pairs):
        table.note(f"{table.name}: left out edges from a node to itself, which every node gets anyway: {loops:,}")
    if repeats := len(pairs) - len(starts):
        table.note(
            f"{table.name}: edges listed again{'' if directed else ', or the other way'}, that count once"
            f"{'' if weight is None else ', with their largest weight'}: {repeats:,}"
        )
    dst, src = np.divmod(pairs[starts], nodes)
    weight = weight if weight is None or not len(starts) else np.maximum.reduceat(weight, starts)
    if directed:
        return src, dst, weight
    return np.concatenate([src, dst]), np.concatenate([dst, src]), None if weight is None else np.tile(weight, 2)
