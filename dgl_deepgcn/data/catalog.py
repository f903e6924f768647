"""Datasets by name."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn.config import DataOptions, takes
from dgl_deepgcn.data import (
    digits,
    geom_gcn,
    heart,
    heterophilous,
    npz,
    ogb,
    ogb_graphs,
    ogb_links,
    planetoid,
    ppi,
    reddit,
    streamed,
)
from dgl_deepgcn.data.arrays import feature_tensor
from dgl_deepgcn.data.dataset import Dataset
from dgl_deepgcn.data.links import LinkDataset
from dgl_deepgcn.data.raw import RawGraph, Split
from dgl_deepgcn.data.splits import RANDOM_SPLITS, parse_split, random_by_class, random_shares
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.graph import diffuse
from dgl_deepgcn.tasks import Classification, Links, as_task
from dgl_deepgcn.tasks.choice import likely_task
from dgl_deepgcn.third_party import dgl

_RANDOM_WIDTH = 128


class _Entry(NamedTuple):
    read: Callable[..., Any]  # gives a `RawGraph` if the examples are nodes
    splits: dict[str, int]  # how many of each kind
    usual_split: str
    normalize_features: bool = False
    standardize: bool = False
    inductive: bool = False
    example: str = "node"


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
    **dict.fromkeys(
        npz.PUBLISHED_NAMES, _Entry(npz.read_named, {**_RANDOM, "tunedgnn": 1}, "random:0")
    ),
    **dict.fromkeys(
        heterophilous.NAMES,
        _Entry(heterophilous.read_named, {"public": heterophilous.SPLITS, **_RANDOM}, "public:0"),
    ),
    "ppi": _Entry(ppi.read_ppi, {"public": 1}, "public", standardize=True, inductive=True),
    "reddit": _Entry(reddit.read_reddit, {"public": 1}, "public", standardize=True, inductive=True),
    **{
        name: _Entry(ogb.read_ogb, {facts.split: 1}, facts.split)
        for name, facts in ogb.DATASETS.items()
    },
    **{
        name: _Entry(ogb_graphs.read_molecules, {facts.split: 1}, facts.split, example="graph")
        for name, facts in ogb_graphs.DATASETS.items()
    },
    **{
        name: _Entry(ogb_links.read_links, {facts.split: 1}, facts.split, example="pair")
        for name, facts in ogb_links.DATASETS.items()
    },
    **dict.fromkeys(
        heart.NAMES, _Entry(heart.read_citations, {"public": 1}, "public", example="pair")
    ),
    streamed.PAPERS: _Entry(streamed.load_streamed, {"time": 1}, "time"),
    "digits": _NPZ_FILE._replace(read=digits.read_digits),
}
_OPTIONS_FOR = {  # beside the dataset, its split and the task
    "node": set(DataOptions.model_fields) - {"random_walk", "rings", "negatives"},
    "graph": {"random_walk", "rings"},
    "pair": {"normalize_features", "standardize", "features", "negatives"},
}


@takes(DataOptions)
def load(
    dataset: str | Path,
    split: str | None = None,
    data_dir: str | Path | None = None,
    **options: Any,
) -> Dataset:
    """A dataset with one of its splits. Missing files are downloaded.

    Args:
        dataset: A name, such as `"cora"` or `"ogbn-arxiv"`, or the path of an .npz graph.
        split: Such as `"public"` or `"geom-gcn:3"`. None takes the dataset's usual one.
        data_dir: The folder of datasets. None takes $DGL_DEEPGCN_DATA, else the cache folder.

    Example:
        >>> data = load("digits", "random:1", standardize=True)
        >>> data.num_nodes, data.num_classes, len(data.train)
        (1797, 10, 200)
    """
    checked = DataOptions.checked({"dataset": str(dataset), "split": split, **options})
    names = split_names(checked)
    if len(names) > 1:
        raise InputError(
            f"The split {split} names {len(names)} splits. "
            f"Choose one, from {names[0]} to {names[-1]}."
        )
    return load_splits(checked, data_dir)[0]


def load_like(options: DataOptions, dataset: str, data_dir: str | Path | None) -> Dataset:
    """`dataset`, prepared as that of `options` was, and with the same split if it has that."""
    values = {**options.model_dump(), **_preparation(options), "dataset": dataset}
    if str(options.split).partition(":")[0] not in _entry(DataOptions.checked(values)).splits:
        values["split"] = None
    return load_splits(DataOptions.checked(values), data_dir)[0]


def preparation_of(options: DataOptions) -> dict[str, Any]:
    """The options that change what a model reads."""
    found = {**dict(options), **_preparation(options)}
    changing = "normalize_features", "standardize", "features", "diffusion", "random_walk", "rings"
    return {name: value for name, value in found.items() if name.startswith(changing)}


def _preparation(options: DataOptions) -> dict[str, bool]:
    """What was asked for, or else what is usual for the dataset."""
    usual = _entry(options)
    asked = options.model_dump(exclude_none=True)
    names = "normalize_features", "standardize", "inductive"
    return {name: asked.get(name, getattr(usual, name)) for name in names}


def split_names(options: DataOptions) -> list[str]:
    """The splits that `options` select. No graph is read."""
    return [name if index is None else f"{name}:{index}" for name, index in _selected(options)]


def load_splits(options: DataOptions, data_dir: str | Path | None = None) -> list[Dataset]:
    """A `Dataset` for each split that `options` select. They share the graph and the features.

    Example:
        >>> [data.split for data in load_splits(DataOptions(dataset="digits", split="random:0-1"))]
        ['random:0', 'random:1']
    """
    entry, selected = _entry(options), _selected(options)
    _refuse_idle_options(options, entry.example)
    if entry.read is streamed.load_streamed:
        return [streamed.load_streamed(options, data_dir)]
    if entry.example == "graph":
        return [_graphs(options, data_dir)]
    if entry.example == "pair":
        return _links(options, data_dir)
    normalize, standardize, inductive = _preparation(options).values()
    if inductive and options.diffusion:
        raise InputError(
            "Diffusion passes through the validation and test nodes, so it cannot be inductive."
        )
    raw = entry.read(options.dataset, data_dir)
    graph, weight = _graph(raw, options)
    feat = _features(_chosen_features(raw.feat, len(raw.labels), options), normalize)
    labels = torch.tensor(
        raw.labels.astype(np.int64) if raw.labels.dtype.kind in "iu" else raw.labels
    )
    common: dict = {"edge_weight": weight, "inductive": inductive, "name": options.dataset}
    common |= {"task": options.task, "preparation": preparation_of(options)}
    task = as_task(options.task or likely_task(labels))
    task.prepare(labels[:1])  # refuses a wrong shape before a split is drawn
    if options.dataset in ogb.DATASETS and task.kind == as_task(likely_task(labels)).kind:
        common |= {"metric": ogb.DATASETS[options.dataset].metric, "evaluator": options.dataset}
    elif isinstance(task, Classification):
        common["metric"] = raw.metric

    def nodes(name: str, index: int | None) -> Split:
        if name == "tunedgnn":
            return npz.read_tunedgnn_split(options.dataset, data_dir)
        if name == "public" or index is None:
            return raw.splits[name if index is None else f"{name}:{index}"]
        if name == "geom-gcn":
            return geom_gcn.read_split(options.dataset, index, data_dir)
        if isinstance(task, Classification):
            return random_by_class(raw, index)
        return random_shares(len(labels), index)

    datasets = []
    for split, choice in zip(split_names(options), selected, strict=True):
        train, valid, test = map(torch.tensor, nodes(*choice))
        dataset = Dataset(
            graph, feat, labels, train=train, valid=valid, test=test, split=split, **common
        )
        datasets.append(standardized(dataset) if standardize else dataset)
    return datasets


def example_of(options: DataOptions) -> str:
    """What the dataset's examples are: a node, a graph or a pair. No graph is read."""
    return _entry(options).example


def _refuse_idle_options(options: DataOptions, example: str) -> None:
    for name, value in options.model_dump(exclude_defaults=True).items():
        if value and name not in {"dataset", "split", "task", *_OPTIONS_FOR[example]}:
            raise InputError(f"The option {name} does nothing in a task on {example}s.")


def _graphs(options: DataOptions, data_dir: str | Path | None) -> Dataset:
    dataset = _entry(options).read(options.dataset, data_dir)
    if options.task is not None and as_task(options.task).kind != dataset.fitted_task.kind:
        dataset = replace(dataset, task=options.task, metric=None, evaluator=None)
    return dataset.with_encodings(options.random_walk, options.rings)


def _links(options: DataOptions, data_dir: str | Path | None) -> list[Dataset]:
    """With the publishers' split, or else from a dataset of nodes."""
    name, is_hard = options.dataset, options.negatives == "hard"
    normalize, standardize, _ = _preparation(options).values()
    datasets: list[Dataset]
    if name in ogb_links.DATASETS:
        if is_hard:
            raise InputError(f"{name} has negatives of its own, and no hard ones.")
        dataset = ogb_links.read_links(name, data_dir)
        given = dataset.feat.numpy()
        feat = _features(_chosen_features(given, len(given), options), normalize)
        datasets = [replace(dataset, feat=feat)]
    else:
        raw = _entry(options).read(name, data_dir)
        feat = _features(_chosen_features(raw.feat, len(raw.labels), options), normalize)
        if name in heart.NAMES:
            datasets = [heart.read_links(name, data_dir, feat, is_hard)]
        else:
            graph, _ = _graph(raw, options)
            common: dict[str, Any] = {"negatives": options.negatives, "name": name}
            datasets = [
                LinkDataset.from_graph(graph, feat, seed=index or 0, split=split, **common)
                for split, (_, index) in zip(split_names(options), _selected(options), strict=True)
            ]
    if options.task not in (None, "links"):
        datasets = [replace(dataset, task=options.task) for dataset in datasets]
    datasets = [replace(dataset, preparation=preparation_of(options)) for dataset in datasets]
    return list(map(standardized, datasets)) if standardize else datasets


def _entry(options: DataOptions) -> _Entry:
    """Any dataset of nodes also serves for links, which are then split at random."""
    entry = _named_entry(options.dataset)
    if entry.example == "node" and options.task and isinstance(as_task(options.task), Links):
        return _Entry(entry.read, _RANDOM, "random:0", example="pair")
    return entry


def _named_entry(dataset: str) -> _Entry:
    if dataset.lower().endswith(".npz"):
        if streamed.is_streamed(dataset):
            return _Entry(streamed.load_streamed, {"public": 1}, "public")
        if count := heterophilous.count_splits(dataset):
            return _Entry(heterophilous.read_file, {"public": count, **_RANDOM}, "public:0")
        return _NPZ_FILE
    check_choice("dataset", dataset, [*CATALOG, "the path of an .npz file"])
    return CATALOG[dataset]


def _selected(options: DataOptions) -> list[tuple[str, int | None]]:
    entry = _entry(options)
    return parse_split(options.split or entry.usual_split, entry.splits, options.dataset)


def _graph(raw: RawGraph, options: DataOptions) -> tuple[dgl.DGLGraph, Tensor | None]:
    links = raw.links.tocoo()
    graph = dgl.graph(
        (torch.from_numpy(links.col).long(), torch.from_numpy(links.row).long()),
        num_nodes=links.shape[0],
    )
    if raw.graph_sizes:
        # The links are sorted by destination, so each graph's edges are together.
        first_edges = np.searchsorted(links.row, np.cumsum([0, *raw.graph_sizes]))
        graph.set_batch_num_nodes(torch.tensor(raw.graph_sizes))
        graph.set_batch_num_edges(torch.tensor(np.diff(first_edges)))
    weight = torch.tensor(links.data, dtype=torch.float32) if raw.weighted else None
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
    """Each feature column with zero mean and unit variance over the nodes that training sees."""
    if dataset.feat.is_sparse:
        raise InputError(
            f"Standardising would make {dataset.name}'s sparse features dense. "
            "Use normalize_features."
        )
    visible = dataset.visible()
    if not dataset.num_features:
        return dataset
    spread, mean = torch.std_mean(
        dataset.feat if visible is None else dataset.feat[visible], dim=0, correction=0
    )
    return replace(dataset, feat=(dataset.feat - mean).div_(torch.where(spread > 0, spread, 1)))


def _chosen_features(feat: Any, nodes: int, options: DataOptions) -> sp.spmatrix | np.ndarray:
    if options.features != "given":
        shape = nodes, _RANDOM_WIDTH if options.features == "random" else 0
        return np.random.default_rng(0).standard_normal(shape, np.float32)
    if feat is None:
        raise InputError(
            f"The files of {options.dataset} hold no features (raw/node-feat.csv.gz). Add them, or "
            "choose --features random as a stand-in, or --features none with --label-input."
        )
    return feat


def _features(feat: sp.spmatrix | np.ndarray, normalize: bool) -> Tensor:
    feat = feat.astype(np.float32, copy=False)
    if normalize:
        sums = np.asarray(abs(feat).sum(1)).ravel()
        feat = sp.diags(1 / np.where(sums > 0, sums, 1)) @ feat
    return feature_tensor(feat)
