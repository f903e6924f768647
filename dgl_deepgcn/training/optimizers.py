"""What steps the weights: Adam, Muon for square matrices if asked, and a moving average."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from packaging.version import Version
from torch import nn
from torch.optim import Optimizer

from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel


class MovingAverage(Optimizer):
    """The mean of the weights so far, until older ones would count for more than `decay` allows. It moves none."""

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
        torch._foreach_lerp_(
            self._means(), list(self._live), max(1 - self.defaults["decay"], 1 / steps)
        )

    @torch.no_grad()
    def swap(self) -> None:
        """Exchange the weights and their means, in place."""
        live: list[Any] = self._live
        before = [parameter.clone() for parameter in live]
        torch._foreach_copy_(live, self._means())
        torch._foreach_copy_(self._means(), before)


class Optimizers:
    def __init__(self, model: nn.Module, config: TrainOptions) -> None:
        self.config, self._parameters = config, list(model.parameters())
        square = (
            {} if config.muon_lr is None else dict.fromkeys(filter(_is_square, self._parameters))
        )
        groups = [
            {**group, "params": [p for p in group["params"] if p not in square]}
            for group in _groups(model, config)
        ]
        fusable = all((p.is_cpu or p.is_cuda) and p.is_contiguous() for p in self._parameters)
        fused = (fusable and Version(torch.__version__) >= Version("2.4")) or None
        self.named: dict[str, Optimizer] = {
            "optimizer": torch.optim.Adam(groups, lr=config.lr, fused=fused)
        }
        if config.muon_lr is not None:
            if not hasattr(torch.optim, "Muon"):
                raise InputError(
                    f"muon_lr needs torch 2.9 or later, not {torch.__version__}. Unset it, or upgrade."
                )
            if not square:
                raise InputError("muon_lr acts on square weight matrices, and this model has none.")
            self.named["muon"] = torch.optim.Muon(
                list(square), lr=config.muon_lr, weight_decay=0, momentum=0.9
            )
        self._average = MovingAverage(self._parameters, config.average) if config.average else None
        if self._average is not None:
            self.named["average"] = self._average

    def start_epoch(self, number: int) -> None:
        share = (1 + math.cos(math.pi * (number - 1) / self.config.epochs)) / 2
        for optimizer in self.named.values():
            if "lr" in optimizer.defaults and self.config.schedule == "cosine":
                for group in optimizer.param_groups:
                    group["lr"] = share * optimizer.defaults["lr"]

    def zero_grad(self) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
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


def _is_square(parameter: nn.Parameter) -> bool:
    return parameter.dim() == 2 and parameter.shape[0] == parameter.shape[1]


def _groups(model: nn.Module, config: TrainOptions) -> list[dict[str, Any]]:
    """With L2 penalties added to the gradient, as the papers use them."""
    if isinstance(model, GraphModel):
        return model.parameter_groups(config.weight_decay, config.conv_weight_decay)
    if config.conv_weight_decay is not None:
        raise InputError("conv_weight_decay needs a GraphModel, which knows its convolutions.")
    return [{"params": list(model.parameters()), "weight_decay": config.weight_decay}]
