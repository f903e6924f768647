"""An edge table, and perhaps a node table, as a graph to predict links in."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pydantic import BaseModel
from torch import Tensor

from dgl_deepgcn.config import PredictOptions, ReadOptions, TableOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import Note
from dgl_deepgcn.tables.drift import Drift
from dgl_deepgcn.tables.edge_columns import EdgeEncoder
from dgl_deepgcn.tables.edges import EdgeList, nodes_at
from dgl_deepgcn.tables.ends import (
    END_NAMES,
    ENDS,
    find_ends,
    find_other_end,
    kind_of,
    names_people,
    sample_of,
    with_node_ids,
)
from dgl_deepgcn.tables.features import FeatureEncoder, fit_features
from dgl_deepgcn.tables.graph import Roles, TableGraph, asked_other_end, edges_have_header
from dgl_deepgcn.tables.nodes import id_column, read_nodes, sorted_ids
from dgl_deepgcn.tables.reading import TableLike, read_table
from dgl_deepgcn.tables.table import Column, Table, key, listed
from dgl_deepgcn.tables.times import read_times
from dgl_deepgcn.tables.values import WHOLE, Cells, matches

_NO_IDS = pa.array([], pa.large_string())


class LinkSchema(BaseModel):
    """What a saved model of links remembers of its tables."""

    roles: Roles  # "other_ids" is the end that suggestions lead to, in a bipartite graph
    shares_table: bool = False  # both sides have rows in the node table
    encoder: FeatureEncoder | None = None
    profiles: dict[str, list[float]] = {}
    spelling: dict[str, str] = {}


@dataclass(frozen=True, eq=False)
class LinkTables:
    """The nodes are numbered in the order of their ids; in a bipartite graph, side after side."""

    sides: list[pa.Array]  # ids as text: of all nodes, or of the sources and of the targets
    types: list[pa.DataType]  # that each side's ids have in the user's data
    pairs: np.ndarray  # (rows, 2), with the sources first
    schema: LinkSchema
    edges: Table | None = None
    nodes: TableGraph | None = None
    node_order: np.ndarray | None = None  # each node's number in `nodes`, if that is another

    @staticmethod
    def numbered(count: int) -> "LinkTables":
        """For a dataset, whose nodes' ids are their numbers."""
        ids, schema = pa.array(np.arange(count)), LinkSchema(roles={end: end for end in ENDS})
        return LinkTables([ids.cast(_NO_IDS.type)], [ids.type], np.empty((0, 2), np.int64), schema)

    @property
    def num_nodes(self) -> int:
        return sum(map(len, self.sides))

    @property
    def num_sources(self) -> int | None:
        return len(self.sides[0]) if len(self.sides) == 2 else None

    @cached_property
    def keys(self) -> Tensor:
        """64 bits for each id, which differ by side."""
        hashes = [
            pd.util.hash_array(ids.to_numpy(zero_copy_only=False), categorize=False)
            ^ np.uint64(side)
            for side, ids in enumerate(self.sides)
        ]
        return torch.from_numpy(np.concatenate(hashes).view(np.int64))

    @property
    def structure(self) -> Tensor:
        """(nodes, sides): the input of a network that reads no column.

        Degrees are left to the network, since they would count the links that a step hides.
        """
        return torch.block_diag(*(torch.ones(len(ids), 1) for ids in self.sides))

    def times(self, column: str, options: ReadOptions) -> np.ndarray:
        """Of each row of the edge table."""
        table = self.edges
        assert table is not None
        name = table.require(column, "for --split-time")
        times = read_times(Cells(table, name, options), required=True)
        assert times is not None
        if (blank := np.isnan(times.values)).any():
            raise InputError(
                f"{table.where(blank.argmax())}: the time in column {name!r} is blank, so the "
                f"link belongs to no part of the split (rows like it: {blank.sum():,})."
            )
        return times.values

    def fit_features(self, options: TableOptions) -> Tensor | None:
        """The node table's columns, whose encoders join the schema. None if there are none."""
        if (graph := self.nodes) is None:
            return None
        table, asked = graph.nodes, dict(pair.rsplit("=", 1) for pair in options.kind)
        kinds = {table.require(name, "for --kind"): kind for name, kind in asked.items()}
        taken = {
            graph.roles["id"],
            *(table.require(name, "for --ignore") for name in options.ignore),
        }
        columns = {name: kinds.get(name) for name in table.columns if name not in taken}
        # All nodes are seen, and there is no label that a column could give away.
        nothing = torch.zeros(len(graph), 1)
        unlabelled = Dataset(graph.dgl_graph, nothing, nothing, train=torch.tensor([0]))
        encoder, _ = fit_features(graph, columns, EdgeEncoder(), options, unlabelled)
        if not encoder.columns:
            return None
        drift, self.schema.encoder = Drift({}, learn=True), encoder
        feat = self._encoded(encoder, options, drift)
        self.schema.profiles = drift.profiles
        return feat

    def features(self, schema: LinkSchema, options: PredictOptions, note: Note) -> Tensor:
        """By a saved model's encoders. A changed column is refused."""
        if self.nodes is None or schema.encoder is None:
            raise InputError("This model reads the nodes' columns. Give it --nodes too.")
        drift = Drift(schema.profiles)
        feat = self._encoded(schema.encoder, options, drift)
        drift.check(options.accept_changed, note)
        return feat

    def read_pairs(self, source: TableLike, options: ReadOptions, note: Note) -> Tensor:
        """(rows, 2) node numbers, from a table that is laid out as the edge table is."""
        roles, known = self.schema.roles, pa.concat_arrays(self.sides)
        table = _read_pairs(source, "pairs", options, known, roles, note)
        if all(map(table.find, ENDS)) and options.source is None and options.target is None:
            names = [str(table.find(title)) for title in self._titles]
        else:
            names = _end_columns(table, options, roles, known)
            names = names[::-1] if roles.get("other_ids") == "source" else names
        columns = []
        for name, (first, ids) in zip(names, self._at_ends(), strict=True):
            found = _places(table.column(name), ids)
            if found.min() < 0:
                found = np.maximum(found, _places(_ids_at(table, name), ids))
            if len(unknown := np.flatnonzero(found < 0)):
                cell = table.text(name)[unknown[0]].as_py()
                raise InputError(
                    f"{table.where(unknown[0])}: {listed([cell])} in column {name!r} is an unknown "
                    f"id (rows like it: {len(unknown):,} of {len(found):,}). "
                    "Only nodes of the graph can be scored."
                )
            columns.append(first + found)
        return torch.from_numpy(np.stack(columns, axis=1))

    def named(self, pairs: Tensor) -> dict[str, Any]:
        """The columns `source` and `target`, with the user's ids."""
        columns: dict[str, Any] = {}
        for number, (first, ids) in enumerate(self._at_ends()):
            kind = self.types[min(number, len(self.types) - 1)]
            typed = ids.cast(kind) if pa.types.is_integer(kind) else ids
            columns[self._titles[number]] = typed.take(pairs[:, number].numpy() - first).to_pandas()
        return columns

    @property
    def _titles(self) -> tuple[str, ...]:
        """Of the side that gets suggestions, and the other. The edge table's own use holds."""
        roles = self.schema.roles
        own = roles.get("target" if roles.get("other_ids") == "source" else "source")
        return ENDS[::-1] if roles.get("other_ids") and key(str(own)) == "target" else ENDS

    def _at_ends(self) -> list[tuple[int, pa.Array]]:
        """For each end of a pair, the number of its side's first node, and that side's ids."""
        return [(0, self.sides[0]), (self.num_sources or 0, self.sides[-1])]

    def _encoded(self, encoder: FeatureEncoder, options: ReadOptions, drift: Drift) -> Tensor:
        assert self.nodes is not None
        feat = encoder.encode(self.nodes, options, drift)
        if self.node_order is None:
            return feat
        feat = feat.index_select(0, torch.from_numpy(self.node_order))
        return feat.coalesce() if feat.is_sparse else feat


def read_links(
    nodes: TableLike | None,
    edges: TableLike,
    options: ReadOptions,
    note: Note,
    usual: LinkSchema | None = None,
) -> LinkTables:
    """Read the tables. `usual` is what held in training."""
    if options.weight is not None:
        raise InputError("Links are learned without weights. Leave --weight out.")
    roles = {} if usual is None else usual.roles
    if nodes is None:
        tables = _from_edges(edges, options, roles, note)
    else:
        tables = _with_nodes(nodes, edges, options, usual, note)
    table, names = tables.edges, [tables.schema.roles[end] for end in ENDS]
    assert table is not None
    note(f"columns: source {names[0]!r}, target {names[1]!r}")
    used = {*names, table.find(getattr(options, "split_time", None) or "")}
    if unused := [name for name in table.columns if name not in used]:
        note(f"{table.name}: not used: {listed(unused)}")
    if (count := tables.num_sources) is not None:
        first, second = names[::-1] if tables.schema.roles["other_ids"] == "source" else names
        note(
            f"two kinds of nodes: {count:,} in {first!r} get suggestions among the "
            f"{tables.num_nodes - count:,} in {second!r}; --other-ids changes that"
        )
    tables.schema.spelling = options.spelling()
    return tables


def _from_edges(edges: TableLike, options: ReadOptions, usual: Roles, note: Note) -> LinkTables:
    table = _read_pairs(edges, "edges", options, _NO_IDS, usual, note)
    names = _end_columns(table, options, usual, _NO_IDS)
    columns = [_ids_at(table, name) for name in names]
    found = [pc.unique(column.values).sort() for column in columns]
    other_end = asked_other_end(options, usual)
    if options.other_ids is None and not usual:
        other_end = _likely_other_end(table, names, found)
    schema = LinkSchema(roles={**dict(zip(ENDS, names, strict=True)), "other_ids": other_end})
    if other_end == "source":
        names, columns, found = names[::-1], columns[::-1], found[::-1]
    types = [table.columns[name].type for name in names]
    if other_end is None:
        found = [pc.unique(pa.concat_arrays(found)).sort()]
        types = [types[0] if types[0] == types[1] else _NO_IDS.type]
    first_target = len(found[0]) if other_end else 0
    pairs = [_places(columns[0], found[0]), first_target + _places(columns[1], found[-1])]
    return LinkTables(found, types, np.stack(pairs, axis=1), schema, table)


def _with_nodes(
    nodes: TableLike, edges: TableLike, options: ReadOptions, usual: LinkSchema | None, note: Note
) -> LinkTables:
    roles = {} if usual is None else usual.roles
    known = (*usual.encoder.columns, str(roles["id"])) if usual and usual.encoder else ()
    node_table = read_nodes(nodes, options, known, note)
    id_name = id_column(node_table, options.id, roles.get("id"))
    rows, ids = sorted_ids(node_table, id_name)
    table = _read_pairs(edges, "edges", options, ids, roles, note)
    if table.matrix_shape is not None:
        table = with_node_ids(table, node_table.text(id_name).combine_chunks())
    names = _end_columns(table, options, roles, ids)
    other_end = asked_other_end(options, roles)
    if options.other_ids is None and usual is None:
        other_end = find_other_end(table, names, id_name, ids)
    found: Roles = {"id": id_name, **dict(zip(ENDS, names, strict=True)), "other_ids": other_end}
    own, other = names[::-1] if other_end == "source" else names
    sides, types = [ids], [node_table.columns[id_name].type]
    first = nodes_at(table, own, node_table, id_name, ids)
    has_rows = other_end is None or bool(usual and usual.shares_table)
    if has_rows:
        second = nodes_at(table, other, node_table, id_name, ids)
    else:
        column = _ids_at(table, other)
        sides, types = [ids, pc.unique(column.values).sort()], [*types, table.columns[other].type]
        second = len(ids) + _places(column, sides[1])
    graph = TableGraph(
        nodes=node_table,
        rows=rows,
        ids=ids,
        others=0 if has_rows else len(sides[1]),
        src=first,
        dst=second,
        weight=None,
        typical_weight=None,
        node_time=None,
        edge_time=None,
        roles={**found, "other_ids": None if has_rows else other_end},
        directed=False,
        edges=table,
        time_column=None,
        listing=EdgeList(first, second, None, None),
    )
    pairs = np.stack([first, second], axis=1)
    tables = LinkTables(sides, types, pairs, LinkSchema(roles=found), table, graph)
    if usual is not None:
        return _in_two_sides(tables) if usual.shares_table else tables
    if has_rows and options.other_ids is None and not np.isin(first, second).any():
        return _in_two_sides(tables)
    return tables


def _in_two_sides(tables: LinkTables) -> LinkTables:
    """Users and items in one node table are told apart by the end at which they stand."""
    (ids,), table = tables.sides, tables.edges
    assert table is not None
    (sources, first), (targets, second) = (
        np.unique(end, return_inverse=True) for end in tables.pairs.T
    )
    if len(both := np.intersect1d(sources, targets)):
        raise InputError(
            f"The model links two kinds of nodes, but {listed([ids[both[0]].as_py()])} stands at "
            f"both ends in {table.name}."
        )
    if unlinked := len(ids) - len(sources) - len(targets):
        table.note(f"left out nodes whose kind no edge tells: {unlinked:,}")
    roles = {**tables.schema.roles, "other_ids": tables.schema.roles["other_ids"] or "target"}
    return replace(
        tables,
        sides=[ids.take(sources), ids.take(targets)],
        pairs=np.stack([first, len(sources) + second], axis=1),
        schema=LinkSchema(roles=roles, shares_table=True),
        node_order=np.concatenate([sources, targets]),
    )


def _read_pairs(
    source: TableLike, what: str, options: ReadOptions, ids: pa.Array, usual: Roles, note: Note
) -> Table:
    """A first row of text is a header, unless one of its cells is found again below."""
    asked = (options.source, options.target, *(usual.get(end) for end in ENDS))
    names = {key(name) for name in asked if name and not name.isdecimal()}
    names |= {name for pair in END_NAMES for name in pair}
    is_guess = False

    def has_header(_: str, rows: list[list[str]]) -> bool:
        nonlocal is_guess
        if options.header is not None:
            return options.header
        is_named = len(names & set(map(key, rows[0]))) > 1
        is_guess = not is_named and edges_have_header(rows[0], ids, options)
        return is_named or is_guess

    table = read_table(source, what, options, has_header, note, names)
    if is_guess and not len(ids):
        first = pa.array(list(table.columns), _NO_IDS.type)
        columns = (table.text(name) for name in table.columns)
        if any(pc.any(pc.is_in(column, first)).as_py() for column in columns):
            table = read_table(source, what, options, lambda *_: False, note, names)
    if not len(table):
        raise InputError(f"{table.name} has a header but no rows.")
    return table


def _end_columns(table: Table, options: ReadOptions, usual: Roles, ids: pa.Array) -> list[str]:
    given: Roles = dict.fromkeys(ENDS)
    for end in ENDS:
        if (name := getattr(options, end)) is not None:
            given[end] = table.require(name, f"for --{end}")
    if not len(ids):  # any column could hold them
        ids = pa.concat_arrays([sample_of(table, name) for name in table.columns])
    pairs = [(str(usual["source"]), str(usual["target"]))] if usual else []
    found = find_ends(table, given, pairs, ids)
    names = [found[end] for end in ENDS]
    is_said = options.source is not None or options.target is not None
    if usual.get("other_ids") and table.has_header and not is_said:
        return _by_kind(table, names, pairs[0])
    return names


def _by_kind(table: Table, names: list[str], trained: tuple[str, str]) -> list[str]:
    """With two kinds of nodes, the columns' names must tell which is which."""

    def fits(order: list[str]) -> bool:
        return all(
            key(name) == key(other) or kind_of(name) & kind_of(other)
            for name, other in zip(order, trained, strict=True)
        )

    fitting = [order for order in (names, names[::-1]) if fits(order)]
    if len(fitting) == 1 or list(map(key, names)) == list(map(key, trained)):
        return fitting[0]
    raise InputError(
        f"Which of {listed(names)} in {table.name} holds the ids of {trained[0]!r}, and which "
        f"those of {trained[1]!r}? Pass them in that order, as --source and --target."
    )


def _likely_other_end(table: Table, names: list[str], found: list[pa.Array]) -> str | None:
    """By the columns' names, or because no id stands at both ends. People get the suggestions."""
    shares_ids = pc.any(pc.is_in(found[0], found[1])).as_py()
    if shares_ids and find_other_end(table, names, names[0], found[0]) is None:
        return None
    source_is_person, target_is_person = map(names_people, names)
    return "source" if target_is_person and not source_is_person else "target"


def _ids_at(table: Table, name: str) -> Column:
    """A column of whole numbers may have been saved as 1.0, 2.0, …, beside one that was not."""
    codes, values = table.column(name)
    if (blank := pc.index(values, "").as_py()) >= 0:
        row = np.argmax(codes == blank)
        raise InputError(f"{table.where(row)}: the id in column {name!r} is blank.")
    if matches(values, WHOLE).all():
        values = pc.replace_substring_regex(values, WHOLE, r"\1")
    return Column(codes, values)


def _places(column: Column, ids: pa.Array) -> np.ndarray:
    """Of each row's value among `ids`, or −1."""
    return pc.index_in(column.values, ids).fill_null(-1).to_numpy().astype(np.int64)[column.codes]
