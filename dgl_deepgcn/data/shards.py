"""A dataset on disk, sorted by part, so that a process maps it and reads only its own parts."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from dgl_deepgcn import ops
from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data.checksum import format_1_checksum
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.data.raw import places
from dgl_deepgcn.data.renumbering import NUMBERING, sorted_bytes, write_sorted
from dgl_deepgcn.data.stages import (
    Stages,
    checksums_in,
    holds_other_arrays,
    locked,
    mapped,
    pieces_of,
    tensor_over,
)
from dgl_deepgcn.data.storage import check_format, opening
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import digest, write_text
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.partition import partition
from dgl_deepgcn.runtime.disk import cache_folder
from dgl_deepgcn.runtime.progress import progress

_MANIFEST = "manifest.json"
_FORMAT = 1
_NODES_A_PART, _FEWEST_PARTS = 16_384, 16
_ADVICE = "Delete that folder, and it is made again."


def usual_parts(nodes: int) -> int:
    return min(nodes, max(_FEWEST_PARTS, -(-nodes // _NODES_A_PART)))


def given_parts(dataset: Dataset, num_parts: int | None) -> np.ndarray | None:
    """The dataset's own partition or, unless a number of parts is asked for, its graphs."""
    if dataset.parts is not None:
        return dataset.parts.numpy()
    return dataset.graph_ids() if num_parts is None else None


def assign_parts(dataset: Dataset, num_parts: int | None) -> np.ndarray:
    """Each node's part, given or METIS's, from 0. A node that training may not see has −1."""
    visible = dataset.visible()
    seen = slice(None) if visible is None else visible
    if (given := given_parts(dataset, num_parts)) is None:
        edges = dataset.view("train").matrix.edges
        found = partition(edges, num_parts or usual_parts(edges.num_dst))
    else:
        found = np.unique(given[seen]).searchsorted(given[seen])
    if visible is None:
        return found
    parts = np.full(dataset.num_nodes, -1)
    parts[visible] = found
    return parts


class Shards:
    """One split of one dataset, cut into `num_parts`, in a folder under `root` or in the cache."""

    def __init__(
        self, options: DataOptions, num_parts: int | None, root: Path | None, data_dir: Path | None
    ) -> None:
        self.options, self.num_parts, self.data_dir = options, num_parts, data_dir
        self._is_cache, self._verified = root is None, False
        if root is None:
            root = cache_folder() / "partitions" / digest([self._origin()["config"], str(data_dir)])
        self.folder = root / str(options.split).replace(":", "-")

    def ensure(self, load: Callable[[], Dataset]) -> None:
        """Partition and write the dataset, unless that is done. One process a machine calls this.

        A stale or damaged partition is made again in the cache folder, and refused in the user's.
        One that was interrupted goes on.
        """
        if self._is_usable(load):
            return
        dataset = load()
        if dataset.feat.is_sparse:
            raise InputError(
                f"The features of {dataset.name} are too wide to be mapped as a dense matrix."
            )
        if dataset.edge_time is not None:
            raise InputError(
                f"The edges of {dataset.name} have times, which a mapped graph cannot hold."
            )
        with locked(self.folder):
            if not self._is_usable(load):  # another process may have done it meanwhile
                self._write(dataset)

    def _is_usable(self, load: Callable[[], Dataset]) -> bool:
        if not (self.folder / _MANIFEST).exists():
            return False
        try:
            manifest = self._verified_manifest()
            if "file_checksums" not in manifest:
                self._add_checksums(manifest, load())
        except InputError:
            if self._is_cache:
                return False
            raise
        return True

    def _write(self, dataset: Dataset) -> None:
        if not self._is_cache and holds_other_arrays(self.folder):
            raise InputError(
                f"{self.folder} holds .npy files that are no partition, and would be replaced. "
                "Move them, or choose another --partition-dir."
            )
        for piece in pieces_of(dataset.num_nodes, 4 * dataset.num_features):
            rows = dataset.feat[piece].float()  # now, while a message can give the user's ids
            ops.dense_features(rows, len(rows), first_node=piece.start)
        source = format_1_checksum(dataset)
        stages = Stages(self.folder, [self._origin(), source], _MANIFEST)
        advice = "Free some, or choose a --partition-dir on another disk."
        stages.check_room(sorted_bytes(dataset), f"The partition of {dataset.name}", advice)
        if stages.is_done(NUMBERING):
            parts = mapped(stages.path("parts"))[mapped(stages.path("new_ids"))]
        else:
            parts = assign_parts(dataset, self.num_parts)
        arrays = write_sorted(stages, dataset, parts)
        facts = {
            name: getattr(dataset, name)
            for name in ("name", "split", "inductive", "metric", "evaluator")
        }
        contents = digest([source, zlib.crc32(parts.data)])
        self._write_manifest(  # last, as it vouches for the rest
            {"origin": self._origin(), "arrays": arrays, "facts": facts, "checksum": contents}
            | {"archive": self._archive()}
        )
        stages.finish()

    def open(self) -> tuple[Dataset, np.ndarray]:
        """The mapped dataset, and the id in it of each of the original nodes."""
        manifest = self._verified_manifest()
        with opening(self.folder, "a partition", _ADVICE):
            arrays = self._mapped(manifest)
            tensors: dict[str, Any] = {name: tensor_over(array) for name, array in arrays.items()}
            edges = Edges(tensors["indptr"], tensors["src"], len(arrays["labels"]))
            matrix = Adjacency(
                edges,
                tensors.get("weight"),
                diagonal=tensors["diagonal"],
                loop_count=tensors["loop_count"],
                edge_feat=tensors.get("edge_feat"),
            )
            names = ("feat", "labels", "parts", "node_time", *PARTS)
            fields = {name: tensors[name] for name in names if name in tensors}
            dataset = Dataset(matrix, task=self.options.task, **fields, **manifest["facts"])
        object.__setattr__(dataset, "stored_checksum", manifest["checksum"])
        return dataset, arrays["new_ids"]

    def _mapped(self, manifest: dict[str, Any]) -> dict[str, np.ndarray]:
        arrays = {name: mapped(self.folder / f"{name}.npy") for name in manifest["arrays"]}
        if "file_checksums" not in manifest:
            _check_structure(arrays)
        return arrays

    def _verified_manifest(self) -> dict[str, Any]:
        with opening(self.folder, "a partition", _ADVICE):
            manifest = json.loads((self.folder / _MANIFEST).read_bytes())
            check_format(self.folder, manifest["origin"]["format"], _FORMAT)
            archive = self._archive()  # which the first releases did not note
            if manifest["origin"] != self._origin() or manifest.get("archive", archive) != archive:
                raise InputError(
                    f"{self.folder} was cut from another graph or config. "
                    "Delete it, or choose another --partition-dir."
                )
            if "file_checksums" in manifest and not self._verified:
                for name, found in self._file_checksums(manifest).items():
                    if manifest["file_checksums"][name] != found:
                        raise ValueError(f"the checksum of {name} does not match")
                self._verified = True
        return manifest

    def _add_checksums(self, manifest: dict[str, Any], dataset: Dataset) -> None:
        """The first releases wrote none, so their files are compared with the `dataset` itself."""
        with opening(self.folder, "a partition", _ADVICE), TemporaryDirectory() as folder:
            stored, again = self._mapped(manifest), Stages(Path(folder), None, _MANIFEST)
            for name in write_sorted(again, dataset, stored["parts"][stored["new_ids"]]):
                if not _agree(stored[name], mapped(again.path(name))):
                    raise ValueError(f"{name}.npy differs from {dataset.name}")
        with suppress(InputError):  # a read-only folder is compared each time
            self._write_manifest(manifest)

    def _write_manifest(self, manifest: dict[str, Any]) -> None:
        complete = {**manifest, "file_checksums": self._file_checksums(manifest)}
        write_text(self.folder / _MANIFEST, json.dumps(complete, indent=2))
        self._verified = True

    def _file_checksums(self, manifest: dict[str, Any]) -> dict[str, int | str]:
        files = [self.folder / f"{name}.npy" for name in manifest["arrays"]]
        with progress("checking the partition", sum(file.stat().st_size for file in files)) as bar:
            found: dict[str, int | str] = {file.name: _crc_of(file, bar) for file in files}
        found[_MANIFEST] = digest([manifest[name] for name in ("arrays", "facts", "checksum")])
        return found

    def _archive(self) -> list[int] | None:
        file = Path(self.options.dataset).expanduser()
        return checksums_in(file) if file.suffix.lower() == ".npz" and file.is_file() else None

    def _origin(self) -> dict[str, Any]:
        """What the folder was made from: the options, and each source file's size and time."""
        name = self.options.dataset
        folders = places(name.replace("-", "_"), self.data_dir)
        files = (
            [Path(name).expanduser()]
            if name.lower().endswith(".npz")
            else [f for d in folders for f in d.rglob("*")]
        )
        stamps = [
            [file.name, file.stat().st_size, file.stat().st_mtime_ns]
            for file in sorted(files)
            if file.is_file()
        ]
        options = self.options.model_dump(exclude=None if self.options.task else {"task"})
        return {"format": _FORMAT, "config": {**options, "parts": self.num_parts}, "files": stamps}


def _check_structure(arrays: dict[str, np.ndarray]) -> None:
    """All that the kernels index with, unchecked."""
    indptr, src, nodes = arrays["indptr"], arrays["src"], len(arrays["labels"])
    if (indptr.dtype, src.dtype, indptr.shape) != (np.int64, np.int32, (nodes + 1,)):
        raise ValueError("indptr.npy or src.npy has another type or length")
    if indptr[0] != 0 or indptr[-1] != len(src) or (np.diff(indptr) < 0).any():
        raise ValueError("indptr.npy does not rise from 0 to the number of edges")
    if len(src) and not 0 <= src.min() <= src.max() < nodes:
        raise ValueError("src.npy names a node that the graph does not have")
    if not -1 <= arrays["parts"].min() <= arrays["parts"].max() < nodes:
        raise ValueError("parts.npy names a part that cannot exist")
    if not np.array_equal(np.sort(arrays["new_ids"]), np.arange(nodes)):
        raise ValueError("new_ids.npy is not an order of the nodes")


def _agree(stored: np.ndarray, expected: np.ndarray) -> bool:
    """Floats may differ by rounding, as sums do with the number of threads."""
    if (stored.shape, stored.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(stored, expected)
    pieces = [np.array_split(array, 64) for array in (stored, expected)]  # bounds the temporaries
    return all(
        np.allclose(first, second, 1e-4, 1e-6, equal_nan=True)
        for first, second in zip(*pieces, strict=True)
    )


def _crc_of(path: Path, bar: tqdm) -> int:
    """Read in pieces and not through a map, so that the process's memory does not grow."""
    total = 0
    with path.open("rb") as file:
        while piece := file.read(2**22):
            total = zlib.crc32(piece, total)
            bar.update(len(piece))
    return total
