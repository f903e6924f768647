"""OGB's node datasets (Hu et al., 2020), through the `ogb` package's raw reader and `Evaluator`.

Its dataset classes are not used: they prompt, and write into the data folder.
"""

import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgl_deepgcn.data.source import Source, expect, link_matrix, locate, reading, undirected

URL = "http://snap.stanford.edu/ogb/data/nodeproppred"  # as in the ogb package


class Facts(NamedTuple):
    split: str
    metric: str
    nodes: int  # in the official files


DATASETS = {
    "ogbn-arxiv": Facts("time", "accuracy", 169_343),
    "ogbn-products": Facts("sales_ranking", "accuracy", 2_449_029),
    "ogbn-proteins": Facts("species", "rocauc", 132_534),
}


def import_ogb(module: str) -> Any:
    """A module of `ogb`, without the thread that its first import starts to ask PyPI for a newer version."""
    blocked = "ogb" not in sys.modules
    before = sys.modules.get("outdated")
    if blocked:
        sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return import_module(module)
    finally:
        if blocked:
            sys.modules.pop("outdated")
            if before is not None:
                sys.modules["outdated"] = before


def read_ogb(name: str, data_dir: str | Path | None) -> Source:
    """As in OGB's baselines, edges are undirected, and a protein's features are the mean of its edges'."""
    short, split = name.removeprefix("ogbn-"), DATASETS[name].split
    parts = [f"split/{split}/{part}.csv.gz" for part in ("train", "valid", "test")]
    raw = [
        f"raw/{file}.csv.gz" for file in ("edge", "num-node-list", "num-edge-list", "node-label")
    ]
    feat_file = "raw/edge-feat.csv.gz" if short == "proteins" else "raw/node-feat.csv.gz"
    urls = {
        file: f"{URL}/{short}.zip#{short}/{file}" for file in (feat_file, *raw, *parts)
    }  # features first: a download cut short must not look whole
    folder = locate(f"ogbn_{short}", urls, data_dir, optional=[feat_file])
    with reading(folder / "raw"), redirect_stdout(sys.stderr):
        (graph,) = import_ogb("ogb.io.read_graph_raw").read_csv_graph_raw(str(folder / "raw"))
        nodes, ends, feat = graph["num_nodes"], graph["edge_index"], graph["node_feat"]
        expect("edges", ends.shape[1], _table(folder / raw[2]).item())
        links = undirected(link_matrix(ends[1], ends[0], nodes))
        if feat is None and graph["edge_feat"] is not None:
            sums = [
                sum(np.bincount(end, column, nodes) for end in ends)
                for column in graph["edge_feat"].T
            ]
            feat = (
                np.stack(sums, axis=1)
                / np.maximum(np.bincount(ends.ravel(), minlength=nodes), 1)[:, None]
            )
    train, valid, test = (_table(folder / part).ravel() for part in parts)
    return Source(links, feat, _table(folder / raw[3]), {split: (train, valid, test)})


def _table(path: Path) -> np.ndarray:
    import pandas as pd  # comes with ogb, and only these datasets pay for its import

    with reading(path):
        return pd.read_csv(path, header=None, skip_blank_lines=False).to_numpy()
