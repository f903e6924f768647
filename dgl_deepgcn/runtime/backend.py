"""Which back end is chosen, and whether Triton's kernels can run on a device."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from typing import get_args

import torch
from packaging.version import Version

from dgl_deepgcn.config import Backend
from dgl_deepgcn.errors import InputError, check_choice

HOST = torch.device("cpu")

_chosen: ContextVar[Backend] = ContextVar("backend", default="auto")


class SlowPathWarning(UserWarning):
    """A fast path cannot be used here. The results are the same."""


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Choose the kernels for the ops in this block.

    Args:
        name: `"fused"` (numba, on a CPU), `"triton"` (on a GPU) or `"update_all"` (DGL and plain
            torch). `"auto"` takes the fastest that works.

    Example:
        >>> import torch, dgl_deepgcn as dg
        >>> with dg.use_backend("update_all"):
        ...     dg.ops.backend_for(torch.ones(2, 2))
        'update_all'
    """
    check_choice("back end", name, get_args(Backend))
    if name == "triton" and not (torch.cuda.is_available() or _interpreted()):
        raise InputError(
            "The back end triton needs a CUDA GPU, and torch sees none. Choose the back end auto."
        )
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen_backend() -> Backend:
    return _chosen.get()


def runs_triton(device: torch.device) -> bool:
    """Whether Triton's kernels take tensors on `device`. Its interpreter stands in for a GPU."""
    chosen = _chosen.get()
    if device == HOST:
        if chosen != "triton" or not _interpreted():
            return False
    elif chosen == "update_all" or device.type != "cuda":
        return False
    obstacle = _obstacle(device)
    if obstacle is None:
        return True
    if chosen != "auto":
        raise InputError(f"The GPU kernels cannot run: {obstacle}. Or choose the back end auto.")
    warn_once(f"The GPU runs plain torch, which is slower: {obstacle}.")
    return False


def structure_device(device: torch.device) -> torch.device:
    """Where the graph is kept for features on `device`: beside them, if its kernels run there."""
    return device if runs_triton(device) else HOST


@cache
def warn_once(message: str) -> None:
    warnings.warn(message, SlowPathWarning, stacklevel=2)


def _interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


@cache
def _obstacle(device: torch.device) -> str | None:
    """What keeps Triton's kernels from running on `device`, if anything."""
    try:
        version = import_module("triton").__version__
    except ImportError:
        return "Triton is missing (pip install triton)"
    if Version(version).major < 3:
        return f"Triton {version} is older than 3 (upgrade torch, which brings its own Triton)"
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        return f"the {torch.cuda.get_device_name(device)} is older than the Ampere generation"
    try:
        import_module("dgl_deepgcn.runtime.triton_tools").try_a_kernel(device)
    except torch.cuda.OutOfMemoryError:
        raise
    except Exception as error:  # no C compiler, no Python headers, an old driver, ...
        cause = str(error).partition("\n")[0].rstrip(".")
        return f"Triton cannot compile a kernel ({type(error).__name__}: {cause})"
    return None
