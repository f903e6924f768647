"""Matrices that are too large for memory: room for them on disk, and reading them ahead."""

import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.errors import WriteError
from dgl_deepgcn.files import explaining_write_errors
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.runtime.memory import free_bytes

CACHE_ADVICE = "Free some, or move the cache folder to another disk with XDG_CACHE_HOME."
SMALL = 2**26  # bytes that are not worth a file
_ROWS = 16_384

_is_forced: ContextVar[bool] = ContextVar("on disk", default=False)
_mapped: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()  # by address


def cache_folder() -> Path:
    """Large temporary files go here too, as /tmp is often memory."""
    import pooch  # layers and models do not pay for its import

    return pooch.os_cache("dgl-deepgcn")


def check_room(folder: Path, size: float, what: str, advice: str = CACHE_ADVICE) -> None:
    """Refuse to begin writing `size` bytes into a `folder` whose disk cannot take them."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    free = shutil.disk_usage(nearest).free
    if size > free:
        raise WriteError(
            f"{what} needs {size / 1e9:.3g} GB of disk in {folder}, "
            f"but {free / 1e9:.3g} GB are free. {advice}"
        )


def reserve(file: IO[bytes], size: int) -> None:
    """Claim the blocks now. A full disk under a mapped file kills the process without a word."""
    file.truncate(size)
    if size and hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)


@contextmanager
def on_disk(is_wanted: bool = True) -> Iterator[None]:
    """In this block `belongs_on_disk` holds for any size, if that `is_wanted`."""
    token = _is_forced.set(is_wanted)
    try:
        yield
    finally:
        _is_forced.reset(token)


def belongs_on_disk(size: int) -> bool:
    """Whether `size` bytes would take most of the free memory."""
    return _is_forced.get() or (size > SMALL and 2 * size > free_bytes(HOST))


def new_on_disk(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """A tensor over a file without a name, which goes when the tensor or the process does."""
    size, folder = torch.Size(shape).numel() * dtype.itemsize, cache_folder()
    if not size:
        return torch.empty(shape, dtype=dtype)
    check_room(folder, size, f"A matrix of {shape[0]:,} rows")
    with explaining_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            reserve(file, size)
            pages = mmap.mmap(file.fileno(), size)
    with suppress(AttributeError, OSError):  # Linux's: filling it then takes a fifth of the time
        pages.madvise(mmap.MADV_HUGEPAGE)
    array = np.frombuffer(pages, np.uint8)
    _mapped[array.ctypes.data] = array
    return torch.from_numpy(array).view(dtype).view(shape)


def is_on_disk(matrix: Tensor) -> bool:
    """Whether it is a tensor from `new_on_disk`, or a view of one."""
    return matrix.is_cpu and matrix.untyped_storage().data_ptr() in _mapped


def row_chunks(count: int, size: int = _ROWS) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def written_to_disk(count: int, compute: Callable[[slice], Tensor]) -> Tensor:
    """The `count` rows that `compute` gives, chunk after chunk."""
    whole = None
    for rows in row_chunks(count):
        chunk = compute(rows)
        if whole is None:
            whole = new_on_disk((count, *chunk.shape[1:]), chunk.dtype)
        whole[rows] = chunk
    return compute(slice(0, 0)) if whole is None else whole


def by_rows(function: Callable[[Tensor], Tensor], matrix: Tensor) -> Tensor:
    """A row-wise `function` of `matrix`. The result is on disk if the matrix is."""
    if not is_on_disk(matrix):
        return function(matrix)
    return written_to_disk(len(matrix), lambda rows: function(matrix[rows]))


def copied(tensor: Tensor) -> Tensor:
    """`tensor.clone()`, on disk if the tensor is there or memory is short."""
    if is_on_disk(tensor) or (tensor.is_cpu and belongs_on_disk(tensor.nbytes)):
        return new_on_disk(tuple(tensor.shape), tensor.dtype).copy_(tensor)
    return tensor.clone()


def is_finite(matrix: Tensor) -> bool:
    """Without a temporary of the matrix's size."""
    return all(chunk.isfinite().all() for chunk in matrix.split(_ROWS))


class ReadAhead:
    """Brings rows of a mapped matrix into the page cache, while the caller computes."""

    def __init__(self, matrix: Tensor) -> None:
        step = max(1, mmap.PAGESIZE // matrix.element_size())
        self._probes = matrix[:, ::step], matrix[:, -1:]  # an entry in each page of a row
        self._thread = ThreadPoolExecutor(1, "read ahead")
        self._latest: Future | None = None

    def start(self, rows: Callable[[], Tensor]) -> None:
        """`rows` gives the ids, and may wait for them. An earlier call not yet begun is dropped."""
        if self._latest is not None:
            self._latest.cancel()
        self._latest = self._thread.submit(_touch, self._probes, rows)


def _touch(probes: tuple[Tensor, ...], rows: Callable[[], Tensor]) -> None:
    ids = rows()
    for columns in probes:
        columns[ids]
