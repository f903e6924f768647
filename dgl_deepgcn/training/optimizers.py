"""What steps the weights: Adam, Muon for square matrices if asked, and a moving average."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from packaging.version import Version
from torch import nn
from torch.optim import Optimizer, swa_utils
from torch.optim.lr_scheduler import CosineAnnealingLR

from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.training.muon import Muon


class MovingAverage(Optimizer):
    """An exponential moving average of the weights, which starts as their plain mean.

    It is an optimiser so that checkpoints hold its state. Unlike `swa_utils.AveragedModel` it keeps
    no second model: recorded passes need the weights at the same addresses.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], decay: float) -> None:
        self._live = list(parameters)
        super().__init__(self._live, {"decay": decay})
        for parameter in self._live:
            self.state[parameter]["mean"] = parameter.detach().clone()
        self.state[self._live[0]]["step"] = torch.zeros((), dtype=torch.float64)

    def _means(self) -> list[Any]:
        return [self.state[parameter]["mean"] for parameter in self._live]

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        steps = float(self.state[self._live[0]]["step"].add_(1))
        update = swa_utils.get_ema_multi_avg_fn(min(self.defaults["decay"], 1 - 1 / steps))
        update(self._means(), self._live, steps)

    @torch.no_grad()
    def swap(self) -> None:
        """Exchange the weights and their means, in place."""
        live: list[Any] = self._live
        before = [parameter.clone() for parameter in live]
        torch._foreach_copy_(live, self._means())
        torch._foreach_copy_(self._means(), before)


class Optimizers:
    """All that a step updates. `named` is what a checkpoint saves."""

    def __init__(self, model: nn.Module, config: TrainOptions) -> None:
        self._parameters, self._clip = list(model.parameters()), config.clip
        square = [] if config.muon_lr is None else list(filter(_is_square, self._parameters))
        self.named: dict[str, Optimizer] = {"optimizer": _adam(model, config, set(square))}
        if config.muon_lr is not None:
            if not square:
                raise InputError("muon_lr acts on square weight matrices, and this model has none.")
            self.named["muon"] = Muon(square, config.muon_lr)
        self._schedules = []
        if config.schedule == "cosine":
            self._schedules = [CosineAnnealingLR(one, config.epochs) for one in self.named.values()]
        self._average = MovingAverage(self._parameters, config.average) if config.average else None
        if self._average is not None:
            self.named["average"] = self._average

    def advance(self, epochs: int) -> None:
        """Move the learning rates on by that many epochs."""
        for schedule in self._schedules:
            with warnings.catch_warnings():  # a resumed run gets here before its first step
                warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                for _ in range(epochs):
                    schedule.step()

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        if self._clip is not None:
            nn.utils.clip_grad_norm_(self._parameters, self._clip)
        for optimizer in self.named.values():
            optimizer.step()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """In this block the model has the weights that are validated and kept."""
        if self._average is not None:
            self._average.swap()
        try:
            yield
        finally:
            if self._average is not None:
                self._average.swap()


def _adam(model: nn.Module, config: TrainOptions, left_out: set[nn.Parameter]) -> Optimizer:
    groups = [
        {**group, "params": [each for each in group["params"] if each not in left_out]}
        for group in _groups(model, config)
    ]
    fusable = all((p.is_cpu or p.is_cuda) and p.is_contiguous() for p in model.parameters())
    fused = fusable and Version(torch.__version__) >= Version("2.4")
    kind = torch.optim.AdamW if config.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, lr=config.lr, fused=True if fused else None)


def _is_square(parameter: nn.Parameter) -> bool:
    return parameter.dim() == 2 and parameter.shape[0] == parameter.shape[1]


def _groups(model: nn.Module, config: TrainOptions) -> list[dict[str, Any]]:
    """Each with its weight decay."""
    if isinstance(model, GraphModel):
        return model.parameter_groups(config.weight_decay, config.conv_weight_decay)
    if config.conv_weight_decay is not None:
        raise InputError("conv_weight_decay needs a GraphModel, which knows its convolutions.")
    return [{"params": list(model.parameters()), "weight_decay": config.weight_decay}]
