"""Graphs in OGB's binary layout, such as ogbn-papers100M, read without holding them in memory.

The archive is unpacked into the cache folder once, its edges are sorted there, and all is mapped.
"""

import json
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data import ogb
from dgl_deepgcn.data.checksum import bytes_of
from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.data.edge_sort import MERGING, SORTING, merge_runs, sort_runs
from dgl_deepgcn.data.raw import places, reading
from dgl_deepgcn.data.stages import (
    Form,
    Stages,
    checksums_in,
    locked,
    mapped,
    pieces_of,
    tensor_over,
)
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import digest, write_text
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.edges import MAX_SIZE
from dgl_deepgcn.runtime.disk import CACHE_ADVICE, cache_folder

PAPERS = "ogbn-papers100M"
_PAPERS_FILES = ["raw/data.npz", "raw/node-label.npz", *(f"split/time/{p}.csv.gz" for p in PARTS)]
_ARRAYS = ("indptr", "src", "loop_count", "node_feat")
_STAMPS = "stamps.json"
_AS_THEY_ARE = {"normalize_features", "standardize", "features", "diffusion"}


def is_streamed(dataset: str) -> bool:
    """Whether it is ogbn-papers100M, or the path of an .npz file with an `edge_index`."""
    if dataset.lower().endswith(".npz"):
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(_path(dataset)) as archive:
            return "edge_index.npy" in archive.namelist()
    return dataset == PAPERS


def load_streamed(options: DataOptions, data_dir: str | Path | None) -> Dataset:
    """As in OGB's baselines, the edges are made undirected. The features keep their type."""
    name = options.dataset
    for option, value in options.model_dump(include=_AS_THEY_ARE, exclude_defaults=True).items():
        if value:
            raise InputError(f"{name} is mapped from disk as it is, so it cannot take {option}.")
    if options.task == "links":
        raise InputError(f"{name} is mapped from disk, and a task on links needs it in memory.")
    given: dict[str, Any]
    if name == PAPERS:
        path, labels, *parts = _papers_files(data_dir)
        given = _small_arrays(labels, "node_label")
        for part, file in zip(PARTS, parts, strict=True):
            with reading(file):
                given[part] = np.loadtxt(file, np.int64, ndmin=1)
        if options.task in (None, "classification"):
            given |= {"metric": "accuracy", "evaluator": name}
    else:
        path = _path(name)
        given = _small_arrays(path, "node_label", *PARTS)
    folder = _unpacked(path)
    indptr, src, loops, feat = (tensor_over(mapped(folder / f"{each}.npy")) for each in _ARRAYS)
    edges = Edges(indptr, src[: int(indptr[-1])], len(feat))
    if options.inductive and len(edges) > MAX_SIZE:
        raise InputError(f"An inductive split can have {MAX_SIZE:,} edges at most.")
    dataset = Dataset(
        Adjacency(edges, diagonal=loops, loop_count=loops),
        feat,
        given.pop("node_label"),
        task=options.task,
        inductive=bool(options.inductive),
        name=name,
        split="time" if name == PAPERS else "public",
        **given,
    )
    object.__setattr__(dataset, "stored_checksum", _checksum(path, dataset))
    return dataset


def _checksum(path: Path, dataset: Dataset) -> str:
    """The archive knows those of the large arrays, and unpacking has checked them."""
    with reading(path), zipfile.ZipFile(path) as archive:
        large = [archive.getinfo(f"{name}.npy").CRC for name in ("edge_index", "node_feat")]
    small = [zlib.crc32(bytes_of(getattr(dataset, name)).data) for name in ("labels", *PARTS)]
    return digest([dataset.inductive, dataset.metric, large, small])


def _path(dataset: str) -> Path:
    return Path(dataset).expanduser().absolute()


def _papers_files(data_dir: str | Path | None) -> list[Path]:
    """It is too large to be fetched unasked."""
    folders = places("ogbn_papers100M", data_dir)
    for folder in folders:
        if all((folder / file).is_file() for file in _PAPERS_FILES):
            return [(folder / file).absolute() for file in _PAPERS_FILES]
    missing = [file for file in _PAPERS_FILES if not (folders[0] / file).is_file()]
    raise InputError(
        f"{folders[0]} lacks {', '.join(missing)}. Download {ogb.URL}/papers100M-bin.zip, "
        "and give its folder that name, or point --data-dir at the folder that holds it."
    )


def _small_arrays(path: Path, *names: str) -> dict[str, Any]:
    with reading(path), path.open("rb") as file:
        members = np.load(file, allow_pickle=False)
        _check_members(path, members.files, names)
        return {name: members[name] for name in names}


def _check_members(path: Path, found: list[str], names: tuple[str, ...]) -> None:
    if missing := [name for name in names if name not in found]:
        raise InputError(f"{path} is not a graph in OGB's layout: it lacks {', '.join(missing)}.")


def _unpacked(path: Path) -> Path:
    """The folder with the graph's arrays. It is made again if it or the archive has changed."""
    folder = cache_folder() / "unpacked" / digest(str(path))

    def stamps() -> list[list[int]]:
        files = [path, *(folder / f"{name}.npy" for name in _ARRAYS)]
        found = [[file.stat().st_size, file.stat().st_mtime_ns] for file in files]
        return [*found, checksums_in(path)]

    def is_current() -> bool:
        with suppress(OSError, ValueError):
            return json.loads((folder / _STAMPS).read_bytes()) == stamps()
        return False

    if not is_current():
        with locked(folder):
            if not is_current():  # another process may have done it meanwhile
                stages = Stages(folder, checksums_in(path), _STAMPS)
                with reading(path), zipfile.ZipFile(path) as archive:
                    _unpack(path, archive, stages)
                write_text(folder / _STAMPS, json.dumps(stamps()))
                stages.finish()
    return folder


def _unpack(path: Path, archive: zipfile.ZipFile, stages: Stages) -> None:
    """The features come last, into the room that sorting has given back."""
    edge_index, feat = _checked_forms(path, archive)
    nodes, keys = feat.shape[0], 2 * edge_index.shape[1]
    pattern, runs = 4 * keys + 16 * nodes, 8 * keys
    most = max(edge_index.nbytes + runs, runs + pattern, pattern + feat.nbytes)
    stages.check_room(most, f"Unpacking {path}", CACHE_ADVICE)
    if not stages.is_done(SORTING):
        _copy(archive, "edge_index", stages)
        try:
            sort_runs(stages, mapped(stages.path("edge_index")), nodes)
        except IndexError as error:
            stages.discard("edge_index")
            stages.finish()
            raise InputError(f"In {path}, {error}.") from None
    stages.discard("edge_index")
    if not stages.is_done(MERGING):
        merge_runs(stages, nodes)
    stages.discard("runs")
    _copy(archive, "node_feat", stages)


def _checked_forms(path: Path, archive: zipfile.ZipFile) -> tuple[Form, Form]:
    """Of the edges and the features."""
    names, forms = ("edge_index", "node_feat"), []
    found = [name.removesuffix(".npy") for name in archive.namelist()]
    _check_members(path, found, names)
    for name in names:
        with archive.open(f"{name}.npy") as member:
            forms.append(_read_header(member))
    edges, feat = forms
    if len(edges.shape) != 2 or edges.shape[0] != 2 or edges.dtype.kind not in "iu":
        raise InputError(
            f"In {path}, edge_index must hold whole numbers in the shape (2, edges), "
            f"not {edges.dtype} in {edges.shape}."
        )
    if len(feat.shape) != 2 or feat.dtype not in (np.float16, np.float32, np.float64):
        raise InputError(
            f"In {path}, node_feat must hold float16, float32 or float64 in the shape "
            f"(nodes, width), not {feat.dtype} in {feat.shape}."
        )
    if not 0 < feat.shape[0] <= MAX_SIZE:
        raise InputError(f"{path} has {feat.shape[0]:,} nodes, and may have 1 to {MAX_SIZE:,}.")
    if unread := [name for name in found if name.startswith("edge_") and name not in names]:
        raise InputError(
            f"{path} has {unread[0]}, but edges in this layout are read without weights or "
            "features. Leave it out, or build a Dataset."
        )
    for name, count in (("num_nodes_list", feat.shape[0]), ("num_edges_list", edges.shape[1])):
        if name in found and (listed := _small_arrays(path, name)[name].tolist()) != [count]:
            raise InputError(f"In {path}, {name} must be [{count}], for one graph, not {listed}.")
    return edges, feat


def _read_header(member: IO[bytes]) -> Form:
    is_first = np.lib.format.read_magic(member) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, by_columns, dtype = read(member)
    return Form(shape, dtype, by_columns)


def _copy(archive: zipfile.ZipFile, name: str, stages: Stages) -> None:
    with archive.open(f"{name}.npy") as member:
        form = _read_header(member)
        start, pieces = member.tell(), pieces_of(form.nbytes, 1)
        for piece, files in stages.run(f"unpacking {name}", pieces, **{name: form}):
            while skipped := start + piece.start - member.tell():  # a seek would end the CRC check
                _read(member, min(skipped, pieces[0].stop))
            files[name].write_bytes(piece.start, _read(member, piece.stop - piece.start))


def _read(member: IO[bytes], size: int) -> bytes:
    content = member.read(size)
    if len(content) < size:
        raise EOFError(f"{member.name} ends early")
    return content
