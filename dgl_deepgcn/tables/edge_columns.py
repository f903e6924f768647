"""What the edges say: their direction and their other columns, for each edge and for each node."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pydantic import BaseModel
from scipy.sparse.csgraph import connected_components

from dgl_deepgcn.config import ReadOptions, TableOptions
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.tables.drift import Drift
from dgl_deepgcn.tables.encoders import Category, Date, Encoder, Number, Text, fit_encoder, is_an_id
from dgl_deepgcn.tables.ends import ENDS
from dgl_deepgcn.tables.graph import TableGraph
from dgl_deepgcn.tables.leaks import LEAK_SAMPLE, LeakFinder
from dgl_deepgcn.tables.table import listed, words
from dgl_deepgcn.tables.times import TIME_WORDS, as_days
from dgl_deepgcn.tables.values import Cells

_MOST_KINDS, _MOST_COLUMNS = 8, 32
_RECENT = 0.99  # the quantile of the edges' times that counts as the present


class Summary(NamedTuple):
    """A number for each node, about its edges."""

    column: str | None  # of the edge table; None for a count
    values: np.ndarray


class EdgeEncoder(BaseModel):
    """With no column and no direction, the graph stays as it was read."""

    columns: dict[str, Encoder] = {}
    weight: str | None = None  # the one of the `columns` that is also the weight
    times: list[str] = []  # those that say when; only the time since counts, as they always grow
    direction: bool = False

    def encode(self, graph: TableGraph, options: ReadOptions, drift: Drift) -> TableGraph:
        """The graph with an edge for each row, and its features. `drift` sees each column."""
        if not self.columns and not self.direction:
            return graph
        blocks, moments = [], []
        for name, encoder in self.columns.items():
            cells = self._cells(graph, name, options)
            if name in self.times:
                moments.append(self._readings(graph, name, options)[name].to_numpy())
                continue
            blocks.append(_encoded(encoder, cells))
            sample = Cells(graph.edges.spread(), cells.name, options)
            if name != self.weight and len(sample.table):  # a weight has a check of its own
                drift.compare(f"{name} of the edges", encoder.encode(sample).groups)
        feat = np.hstack([np.empty((len(graph.edges), 0)), *blocks], dtype=np.float32)
        src, dst, weight, time = graph.listing
        facts = _digests(feat, weight, time, *moments)
        rows, rises = np.flatnonzero(src != dst), src < dst
        if not self.direction:
            rows = rows[(rises | ~_is_mirrored(src, dst, facts))[rows]]
        if not graph.directed:
            src, dst = np.minimum(src, dst), np.maximum(src, dst)
        keys = rises & self.direction, facts, src, dst
        rows = rows[np.lexsort([key[rows] for key in keys])]  # whatever the file's order
        src, dst, feat = src[rows], dst[rows], feat[rows]
        if graph.directed:
            return _with_edges(graph, src, dst, rows, feat)
        feat = np.tile(feat, (2, 1))
        if self.direction:  # what a node received, beside what it sent
            marked = np.column_stack([np.ones(len(feat), np.float32), feat])
            is_received = np.r_[rises[rows], ~rises[rows]][:, None]
            feat = np.hstack([marked * is_received, marked * ~is_received])
        return _with_edges(graph, np.r_[src, dst], np.r_[dst, src], np.tile(rows, 2), feat)

    def summaries(
        self,
        graph: TableGraph,
        options: ReadOptions,
        dataset: Dataset | None = None,
        parts: tuple[str, ...] = PARTS,
    ) -> dict[str, Summary]:
        """By name, for a graph from `encode`.

        With a `dataset`, a node's are of the edges in the first of its `parts` that sees it.
        """
        if not self.columns:
            return {}
        assert graph.edge_rows is not None
        rows = graph.edge_rows[: len(graph.edge_rows) // (1 if graph.directed else 2)]
        src, dst, _, time = (None if each is None else each[rows] for each in graph.listing)
        assert src is not None and dst is not None
        readings = {name: self._readings(graph, name, options) for name in self.columns}
        readings = {name: values.iloc[rows] for name, values in readings.items()}
        latest = {name: self._latest(graph, name, options) for name in self.times}
        found = self._summaries(len(graph), src, dst, readings, latest)
        nodes = np.arange(len(graph))
        for part in reversed(parts) if dataset is not None else ():
            assert dataset is not None
            if not (seen := dataset.sees(part, src, dst, time)).all():
                earlier = {name: values[seen] for name, values in readings.items()}
                latest = {name: _now(earlier[name]) for name in self.times}
                then = self._summaries(len(graph), src[seen], dst[seen], earlier, latest)
                present = dataset.sees(part, nodes, nodes)
                for title, summary in found.items():
                    summary.values[present] = then[title].values[present]
        return found

    def leaks(self, graph: TableGraph, options: ReadOptions, dataset: Dataset) -> list[str]:
        """The columns that tell the label of an edge's source or target, for training nodes."""
        src, dst, _, time = graph.listing
        is_seen, train = dataset.sees("train", src, dst, time), dataset.labelled("train").numpy()
        found = []
        for end in (src, dst) if self.columns else ():
            rows = np.flatnonzero(is_seen & np.isin(end, train))
            rows = rows[np.unique(end[rows], return_index=True)[1]]  # one for each node
            rows = rows[:: len(rows) // LEAK_SAMPLE + 1]
            finder = LeakFinder(dataset.fitted_task, dataset.labels[end[rows]])
            for name, encoder in self.columns.items():
                values = self._readings(graph, name, options).to_numpy(float)[rows]
                values = values.argmax(1) if isinstance(encoder, Category) else values[:, 0]
                if finder.copies(values):
                    found.append(name)
        return found

    def _summaries(
        self,
        nodes: int,
        src: np.ndarray,
        dst: np.ndarray,
        readings: dict[str, pd.DataFrame],
        latest: dict[str, float],
    ) -> dict[str, Summary]:
        sides = {"edges received": [dst], "edges sent": [src]}
        found = {}
        for side, ends in (sides if self.direction else {"edges": [src, dst]}).items():
            owners = np.concatenate(ends)
            found[f"number of {side}"] = Summary(None, np.bincount(owners, minlength=nodes) * 1.0)
            for name, values in readings.items():
                groups = pd.concat([values] * len(ends)).groupby(owners)
                measures = {"mean": groups.mean(), "least": groups.min(), "greatest": groups.max()}
                if name in latest:
                    measures = {
                        "time since the first": latest[name] - groups.min(),
                        "time since the last": latest[name] - groups.max(),
                    }
                elif isinstance(self.columns[name], Category):
                    measures = {"share of": groups.mean()}
                for measure, table in measures.items():
                    for title, column in table.reindex(range(nodes)).items():
                        # Rounded, as a mean's last digits follow the order of its terms.
                        rounded = column.to_numpy(np.float32).astype(float)
                        found[f"{measure} {title} of {side}"] = Summary(name, rounded)
        return found

    def _cells(self, graph: TableGraph, name: str, options: ReadOptions) -> Cells:
        found = graph.roles["weight"] if name == self.weight else None
        found = found or graph.edges.require(name, "that the model was trained on")
        return Cells(graph.edges, found, options)

    def _readings(self, graph: TableGraph, name: str, options: ReadOptions) -> pd.DataFrame:
        """A column's numbers, its days, or a 0 or 1 for each of its categories."""
        cells, encoder = self._cells(graph, name, options), self.columns[name]
        if isinstance(encoder, Category):
            titles = [f"{name}={category}" for category in encoder.categories]
            return pd.DataFrame(_encoded(encoder, cells), columns=titles)
        if not len(graph.edges):
            return pd.DataFrame({name: np.zeros(0)})
        if isinstance(encoder, Date):
            return pd.DataFrame({name: cells.dates(True, encoder.day_first)})
        return pd.DataFrame({name: cells.numbers(required=True)})

    def _latest(self, graph: TableGraph, name: str, options: ReadOptions) -> float:
        """Of the whole table, also where the graph is a neighbourhood."""
        whole = replace(graph, edges=graph.edges.whole or graph.edges)
        return _now(self._readings(whole, name, options))


def fit_edge_encoder(
    graph: TableGraph, kinds: dict[str, str], options: TableOptions, dataset: Dataset
) -> EdgeEncoder:
    """From the edges that the `dataset` shows to training. `kinds` were asked for."""
    table, (src, dst, weight, time) = graph.edges, graph.listing
    rows = np.flatnonzero(dataset.sees("train", src, dst, time) & (src != dst))
    taken = {*map(graph.roles.get, ENDS), *map(table.find, options.ignore)}
    encoders: dict[str, Encoder] = {}
    readings, found = [], defaultdict(list)
    for name in sorted(set(table.columns) - taken) if len(rows) else []:
        encoder, values = _fit_column(Cells(table, name, options), rows, kinds.get(name))
        if len(encoders) == _MOST_COLUMNS:
            encoder = f"only {_MOST_COLUMNS} are read"
        found[f"left out ({encoder})" if isinstance(encoder, str) else encoder.kind].append(name)
        if not isinstance(encoder, str):
            encoders[name] = encoder
            readings.append(values)
    for what, columns in sorted(found.items()):
        table.note(f"edges' features, {what}: {listed(columns)}")

    direction = True if graph.directed else options.read_direction
    if direction is None:
        facts = _digests(np.column_stack([np.zeros(len(src)), *readings]), weight, time)
        one_way = rows[~_is_mirrored(src[rows], dst[rows], facts[rows])]
        direction = _has_cycle(src[one_way], dst[one_way], len(graph))
        if direction:
            table.note("edges' features: their direction, unless you pass --read-direction False")
        elif len(one_way):
            table.note(
                "edges' direction: not read, as a sorting of the nodes could have set it; "
                "--read-direction True reads it"
            )
    used_weight = graph.roles["weight"] if graph.roles["weight"] in encoders else None
    times = [
        name
        for name, encoder in encoders.items()
        if name != used_weight and _says_when(name, encoder, graph)
    ]
    return EdgeEncoder(columns=encoders, weight=used_weight, times=times, direction=direction)


def _says_when(name: str, encoder: Encoder, graph: TableGraph) -> bool:
    if not isinstance(encoder, Number):
        return isinstance(encoder, Date)
    is_calendar = as_days(np.array(encoder.quantiles).round()) is not None
    return name == graph.time_column or (is_calendar and bool(TIME_WORDS & set(words(name))))


def _fit_column(
    cells: Cells, rows: np.ndarray, kind: str | None
) -> tuple[Encoder | str, np.ndarray]:
    if not cells.table.is_plain(cells.name) and cells.table.columns[cells.name].type != "bool":
        return "not numbers, dates or categories", rows
    cells.options = cells.options.model_copy(update={"text_model": None})
    encoder, values = fit_encoder(cells, rows, kind, _MOST_KINDS)
    if kind is None and is_an_id(cells.name, values):
        return "an id", values
    return "free text" if isinstance(encoder, Text) else encoder, values


def _encoded(encoder: Encoder, cells: Cells) -> np.ndarray:
    if not len(cells.table):
        return np.zeros((0, encoder.width))
    block, _ = encoder.encode(cells)
    return block if isinstance(block, np.ndarray) else block.toarray()


def _now(times: pd.DataFrame) -> float:
    """Nearly the latest, so that no stray date moves it."""
    return float(times.iloc[:, 0].quantile(_RECENT))


def _with_edges(
    graph: TableGraph, src: np.ndarray, dst: np.ndarray, rows: np.ndarray, feat: np.ndarray
) -> TableGraph:
    _, _, weight, time = graph.listing
    weight, time = (None if values is None else values[rows] for values in (weight, time))
    graph = replace(graph, src=src, dst=dst, weight=weight, edge_time=time, edge_rows=rows)
    return replace(graph, edge_feat=feat) if feat.shape[1] else graph


def _digests(feat: np.ndarray, *others: np.ndarray | None) -> np.ndarray:
    """A number for each row, equal for rows that say the same."""
    columns = [np.zeros(len(feat)), *feat.T, *(each for each in others if each is not None)]
    return pd.util.hash_pandas_object(pd.DataFrame(dict(enumerate(columns))), False).to_numpy()


def _is_mirrored(src: np.ndarray, dst: np.ndarray, facts: np.ndarray) -> np.ndarray:
    """For each row, whether another says the same with the ends swapped."""

    def keys(first: np.ndarray, second: np.ndarray) -> pd.Series:
        ends = pd.DataFrame({"first": first, "second": second, "facts": facts})
        return pd.util.hash_pandas_object(ends, index=False)

    return keys(src, dst).isin(keys(dst, src)).to_numpy()


def _has_cycle(src: np.ndarray, dst: np.ndarray, nodes: int) -> bool:
    """Without one, direction may only tell the order of the rows, which often follows the label."""
    links = sp.csr_matrix((np.ones(len(src), bool), (src, dst)), (nodes, nodes))
    return bool(connected_components(links, connection="strong", return_labels=False) < nodes)
