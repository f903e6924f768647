"""The epochs: step, validate, stop early, save."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from operator import mul
from statistics import fmean

import torch
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.errors import DivergedError
from dgl_deepgcn.runtime.transfer import download
from dgl_deepgcn.training.optimizers import Optimizers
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
    optimizers, stepper = Optimizers(model, config), world.stepper(model)
    history = [] if resumer is None else resumer.restore(optimizers.named, stopping)
    device = next(model.parameters()).device.type
    precision = partial(torch.autocast, device, torch.bfloat16, cache_enabled=False)
    precision = precision if config.precision == "bf16" else nullcontext  # type: ignore[assignment]
    style = {
        "disable": not label,
        "leave": False,
        "mininterval": 0.1 if sys.stderr.isatty() else 10,
    }  # spares logs

    def train_epoch(number: int) -> tuple[Callable[[], Tensor], list[int]]:
        """Each step's loss, which a GPU may still be working on, and its count of labels."""
        model.train()
        losses, counts = [], []
        batches = regime.batches()
        for ids, forward in (
            batches
            if isinstance(regime, FullGraph)
            else tqdm(batches, unit="step", delay=10, **style)
        ):
            if count := world.total(len(ids)):
                optimizers.zero_grad()
                with precision():
                    passes = stepper(
                        lambda: [forward() for _ in range(2 if config.consistency else 1)]
                    )  # noqa: B023
                # Averaged over the processes, this is the mean over all the labels of the step.
                loss = _loss(task, passes, ids, config, number)
                loss = loss if world.size == 1 else loss * (len(ids) * world.size / count)
                with torch.autograd.set_multithreading_enabled(False):  # spares a change of thread
                    loss.backward()
                optimizers.step()
                losses.append(loss.detach())
                counts.append(count)
                del passes, loss
        return download(torch.stack(losses)), counts

    with tqdm(total=config.epochs, initial=len(history), desc=label, unit="epoch", **style) as bar:
        for number in range(len(history) + 1, config.epochs + 1):
            started = time.perf_counter()
            optimizers.start_epoch(number)
            losses, counts = train_epoch(number)
            with optimizers.averaged():
                with precision():
                    scores = _validate(regime, task)
                own = sum(map(mul, losses().tolist(), counts)) / sum(counts)
                train_loss = fmean(world.gather(own))
                epoch = Epoch(number, train_loss, *scores, time.perf_counter() - started)
                if not math.isfinite(epoch.train_loss + (epoch.valid_loss or 0)):
                    raise diverged("loss", number, config)
                wishes = [stopping.update(number, _badness(epoch, config))]
                wishes += [_is_true(call(epoch)) for call in callbacks]
            history.append(epoch)
            bar.set_postfix_str(
                f"loss {epoch.train_loss:.3f}, validation {epoch.valid_score or math.nan:.3f}",
                False,
            )
            bar.update()
            if world.total(any(wishes)):
                break
            if resumer is not None and world.total(resumer.due()):
                resumer.save(optimizers.named, stopping, history, regime.plan)
    optimizers.zero_grad()
    return history


def _loss(
    task: Task, passes: list[Tensor], ids: Tensor, config: TrainOptions, epoch: int
) -> Tensor:
    """Each pass holds the logits of `ids`, and then those of any other nodes."""
    passes = [_widened(logits) for logits in passes]
    if not len(ids):
        return sum(logits.sum() for logits in passes)  # type: ignore[return-value]
    first, *others = (
        task.loss(logits if len(logits) == len(ids) else logits[: len(ids)], ids)
        for logits in passes
    )
    if not others:
        return first
    weight = config.consistency * min(
        1, 3 * epoch / config.epochs
    )  # early predictions are not worth agreeing with
    return (first + others[0]) / 2 + weight * task.disagreement(
        passes, config.temperature, config.confidence
    )


def _widened(logits: Tensor) -> Tensor:
    return logits if logits.element_size() > 2 else logits.float()


def diverged(what: str, epoch: int, config: TrainOptions) -> DivergedError:
    return DivergedError(
        f"Training diverged: the {what} is not finite in epoch {epoch}. Lower the learning rate (now {config.lr:g}), "
        "scale the features, or use fewer layers or a norm."
    )


def _is_true(answer: object) -> bool:
    """Only a truth value stops training: not the count that, say, `file.write` returns."""
    return answer is True or (getattr(answer, "dtype", None) in (bool, torch.bool) and bool(answer))


def _validate(regime: Regime, task: Task) -> tuple[float | None, float | None]:
    ids = regime.valid
    if not len(ids):
        return None, None
    if regime.config.monitor == "train-mode-loss" and isinstance(regime, FullGraph):
        logits = regime.latest()
    else:
        regime.model.eval()
        logits = regime.validate()
    logits = _widened(logits)
    loss = task.loss(logits, ids).item()
    return loss, task.score(logits, ids) if math.isfinite(loss) else math.nan


def _badness(epoch: Epoch, config: TrainOptions) -> float:
    """Lower is better. Without validation nodes the last epoch is the best."""
    if epoch.valid_loss is None or epoch.valid_score is None:
        return -epoch.number
    return -epoch.valid_score if config.monitor == "score" else epoch.valid_loss
