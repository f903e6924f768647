"""Datasets by name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data import digits, geom_gcn, npz, ogb, planetoid, ppi, reddit
from dgl_deepgcn.data.dataset import Dataset, feature_tensor
from dgl_deepgcn.data.source import Source, Split
from dgl_deepgcn.data.splits import RANDOM_SPLITS, parse_split, random_split
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.graph import diffuse
from dgl_deepgcn.stack import dgl

_RANDOM_WIDTH = 128


class _Entry(NamedTuple):
    read: Callable[[str, Any], Source]
    splits: dict[str, int]  # how many of each kind
    usual_split: str
    normalize_features: bool = False
    standardize: bool = False
    inductive: bool = False


_RANDOM, _GEOM_GCN = {"random": RANDOM_SPLITS}, {"geom-gcn": geom_gcn.SPLITS}
_CITATIONS = _Entry(
    planetoid.read_citations,
    {"public": 1, "dropedge-full": 1, **_GEOM_GCN, **_RANDOM},
    "public",
    True,
)
_NPZ_FILE = _Entry(npz.read_file, _RANDOM, "random:0", False)
CATALOG = {
    **dict.fromkeys(("cora", "citeseer", "pubmed"), _CITATIONS),
    "nell": _Entry(planetoid.read_nell, {"public": 1, **_RANDOM}, "public", True),
    **dict.fromkeys(
        geom_gcn.COUNTS,
        _Entry(geom_gcn.read_web_graph, {**_GEOM_GCN, **_RANDOM}, "geom-gcn:0", True),
    ),
    **dict.fromkeys(npz.PUBLISHED_NAMES, _NPZ_FILE._replace(read=npz.read_named)),
    "ppi": _Entry(ppi.read_ppi, {"public": 1}, "public", standardize=True, inductive=True),
    "reddit": _Entry(reddit.read_reddit, {"public": 1}, "public", standardize=True, inductive=True),
    **{
        name: _Entry(ogb.read_ogb, {facts.split: 1}, facts.split)
        for name, facts in ogb.DATASETS.items()
    },
    "digits": _NPZ_FILE._replace(read=digits.read_digits),
}


def load(
    dataset: str | Path,
    split: str | None = None,
    data_dir: str | Path | None = None,
    **options: Any,
) -> Dataset:
    """A dataset by name, or an .npz graph by path, with one split. `options` are those of `config.DataOptions`."""
    checked = DataOptions.checked({"dataset": str(dataset), "split": split, **options})
    names = split_names(checked)
    if len(names) > 1:
        raise InputError(
            f"The split {split} names {len(names)} splits. Choose one, from {names[0]} to {names[-1]}."
        )
    return load_splits(checked, data_dir)[0]


def split_names(options: DataOptions) -> list[str]:
    """The splits that `options` select. No file is read."""
    return [name if index is None else f"{name}:{index}" for name, index in _selected(options)]


def load_splits(options: DataOptions, data_dir: str | Path | None = None) -> list[Dataset]:
    """One `Dataset` for each split that `options` select. They share the graph and the features."""
    entry, selected = _entry(options.dataset), _selected(options)
    normalize, standardize, inductive = (
        getattr(entry, name) if getattr(options, name) is None else getattr(options, name)
        for name in ("normalize_features", "standardize", "inductive")
    )
    if inductive and options.diffusion:
        raise InputError(
            "Diffusion passes through the validation and test nodes, so it cannot be used inductively."
        )
    source = entry.read(options.dataset, data_dir)
    graph, weight = _graph(source, options)
    feat = _features(_chosen_features(source, options), normalize)
    labels = torch.tensor(
        source.labels.astype(np.int64) if source.labels.dtype.kind in "iu" else source.labels
    )
    common: dict = {"edge_weight": weight, "inductive": inductive, "name": options.dataset}
    if options.dataset in ogb.DATASETS:
        common |= {"metric": ogb.DATASETS[options.dataset].metric, "evaluator": options.dataset}

    def nodes(name: str, index: int | None) -> Split:
        if index is None:
            return source.splits[name]
        return (
            random_split(source, index)
            if name == "random"
            else geom_gcn.read_split(options.dataset, index, data_dir)
        )

    datasets = []
    for split, choice in zip(split_names(options), selected, strict=True):
        train, valid, test = map(torch.tensor, nodes(*choice))
        dataset = Dataset(
            graph, feat, labels, train=train, valid=valid, test=test, split=split, **common
        )
        datasets.append(standardized(dataset) if standardize else dataset)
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
    graph = dgl.graph(
        (torch.from_numpy(links.col).long(), torch.from_numpy(links.row).long()),
        num_nodes=links.shape[0],
    )
    if (
        source.graph_sizes
    ):  # the links are sorted by destination, so each graph's edges are together
        graph.set_batch_num_nodes(torch.tensor(source.graph_sizes))
        graph.set_batch_num_edges(
            torch.tensor(np.diff(np.searchsorted(links.row, np.cumsum([0, *source.graph_sizes]))))
        )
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


def standardized(dataset: Dataset) -> Dataset:
    """Each feature column with zero mean and unit variance over the nodes that training may see."""
    if dataset.feat.is_sparse:
        raise InputError(
            f"Standardising would make {dataset.name}'s sparse features dense. Use normalize_features."
        )
    visible = dataset.visible()
    if not dataset.num_features:
        return dataset
    spread, mean = torch.std_mean(
        dataset.feat if visible is None else dataset.feat[visible], dim=0, correction=0
    )
    return replace(dataset, feat=(dataset.feat - mean).div_(torch.where(spread > 0, spread, 1)))


def _chosen_features(source: Source, options: DataOptions) -> sp.spmatrix | np.ndarray:
    if options.features != "given":
        shape = len(source.labels), _RANDOM_WIDTH if options.features == "random" else 0
        return np.random.default_rng(0).standard_normal(shape, np.float32)
    if source.feat is None:
        raise InputError(
            f"The files of {options.dataset} hold no features (raw/node-feat.csv.gz). Add them, or choose "
            "--features random as a stand-in, or --features none with --label-input."
        )
    return source.feat


def _features(feat: sp.spmatrix | np.ndarray, normalize: bool) -> Tensor:
    feat = feat.astype(np.float32, copy=False)
    if normalize:
        sums = np.asarray(abs(feat).sum(1)).ravel()
        feat = sp.diags(1 / np.where(sums > 0, sums, 1)) @ feat
    return feature_tensor(feat)
