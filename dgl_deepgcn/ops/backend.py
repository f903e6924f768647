"""Which back end runs an op."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, TypeVar, get_args

import torch
from torch import Tensor

from dgl_deepgcn.config import Backend
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.ops.cpu import launch as cpu

F = TypeVar("F", bound=Callable[..., Any])

_chosen: ContextVar[Backend] = ContextVar("backend", default="auto")


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Run the ops in this block with `"update_all"`, `"fused"` or `"triton"`; `"auto"` takes the fastest."""
    check_choice("back end", name, get_args(Backend))
    if name == "triton":
        _check_triton()
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen_backend() -> Backend:
    return _chosen.get()


def kernels_for(x: Tensor) -> ModuleType | None:
    """The launcher that takes `x`: numba's on the CPU, Triton's on a GPU, or None for the definition."""
    chosen = _chosen.get()
    if chosen == "update_all":
        return None
    if x.is_cpu and not (chosen == "triton" and _interpreted()):
        return cpu if x.dtype in cpu.DTYPES else None
    if chosen == "fused" and x.is_cuda:
        _check_triton()
    gpu = _gpu() if x.is_cuda or x.is_cpu else None
    return gpu if gpu is not None and x.dtype in gpu.DTYPES else None


def backend_for(x: Tensor) -> Backend:
    kernels = kernels_for(x)
    return "update_all" if kernels is None else "fused" if kernels is cpu else "triton"


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """What `torch.autocast` asks of a dense product with `x`, if anything."""
    device = "cpu" if x.is_cpu else "cuda"
    if x.dtype is torch.float64 or not (x.is_cpu or x.is_cuda):
        return None
    if hasattr(torch, "get_autocast_dtype"):  # torch 2.4 and later
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if x.is_cpu:
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def uncompiled(function: F) -> F:
    """Keep `torch.compile` out of `function`, whose kernels are compiled already, without importing the compiler."""
    is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return (torch.compiler.disable(function) if is_compiling() else function)(*args, **kwargs)

    return call  # type: ignore[return-value]


@cache
def _gpu() -> ModuleType | None:
    return import_module("dgl_deepgcn.ops.gpu.launch") if find_spec("triton") else None


def _interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def _check_triton() -> None:
    if _gpu() is None:
        raise InputError("The GPU kernels need Triton: pip install triton, or choose the back end auto.")
    if not (torch.cuda.is_available() or _interpreted()):
        raise InputError("The back end triton needs a CUDA GPU, and torch sees none. Choose the back end auto.")
