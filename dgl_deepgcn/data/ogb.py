"""OGB's node datasets (Hu et al., 2020), through the `ogb` package's raw reader and `Evaluator`.

Its dataset classes are not used: they prompt, and write into the data folder.
"""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dgl_deepgcn.data.raw import RawGraph, expect, link_matrix, locate, reading, undirected
from dgl_deepgcn.third_party import import_ogb

URL = "http://snap.stanford.edu/ogb/data/nodeproppred"  # as in the ogb package


class Facts(NamedTuple):
    split: str
    metric: str
    nodes: int | None  # in the official files; of molecules, the graphs


DATASETS = {
    "ogbn-arxiv": Facts("time", "accuracy", 169_343),
    "ogbn-products": Facts("sales_ranking", "accuracy", 2_449_029),
    "ogbn-proteins": Facts("species", "rocauc", 132_534),
}


def read_ogb(name: str, data_dir: str | Path | None) -> RawGraph:
    """As in OGB's baselines, edges are undirected, and a protein has its edges' mean features."""
    short, split = name.removeprefix("ogbn-"), DATASETS[name].split
    parts = [f"split/{split}/{part}.csv.gz" for part in ("train", "valid", "test")]
    raw = [
        f"raw/{file}.csv.gz" for file in ("edge", "num-node-list", "num-edge-list", "node-label")
    ]
    feat_file = "raw/edge-feat.csv.gz" if short == "proteins" else "raw/node-feat.csv.gz"
    # The features come first, so that a download that was cut short does not look whole.
    urls = {file: f"{URL}/{short}.zip#{short}/{file}" for file in (feat_file, *raw, *parts)}
    folder = locate(f"ogbn_{short}", urls, data_dir, optional=[feat_file])
    with reading(folder / "raw"), redirect_stdout(sys.stderr):
        (graph,) = import_ogb("ogb.io.read_graph_raw").read_csv_graph_raw(str(folder / "raw"))
        nodes, ends, feat = graph["num_nodes"], graph["edge_index"], graph["node_feat"]
        expect("edges", ends.shape[1], read_csv(folder / raw[2]).item())
        links = undirected(link_matrix(ends[1], ends[0], nodes))
        if feat is None and graph["edge_feat"] is not None:
            feat = _mean_over_edges(graph["edge_feat"], ends, nodes)
    train, valid, test = (read_csv(folder / part).ravel() for part in parts)
    return RawGraph(links, feat, read_csv(folder / raw[3]), {split: (train, valid, test)})


def _mean_over_edges(edge_feat: np.ndarray, ends: np.ndarray, nodes: int) -> np.ndarray:
    sums = [sum(np.bincount(end, column, nodes) for end in ends) for column in edge_feat.T]
    degrees = np.bincount(ends.ravel(), minlength=nodes)
    return np.stack(sums, axis=1) / np.maximum(degrees, 1)[:, None]


def read_csv(path: Path) -> np.ndarray:
    import pandas as pd  # comes with ogb, and only these datasets pay for its import

    with reading(path):
        return pd.read_csv(path, header=None, skip_blank_lines=False).to_numpy()
