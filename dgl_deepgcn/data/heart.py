"""HeaRT's links of the citation graphs (Li et al., 2023), with shared or with hard negatives."""

from pathlib import Path
from typing import Any

import numpy as np

from dgl_deepgcn.data import planetoid
from dgl_deepgcn.data.links import HeldOut, LinkDataset
from dgl_deepgcn.data.raw import RawGraph, data_folder, reading
from dgl_deepgcn.errors import InputError

PROJECT = "https://github.com/Juanhui28/HeaRT"
NAMES = "heart_cora", "heart_citeseer", "heart_pubmed"


def read_citations(name: str, data_dir: str | Path | None) -> RawGraph:
    """The graph whose nodes these are."""
    return planetoid.read_citations(name.removeprefix("heart_"), data_dir)


def read_links(name: str, data_dir: str | Path | None, feat: Any, is_hard: bool) -> LinkDataset:
    folder = data_folder(data_dir) / name

    def pairs(file: str) -> np.ndarray:
        if not (folder / file).is_file():
            raise InputError(
                f"The dataset {name} lacks {folder / file}. {PROJECT} tells how to get it."
            )
        with reading(folder / file) as path:
            return np.load(path) if path.suffix == ".npy" else np.loadtxt(path, np.int64, ndmin=2)

    def held_out(part: str) -> HeldOut:
        negatives = f"heart_{part}_samples.npy" if is_hard else f"{part}_neg.txt"
        return HeldOut(pairs(f"{part}_pos.txt"), pairs(negatives))

    return LinkDataset.from_pairs(
        pairs("train_pos.txt"),
        held_out("valid"),
        held_out("test"),
        num_nodes=len(feat),
        feat=feat,
        name=name,
        split="public",
    )
