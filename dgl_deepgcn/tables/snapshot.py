"""The encoded tables of a run, kept so that it can be diagnosed after the files have changed."""

import json
import zlib
from pathlib import Path

import torch

from dgl_deepgcn.data.checksum import bytes_of
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.data.storage import check_finite, check_format, load_file, opening, save_file
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import writing
from dgl_deepgcn.tasks import Task
from dgl_deepgcn.third_party import dgl

_FORMAT = 2  # format 1 has no times, no structure and no checksum
_TENSORS = "labels", "edge_weight", "edge_feat", "node_time", "edge_time", "structure"


def save_snapshot(dataset: Dataset, ids: list[str], path: Path) -> None:
    """`ids` names each node."""
    src, dst = dataset.graph.edges()  # type: ignore[operator]
    feat, tensors = dataset.feat, {"src": src.int(), "dst": dst.int()}
    tensors |= (
        {"places": feat.indices(), "feat": feat.values()} if feat.is_sparse else {"feat": feat}
    )
    for name in (*PARTS, *_TENSORS):
        if (tensor := getattr(dataset, name)) is not None:
            tensors[name] = tensor.clone()  # safetensors refuses shared memory
    tensors["ids"] = torch.frombuffer(bytearray(json.dumps(ids), "ascii"), dtype=torch.uint8)
    facts = {
        "format": _FORMAT,
        "shape": feat.shape,
        "names": {"name": dataset.name, "split": dataset.split},
    }
    with writing(path) as partial:
        save_file(tensors, partial, {"facts": json.dumps(facts)})


def mark_of(dataset: Dataset) -> int:
    """What a model keeps of its data, to know it again."""
    feat = dataset.feat.values() if dataset.feat.is_sparse else dataset.feat
    parts = feat, dataset.train, dataset.labels[dataset.train].double()
    return zlib.crc32(repr([zlib.crc32(bytes_of(part).data) for part in parts]).encode())


def load_snapshot(path: Path, task: Task, mark: int | None = None) -> tuple[Dataset, list[str]]:
    """The dataset, and each node's id. It must have the `mark`, if the model kept one."""
    with opening(path, "the data of a run", "Train again to diagnose it."):
        tensors, metadata = load_file(path)
        facts = json.loads(metadata["facts"])
        check_format(path, facts["format"], _FORMAT)
        feat, ids = tensors.pop("feat"), json.loads(tensors.pop("ids").numpy().tobytes())
        check_finite({"a feature": feat})
        if "places" in tensors:
            feat = torch.sparse_coo_tensor(
                tensors.pop("places"), feat, facts["shape"], check_invariants=True
            )
            feat = feat.coalesce()
        ends = torch.stack([tensors.pop("src"), tensors.pop("dst")])
        if len(ids) != len(feat) or ((ends < 0) | (ends >= len(ids))).any():
            raise ValueError("its ids, edges and features are of different graphs")
        graph = dgl.graph(tuple(ends), num_nodes=len(feat))
        try:
            dataset = Dataset(graph, feat, task=task, **(tensors | facts["names"]))
        except InputError as error:  # no fault of the caller's
            raise ValueError(str(error).rstrip(".")) from None
    if mark not in (None, mark_of(dataset)):
        raise InputError(f"{path} and the model beside it are from different runs.")
    return dataset, ids
