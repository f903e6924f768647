"""Train a model, stop early, restore the best weights, and score the test nodes once."""

import math
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor, nn
from tqdm.auto import tqdm

from dgl_deepgcn import ops
from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import CollapseWarning, DivergedError, InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.training.regimes import FullGraph
from dgl_deepgcn.training.results import Epoch, Result
from dgl_deepgcn.training.seeding import seed_everything
from dgl_deepgcn.training.stopping import EarlyStopping
from dgl_deepgcn.training.task import Classification

Callback = Callable[[Epoch], bool | None]


def fit(
    model: nn.Module,
    dataset: Dataset,
    *,
    seed: int | None = None,
    callbacks: Sequence[Callback] = (),
    progress: bool | str = True,
    **options: Any,
) -> Result:
    """Train `model` in place with Adam, and leave it in evaluation mode with its best weights.

    Args:
        model: One of ours, or any module with `forward(graph, feat)`.
        seed: Seeds dropout and DropEdge. For the first weights too, call `seed_everything` before building the model.
        callbacks: Each is called with every `Epoch`; one that returns True ends training.
        progress: Whether to show a bar, or its label.
        options: Those of `config.TrainOptions`, such as `epochs`, `patience`, `lr`, `weight_decay` and `device`.
    """
    if isinstance(options.get("device"), torch.device):
        options["device"] = str(options["device"])
    config = TrainOptions.checked(options)
    device = _usable_device(config.device or next((str(parameter.device) for parameter in model.parameters()), "cpu"))
    model.to(device)
    if seed is not None:
        seed_everything(seed)
    task = Classification(dataset, device)
    with ops.use_backend(config.backend) if "backend" in options else nullcontext():
        regime = FullGraph(model, dataset, device)
        model.eval()
        task.check(regime.predict())  # also loads the kernels, ahead of the clock
        stopping = EarlyStopping(model, config.patience)
        started = time.perf_counter()
        history = _train(model, dataset, regime, task, stopping, config, callbacks, progress)
        seconds = time.perf_counter() - started
        stopping.restore()
        model.eval()
        logits = regime.predict().clone()
    ops.release_buffers()
    if not logits.isfinite().all():
        raise _diverged("prediction", stopping.best_epoch, config)
    if warning := task.warning(logits, dataset.train):
        warnings.warn(warning, CollapseWarning, stacklevel=2)
    valid, test = (task.score(logits[ids], ids) if len(ids) else None for ids in (dataset.valid, dataset.test))
    return Result(
        metric=task.metric,
        split=dataset.split,
        valid=valid,
        test=test,
        best_epoch=stopping.best_epoch,
        epochs=len(history),
        seconds_per_epoch=seconds / max(1, len(history)),
        backend=regime.backend,
        warning=warning,
        history=history,
        logits=logits,
    )


def _train(
    model: nn.Module,
    dataset: Dataset,
    regime: FullGraph,
    task: Classification,
    stopping: EarlyStopping,
    config: TrainOptions,
    callbacks: Sequence[Callback],
    progress: bool | str,
) -> list[Epoch]:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        return []
    optimizer = make_optimizer(model, config)
    history: list[Epoch] = []
    label = progress if isinstance(progress, str) else type(model).__name__
    interval = 0.1 if sys.stderr.isatty() else 10  # a log file gets a line now and then
    with tqdm(
        total=config.epochs, desc=label, unit="epoch", disable=not progress, leave=False, mininterval=interval
    ) as bar:
        for number in range(1, config.epochs + 1):
            model.train()
            losses = []
            for batch in regime.batches():
                optimizer.zero_grad()
                loss = task.loss(*batch)
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            epoch = Epoch(number, sum(losses) / len(losses), *_validate(model, dataset.valid, regime, task, config))
            if not math.isfinite(epoch.train_loss + (epoch.valid_loss or 0)):
                raise _diverged("loss", number, config)
            history.append(epoch)
            bar.set_postfix_str(f"loss {epoch.train_loss:.3f}, validation {epoch.valid_score or math.nan:.3f}", False)
            bar.update()
            done = stopping.update(number, _badness(epoch, config))
            if any([callback(epoch) is True for callback in callbacks]) or done:  # noqa: C419  every callback runs
                break
    optimizer.zero_grad()
    return history


def make_optimizer(model: nn.Module, config: TrainOptions) -> torch.optim.Adam:
    """Adam with L2 penalties added to the gradient, as the papers use it."""
    if isinstance(model, GraphModel):
        groups = model.parameter_groups(config.weight_decay, config.conv_weight_decay)
    elif config.conv_weight_decay is None:
        groups = [{"params": list(model.parameters()), "weight_decay": config.weight_decay}]
    else:
        raise InputError("conv_weight_decay needs a GraphModel, which knows its convolutions.")
    parameters = list(model.parameters())
    fused = Version(torch.__version__) >= Version("2.4") and all(
        (p.is_cpu or p.is_cuda) and p.is_contiguous() for p in parameters
    )
    return torch.optim.Adam(groups, lr=config.lr, fused=fused or None)


def _validate(
    model: nn.Module, ids: Tensor, regime: FullGraph, task: Classification, config: TrainOptions
) -> tuple[float | None, float | None]:
    if not len(ids):
        return None, None
    if config.monitor == "train-mode-loss":
        logits = regime.latest[ids]
    else:
        model.eval()
        logits = regime.predict()[ids]
    return task.loss(logits, ids).item(), task.score(logits, ids)


def _badness(epoch: Epoch, config: TrainOptions) -> float:
    """Lower is better. Without validation nodes the last epoch is the best."""
    if epoch.valid_loss is None or epoch.valid_score is None:
        return -epoch.number
    return -epoch.valid_score if config.monitor == "score" else epoch.valid_loss


def _diverged(what: str, epoch: int, config: TrainOptions) -> DivergedError:
    return DivergedError(
        f"Training diverged: the {what} is not finite in epoch {epoch}. Lower the learning rate (now {config.lr:g}), "
        "scale the features, or use fewer layers or a norm."
    )


def _usable_device(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each, by device
        reason = str(error).splitlines()[0][:200]
        raise InputError(f"The device {name!r} cannot be used here ({reason}). The device 'cpu' always can.") from None
    return probe.device
