"""Two tables as a task to learn."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from dgl_deepgcn.config import TableOptions
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.data.tables.drift import Drift
from dgl_deepgcn.data.tables.features import Examples, Features, fit_features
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
    dataset: (
        Dataset  # without the test labels, so nothing that is fitted or chosen can depend on them
    )
    labels: np.ndarray  # with them, for the last score; see `Target.read`
    copies: list[str]  # columns that all but copy the label, or spell it out
    drift: Drift  # with the columns' profiles

    @cached_property
    def without_columns(self) -> Dataset:
        """The dataset with the graph's structure as its only features."""
        return replace(self.dataset, feat=self.features.encode_structure(self.network))


def read_problem(
    nodes: Source,
    edges: Source | None,
    options: TableOptions,
    split: str | None,
    inductive: bool,
    note: Note,
) -> Problem:
    asked = dict(pair.rsplit("=", 1) for pair in options.kind)
    known = (
        *options.label,
        *options.ignore,
        *asked,
        options.split_column or "",
        options.split_time or "",
    )
    time_columns = options.split_time, options.edge_time
    network = read_network(nodes, edges, options, options.directed, note, known, None, time_columns)
    table, target = network.nodes, find_target(network, options)
    labels = target.read(network, options)

    kinds = {table.require(name, "for --kind"): kind for name, kind in asked.items()}
    taken = {
        network.roles["id"],
        *target.columns,
        *(table.require(name, "for --ignore") for name in options.ignore),
    }
    if idle := taken & set(kinds):
        raise InputError(
            f"--kind is for features, but {listed(idle)} is the id, a label or ignored."
        )
    free = [name for name in table.columns if name not in taken]
    parts = split_nodes(
        network, labels, options, split, [name for name in free if name not in kinds]
    )
    train, valid = parts.train, parts.valid
    if not target.multi_label:  # a class that only test rows have is one that the model cannot know
        present = np.unique(labels[np.r_[train, valid]])
        target.classes = [target.classes[int(number)] for number in present[~np.isnan(present)]]
        if len(set(labels[train][~np.isnan(labels[train])])) < 2:
            raise InputError(
                f"The training rows of the split ({parts.name}) have one class. Learning needs two."
            )
        labels = target.read(network, options)
    kind = "labels, several a node" if target.multi_label else "classes"
    note(f"label {listed(target.columns)}: {len(target.classes)} {kind}: {listed(target.classes)}")

    shown = np.full_like(labels, np.nan)
    shown[train], shown[valid] = labels[train], labels[valid]
    dataset = Dataset(
        network.graph,
        torch.empty(
            len(network), 0
        ),  # the encoders must first learn from it which nodes they may see
        torch.from_numpy(shown),
        **{part: getattr(parts, part) for part in PARTS},
        edge_weight=network.edge_weight,
        inductive=inductive,
        node_time=network.node_time,  # type: ignore[arg-type]
        edge_time=network.edge_time,  # type: ignore[arg-type]
        name=table.name,
        split=parts.name,
    )
    columns = {name: kinds.get(name) for name in free if name not in parts.columns}
    examples = Examples(dataset.visible(), train, labels[train], target.classes)
    features, copies = fit_features(network, columns, options, examples)
    drift = Drift({}, learn=True)
    dataset = replace(dataset, feat=features.encode(network, options, drift))

    labelled = is_labelled(labels)
    sizes = (np.count_nonzero(labelled[getattr(parts, part)]) for part in PARTS)
    counts = "{:,} train, {:,} validation, {:,} test".format(*sizes)
    note(
        f"split {parts.name}{', inductive' if inductive else ''}: {counts}; {dataset.num_features:,} features"
    )
    if network.node_time is not None:
        seen = (
            len(dataset.view(part).matrix.edges) // (1 if options.directed else 2) for part in PARTS
        )
        note(
            "edges that stood at each part's end: {:,} train, {:,} validation, {:,} test".format(
                *seen
            )
        )
    return Problem(network, target, features, dataset, labels, copies, drift)
