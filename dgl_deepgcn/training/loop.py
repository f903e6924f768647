"""The epochs: step, validate, stop early, save."""

import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from operator import mul
from statistics import fmean

import torch
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.errors import DivergedError
from dgl_deepgcn.runtime.transfer import download
from dgl_deepgcn.tasks.base import as_columns
from dgl_deepgcn.training.optimizers import Optimizers
from dgl_deepgcn.training.regimes import FullGraph, Regime
from dgl_deepgcn.training.results import Epoch
from dgl_deepgcn.training.resume import Resumer
from dgl_deepgcn.training.stopping import EarlyStopping

Callback = Callable[[Epoch], object]


class Loop:
    """The regime says which nodes a step reads, and the task's examples what their loss is.

    Args:
        label: Of the progress bar. An empty one shows none.
    """

    def __init__(self, regime: Regime, label: str) -> None:
        self.regime, self.label = regime, label
        self.model, self.config, self.world = regime.model, regime.config, regime.world
        self.examples = regime.inputs.examples
        self.optimizers = Optimizers(self.model, self.config)
        self._stepper = self.world.stepper(self.model)
        interval = 0.1 if sys.stderr.isatty() else 10  # seconds; spares logs
        self._bar = partial(tqdm, disable=not label, leave=False, mininterval=interval)

    def run(
        self, resumer: Resumer | None, callbacks: Sequence[Callback]
    ) -> tuple[list[Epoch], int]:
        """Train until early stopping, a callback or the last epoch, and restore the best weights.

        Returns all epochs, and the number of the best.
        """
        optimizers, epochs = self.optimizers, self.config.epochs
        stopping = EarlyStopping(self.model, self.config.patience)
        history = [] if resumer is None else resumer.restore(optimizers.named, stopping)
        optimizers.advance(len(history))
        with self._bar(total=epochs, initial=len(history), desc=self.label, unit="epoch") as bar:
            for number in range(len(history) + 1, epochs + 1):
                started = time.perf_counter()
                train_loss = self._train(number)
                with optimizers.averaged():
                    valid_loss, valid_score = self._validate()
                    loss = train_loss()
                    epoch = Epoch(
                        number, loss, valid_loss, valid_score, time.perf_counter() - started
                    )
                    if not math.isfinite(loss + (valid_loss or 0)):
                        raise diverged("loss", number, self.config)
                    wishes_to_stop = [stopping.update(number, self._badness(epoch))]
                    wishes_to_stop += [_is_true(call(epoch)) for call in callbacks]
                history.append(epoch)
                score = "" if valid_score is None else f", validation {valid_score:.3f}"
                bar.set_postfix_str(f"loss {loss:.3f}{score}", refresh=False)
                bar.update()
                if self.world.total(any(wishes_to_stop)):
                    break
                if resumer is not None and self.world.total(resumer.due()):
                    resumer.save(optimizers.named, stopping, history, self.regime.plan)
        optimizers.zero_grad()
        stopping.restore()
        return history, stopping.best_epoch

    def _train(self, number: int) -> Callable[[], float]:
        """One epoch's steps. The function returned waits for a GPU, and gives their mean loss."""
        self.model.train()
        batches = self.regime.batches()
        if not isinstance(self.regime, FullGraph):
            batches = self._bar(batches, unit="step", delay=10)
        losses, counts = [], []
        for ids, forward in batches:
            if count := self.world.total(len(ids)):
                losses.append(self._step(ids, forward, count, number))
                counts.append(count)
        self.optimizers.advance(1)
        on_host = download(torch.stack(losses))

        def mean_loss() -> float:
            own = sum(map(mul, on_host().tolist(), counts)) / sum(counts)
            return fmean(self.world.gather(own))

        return mean_loss

    def _step(self, ids: Tensor, forward: Callable[[], Tensor], count: int, number: int) -> Tensor:
        """`count` is the number of `ids` in all processes together."""
        self.optimizers.zero_grad()
        repeats = 2 if self.config.consistency else 1
        with self._precision():
            passes = self._stepper(lambda: [forward() for _ in range(repeats)])
        loss = self._loss([_widened(outputs) for outputs in passes], ids, number)
        if self.world.size > 1:  # averaged over the processes, this is the mean over all ids
            loss = loss * (len(ids) * self.world.size / count)
        with torch.autograd.set_multithreading_enabled(False):  # spares a change of thread
            loss.backward()
        self.optimizers.step()
        return loss.detach()

    def _loss(self, passes: list[Tensor], ids: Tensor, number: int) -> Tensor:
        """Each pass holds the outputs of `ids`, and then those of any other nodes."""
        if not len(ids):  # an idle process, whose loss is weighted by 0
            return torch.stack(passes).sum()
        config, task = self.config, self.examples.task
        losses = [
            self.examples.loss(outputs if len(outputs) == len(ids) else outputs[: len(ids)], ids)
            for outputs in passes
        ]
        if not config.consistency:
            return losses[0]
        # Early predictions are not worth agreeing with.
        weight = config.consistency * min(1, 3 * number / config.epochs)
        disagreement = task.disagreement(passes, config.temperature, config.confidence)
        return (losses[0] + losses[1]) / 2 + weight * disagreement

    def _validate(self) -> tuple[float | None, float | None]:
        """The loss and the score."""
        regime = self.regime
        if not len(regime.valid):
            return None, None
        if self.config.monitor == "train-mode-loss" and isinstance(regime, FullGraph):
            outputs = regime.latest()
        else:
            self.model.eval()
            with self._precision():
                outputs = regime.validate()
        outputs = _widened(outputs)
        loss = self.examples.loss(outputs, regime.valid).item()
        return loss, self.examples.score(outputs, regime.valid) if math.isfinite(loss) else math.nan

    def _badness(self, epoch: Epoch) -> float:
        """Lower is better. Without validation nodes the last epoch is the best."""
        if epoch.valid_loss is None or epoch.valid_score is None:
            return -epoch.number
        if self.config.monitor == "score":
            return -self.examples.task.main_metric.merit(epoch.valid_score)
        return epoch.valid_loss

    def _precision(self) -> AbstractContextManager:
        if self.config.precision == "fp32":
            return nullcontext()
        device = self.regime.inputs.like.device
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def diverged(what: str, epoch: int, config: TrainOptions) -> DivergedError:
    return DivergedError(
        f"Training diverged: the {what} is not finite in epoch {epoch}. Lower the learning rate "
        f"(now {config.lr:g}), scale the features, or use fewer layers or a norm."
    )


def _widened(outputs: Tensor) -> Tensor:
    """As a matrix, in float32 at least."""
    return as_columns(outputs if outputs.element_size() > 2 else outputs.float())


def _is_true(answer: object) -> bool:
    """Only a truth value stops training: not the count that, say, `file.write` returns."""
    return answer is True or (getattr(answer, "dtype", None) in (bool, torch.bool) and bool(answer))
