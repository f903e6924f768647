"""Which kernels run an op."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from dgl_deepgcn.config import Backend
from dgl_deepgcn.ops.cpu import launch as cpu
from dgl_deepgcn.runtime.backend import HOST, chosen_backend, runs_triton, use_backend

F = TypeVar("F", bound=Callable[..., Any])

_only_torch = ContextVar("only torch", default=False)


@contextmanager
def only_torch() -> Iterator[None]:
    """In this block all ops are torch's own, and none reads a value, as an export needs."""
    token = _only_torch.set(True)
    try:
        with use_backend("update_all"):
            yield
    finally:
        _only_torch.reset(token)


def is_transformed() -> bool:
    """Whether an export, a trace, forward-mode AD or `torch.func` is on: they follow only torch."""
    return (
        _only_torch.get()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
    )


def kernels_for(dtype: torch.dtype, device: torch.device) -> ModuleType | None:
    """numba's launcher on the CPU, Triton's on a GPU, or None for the definition."""
    if chosen_backend() == "update_all" or is_transformed():
        return None
    kernels = _gpu() if runs_triton(device) else cpu if device == HOST else None
    return kernels if kernels is not None and dtype in kernels.DTYPES else None


def backend_for(x: Tensor) -> Backend:
    """The name of the back end that would take `x` here."""
    kernels = kernels_for(x.dtype, x.device)
    if kernels is None:
        return "update_all"
    return "fused" if kernels is cpu else "triton"


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    """What `torch.autocast` asks of a dense product with `x`, if anything."""
    if x.dtype is torch.float64 or not (x.is_cpu or x.is_cuda):
        return None
    return _autocast_on("cpu" if x.is_cpu else "cuda")


def _autocast_on(device: str) -> torch.dtype | None:
    if hasattr(torch, "get_autocast_dtype"):  # torch 2.4 and later
        return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
    if device == "cpu":
        return torch.get_autocast_cpu_dtype() if torch.is_autocast_cpu_enabled() else None
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else None


def allows_tf32() -> bool:
    """Whether torch's own products on a GPU may round their factors to TF32."""
    if hasattr(torch._C, "_get_fp32_precision_getter"):  # torch 2.9 and later
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return torch.backends.cuda.matmul.allow_tf32


def settings_in_force() -> tuple[Any, ...]:
    """All that changes an op, but for its arguments."""
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled()
    precisions = _autocast_on("cpu"), _autocast_on("cuda"), allows_tf32()
    return chosen_backend(), torch.get_num_threads(), *modes, *precisions


def uncompiled(function: F) -> F:
    """Keep `torch.compile` out of `function`, without importing the compiler."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() and not _only_torch.get():
            return torch.compiler.disable(function)(*args, **kwargs)
        if torch._C._is_tracing():
            _rehearse(function, args, kwargs)
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]


def _rehearse(function: Any, args: Any, kwargs: Any) -> None:
    """Fill the graph's caches outside the trace, which torch checks against a second one."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        with use_backend("update_all"):
            function(*args, **kwargs)
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


@cache
def _gpu() -> ModuleType:
    return import_module("dgl_deepgcn.ops.gpu.launch")
