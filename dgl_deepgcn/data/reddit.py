"""The Reddit graph (Hamilton et al., 2017), in the layout of DGL's reddit.zip."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

from dgl_deepgcn.data.raw import RawGraph, expect, link_matrix, locate, reading

URL = "https://data.dgl.ai/dataset"
_GRAPH, _DATA = "reddit_graph.npz", "reddit_data.npz"


def read_reddit(name: str, data_dir: str | Path | None) -> RawGraph:
    folder = locate(name, {file: f"{URL}/reddit.zip#{file}" for file in (_GRAPH, _DATA)}, data_dir)
    with reading(folder / _DATA) as path, path.open("rb") as stream:
        members = np.load(stream)
        feat, labels, kinds = (members[key] for key in ("feature", "label", "node_types"))
    with reading(folder / _GRAPH) as path, path.open("rb") as stream:
        entries = sp.load_npz(stream).tocoo()
        expect("nodes", entries.shape[0], len(labels))
        links = link_matrix(entries.col, entries.row, len(labels))
    return RawGraph(links, feat, labels, {"public": (kinds == 1, kinds == 2, kinds == 3)})
