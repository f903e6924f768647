"""OGB's link datasets of one edge type (Hu et al., 2020). No split file can run code."""

import pickle
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from packaging.version import Version

from dgl_deepgcn.data.arrays import feature_tensor, to_tensor
from dgl_deepgcn.data.links import HeldOut, LinkDataset
from dgl_deepgcn.data.ogb import Facts, read_csv
from dgl_deepgcn.data.raw import expect, locate, reading
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.third_party import import_ogb

URL = "http://snap.stanford.edu/ogb/data/linkproppred"  # as in the ogb package

DATASETS = {
    "ogbl-citation2": Facts("time", "mrr", 2_927_963),
    "ogbl-collab": Facts("time", "hits@50", 235_868),
    "ogbl-ddi": Facts("target", "hits@20", 4267),
    "ogbl-ppa": Facts("throughput", "hits@100", 576_289),
    "ogbl-vessel": Facts("spatial", "rocauc", 3_538_495),
}
_FEATURES = "raw/node-feat.csv.gz"


def archive_name(name: str) -> str:
    short = name.removeprefix("ogbl-")
    return {"ppa": "ppassoc", "citation2": "citation-v2"}.get(short, short)


def read_links(name: str, data_dir: str | Path | None) -> LinkDataset:
    """The training links are the raw graph's edges, as in OGB's baselines."""
    archive, is_binary = archive_name(name), name == "ogbl-vessel"
    raw = [f"raw/{table}.csv.gz" for table in ("edge", "num-node-list", "num-edge-list")]
    if name != "ogbl-ddi":
        raw.append(_FEATURES)
    files = [*(["raw/data.npz"] if is_binary else raw), *_split_files(name)]
    urls = {file: f"{URL}/{archive}.zip#{archive}/{file}" for file in files}
    folder = locate(name.replace("-", "_"), urls, data_dir)
    reader = import_ogb("ogb.io.read_graph_raw")
    with reading(folder / "raw"), redirect_stdout(sys.stderr):
        read = reader.read_binary_graph_raw if is_binary else reader.read_csv_graph_raw
        (graph,) = read(str(folder / "raw"))
        if not is_binary:
            expect("edges", graph["edge_index"].shape[1], read_csv(folder / raw[2]).item())
    feat = None if graph["node_feat"] is None else feature_tensor(graph["node_feat"])
    return LinkDataset.from_pairs(
        graph["edge_index"].T,
        *read_held_out(name, folder),
        num_nodes=int(graph["num_nodes"]),
        feat=feat,
        **link_arguments(name),
    )


def link_arguments(name: str) -> dict[str, Any]:
    """What `LinkDataset.from_pairs` must know of one of the `DATASETS`, beside its tensors."""
    facts = DATASETS[name]
    return {
        "allow_repeats": name != "ogbl-ddi",  # authors write together again, papers cite each other
        "metric": facts.metric,
        "evaluator": name,
        "name": name,
        "split": facts.split,
    }


def read_held_out(name: str, folder: Path) -> list[HeldOut]:
    """For validation and for the test."""
    parts = []
    for file in _split_files(name):
        with reading(folder / file) as path:
            parts.append(_held_out(_read_arrays(path)))
    return parts


def _split_files(name: str) -> list[str]:
    return [f"split/{DATASETS[name].split}/{part}.pt" for part in ("valid", "test")]


def _held_out(part: Mapping[str, Any]) -> HeldOut:
    if "edge" in part:
        return HeldOut(part["edge"], part["edge_neg"])
    source, target, others = (
        to_tensor(key, part[key]) for key in ("source_node", "target_node", "target_node_neg")
    )
    negatives = torch.stack([source[:, None].expand_as(others), others], dim=2)
    return HeldOut(torch.stack([source, target], dim=1), negatives)


def _read_arrays(path: Path) -> dict[str, Any]:
    """A .pt file that names nothing but tensors and NumPy's arrays of numbers."""
    if Version(torch.__version__) < Version("2.6"):
        raise InputError(f"Reading {path} safely needs torch 2.6, not {torch.__version__}.")
    rebuild = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [np.ndarray, np.dtype]
    allowed += [type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8")]
    allowed += [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is damaged, or holds more than arrays of numbers, so it is not loaded."
        ) from None
