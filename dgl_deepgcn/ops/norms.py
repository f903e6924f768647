"""The norms that the kernels take in, and their statistics."""

from typing import get_args

import torch
from torch import Tensor, nn

from dgl_deepgcn import config
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.ops.layer import Moments, Norm
from dgl_deepgcn.ops.stock import Stock, is_watched


class _BatchNorm(nn.BatchNorm1d, Stock, stock=True):
    """A batch of one row has no variance, so it takes the running statistics."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or len(input) > 1:
            return super().forward(input)
        return nn.functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def new_norm(norm: config.Norm, width: int) -> nn.Module | None:
    check_choice("norm", norm, get_args(config.Norm))
    if norm == "none":
        return None
    if norm == "layer" and width == 1:
        raise InputError(
            "LayerNorm over one column gives every node the same value. "
            "Choose a wider layer, or another norm."
        )
    return _BatchNorm(width) if norm == "batch" else nn.LayerNorm(width)


def is_fusable(norm: nn.Module) -> bool:
    """Whether the kernels compute just what a call of `norm` would."""
    if type(norm) in (_BatchNorm, nn.BatchNorm1d):
        usual = norm.running_mean is not None and norm.momentum is not None
    else:
        usual = type(norm) is nn.LayerNorm
    return usual and norm.bias is not None and not is_watched(norm)


def norm_of(module: nn.Module, z: Tensor) -> Norm:
    """How a fusable `module` scales `z`. In training, BatchNorm's running statistics move."""
    if not isinstance(module, nn.BatchNorm1d):
        return Norm(module.eps, None)  # type: ignore[arg-type]
    assert module.running_mean is not None and module.running_var is not None
    mean, variance = module.running_mean, module.running_var
    of_batch = module.training and len(z) > 1
    if of_batch:
        module.num_batches_tracked.add_(1)  # type: ignore[union-attr]
        mean, variance = torch.batch_norm_update_stats(z, mean, variance, module.momentum)  # type: ignore[arg-type]
    dtype = torch.promote_types(z.dtype, torch.float32)
    inverse_std = (variance.to(dtype) + module.eps).rsqrt_()
    return Norm(module.eps, Moments(mean.to(dtype, copy=not of_batch), inverse_std, of_batch))
