"""Split names, and seeded random splits."""

import re
from collections.abc import Mapping

import numpy as np

from dgl_deepgcn.data.source import Source, Split
from dgl_deepgcn.errors import InputError, check_choice

RANDOM_SPLITS = 10
_TRAIN_PER_CLASS, _VALID_PER_CLASS = 20, 30


def parse_split(
    text: str, offered: Mapping[str, int], dataset: str
) -> list[tuple[str, int | None]]:
    """The splits that NAME, NAME:INDEX or NAME:FIRST-LAST selects, of those `offered` with their counts."""
    name, colon, choice = text.partition(":")
    check_choice(f"split of {dataset}", name, offered)
    count = offered[name]
    first, last = 0, count - 1
    if colon:
        bounds = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", choice)
        if bounds:
            first, last = int(bounds[1]), int(bounds[2] or bounds[1])
        if not bounds or not first <= last < count:
            valid = (
                f"{name}:0 to {name}:{count - 1}, or a range such as {name}:0-2"
                if count > 1
                else name
            )
            raise InputError(f"The dataset {dataset} has no split {text!r}. Choose from: {valid}.")
    return [(name, index if count > 1 else None) for index in range(first, last + 1)]


def ranks_within(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each node's place within its class, the class's number, and the classes' sizes."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    rank = np.empty(len(labels), np.int64)
    rank[np.argsort(classes, kind="stable")] = np.arange(len(labels)) - np.repeat(
        sizes.cumsum() - sizes, sizes
    )
    return rank, classes, sizes


def random_split(source: Source, index: int) -> Split:
    """Random split `index`, the same on every machine. Nodes with a negative label are left out.

    Beside a public split it has that one's sizes, as in the GCN paper. Otherwise each class gives 20 training and 30
    validation nodes, at most a third each, and the rest are test nodes, as in Shchur et al. With several labels a node
    the shares are 60%, 20% and 20%.
    """
    if source.labels.ndim == 2:
        train_ids, valid_ids, test_ids = np.split(
            np.random.RandomState(index).permutation(len(source.labels)),
            len(source.labels) * np.array([3, 4]) // 5,
        )
        return train_ids, valid_ids, test_ids
    order = np.random.RandomState(index).permutation(np.flatnonzero(source.labels >= 0))
    rank, classes, sizes = ranks_within(source.labels[order])
    if "public" in source.splits:
        train, valid, test = map(len, source.splits["public"])
        chosen = rank < max(1, train // len(sizes))
        rest = order[~chosen]
        return order[chosen], rest[:valid], rest[valid : valid + test]
    train_end = np.clip(sizes // 3, 1, _TRAIN_PER_CLASS)[classes]
    valid_end = train_end + np.minimum(sizes // 3, _VALID_PER_CLASS)[classes]
    return (
        order[rank < train_end],
        order[(rank >= train_end) & (rank < valid_end)],
        order[rank >= valid_end],
    )
