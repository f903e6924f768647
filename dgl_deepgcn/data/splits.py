"""Split names, and seeded random splits."""

import re
from collections.abc import Mapping

import numpy as np

from dgl_deepgcn.data.raw import RawGraph, Split
from dgl_deepgcn.errors import InputError, check_choice

RANDOM_SPLITS = 10
_TRAIN_PER_CLASS, _VALID_PER_CLASS = 20, 30


def parse_split(
    text: str, offered: Mapping[str, int], dataset: str
) -> list[tuple[str, int | None]]:
    """What NAME, NAME:INDEX or NAME:FIRST-LAST selects. `offered` counts each kind of split."""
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


def random_shares(nodes: int, index: int) -> Split:
    """Random split `index`, with 60%, 20% and 20% of the nodes. It is the same on every machine."""
    order = np.random.RandomState(index).permutation(nodes)
    train, valid, test = np.split(order, nodes * np.array([3, 4]) // 5)
    return train, valid, test


def random_by_class(raw: RawGraph, index: int) -> Split:
    """Random split `index` of the nodes whose class is not negative.

    Beside a public split it has that one's sizes, as in the GCN paper. Otherwise each class gives
    20 training and 30 validation nodes, at most a third each, and the rest test (Shchur et al.).
    """
    order = np.random.RandomState(index).permutation(np.flatnonzero(raw.labels >= 0))
    rank, classes, sizes = ranks_within(raw.labels[order])
    if "public" in raw.splits:
        train, valid, test = map(len, raw.splits["public"])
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
