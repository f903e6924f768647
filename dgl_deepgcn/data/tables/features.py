"""All the columns of a node table as one feature matrix."""

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel
from sklearn.preprocessing import normalize
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.data.dataset import feature_tensor
from dgl_deepgcn.data.tables.drift import Drift
from dgl_deepgcn.data.tables.encoders import Block, Encoder, Number, fit_encoder, folded
from dgl_deepgcn.data.tables.leaks import copies, spells_out
from dgl_deepgcn.data.tables.network import Network
from dgl_deepgcn.data.tables.table import key, listed
from dgl_deepgcn.data.tables.values import Cells
from dgl_deepgcn.data.tables.vectors import entry_names, find_vectors, unpacked
from dgl_deepgcn.errors import InputError

_BAG = 100  # this many flags or more are a bag of words, whose rows are scaled to one length
_LEAK_SAMPLE, _LEAK_LABELS = 2000, 10


class Features(BaseModel):
    """The fitted encoders: of the columns, and of each node's place in the graph."""

    columns: dict[str, Encoder]
    vectors: dict[str, int] = {}  # the width of each column whose entries are among `columns`
    structure: list[Number] = []
    marks_others: bool = False  # whether a last feature sets the nodes without a row apart

    @property
    def structure_width(self) -> int:
        return (len(self.structure) or 1) + self.marks_others

    def encode_structure(self, network: Network) -> Tensor:
        """(nodes, `structure_width`): degrees, or 1 if they were not fitted."""
        blocks = [np.ones((len(network), 1))]
        if self.structure:
            measures = zip(self.structure, _structure(network), strict=True)
            blocks = [number.scaled(values) for number, values in measures]
        return feature_tensor(np.hstack([*blocks, self._mark(network)]))

    def encode(self, network: Network, options: ReadOptions, drift: Drift) -> Tensor:
        """(nodes, width): the columns, or without any the structure. `drift` sees each column."""
        if not self.columns:
            return self.encode_structure(network)
        table = unpacked(network.nodes, self.vectors)
        names = [table.require(name, "that the model was trained on") for name in self.columns]
        flags: list[Block] = []
        others: list[Block] = []
        for name, (trained_as, encoder) in zip(_progress(names), self.columns.items(), strict=True):
            block, groups = encoder.encode(Cells(table, name, options))
            (flags if encoder.kind == "flag" else others).append(block)
            drift.watch(trained_as, groups)
        if flags:
            bag = sp.hstack(flags, "csc").tocsr()
            others.append(normalize(bag) if len(flags) >= _BAG else bag)
        if all(isinstance(block, np.ndarray) for block in others):
            dense = network.by_node(np.hstack(others, dtype=np.float32), 0)
            return feature_tensor(np.hstack([dense, self._mark(network)]))
        matrix = sp.hstack([sp.csr_matrix(block, dtype=np.float32) for block in others], "csr")[
            network.rows
        ]
        if self.marks_others:
            matrix = sp.block_diag([matrix, np.ones((network.others, 1))], "csr")
        return feature_tensor(matrix, keep_sparse=True)

    def _mark(self, network: Network) -> np.ndarray:
        """(nodes, 1) or (nodes, 0)."""
        return network.by_node(np.zeros((len(network.rows), int(self.marks_others)), np.float32), 1)


class Examples(NamedTuple):
    """What the encoders may see."""

    visible: np.ndarray | None  # nodes; None for all
    train: np.ndarray
    labels: np.ndarray  # of `train`
    classes: list[str]


def fit_features(
    network: Network, kinds: dict[str, str | None], options: ReadOptions, examples: Examples
) -> tuple[Features, list[str]]:
    """Encoders for the columns in `kinds`, and the columns that give the label away."""
    may_be_vectors = [name for name, kind in kinds.items() if kind in (None, "vector")]
    vectors = find_vectors(
        network.nodes, may_be_vectors, [name for name in kinds if kinds[name] == "vector"]
    )
    table = unpacked(network.nodes, vectors)
    entries = {entry: name for name, width in vectors.items() for entry in entry_names(name, width)}
    visible = examples.visible
    rows = np.sort(
        network.rows if visible is None else network.rows[visible[visible < len(network.rows)]]
    )
    step = -(-len(examples.train) // _LEAK_SAMPLE)
    sample, labels = network.rows[examples.train[::step]], examples.labels[::step]
    targets = labels.reshape(len(sample), -1).T[:_LEAK_LABELS]

    encoders, leaks, found = {}, [], defaultdict(list)
    for name in _progress(sorted({*kinds, *entries} - set(vectors), key=key)):
        cells, kind = Cells(table, name, options), kinds.get(name)
        encoder, values = fit_encoder(cells, rows, kind)
        if (
            kind is None
            and re.search(r"(^|_)id$", key(name))
            and len(np.unique(values)) == len(values)
        ):
            encoder = "an id"
        if name not in entries:
            found[f"left out ({encoder})" if isinstance(encoder, str) else encoder.kind].append(
                name
            )
        if isinstance(encoder, str):
            continue
        encoders[name] = encoder
        is_words = encoder.kind in ("text", "category")
        if any(copies(values[sample], target) for target in targets) or (
            is_words and spells_out(folded(cells)[values[sample]], labels, examples.classes)
        ):
            leaks.append(entries.get(name, name))
    for name, width in vectors.items():
        found[f"vector of {width:,}"].append(name)
    for what, columns in sorted(found.items()):
        table.note(f"features, {what}: {listed(columns)}")

    if not encoders and not len(network.src):
        raise InputError(
            f"There is nothing to learn from: {table.name} has no usable column, and there are no edges."
        )
    # With hidden nodes, every degree of the training graph is lower than the whole graph's.
    structure = list(map(Number.fit, _structure(network))) if visible is None else []
    if not encoders:
        stand_ins = (
            "degrees and the neighbours' known labels"
            if structure
            else "the neighbours' known labels"
        )
        table.note(f"features: no column to read, so {stand_ins} stand in")
    marks_others = network.roles["other_ids"] is not None
    features = Features(
        columns=encoders, vectors=vectors, structure=structure, marks_others=marks_others
    )
    return features, list(dict.fromkeys(leaks))


def _progress(names: list[str]) -> tqdm:
    return tqdm(names, desc="features", unit="column", delay=3, leave=False)


def _structure(network: Network) -> np.ndarray:
    """Degrees in and out, and the mean degree one and two hops away."""
    src, dst = network.src, network.dst
    links = sp.csr_matrix((np.ones(len(src)), (dst, src)), (len(network), len(network)))
    incoming, outgoing = (
        np.bincount(end, minlength=len(network)).astype(float) for end in (dst, src)
    )
    near = links @ np.log1p(incoming + outgoing) / np.maximum(incoming, 1)
    return np.stack([incoming, outgoing, near, links @ near / np.maximum(incoming, 1)]).round(9)
