"""The two tables as a graph: which columns are which, and which node each end of an edge is."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.edges import (
    EdgeList,
    distinct_edges,
    nodes_at,
    other_nodes_at,
    read_weights,
    with_added_nodes,
)
from dgl_deepgcn.tables.ends import END_NAMES, ENDS, find_ends, find_other_end, with_node_ids
from dgl_deepgcn.tables.neighborhood import Neighborhood, find_nodes
from dgl_deepgcn.tables.nodes import NUMERIC, id_column, read_nodes, sorted_ids
from dgl_deepgcn.tables.reading import TableLike, is_graph, read_table
from dgl_deepgcn.tables.table import Note, Table, key
from dgl_deepgcn.tables.times import timelines
from dgl_deepgcn.tables.values import Cells
from dgl_deepgcn.third_party import dgl

# The columns read as id, source, target and weight, and as "other_ids" an end of another kind.
Roles = dict[str, str | None]


@dataclass(frozen=True, eq=False)
class TableGraph:
    """Nodes are numbered in the order of their ids, so the order of the rows changes nothing.

    After those of the table come the `others`: ends of another kind, which have no row.
    """

    nodes: Table
    rows: np.ndarray  # the table's row of each of its nodes
    ids: pa.Array  # as text, by node
    others: int
    src: np.ndarray  # without loops; an undirected one stands both ways
    dst: np.ndarray
    weight: np.ndarray | None
    typical_weight: float | None  # the median of those above 0
    node_time: np.ndarray | None
    edge_time: np.ndarray | None
    roles: Roles
    directed: bool
    edges: Table
    time_column: str | None  # of the edges, in a split by time
    listing: EdgeList  # a row for each of the edge table's
    edge_feat: np.ndarray | None = None  # see `EdgeEncoder`
    edge_rows: np.ndarray | None = None  # each edge's row of the table, if it has one of its own

    def __len__(self) -> int:
        return len(self.rows) + self.others

    def with_only(self, keep: np.ndarray) -> "TableGraph":
        """Without the other edges. An undirected one must go both ways."""
        by_edge = "src", "dst", "weight", "edge_time", "edge_feat", "edge_rows"
        fields = {name: getattr(self, name) for name in by_edge}
        kept = {name: values[keep] for name, values in fields.items() if values is not None}
        return replace(self, **kept)

    def name_of(self, node: int) -> str:
        """Its id, or for one of the `others` the column and the value."""
        if node < len(self.rows):
            return self.ids[node].as_py()
        end = str(self.roles["other_ids"])
        row = int((self.listing[ENDS.index(end)] == node).argmax())  # type: ignore[union-attr]
        return f"{self.roles[end]} {self.edges.text(str(self.roles[end]))[row].as_py()}"

    def by_node(self, by_row: np.ndarray, fill: float) -> np.ndarray:
        """Values for the table's rows in the order of the nodes, with `fill` for the others."""
        padding = [(0, self.others)] + [(0, 0)] * (by_row.ndim - 1)
        return np.pad(by_row[self.rows], padding, constant_values=fill)

    @cached_property
    def has_edges(self) -> np.ndarray:
        return (
            np.bincount(self.src, minlength=len(self)) + np.bincount(self.dst, minlength=len(self))
            > 0
        )

    @cached_property
    def dgl_graph(self) -> dgl.DGLGraph:
        return dgl.graph(
            (torch.from_numpy(self.src), torch.from_numpy(self.dst)), num_nodes=len(self)
        )

    @property
    def edge_weight(self) -> torch.Tensor | None:
        return None if self.weight is None else torch.from_numpy(self.weight)


def read_graph(
    nodes: TableLike,
    edges: TableLike | None,
    options: ReadOptions,
    directed: bool,
    note: Note,
    known: tuple[str, ...] = (),
    usual: Roles | None = None,
    time_columns: tuple[str | None, str | None] = (None, None),
    *,
    adds_repeats: bool = True,
    around: Neighborhood | None = None,
) -> TableGraph:
    """Read both tables, and match the ends of the edges to the nodes.

    Args:
        known: Names of columns of the node table.
        usual: The roles that held in training.
        time_columns: The nodes' column of times, if any are wanted, and the edges', if known.
        adds_repeats: See `distinct_edges`.
        around: If only a part of the graph is wanted.
    """
    if edges is None and not is_graph(nodes):
        raise InputError(
            "Give the edges too. Only a NetworkX graph, or a file of one, holds both tables."
        )
    usual, edges = usual or {}, nodes if edges is None else edges
    node_table = read_nodes(nodes, options, known, note)
    id_name = id_column(node_table, options.id, usual.get("id"))
    ids = node_table.text(id_name).combine_chunks()
    edge_table = _read_edges(edges, options, ids, note)
    if edge_table.matrix_shape is not None:
        edge_table = with_node_ids(edge_table, ids)
    roles = _edge_columns(edge_table, options, usual, ids)
    unused = [name for name in edge_table.columns if name not in roles.values()]
    roles = {"id": id_name, **roles}

    if around is None:
        rows, ids = sorted_ids(node_table, id_name)
    other_end = asked_other_end(options, usual)
    if options.other_ids is None and not usual:
        other_end = find_other_end(edge_table, [str(roles[end]) for end in ENDS], id_name, ids)
    roles["other_ids"], listed_nodes = other_end, len(node_table)
    if around is not None:
        node_table, edge_table = around.cut(node_table, edge_table, roles)
    if options.add_nodes:
        own_ends = [str(roles[end]) for end in ENDS if end != other_end]
        node_table = with_added_nodes(node_table, id_name, edge_table, own_ends)
    if around is not None:
        find_nodes(around.ids, node_table.text(id_name).combine_chunks(), node_table, id_name)
    if around is not None or options.add_nodes:
        rows, ids = sorted_ids(node_table, id_name)
    ends, others = [], 0
    for end in ENDS:
        if end == other_end:
            numbers, others = other_nodes_at(edge_table, str(roles[end]))
            ends.append(len(ids) + numbers)
        else:
            ends.append(nodes_at(edge_table, str(roles[end]), node_table, id_name, ids))
    weight = (
        None
        if roles["weight"] is None
        else read_weights(Cells(edge_table, roles["weight"], options))
    )
    typical_weight = (
        float(np.median(weight[weight > 0])) if weight is not None and weight.any() else None
    )

    node_time = edge_time = time_name = None
    if time_columns[0] is not None:
        cells = Cells(node_table, node_table.require(time_columns[0], "for --split-time"), options)
        node_time, edge_time, time_name = timelines(
            cells, edge_table, unused, time_columns[1], options
        )
        # Nodes that the table does not list are there from the start; an edge brings one in.
        node_time = np.where(rows < listed_nodes, node_time[rows], -np.inf)
        node_time = np.r_[node_time, np.full(others, -np.inf)]
    read = {**roles, "other_ids": None, "time": time_name}
    note(
        "columns: "
        + ", ".join(f"{role} {name!r}" for role, name in read.items() if name is not None)
    )

    listing = EdgeList(ends[0], ends[1], weight, edge_time)
    links = distinct_edges(listing, len(ids) + others, directed, edge_table, adds_repeats)
    graph = TableGraph(
        nodes=node_table,
        rows=rows,
        ids=ids,
        others=others,
        src=links.src,
        dst=links.dst,
        weight=links.weight,
        typical_weight=typical_weight,
        node_time=node_time,
        edge_time=links.time,
        roles=roles,
        directed=directed,
        edges=edge_table,
        time_column=time_name,
        listing=listing,
    )
    last = int(rows.argmax())
    if around is None and (
        key(ids[last].as_py()) in ("total", "totals", "sum", "grand_total")
        and not graph.has_edges[last]
    ):
        raise InputError(
            f"{node_table.where(rows[last])} looks like a row of totals. "
            "Remove it; if it is a node, move it up."
        )
    count, kind = (len(links.src), "directed") if directed else (len(links.src) // 2, "undirected")
    isolated = np.count_nonzero(~graph.has_edges)
    note(
        f"{'graph' if around is None else 'neighbourhood'}: "
        f"{len(graph):,} nodes, {count:,} {kind} edges; nodes without an edge: {isolated:,}"
    )
    return graph


def _read_edges(source: TableLike, options: ReadOptions, ids: pa.Array, note: Note) -> Table:
    given = [
        name
        for name in (options.source, options.target, options.weight)
        if name and not name.isdecimal()
    ]
    names = {
        key(name) for name in (*given, *(name for pair in END_NAMES for name in pair), "weight")
    }
    return read_table(
        source,
        "edges",
        options,
        lambda _, rows: edges_have_header(rows[0], ids, options),
        note,
        names,
    )


def edges_have_header(first: list[str], ids: pa.Array, options: ReadOptions) -> bool:
    keys = set(map(key, first))
    named = {
        key(name) for name in (options.source, options.target) if name and not name.isdecimal()
    }
    if (
        any(keys >= set(pair) for pair in END_NAMES)
        or named & keys
        or (options.header and first[:2] == ["0", "1"])
    ):
        return True
    is_node = pc.any(pc.is_in(ids, pa.array(first, ids.type))).as_py()
    return options.header is not False and not is_node and not any(map(NUMERIC.fullmatch, first))


def _edge_columns(table: Table, options: ReadOptions, usual: Roles, ids: pa.Array) -> Roles:
    roles: Roles = dict.fromkeys(("source", "target", "weight"))
    for role in roles:
        if (name := getattr(options, role)) is not None:
            roles[role] = table.require(name, f"for --{role}")
    if usual and usual["weight"] is None and roles["weight"] is not None:
        raise InputError("The model was trained without edge weights, so it takes no --weight.")
    if roles["weight"] is None and not usual:
        roles["weight"] = table.find("weight", "weights")
    elif roles["weight"] is None and (trained := usual["weight"]):
        purpose = "with the edge weights that the model was trained on (see --weight)"
        roles["weight"] = table.find(trained, "weight") or table.require(trained, purpose)
    pairs = [(str(usual["source"]), str(usual["target"]))] if usual else []
    return {**roles, **find_ends(table, roles, pairs, ids)}


def asked_other_end(options: ReadOptions, usual: Roles) -> str | None:
    """The end of another kind, as the option names it, or else as it was in training."""
    if options.other_ids is None:
        return usual.get("other_ids")
    end = None if options.other_ids == "neither" else options.other_ids
    if usual and (end is None) != (usual.get("other_ids") is None):
        raise InputError(
            f"The model was trained with --other-ids {usual.get('other_ids') or 'neither'}."
        )
    return end
