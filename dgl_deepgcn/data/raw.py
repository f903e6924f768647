"""What a reader returns, and how its files are found or fetched."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pooch
import requests
import scipy.sparse as sp

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import writing

Split = tuple[np.ndarray, np.ndarray, np.ndarray]  # train, valid, test: ids or masks

_OURS = ".downloaded-by-dgl-deepgcn"  # marks the folders that we may write into
_ARCHIVE = "download.zip"
_TIMEOUT = 30  # seconds


@dataclass(frozen=True)
class RawGraph:
    """A dataset as its files hold it."""

    links: sp.spmatrix  # a non-zero at [i, j] is an edge j → i
    feat: sp.spmatrix | np.ndarray | None
    labels: np.ndarray
    splits: dict[str, Split] = field(default_factory=dict)
    weighted: bool = False  # the values of `links` are edge weights
    graph_sizes: list[int] | None = None  # nodes of each graph, if several follow one another
    metric: str | None = None  # if its papers score by another than the task's usual one


def data_folder(data_dir: str | Path | None) -> Path:
    """`data_dir`, else $DGL_DEEPGCN_DATA, else the user's cache folder."""
    return Path(
        data_dir or os.environ.get("DGL_DEEPGCN_DATA") or pooch.os_cache("dgl-deepgcn")
    ).expanduser()


def places(name: str, data_dir: str | Path | None) -> list[Path]:
    """Where dataset `name` may lie: the data folder first, then the cache folder."""
    return [data_folder(data_dir) / name, pooch.os_cache("dgl-deepgcn") / name]


def locate(
    name: str, urls: Mapping[str, str], data_dir: str | Path | None, optional: Collection[str] = ()
) -> Path:
    """The folder with dataset `name`'s files, which are fetched if it lacks any.

    Downloads go only into a folder that this function made. If the user's own folder lacks files,
    or the data folder is read-only, they go to the cache folder instead.

    Args:
        urls: Each file's address. One that ends in #MEMBER is that member of a zip archive.
        optional: Files whose absence alone starts no download.
    """
    wanted, _ = folders = places(name, data_dir)
    for place in folders:
        if all((place / file).is_file() or file in optional for file in urls):
            return place
    missing = [file for file in urls if not (wanted / file).is_file()]
    try:
        folder = next(filter(_claim, folders), None)
        if folder is None:
            raise PermissionError(f"neither it nor {folders[1]} is a folder that we may write into")
        for file, url in urls.items():
            if not (folder / file).is_file():
                _fetch(url, folder / file, folder / _ARCHIVE)
        (folder / _ARCHIVE).unlink(missing_ok=True)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        sources = "".join(f"\n    {file}  from  {urls[file]}" for file in missing)
        raise InputError(
            f"The dataset {name} is not in {wanted}, and downloading it failed: "
            f"{str(error).rstrip('.')}. "
            "Put these files there, or point --data-dir or DGL_DEEPGCN_DATA at the folder that "
            f"holds {name}/:{sources}"
        ) from error
    return folder


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True)
        (folder / _OURS).touch()
    except OSError:
        pass
    return (folder / _OURS).exists() and os.access(folder, os.W_OK)


def _fetch(address: str, path: Path, archive: Path) -> None:
    """The publishers give no checksums, so readers check counts instead."""
    url, _, member = address.partition("#")
    if not (member and zipfile.is_zipfile(archive)):
        with writing(archive if member else path) as partial:
            try:
                pooch.HTTPDownloader(progressbar=True, timeout=_TIMEOUT)(url, str(partial), None)
            except requests.RequestException as error:  # an OSError, but no fault of the disk
                raise ValueError(f"{type(error).__name__} from {url}: {error}") from error
    if member:
        with (
            zipfile.ZipFile(archive) as members,
            members.open(member) as source,
            writing(path) as partial,
            partial.open("wb") as target,
        ):
            shutil.copyfileobj(source, target)


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Turn any failure to parse `path` into a message that names it."""
    try:
        yield path
    except InputError:
        raise
    except Exception as error:  # damaged bytes fail in as many ways as there are parsers
        raise InputError(
            f"{path} is truncated or damaged ({type(error).__name__}: {error}). "
            "Replace it with a whole copy."
        ) from error


def expect(what: str, found: object, expected: object) -> None:
    """Inside `reading`: a count that must be the published one."""
    if found != expected:
        raise ValueError(f"it has {found} {what}, where {expected} are expected")


def undirected(links: sp.spmatrix) -> sp.csr_matrix:
    """Each edge in both directions, once."""
    return links.maximum(links.T).tocsr()


def link_matrix(dst: np.ndarray, src: np.ndarray, nodes: int) -> sp.csr_matrix:
    """Unweighted links. A pair that is listed twice counts once."""
    return sp.csr_matrix((np.ones(len(dst), bool), (dst, src)), shape=(nodes, nodes))
