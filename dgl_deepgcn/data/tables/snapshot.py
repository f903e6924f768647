"""The encoded tables of a run, kept so that it can be diagnosed after the files have changed."""

import json
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file

from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.data.source import reading
from dgl_deepgcn.data.tables.problem import Problem
from dgl_deepgcn.files import writing
from dgl_deepgcn.stack import dgl

_FORMAT = 1


def save_snapshot(problem: Problem, path: Path) -> None:
    dataset, feat = problem.dataset, problem.dataset.feat
    src, dst = problem.network.graph.edges()
    labels = torch.from_numpy(problem.labels)
    tensors = {"src": src.int(), "dst": dst.int(), "labels": labels.where(labels >= 0, torch.nan)}
    tensors |= {part: getattr(dataset, part) for part in PARTS}
    tensors |= {"places": feat.indices(), "feat": feat.values()} if feat.is_sparse else {"feat": feat}
    tensors |= {} if dataset.edge_weight is None else {"edge_weight": dataset.edge_weight}
    tensors["ids"] = torch.frombuffer(
        bytearray(json.dumps(problem.network.ids.to_pylist()), "ascii"), dtype=torch.uint8
    )
    facts = {"format": _FORMAT, "shape": feat.shape, "names": {"name": dataset.name, "split": dataset.split}}
    with writing(path) as partial:
        save_file(
            {name: tensor.contiguous() for name, tensor in tensors.items()}, partial, {"facts": json.dumps(facts)}
        )


def load_snapshot(path: Path) -> tuple[Dataset, list[str]]:
    """The dataset, and each node's id."""
    with reading(path), safe_open(path, "pt") as file:
        facts, tensors = json.loads(file.metadata()["facts"]), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        feat, ids = tensors.pop("feat"), json.loads(tensors.pop("ids").numpy().tobytes())
        if "places" in tensors:
            feat = torch.sparse_coo_tensor(
                tensors.pop("places"), feat, facts["shape"], check_invariants=True
            ).coalesce()
        graph = dgl.graph((tensors.pop("src"), tensors.pop("dst")), num_nodes=len(feat))
        return Dataset(graph, feat, **tensors, **facts["names"]), ids
