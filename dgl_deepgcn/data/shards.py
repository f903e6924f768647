"""A dataset on disk with its nodes in the order of their parts, so that a process maps it and reads only its own."""

import json
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pooch
import torch

from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.data.source import places, reading
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import digest, write_text, writing
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.partition import partition

_MANIFEST = "manifest.json"
_FORMAT = 1
_NODES_A_PART, _FEWEST_PARTS = 16_384, 16


def usual_parts(nodes: int) -> int:
    return min(nodes, max(_FEWEST_PARTS, -(-nodes // _NODES_A_PART)))


def given_parts(dataset: Dataset, num_parts: int | None) -> np.ndarray | None:
    """The dataset's own partition or, unless a number of parts is asked for, its graphs."""
    return dataset.parts.numpy() if dataset.parts is not None else dataset.graph_ids() if num_parts is None else None


def assign_parts(dataset: Dataset, num_parts: int | None) -> np.ndarray:
    """Each node's part from 0, or −1 if training may not see it: the dataset's own, its graphs, or METIS's."""
    visible = dataset.visible()
    nodes = np.arange(dataset.num_nodes) if visible is None else visible
    given = given_parts(dataset, num_parts)
    parts = np.full(dataset.num_nodes, -1)
    if given is None:
        parts[nodes] = partition(dataset.view("train").matrix.edges, num_parts or usual_parts(len(nodes)))
    else:
        parts[nodes] = np.unique(given[nodes], return_inverse=True)[1]
    return parts


def checksum(dataset: Dataset) -> str:
    """Names the dataset's contents. A mapped one is not read again."""
    matrix = dataset.matrix()

    def compute() -> str:
        feat = dataset.feat.detach().cpu()
        entries = feat.to_sparse_coo().coalesce() if feat.layout != torch.strided else None
        features = [feat] if entries is None else [entries.indices(), entries.values()]
        tensors = [
            *features,
            dataset.labels,
            *(getattr(dataset, part) for part in PARTS),
            matrix.weight,
            matrix.diagonal,
        ]
        arrays = [t.detach().contiguous().view(torch.uint8).numpy() for t in tensors if t is not None and t.numel()]
        arrays += [matrix.edges.indptr.numpy(), matrix.edges.src.numpy()]
        return digest([dataset.inductive, dataset.metric, *((array.shape, zlib.crc32(array.data)) for array in arrays)])

    return compute()


class Shards:
    """The folder for one split of one dataset, cut into `num_parts`. `root` None is the user's cache folder."""

    def __init__(self, options: DataOptions, num_parts: int | None, root: Path | None, data_dir: Path | None) -> None:
        self.options, self.num_parts, self.data_dir = options, num_parts, data_dir
        self._is_cache = root is None
        if root is None:
            root = pooch.os_cache("dgl-deepgcn") / "partitions" / digest([self._origin()["config"], str(data_dir)])
        self.folder = root / str(options.split).replace(":", "-")

    def ensure(self, load: Callable[[], Dataset]) -> None:
        """Partition and write the dataset, unless that is done. One process on each machine calls this."""
        if (self.folder / _MANIFEST).exists():
            if self._manifest()["origin"] == self._origin():
                return
            if not self._is_cache:
                raise self._mismatch()
            (self.folder / _MANIFEST).unlink()
        dataset = load()
        if dataset.feat.is_sparse:
            raise InputError(f"The features of {dataset.name} are too wide to be mapped as a dense matrix.")
        parts = assign_parts(dataset, self.num_parts)
        order = np.argsort(np.where(parts < 0, len(parts), parts), kind="stable")
        new_ids, matrix = np.argsort(order), dataset.matrix().induced(order)
        arrays: dict[str, Any] = {"indptr": matrix.edges.indptr, "src": matrix.edges.src, "new_ids": new_ids}
        arrays |= {name: getattr(matrix, name) for name in ("weight", "diagonal", "loop_count")}
        arrays |= {part: np.sort(new_ids[getattr(dataset, part).numpy()]) for part in PARTS}
        arrays |= {"feat": dataset.feat[order], "labels": dataset.labels[order], "parts": parts[order]}
        arrays = {name: np.asarray(array) for name, array in arrays.items() if array is not None}
        for name, array in arrays.items():
            with writing(self.folder / f"{name}.npy") as path, path.open("wb") as file:
                np.save(file, array)
        facts = {name: getattr(dataset, name) for name in ("name", "split", "inductive", "metric", "evaluator")}
        contents = digest([checksum(dataset), zlib.crc32(parts.data)])
        manifest = {"origin": self._origin(), "arrays": list(arrays), "facts": facts, "checksum": contents}
        write_text(self.folder / _MANIFEST, json.dumps(manifest, indent=2))  # last, as it vouches for the rest

    def open(self) -> tuple[Dataset, np.ndarray]:
        """The mapped dataset, and the id in it of each of the original nodes."""
        manifest = self._manifest()
        if manifest["origin"] != self._origin():
            raise self._mismatch()
        with reading(self.folder):
            # Copy-on-write, as numba and torch want writable arrays. Nothing writes.
            arrays = {
                name: np.asarray(np.load(self.folder / f"{name}.npy", mmap_mode="c")) for name in manifest["arrays"]
            }
            tensors: dict[str, Any] = {name: torch.from_numpy(array) for name, array in arrays.items()}
            edges = Edges(arrays["indptr"], arrays["src"], len(arrays["labels"]))
            matrix = Adjacency(
                edges, tensors.get("weight"), diagonal=tensors["diagonal"], loop_count=tensors["loop_count"]
            )
        fields = {name: tensors[name] for name in ("feat", "labels", "parts", *PARTS)}
        return Dataset(matrix, **fields, **manifest["facts"]), arrays["new_ids"]

    def _manifest(self) -> dict[str, Any]:
        with reading(self.folder / _MANIFEST) as path:
            return json.loads(path.read_bytes())

    def _origin(self) -> dict[str, Any]:
        """What the folder was made from: the options, and each source file's size and time."""
        name = self.options.dataset
        folders = places(name.replace("-", "_"), self.data_dir)
        files = (
            [Path(name).expanduser()] if name.lower().endswith(".npz") else [f for d in folders for f in d.rglob("*")]
        )
        stamps = [[file.name, file.stat().st_size, file.stat().st_mtime_ns] for file in sorted(files) if file.is_file()]
        return {"format": _FORMAT, "config": {**self.options.model_dump(), "parts": self.num_parts}, "files": stamps}

    def _mismatch(self) -> InputError:
        return InputError(
            f"{self.folder} was cut from another graph or config. Delete it, or choose another --partition-dir."
        )
