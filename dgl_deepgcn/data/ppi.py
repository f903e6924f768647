"""The protein interaction graphs (Zitnik and Leskovec, 2017), in the layout of DGL's ppi.zip."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from dgl_deepgcn.data.raw import (
    RawGraph,
    data_folder,
    expect,
    link_matrix,
    locate,
    reading,
    undirected,
)

URL = "https://data.dgl.ai/dataset"


def read_ppi(name: str, data_dir: str | Path | None) -> RawGraph:
    """The training, validation and test graphs as one batch, from the archive or its files."""
    place = data_folder(data_dir) / name
    if (place / "train_graph.json").is_file():
        with reading(place):
            return _read(place)
    with (
        reading(locate(name, {"ppi.zip": f"{URL}/ppi.zip"}, data_dir) / "ppi.zip") as path,
        zipfile.ZipFile(path) as archive,
    ):
        return _read(zipfile.Path(archive))


def _read(root: Path | zipfile.Path) -> RawGraph:
    links, feats, labels, sizes = [], [], [], []
    for part in ("train", "valid", "test"):
        feat, label, graph_id = (
            np.load(io.BytesIO((root / f"{part}_{kind}.npy").read_bytes()))
            for kind in ("feats", "labels", "graph_id")
        )
        expect(
            f"rows of {part} labels and graph ids", (len(label), len(graph_id)), (len(feat),) * 2
        )
        graph = json.loads((root / f"{part}_graph.json").read_bytes())
        src, dst = np.array(
            [(link["source"], link["target"]) for link in graph.get("links") or graph["edges"]]
        ).T
        expect(
            "edges between different graphs", np.count_nonzero(graph_id[src] != graph_id[dst]), 0
        )
        order = np.argsort(graph_id, kind="stable")
        matrix = link_matrix(dst, src, len(feat))[order][:, order]
        links.append(matrix if graph.get("directed", True) else undirected(matrix))
        feats.append(feat[order])
        labels.append(label[order])
        sizes += np.unique(graph_id, return_counts=True)[1].tolist()
    train, valid, test = np.split(
        np.arange(sum(sizes)), np.cumsum([len(feat) for feat in feats[:2]])
    )
    whole = sp.block_diag(links, format="csr")
    return RawGraph(
        whole,
        np.vstack(feats),
        np.vstack(labels),
        {"public": (train, valid, test)},
        graph_sizes=sizes,
    )
