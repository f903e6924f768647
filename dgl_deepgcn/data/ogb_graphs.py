"""OGB's molecules (Wu et al., 2018; Hu et al., 2020), read straight into one packed graph."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgl_deepgcn.data.dataset import PARTS
from dgl_deepgcn.data.graphs import GraphDataset
from dgl_deepgcn.data.ogb import Facts, read_csv
from dgl_deepgcn.data.raw import expect, locate, reading
from dgl_deepgcn.tasks import RankedLabels, Regression
from dgl_deepgcn.third_party import dgl, import_ogb

URL = "http://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download"  # as in the ogb package

# By name: the number of graphs, where OGB publishes it, and the metric.
_MOLECULES = {
    "bace": (1513, "rocauc"),
    "bbbp": (2039, "rocauc"),
    "chembl": (None, "rocauc"),
    "clintox": (1477, "rocauc"),
    "esol": (1128, "rmse"),
    "freesolv": (642, "rmse"),
    "hiv": (41_127, "rocauc"),
    "lipo": (4200, "rmse"),
    "muv": (93_087, "ap"),
    "pcba": (437_929, "ap"),
    "sider": (1427, "rocauc"),
    "tox21": (7831, "rocauc"),
    "toxcast": (8576, "rocauc"),
}
DATASETS = {
    f"ogbg-mol{short}": Facts("scaffold", metric, graphs)
    for short, (graphs, metric) in _MOLECULES.items()
}
_TABLES = "num-node-list", "num-edge-list", "edge", "node-feat", "edge-feat", "graph-label"


def archive_name(name: str) -> str:
    return {"ogbg-mollipo": "lipophilicity"}.get(name, name.removeprefix("ogbg-mol"))


def molecule_arguments(name: str) -> dict[str, Any]:
    """What a `GraphDataset` must know of one of the `DATASETS`, beside its tensors."""
    features, facts = import_ogb("ogb.utils.features"), DATASETS[name]
    return {
        "categories": features.get_atom_feature_dims(),
        "edge_categories": features.get_bond_feature_dims(),
        "task": Regression if facts.metric == "rmse" else RankedLabels,
        "metric": facts.metric,
        "evaluator": name,
        "name": name,
        "split": facts.split,
    }


def read_molecules(name: str, data_dir: str | Path | None) -> GraphDataset:
    """Each bond is an edge in both directions."""
    archive = archive_name(name)
    raw = [f"raw/{table}.csv.gz" for table in _TABLES]
    parts = [f"split/{DATASETS[name].split}/{part}.csv.gz" for part in PARTS]
    urls = {file: f"{URL}/{archive}.zip#{archive}/{file}" for file in (*raw, *parts)}
    folder = locate(name.replace("-", "_"), urls, data_dir)
    sizes, counts, ends, atoms, bonds, labels = (read_csv(folder / file) for file in raw)
    sizes, counts = sizes.ravel(), counts.ravel()
    with reading(folder / "raw"):
        expect("atoms", len(atoms), sizes.sum())
        expect("bonds", (len(ends), len(bonds)), (counts.sum(), counts.sum()))
        expect("labels", len(labels), len(sizes))
        strays = (ends < 0) | (ends >= np.repeat(sizes, counts)[:, None])
        expect("bonds to an atom outside their molecule", strays.any(1).sum(), 0)
        atom_ids = torch.from_numpy(ends + np.repeat(sizes.cumsum() - sizes, counts)[:, None])
        graph = dgl.graph((atom_ids.flatten(), atom_ids.flip(1).flatten()), num_nodes=len(atoms))
    graph.set_batch_num_nodes(torch.tensor(sizes))
    graph.set_batch_num_edges(torch.tensor(2 * counts))
    ids = {part: read_csv(folder / file).ravel() for part, file in zip(PARTS, parts, strict=True)}
    return GraphDataset(
        graph,
        torch.tensor(atoms, dtype=torch.float32),
        labels,  # type: ignore[arg-type]
        edge_feat=torch.tensor(bonds, dtype=torch.float32).repeat_interleave(2, dim=0),
        fields={"feat": "feat", "edge_feat": "feat"},  # as in OGB's DGL graphs
        **ids,  # type: ignore[arg-type]
        **molecule_arguments(name),
    )
