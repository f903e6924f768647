"""Which back end runs an op."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import get_args

import torch
from torch import Tensor

from dgl_deepgcn.config import Backend
from dgl_deepgcn.errors import check_choice

_chosen: ContextVar[Backend] = ContextVar("backend", default="auto")


@contextmanager
def use_backend(name: Backend) -> Iterator[None]:
    """Run the ops in this block with `"update_all"` or `"fused"`; `"auto"` takes the fastest."""
    check_choice("back end", name, get_args(Backend))
    token = _chosen.set(name)
    try:
        yield
    finally:
        _chosen.reset(token)


def chosen_backend() -> Backend:
    return _chosen.get()


def backend_for(x: Tensor) -> Backend:
    """The back end that takes `x`. The kernels run float32 and float64 on the CPU; the definition runs the rest."""
    fusable = x.is_cpu and x.dtype in (torch.float32, torch.float64)
    return "fused" if fusable and _chosen.get() != "update_all" else "update_all"
