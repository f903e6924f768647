"""Datasets by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data import digits, geom_gcn, npz, planetoid
from dgl_deepgcn.data.dataset import Dataset
from dgl_deepgcn.data.source import Source, Split
from dgl_deepgcn.data.splits import RANDOM_SPLITS, parse_split, random_split
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.graph import diffuse
from dgl_deepgcn.stack import dgl

_MAX_DENSE = 2**29  # entries; larger sparse features are returned as a torch sparse tensor


class _Entry(NamedTuple):
    read: Callable[[str, Any], Source]
    splits: dict[str, int]  # how many of each kind
    usual_split: str
    normalize_features: bool


_RANDOM, _GEOM_GCN = {"random": RANDOM_SPLITS}, {"geom-gcn": geom_gcn.SPLITS}
_CITATIONS = _Entry(planetoid.read_citations, {"public": 1, "dropedge-full": 1, **_GEOM_GCN, **_RANDOM}, "public", True)
_NPZ_FILE = _Entry(npz.read_file, _RANDOM, "random:0", False)
CATALOG = {
    **dict.fromkeys(("cora", "citeseer", "pubmed"), _CITATIONS),
    "nell": _Entry(planetoid.read_nell, {"public": 1, **_RANDOM}, "public", True),
    **dict.fromkeys(geom_gcn.COUNTS, _Entry(geom_gcn.read_web_graph, {**_GEOM_GCN, **_RANDOM}, "geom-gcn:0", True)),
    **dict.fromkeys(npz.PUBLISHED_NAMES, _NPZ_FILE._replace(read=npz.read_named)),
    "digits": _NPZ_FILE._replace(read=digits.read_digits),
}


def load(dataset: str | Path, split: str | None = None, data_dir: str | Path | None = None, **options: Any) -> Dataset:
    """A dataset by name, or an .npz graph by path, with one split. `options` are those of `config.DataOptions`."""
    checked = DataOptions.checked({"dataset": str(dataset), "split": split, **options})
    names = split_names(checked)
    if len(names) > 1:
        raise InputError(f"The split {split} names {len(names)} splits. Choose one, from {names[0]} to {names[-1]}.")
    return load_splits(checked, data_dir)[0]


def split_names(options: DataOptions) -> list[str]:
    """The splits that `options` select. No file is read."""
    return [name if index is None else f"{name}:{index}" for name, index in _selected(options)]


def load_splits(options: DataOptions, data_dir: str | Path | None = None) -> list[Dataset]:
    """One `Dataset` for each split that `options` select. They share the graph and the features."""
    entry, selected = _entry(options.dataset), _selected(options)
    source = entry.read(options.dataset, data_dir)
    graph, weight = _graph(source, options)
    normalize = entry.normalize_features if options.normalize_features is None else options.normalize_features
    feat, labels = _features(source.feat, normalize), torch.tensor(source.labels)

    def nodes(name: str, index: int | None) -> Split:
        if index is None:
            return source.splits[name]
        return (
            random_split(source, index) if name == "random" else geom_gcn.read_split(options.dataset, index, data_dir)
        )

    datasets = []
    for split, choice in zip(split_names(options), selected, strict=True):
        train, valid, test = map(torch.tensor, nodes(*choice))
        parts: dict = {"train": train, "valid": valid, "test": test}
        datasets.append(Dataset(graph, feat, labels, **parts, edge_weight=weight, name=options.dataset, split=split))
    return datasets


def _entry(dataset: str) -> _Entry:
    if dataset.lower().endswith(".npz"):
        return _NPZ_FILE
    check_choice("dataset", dataset, [*CATALOG, "the path of an .npz file"])
    return CATALOG[dataset]


def _selected(options: DataOptions) -> list[tuple[str, int | None]]:
    entry = _entry(options.dataset)
    return parse_split(options.split or entry.usual_split, entry.splits, options.dataset)


def _graph(source: Source, options: DataOptions) -> tuple[dgl.DGLGraph, Tensor | None]:
    links = source.links.tocoo()
    graph = dgl.graph((torch.tensor(links.col).long(), torch.tensor(links.row).long()), num_nodes=links.shape[0])
    weight = torch.tensor(links.data, dtype=torch.float32) if source.weighted else None
    if options.diffusion is None:
        return graph, weight
    return diffuse(
        graph,
        options.diffusion,
        alpha=options.diffusion_alpha,
        time=options.diffusion_time,
        top_k=options.diffusion_top_k,
        threshold=options.diffusion_threshold,
        edge_weight=weight,
    )


def _features(feat: sp.spmatrix | np.ndarray, normalize: bool) -> Tensor:
    feat = feat.astype(np.float32)
    if normalize:
        sums = np.asarray(abs(feat).sum(1)).ravel()
        feat = sp.diags(1 / np.where(sums > 0, sums, 1)) @ feat
    if isinstance(feat, np.ndarray):
        return torch.from_numpy(np.ascontiguousarray(feat))
    if feat.shape[0] * feat.shape[1] <= _MAX_DENSE:
        return torch.from_numpy(feat.toarray())
    entries = feat.tocoo()
    places = torch.from_numpy(np.stack([entries.row, entries.col]))
    return torch.sparse_coo_tensor(places, torch.from_numpy(entries.data), feat.shape, check_invariants=True).coalesce()
