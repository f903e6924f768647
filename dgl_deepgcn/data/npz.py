"""Graphs saved as CSR parts in one .npz file (Shchur et al., 2018)."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from dgl_deepgcn.data.raw import RawGraph, Split, locate, reading, undirected
from dgl_deepgcn.errors import InputError

URL = "https://raw.githubusercontent.com/shchur/gnn-benchmark/master/data/npz"
TUNEDGNN_URL = "https://raw.githubusercontent.com/LUOyk1999/tunedGNN/main/medium_graph/data"
PUBLISHED_NAMES = {
    "amazon_computers": "amazon_electronics_computers",
    "amazon_photo": "amazon_electronics_photo",
    "coauthor_cs": "ms_academic_cs",
    "coauthor_physics": "ms_academic_phy",
}


def read_tunedgnn_split(name: str, data_dir: str | Path | None) -> Split:
    """The one split of Luo et al. (2024), with 60%, 20% and 20% of the nodes."""
    theirs, file = name.replace("_", "-").replace("computers", "computer"), f"{name}.npz"
    folder = locate("tunedgnn_splits", {file: f"{TUNEDGNN_URL}/{theirs}_split.npz"}, data_dir)
    with reading(folder / file) as path, path.open("rb") as stream:
        members = np.load(stream, allow_pickle=False)
        return members["train"], members["valid"], members["test"]


def read_named(name: str, data_dir: str | Path | None) -> RawGraph:
    file = f"{name}.npz"
    return read_file(
        locate(name, {file: f"{URL}/{PUBLISHED_NAMES[name]}.npz"}, data_dir) / file, weights=False
    )


def read_file(path: str | Path, data_dir: object = None, weights: bool = True) -> RawGraph:
    """Members: `adj_*` and `attr_*` (data, indices, indptr, shape) or `attr_matrix`, and `labels`.

    Nothing is unpickled. Edges are made undirected. Their values are weights, unless all are 1.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with reading(path), path.open("rb") as stream:
        members = np.load(stream, allow_pickle=False)
        needed = [
            "labels",
            *_csr_names("adj"),
            *(["attr_matrix"] if "attr_matrix" in members else _csr_names("attr")),
        ]
        if missing := [name for name in needed if name not in members]:
            raise InputError(f"{path} is not a graph of CSR parts: it lacks {', '.join(missing)}.")
        links = _csr(members, "adj")
        feat = members["attr_matrix"] if "attr_matrix" in members else _csr(members, "attr")
        labels = members["labels"]
    if len({feat.shape[0], len(labels), *links.shape}) > 1:
        raise InputError(
            f"{path} has {feat.shape[0]} rows of features and {len(labels)} labels "
            f"for a {links.shape} graph."
        )
    if not (links.data >= 0).all():
        raise InputError(f"{path} has a negative or NaN edge weight in adj_data.")
    links = undirected(links)
    is_weighted = weights and bool((links.data != 1).any())
    return RawGraph(links, feat, _decoded(labels), weighted=is_weighted)


def _decoded(labels: np.ndarray) -> np.ndarray:
    """Names, a single column and one-hot rows all become one number a node."""
    if labels.dtype.kind in "US":
        return np.unique(labels, return_inverse=True)[1]
    if labels.ndim == 1 or labels.shape[1] == 1:
        return labels.ravel()
    if np.isin(labels, (0, 1)).all() and (labels.sum(1) <= 1).all():
        return np.where(labels.any(1), labels.argmax(1), -1)
    return labels


def _csr_names(prefix: str) -> list[str]:
    return [f"{prefix}_{part}" for part in ("data", "indices", "indptr", "shape")]


def _csr(members: Any, prefix: str) -> sp.csr_matrix:
    data, indices, indptr, shape = (members[name] for name in _csr_names(prefix))
    data = data.astype(np.result_type(data, np.float32))  # repeated entries add up
    parts = data, indices.astype(np.int64), indptr.astype(np.int64)
    matrix = sp.csr_matrix(parts, shape=tuple(shape.tolist()))
    matrix.check_format(full_check=True)
    return matrix
