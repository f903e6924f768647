"""How tensors reach the kernels: as addresses, so each must be held until its kernel ends."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.ops.cpu.buffers import taped_pool
from dgl_deepgcn.ops.mask import Mask
from dgl_deepgcn.runtime.draws import device_key

# A zero of the dtype of rows, of sums and of packed weights.
KINDS: dict[torch.dtype, tuple[Any, Any, Any]] = {
    torch.float32: (np.float32(0), np.float32(0), np.float32(0)),
    torch.float64: (np.float64(0), np.float64(0), np.float64(0)),
    torch.bfloat16: (np.int16(0), np.float32(0), np.int32(0)),
}
MASTER = {dtype: torch.promote_types(dtype, torch.float32) for dtype in KINDS}


def addresses(*tensors: Tensor | None) -> tuple[int, ...]:
    """0 stands for None."""
    if (pool := taped_pool.get()) is not None:  # a replay reads them again
        pool.keep(tensors)
    return tuple([0 if tensor is None else tensor.data_ptr() for tensor in tensors])


def gates(relu: bool, mask: Mask) -> tuple[Any, ...]:
    """ReLU and dropout, as `stages.gates_at` reads them."""
    return relu, *mask, *addresses(device_key())
