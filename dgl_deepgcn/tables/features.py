"""All the columns of a node table as one feature matrix."""

import math
from collections import defaultdict

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel
from sklearn.preprocessing import normalize
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.arrays import feature_matrix, feature_tensor
from dgl_deepgcn.data.dataset import PARTS
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.ops.features import MAX_DENSITY
from dgl_deepgcn.tables.drift import Drift
from dgl_deepgcn.tables.edge_columns import EdgeEncoder
from dgl_deepgcn.tables.encoders import Block, Encoder, Number, fit_encoder, folded, is_an_id
from dgl_deepgcn.tables.graph import TableGraph
from dgl_deepgcn.tables.leaks import LEAK_SAMPLE, LeakFinder
from dgl_deepgcn.tables.table import key, listed
from dgl_deepgcn.tables.values import Cells
from dgl_deepgcn.tables.vectors import entry_names, find_vectors, unpacked

_BAG = 100  # this many flags or more are a bag of words, whose rows are scaled to one length


class FeatureEncoder(BaseModel):
    """The fitted encoders: of the columns, of the edges, and of each node's place in the graph."""

    columns: dict[str, Encoder]
    vectors: dict[str, int] = {}  # the width of each column whose entries are among `columns`
    edges: EdgeEncoder = EdgeEncoder()
    summaries: dict[str, Number] = {}  # of each node's edges
    bag_mean: list[float] = []  # of a bag of words that is too full to stay sparse
    structure: list[Number] = []
    marks_others: bool = False  # whether a last feature sets the nodes without a row apart

    @property
    def has_features(self) -> bool:
        return bool(self.columns or self.summaries)

    @property
    def reach(self) -> int:
        """The hops beyond a node's own edges that its features depend on."""
        return 2 if self.structure and not self.has_features else 0

    def places(self) -> dict[str, list[int]]:
        """The features that each column becomes, and each summary of the edges."""
        columns = sorted(self.columns.items(), key=lambda column: column[1].kind == "flag")
        owners = _owners(self.vectors)
        places: dict[str, list[int]] = defaultdict(list)
        start = 0
        for name, encoder in [*columns, *self.summaries.items()]:
            places[owners.get(name, name)] += range(start, start + encoder.width)
            start += encoder.width
        return dict(places)

    def encode_structure(self, graph: TableGraph) -> Tensor:
        """(nodes, width): degrees, or 1 if they were not fitted."""
        blocks = [np.ones((len(graph), 1))]
        if self.structure:
            measures = zip(self.structure, _structure(graph), strict=True)
            blocks = [number.scaled(values) for number, values in measures]
        return feature_tensor(np.hstack([*blocks, self._mark(graph)]))

    def encode(
        self, graph: TableGraph, options: ReadOptions, drift: Drift, split: Dataset | None = None
    ) -> Tensor:
        """(nodes, width): the columns, or without any the structure.

        Args:
            graph: As `edges.encode` gives it.
            drift: It sees each column.
            split: It says which edges a node's summaries may count. None lets them count all.
        """
        if not self.has_features:
            return self.encode_structure(graph)
        blocks = self._encode_columns(graph, options, drift)
        last = self._last_blocks(graph, options, split, PARTS)
        if all(isinstance(block, np.ndarray) for block in blocks):
            dense = [graph.by_node(block, 0) for block in blocks]
            return feature_tensor(np.hstack([*dense, *last], dtype=np.float32))
        matrix = sp.hstack([sp.csr_matrix(block, dtype=np.float32) for block in blocks], "csr")
        matrix = matrix[graph.rows]
        matrix.resize(len(graph), matrix.shape[1])
        return feature_tensor(sp.hstack([matrix, sp.csr_matrix(np.hstack(last))], "csr"), True)

    def as_of(
        self,
        feat: Tensor,
        graph: TableGraph,
        options: ReadOptions,
        split: Dataset | None,
        *parts: str,
    ) -> Tensor:
        """What `encode` gave, with the graph's edges summed up anew, as the `parts` see them."""
        if not self.summaries:
            return feat
        last = np.hstack(self._last_blocks(graph, options, split, parts), dtype=np.float32)
        columns = feature_matrix(feat)[:, : feat.shape[1] - last.shape[1]]
        if feat.is_sparse:
            return feature_tensor(sp.hstack([columns, sp.csr_matrix(last)], "csr"), True)
        return feature_tensor(np.hstack([columns, last]))

    def _last_blocks(
        self, graph: TableGraph, options: ReadOptions, split: Dataset | None, parts: tuple[str, ...]
    ) -> list[np.ndarray]:
        found = self.edges.summaries(graph, options, split, parts)
        blocks = [number.scaled(found[name].values) for name, number in self.summaries.items()]
        return [*blocks, self._mark(graph)]

    def _encode_columns(self, graph: TableGraph, options: ReadOptions, drift: Drift) -> list[Block]:
        table = sample = unpacked(graph.nodes, self.vectors)
        if graph.nodes.whole is not None:  # a neighbourhood is no fair sample
            sample = unpacked(graph.nodes.spread(), self.vectors)
        names = [table.require(name, "that the model was trained on") for name in self.columns]
        flags: list[Block] = []
        others: list[Block] = []
        for name, (trained_as, encoder) in zip(_progress(names), self.columns.items(), strict=True):
            block, groups = encoder.encode(Cells(table, name, options))
            (flags if encoder.kind == "flag" else others).append(block)
            fair = groups if sample is table else encoder.encode(Cells(sample, name, options))[1]
            drift.compare(trained_as, fair)
            drift.mark(trained_as, groups)
        if flags:
            bag = sp.hstack(flags, "csc").tocsr()
            bag = normalize(bag) if len(flags) >= _BAG else bag
            # What all rows share would keep a network from learning for many epochs.
            centre = np.array(self.bag_mean, np.float32)
            others.append(bag.toarray() - centre if self.bag_mean else bag)
        return others

    def _mark(self, graph: TableGraph) -> np.ndarray:
        """(nodes, 1) or (nodes, 0)."""
        return graph.by_node(np.zeros((len(graph.rows), int(self.marks_others)), np.float32), 1)


def fit_features(
    graph: TableGraph,
    kinds: dict[str, str | None],
    edges: EdgeEncoder,
    options: ReadOptions,
    dataset: Dataset,
) -> tuple[FeatureEncoder, list[str]]:
    """Encoders for the columns in `kinds`, and the columns that give the label away.

    They see only the nodes that the `dataset` shows to training.
    """
    may_be_vectors = [name for name, kind in kinds.items() if kind in (None, "vector")]
    vectors = find_vectors(
        graph.nodes, may_be_vectors, [name for name in kinds if kinds[name] == "vector"]
    )
    table = unpacked(graph.nodes, vectors)
    entries = _owners(vectors)
    visible = dataset.visible()
    rows = np.sort(
        graph.rows if visible is None else graph.rows[visible[visible < len(graph.rows)]]
    )
    train = dataset.labelled("train")
    train = train[:: math.ceil(len(train) / LEAK_SAMPLE)]
    finder = LeakFinder(dataset.fitted_task, dataset.labels[train])
    sample = graph.rows[train.numpy()]

    encoders, leaks, fills, found = {}, [], [], defaultdict(list)
    for name in _progress(sorted({*kinds, *entries} - set(vectors), key=key)):
        cells, kind = Cells(table, name, options), kinds.get(name)
        encoder, values = fit_encoder(cells, rows, kind)
        if kind is None and is_an_id(name, values):
            encoder = "an id"
        if name not in entries:
            what = f"left out ({encoder})" if isinstance(encoder, str) else encoder.kind
            found[what].append(name)
        if isinstance(encoder, str):
            continue
        encoders[name] = encoder
        if encoder.kind == "flag":
            fills.append(np.mean(values[rows] > 0))
        is_words = encoder.kind in ("text", "category")
        sampled = values[sample]
        if finder.copies(sampled) or (is_words and finder.spells_out(folded(cells)[sampled])):
            leaks.append(entries.get(name, name))
    for name, width in vectors.items():
        found[f"vector of {width:,}"].append(name)
    for what, columns in sorted(found.items()):
        table.note(f"features, {what}: {listed(columns)}")

    summaries, leaks = {}, [*leaks, *edges.leaks(graph, options, dataset)]
    for name, (column, values) in edges.summaries(graph, options, dataset).items():
        seen = values if visible is None else values[visible]
        if len(np.unique(seen)) > 1 and not (column is None and dataset.inductive):
            summaries[name] = Number.fit(seen)
            if column is not None and finder.copies(values[train.numpy()]):
                leaks.append(column)
    if options.text_model is not None and not found["text"]:
        raise InputError(f"--text-model needs a column of text, and {table.name} has none.")

    if not encoders and not len(graph.src):
        raise InputError(
            f"There is nothing to learn from: {table.name} has no usable column, "
            "and there are no edges."
        )
    # With hidden nodes, every degree of the training graph is lower than the whole graph's.
    structure = list(map(Number.fit, _structure(graph))) if visible is None else []
    marks_others = graph.roles["other_ids"] is not None
    features = FeatureEncoder(
        columns=encoders,
        vectors=vectors,
        edges=edges,
        summaries=summaries,
        structure=structure,
        marks_others=marks_others,
    )
    if len(fills) >= _BAG and np.mean(fills) > MAX_DENSITY:
        bag = features._encode_columns(graph, options, Drift({}, learn=True))[-1]
        features.bag_mean = np.asarray(bag[rows].mean(0)).ravel().tolist()
    return features, list(dict.fromkeys(leaks))


def _owners(vectors: dict[str, int]) -> dict[str, str]:
    """The column of vectors that each entry is from."""
    return {entry: name for name, width in vectors.items() for entry in entry_names(name, width)}


def _progress(names: list[str]) -> tqdm:
    return tqdm(names, desc="features", unit="column", delay=3, leave=False)


def _structure(graph: TableGraph) -> np.ndarray:
    """Degrees in and out, and the mean degree one and two hops away."""
    src, dst = graph.src, graph.dst
    links = sp.csr_matrix((np.ones(len(src)), (dst, src)), (len(graph), len(graph)))
    incoming, outgoing = (
        np.bincount(end, minlength=len(graph)).astype(float) for end in (dst, src)
    )
    near = links @ np.log1p(incoming + outgoing) / np.maximum(incoming, 1)
    return np.stack([incoming, outgoing, near, links @ near / np.maximum(incoming, 1)]).round(9)
