"""The web graphs and the ten splits published with Geom-GCN (Pei et al., 2020)."""

from pathlib import Path

import numpy as np

from dgl_deepgcn.data.raw import RawGraph, Split, expect, link_matrix, locate, reading

URL = "https://raw.githubusercontent.com/chennnM/GCNII/master"
SPLITS = 10
# Nodes and distinct edges. Only these show that a file was cut off at the end of a line.
COUNTS = {
    "chameleon": (2277, 36101),
    "cornell": (183, 298),
    "texas": (183, 325),
    "wisconsin": (251, 515),
}
_NODES, _EDGES = "out1_node_feature_label.txt", "out1_graph_edges.txt"


def read_web_graph(name: str, data_dir: str | Path | None) -> RawGraph:
    """The graph stays directed, as in the GCNII paper: the line "u v" makes u read from v."""
    folder = locate(
        name, {file: f"{URL}/new_data/{name}/{file}" for file in (_NODES, _EDGES)}, data_dir
    )
    nodes, edges = COUNTS[name]
    with reading(folder / _NODES) as path:
        table = np.loadtxt(
            path.read_text().replace("\t", ",").splitlines()[1:], np.float32, delimiter=","
        )
        table = table[np.argsort(table[:, 0])]
        expect("nodes", len(table), nodes)
    with reading(folder / _EDGES) as path:
        dst, src = np.loadtxt(path, np.int64, skiprows=1, unpack=True)
        links = link_matrix(dst, src, nodes)
        expect("edges", links.nnz, edges)
    return RawGraph(links, table[:, 1:-1], table[:, -1].astype(np.int64))


def read_split(name: str, index: int, data_dir: str | Path | None) -> Split:
    """One of the ten splits. Despite their file names they hold 48%, 32% and 20% of the nodes."""
    file = f"{name}_split_0.6_0.2_{index}.npz"
    with (
        reading(locate(name, {file: f"{URL}/splits/{file}"}, data_dir) / file) as path,
        path.open("rb") as stream,
    ):
        masks = np.load(stream)
        train, valid, test = (
            masks[f"{part}_mask"].astype(bool) for part in ("train", "val", "test")
        )
    return train, valid, test
