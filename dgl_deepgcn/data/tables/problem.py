"""Two tables as a task to learn."""

from dataclasses import dataclass

import numpy as np
import torch

from dgl_deepgcn.config import TableOptions
from dgl_deepgcn.data.dataset import Dataset
from dgl_deepgcn.data.tables.features import Features, fit_features
from dgl_deepgcn.data.tables.labels import Target, find_target, is_labelled
from dgl_deepgcn.data.tables.network import Network, read_network
from dgl_deepgcn.data.tables.reading import Source
from dgl_deepgcn.data.tables.splits import split_nodes
from dgl_deepgcn.data.tables.table import Note, listed
from dgl_deepgcn.errors import InputError


@dataclass(frozen=True, eq=False)
class Problem:
    network: Network
    target: Target
    features: Features
    dataset: Dataset  # without the test labels, so nothing that is fitted or chosen can depend on them
    labels: np.ndarray  # with them, for the last score; see `Target.read`
    copies: list[str]  # columns that all but copy the label


def read_problem(
    nodes: Source, edges: Source, options: TableOptions, split: str | None, inductive: bool, note: Note
) -> Problem:
    known = (*options.label, *options.ignore, options.split_column or "", options.split_time or "")
    network = read_network(nodes, edges, options, options.directed, note, known)
    table, target = network.nodes, find_target(network, options)
    labels = target.read(network, options)
    (train, valid, test), split, split_column = split_nodes(network, labels, options, split)
    if not target.multi_label:  # a class that only test rows have is one that the model cannot know
        present = np.unique(labels[np.r_[train, valid]])
        target.classes = [target.classes[int(number)] for number in present[~np.isnan(present)]]
        if len(set(labels[train][~np.isnan(labels[train])])) < 2:
            raise InputError(f"The training rows of the split ({split}) have one class. Learning needs two.")
        labels = target.read(network, options)
    kind = "labels, several a node" if target.multi_label else "classes"
    note(f"label {listed(target.columns)}: {len(target.classes)} {kind}: {listed(target.classes)}")

    ignored = [table.require(name, "for --ignore") for name in options.ignore]
    taken = {network.roles["id"], split_column, *target.columns, *ignored}
    hidden = np.r_[valid, test] if inductive else valid[:0]
    names = [name for name in table.columns if name not in taken]
    features, copies = fit_features(network, names, options, hidden, train, labels[train])
    shown = np.full_like(labels, np.nan)
    shown[train], shown[valid] = labels[train], labels[valid]
    dataset = Dataset(
        network.graph,
        features.encode(network, options),
        torch.from_numpy(shown),
        train=torch.from_numpy(train),
        valid=torch.from_numpy(valid),
        test=torch.from_numpy(test),
        edge_weight=network.edge_weight,
        inductive=inductive,
        name=table.name,
        split=split,
    )
    labelled = is_labelled(labels)
    sizes = (np.count_nonzero(labelled[part]) for part in (train, valid, test))
    counts = "{:,} train, {:,} validation, {:,} test".format(*sizes)
    note(f"split {split}{', inductive' * inductive}: {counts}; {dataset.num_features:,} features")
    return Problem(network, target, features, dataset, labels, copies)
