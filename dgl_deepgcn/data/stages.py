"""Arrays that are written to a folder piece by piece, so that a killed run goes on."""

import json
import math
import os
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import filelock
import numpy as np
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.data.raw import reading
from dgl_deepgcn.files import check_writable, explaining_write_errors, write_text
from dgl_deepgcn.runtime.disk import check_room, reserve
from dgl_deepgcn.runtime.progress import progress

T = TypeVar("T")
PIECE_BYTES = 2**27
_JOURNAL, _LOCK = "unfinished.json", ".lock"
_SAVE_EVERY = 30.0  # seconds


class Form(NamedTuple):
    """What the header of an .npy file says."""

    shape: tuple[int, ...]
    dtype: Any
    by_columns: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


def mapped(path: Path) -> np.ndarray:
    """An .npy file's array. Nothing is read yet, and no change can reach the file."""
    try:
        return np.asarray(np.load(path, mmap_mode="c"))
    except OSError:  # Linux grants no copy-on-write map that is larger than its memory
        return np.asarray(np.load(path, mmap_mode="r"))


def tensor_over(array: np.ndarray) -> Tensor:
    """The same memory, even if it is read-only."""
    return cast(Tensor, ops.as_table(array))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Wait until no other process writes into `folder`."""
    check_writable(folder)
    with ExitStack() as held:
        with explaining_write_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(filelock.FileLock(folder / _LOCK))
        yield


def holds_other_arrays(folder: Path) -> bool:
    """Whether it has .npy files that no unfinished work of ours has left."""
    return not (folder / _JOURNAL).exists() and any(folder.glob("*.npy"))


def checksums_in(archive: Path) -> list[int]:
    """Of an .npz file's arrays, from its directory. A copy may keep another's size and time."""
    with reading(archive), zipfile.ZipFile(archive) as opened:
        return [member.CRC for member in opened.infolist()]


class ArrayFile:
    """An open .npy file, whose rows are written in any order."""

    def __init__(self, path: Path, form: Form, is_new: bool) -> None:
        self.path, self.dtype = path, np.dtype(form.dtype)
        self._row = self.dtype.itemsize * math.prod(form.shape[1:])
        if is_new:
            path.unlink(missing_ok=True)  # another process may have mapped the old one
        self.file = path.open("w+b" if is_new else "r+b")
        header = {"descr": self.dtype.str, "fortran_order": form.by_columns, "shape": form.shape}
        np.lib.format.write_array_header_1_0(self.file, header)
        self._start = self.file.tell()
        if is_new:
            reserve(self.file, self._start + form.nbytes)

    def write(self, first: int, rows: np.ndarray) -> None:
        flat = np.ascontiguousarray(rows, self.dtype).reshape(-1)
        self.write_bytes(int(first) * self._row, flat.data)

    def write_bytes(self, offset: int, content: bytes | memoryview) -> None:
        with explaining_write_errors(self.path):
            self.file.seek(self._start + offset)
            self.file.write(content)
            self.file.flush()


class Stages:
    """The work on one `locked` folder. A journal says how many pieces of each stage are on disk.

    Args:
        origin: What the arrays are made from. Work on another origin is begun again.
        seal: The file that vouches for the finished arrays. If it is there, they have since been
            found wrong, and are begun again too.
    """

    def __init__(self, folder: Path, origin: Any, seal: str) -> None:
        self.folder, self.origin = folder, [origin, PIECE_BYTES]
        self._done: dict[str, list[int]] = {}  # each stage's pieces on disk, and in all
        if (folder / seal).exists():
            self.finish()
            (folder / seal).unlink()
        with suppress(OSError, ValueError, LookupError, TypeError):
            journal = json.loads((folder / _JOURNAL).read_bytes())
            has_files = all(self.path(name).exists() for name in journal["files"])
            if journal["origin"] == self.origin and has_files:
                self._done = journal["done"]
        if not self._done:
            self._write_journal()  # which also marks the folder as ours

    def check_room(self, size: float, what: str, advice: str) -> None:
        """For arrays of `size` bytes in all, of which some may be there already."""
        there = sum(file.stat().st_size for file in self.folder.glob("*.npy"))
        check_room(self.folder, size - there, what, advice)

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.npy"

    def is_done(self, stage: str) -> bool:
        done, total = self._done.get(stage, (0, 1))
        return done == total

    def run(
        self, stage: str, pieces: Sequence[T], **forms: Form
    ) -> Iterator[tuple[T, dict[str, ArrayFile]]]:
        """Each piece that is not done, with the files of the arrays that the stage writes.

        A piece must write the same whenever it runs, as those after the last save run again.
        """
        if self.is_done(stage):
            return
        first, saved_at = self._done.get(stage, [0])[0], time.monotonic()
        with explaining_write_errors(self.folder), ExitStack() as opened:
            files = {}
            for name, form in forms.items():
                files[name] = ArrayFile(self.path(name), form, is_new=not first)
                opened.enter_context(files[name].file)

            def save(count: int) -> None:
                for array in files.values():
                    os.fsync(array.file.fileno())
                self._done[stage] = [count, len(pieces)]
                self._write_journal()

            bar = opened.enter_context(progress(stage, len(pieces), first))
            for index in range(first, len(pieces)):
                yield pieces[index], files
                bar.update()
                if time.monotonic() - saved_at >= _SAVE_EVERY:
                    save(index + 1)
                    saved_at = time.monotonic()
            save(len(pieces))

    def save(self, stage: str, **arrays: np.ndarray) -> None:
        """A stage of one piece."""
        forms = {name: Form(array.shape, array.dtype) for name, array in arrays.items()}
        for _, files in self.run(stage, [None], **forms):
            for name, array in arrays.items():
                files[name].write(0, array)

    def discard(self, name: str) -> None:
        """Delete an array that only finished stages read."""
        self._write_journal(without=name)
        self.path(name).unlink(missing_ok=True)

    def finish(self) -> None:
        (self.folder / _JOURNAL).unlink(missing_ok=True)

    def _write_journal(self, without: str | None = None) -> None:
        files = [file.stem for file in self.folder.glob("*.npy") if file.stem != without]
        journal = {"origin": self.origin, "done": self._done, "files": files}
        write_text(self.folder / _JOURNAL, json.dumps(journal))


def pieces_of(count: int, item_bytes: int) -> list[slice]:
    """Runs of `count` things, each of which fills a piece."""
    size = max(1, PIECE_BYTES // max(1, item_bytes))
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
