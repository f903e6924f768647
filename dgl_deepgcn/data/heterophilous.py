"""The heterophilous graphs of Platonov et al. (2023): one .npz file with ten splits each."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from dgl_deepgcn.data.raw import RawGraph, link_matrix, locate, reading, undirected
from dgl_deepgcn.errors import InputError

URL = "https://raw.githubusercontent.com/yandex-research/heterophilous-graphs/main/data"
NAMES = (
    *("roman_empire", "amazon_ratings", "minesweeper", "tolokers", "questions"),
    *("chameleon_filtered", "squirrel_filtered", "actor"),
)
SPLITS = 10
_MASKS = "train_masks", "val_masks", "test_masks"


def read_named(name: str, data_dir: str | Path | None) -> RawGraph:
    file = f"{name}.npz"
    return read_file(locate(name, {file: f"{URL}/{file}"}, data_dir) / file)


def count_splits(path: str) -> int:
    """Of a file in this layout; 0 for any other file, or none."""
    with suppress(Exception), Path(path).expanduser().open("rb") as stream:  # a reader will say why
        return len(np.atleast_2d(np.load(stream)[_MASKS[0]]))
    return 0


def read_file(path: str | Path, data_dir: object = None) -> RawGraph:
    """Members: `node_features`, `node_labels`, `edges` (edges, 2), and masks (splits, nodes).

    Edges are made undirected. As in the paper, two classes are scored by ROC-AUC.
    """
    path, names = Path(path).expanduser(), ("node_features", "node_labels", "edges", *_MASKS)
    with reading(path), path.open("rb") as stream:
        members = np.load(stream, allow_pickle=False)
        if missing := [name for name in names if name not in members]:
            raise InputError(f"{path} is not a heterophilous graph: it lacks {', '.join(missing)}.")
        feat, labels, edges, *masks = (members[name] for name in names)
        if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
            raise InputError(f"{path} must hold `edges` as node ids of the shape (edges, 2).")
        links = undirected(link_matrix(edges[:, 1], edges[:, 0], len(labels)))
        splits = list(zip(*(np.atleast_2d(mask).astype(bool) for mask in masks), strict=True))
    named = {f"public:{index}": split for index, split in enumerate(splits)}
    metric = "roc-auc" if np.array_equal(np.unique(labels), [0, 1]) else None
    return RawGraph(links, feat, labels, {"public": splits[0], **named}, metric=metric)
