"""All the columns of a node table as one feature matrix."""

import re
from collections import defaultdict

import numpy as np
import scipy.sparse as sp
from pydantic import BaseModel
from sklearn.preprocessing import normalize
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.data.dataset import feature_tensor
from dgl_deepgcn.data.tables.encoders import Block, Encoder, Number, fit_encoder
from dgl_deepgcn.data.tables.network import Network
from dgl_deepgcn.data.tables.table import key, listed
from dgl_deepgcn.data.tables.values import Cells
from dgl_deepgcn.errors import InputError

_BAG = 100  # this many flags or more are a bag of words, whose rows are scaled to one length
_COPY_SAMPLE, _COPY_BINS, _COPY_LABELS = 2000, 100, 10


class Features(BaseModel):
    """The fitted encoders. With no column to read, the features describe each node's place in the graph, or are 1."""

    columns: dict[str, Encoder]
    structure: list[Number] = []

    def encode(self, network: Network, options: ReadOptions) -> Tensor:
        """(nodes, width)."""
        if self.structure:
            measures = zip(self.structure, _structure(network), strict=True)
            return feature_tensor(np.hstack([number.scaled(values) for number, values in measures]))
        if not self.columns:
            return feature_tensor(np.ones((len(network), 1)))
        table = network.nodes
        names = [table.require(name, "that the model was trained on") for name in self.columns]
        flags: list[Block] = []
        others: list[Block] = []
        for name, encoder in zip(_progress(names), self.columns.values(), strict=True):
            block = encoder.encode(Cells(table, name, options))
            (flags if encoder.kind == "flag" else others).append(block)
        if flags:
            bag = sp.hstack(flags, "csc").tocsr()
            others.append(normalize(bag) if len(flags) >= _BAG else bag)
        if all(isinstance(block, np.ndarray) for block in others):
            return feature_tensor(np.hstack(others, dtype=np.float32)[network.rows])
        matrix = sp.hstack([sp.csr_matrix(block, dtype=np.float32) for block in others], "csr")
        return feature_tensor(matrix[network.rows], keep_sparse=True)


def fit_features(
    network: Network, names: list[str], options: ReadOptions, hidden: np.ndarray, train: np.ndarray, labels: np.ndarray
) -> tuple[Features, list[str]]:
    """Encoders fitted without the `hidden` nodes, and the columns that all but copy the `labels` of `train`."""
    table, visible = network.nodes, np.delete(np.arange(len(network)), hidden)
    rows, step = np.sort(network.rows[visible]), -(-len(train) // _COPY_SAMPLE)
    targets = labels[::step].reshape(len(train[::step]), -1).T[:_COPY_LABELS]
    encoders, copies, kinds = {}, [], defaultdict(list)
    for name in _progress(sorted(names, key=key)):
        encoder, values = fit_encoder(Cells(table, name, options), rows)
        if re.search(r"(^|_)id$", key(name)) and len(np.unique(values)) == len(values):
            encoder = "an id"
        kinds[f"left out ({encoder})" if isinstance(encoder, str) else encoder.kind].append(name)
        if not isinstance(encoder, str):
            encoders[name] = encoder
            if any(_copies(values[network.rows[train[::step]]], target) for target in targets):
                copies.append(name)
    for kind, columns in sorted(kinds.items()):
        table.note(f"features, {kind}: {listed(columns)}")
    if encoders:
        return Features(columns=encoders), copies
    if not len(network.src):
        raise InputError(f"There is nothing to learn from: {table.name} has no usable column, and there are no edges.")
    if len(hidden):  # every degree of the training graph is lower than the whole graph's
        table.note("features: no column to read, so the neighbours' known labels stand in")
        return Features(columns={}), []
    table.note("features: no column to read, so degrees and the neighbours' known labels stand in")
    return Features(columns={}, structure=list(map(Number.fit, _structure(network)))), []


def _progress(names: list[str]) -> tqdm:
    return tqdm(names, desc="features", unit="column", delay=3, leave=False)


def _structure(network: Network) -> np.ndarray:
    """Degrees in and out, and the mean degree one and two hops away."""
    src, dst = network.src, network.dst
    links = sp.csr_matrix((np.ones(len(src)), (dst, src)), (len(network), len(network)))
    incoming, outgoing = (np.bincount(end, minlength=len(network)).astype(float) for end in (dst, src))
    near = links @ np.log1p(incoming + outgoing) / np.maximum(incoming, 1)
    return np.stack([incoming, outgoing, near, links @ near / np.maximum(incoming, 1)]).round(9)


def _copies(values: np.ndarray, target: np.ndarray) -> bool:
    """Whether a column's value, or its bin, tells the label of nearly every row, and far better than a guess."""
    known = ~np.isnan(target)
    if known.sum() < 10:
        return False
    distinct, groups = np.unique(values[known], return_inverse=True)
    if values.dtype.kind == "f" and len(distinct) > (bins := min(_COPY_BINS, len(groups) // 4)):
        groups = groups * bins // len(distinct)
    classes = target[known].astype(np.int64)
    width = classes.max() + 1
    counts = np.bincount(groups * width + classes, minlength=(groups.max() + 1) * width).reshape(-1, width)
    told = counts.max(1)[counts.sum(1) > 1].sum()  # a value seen once tells nothing
    return len(classes) - told < min(0.05 * len(classes), (len(classes) - counts.sum(0).max()) / 4)
