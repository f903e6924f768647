"""The epochs: step, validate, stop early, save."""

import math
import sys
import time
from collections.abc import Callable, Sequence

import torch
from packaging.version import Version
from torch import Tensor, nn
from tqdm.auto import tqdm

from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.errors import DivergedError, InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.training.regimes import FullGraph, Regime
from dgl_deepgcn.training.results import Epoch
from dgl_deepgcn.training.resume import Resumer
from dgl_deepgcn.training.stopping import EarlyStopping
from dgl_deepgcn.training.task import Task

Callback = Callable[[Epoch], object]


def run_epochs(
    regime: Regime,
    task: Task,
    stopping: EarlyStopping,
    resumer: Resumer | None,
    callbacks: Sequence[Callback],
    label: str,
) -> list[Epoch]:
    """Train until early stopping, a callback or the last epoch. An empty `label` shows no progress."""
    model, config, world = regime.model, regime.config, regime.world
    optimizer, stepper = make_optimizer(model, config), world.stepper(model)
    history = [] if resumer is None else resumer.restore(optimizer, stopping)
    valid = regime.dataset.labelled("valid")
    style = {
        "disable": not label,
        "leave": False,
        "mininterval": 0.1 if sys.stderr.isatty() else 10,
    }  # spares log files
    with tqdm(total=config.epochs, initial=len(history), desc=label, unit="epoch", **style) as bar:
        for number in range(len(history) + 1, config.epochs + 1):
            started = time.perf_counter()
            for group in optimizer.param_groups:
                group["lr"] = _rate(config, number)
            model.train()
            total, labels = 0.0, 0
            for ids, forward in tqdm(regime.batches(), unit="step", delay=10, **style):
                if count := world.total(len(ids)):
                    optimizer.zero_grad()
                    logits = stepper(forward)
                    # Averaged over the processes, this is the mean over all the labels of the step.
                    loss = task.loss(logits, ids) * (len(ids) * world.size / count) if len(ids) else logits.sum()
                    loss.backward()
                    optimizer.step()
                    total, labels = total + loss.item() * count / world.size, labels + count
                    del logits, loss
            scores = _validate(regime, task, valid)
            epoch = Epoch(number, sum(world.gather(total)) / labels, *scores, time.perf_counter() - started)
            if not math.isfinite(epoch.train_loss + (epoch.valid_loss or 0)):
                raise diverged("loss", number, config)
            history.append(epoch)
            bar.set_postfix_str(f"loss {epoch.train_loss:.3f}, validation {epoch.valid_score or math.nan:.3f}", False)
            bar.update()
            wishes = [stopping.update(number, _badness(epoch, config)), *(_is_true(call(epoch)) for call in callbacks)]
            if world.total(any(wishes)):
                break
            if resumer is not None and world.total(resumer.due()):
                resumer.save(optimizer, stopping, history, regime.plan)
    optimizer.zero_grad()
    return history


def make_optimizer(model: nn.Module, config: TrainOptions) -> torch.optim.Adam:
    """Adam with L2 penalties added to the gradient, as the papers use it."""
    parameters = list(model.parameters())
    if isinstance(model, GraphModel):
        groups = model.parameter_groups(config.weight_decay, config.conv_weight_decay)
    elif config.conv_weight_decay is None:
        groups = [{"params": parameters, "weight_decay": config.weight_decay}]
    else:
        raise InputError("conv_weight_decay needs a GraphModel, which knows its convolutions.")
    fusable = all((p.is_cpu or p.is_cuda) and p.is_contiguous() for p in parameters)
    return torch.optim.Adam(
        groups, lr=config.lr, fused=(fusable and Version(torch.__version__) >= Version("2.4")) or None
    )


def diverged(what: str, epoch: int, config: TrainOptions) -> DivergedError:
    return DivergedError(
        f"Training diverged: the {what} is not finite in epoch {epoch}. Lower the learning rate (now {config.lr:g}), "
        "scale the features, or use fewer layers or a norm."
    )


def _is_true(answer: object) -> bool:
    """Only a truth value stops training: not the count that, say, `file.write` returns."""
    return answer is True or (getattr(answer, "dtype", None) in (bool, torch.bool) and bool(answer))


def _rate(config: TrainOptions, epoch: int) -> float:
    if config.schedule == "constant":
        return config.lr
    return config.lr * (1 + math.cos(math.pi * (epoch - 1) / config.epochs)) / 2


def _validate(regime: Regime, task: Task, ids: Tensor) -> tuple[float | None, float | None]:
    if not len(ids):
        return None, None
    if regime.config.monitor == "train-mode-loss" and isinstance(regime, FullGraph):
        logits = regime.latest[ids]
    else:
        regime.model.eval()
        logits = regime.predict(ids)
    loss = task.loss(logits, ids).item()
    return loss, task.score(logits, ids) if math.isfinite(loss) else math.nan


def _badness(epoch: Epoch, config: TrainOptions) -> float:
    """Lower is better. Without validation nodes the last epoch is the best."""
    if epoch.valid_loss is None or epoch.valid_score is None:
        return -epoch.number
    return -epoch.valid_score if config.monitor == "score" else epoch.valid_loss
