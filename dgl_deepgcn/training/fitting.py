"""`fit`: plan, train, restore the best weights, and score the test nodes once."""

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from textwrap import shorten
from typing import Any

import torch
from torch import nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import CollapseWarning, InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.ops.cpu import simd
from dgl_deepgcn.runtime.backend import chosen_backend
from dgl_deepgcn.runtime.draws import new_key
from dgl_deepgcn.training.inputs import Inputs
from dgl_deepgcn.training.loop import Callback, diverged, run_epochs
from dgl_deepgcn.training.plan import Plan, make_plan
from dgl_deepgcn.training.regimes import REGIMES, Setting
from dgl_deepgcn.training.results import Result
from dgl_deepgcn.training.resume import Resumer
from dgl_deepgcn.training.seeding import seed_everything
from dgl_deepgcn.training.smoothing import correct_and_smooth
from dgl_deepgcn.training.stopping import EarlyStopping
from dgl_deepgcn.training.task import task_of
from dgl_deepgcn.training.world import World


def fit(
    model: nn.Module,
    dataset: Dataset,
    *,
    seed: int | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    progress: bool | str = True,
    resume: str | Path | None = None,
    **options: Any,
) -> Result:
    """Train `model` in place with Adam, and leave it in evaluation mode with its best weights.

    If `torch.distributed` is initialised, all its processes train the model together.

    Args:
        model: One of ours, or any module with `forward(graph, feat)`.
        seed: Seeds dropout and sampling. For the first weights too, call `seed_everything` before building the model.
        callbacks: Each is called with every `Epoch`; one that returns True ends training.
        progress: Whether to show a bar, or its label.
        resume: A file to save checkpoints in, and to go on from if it exists.
        options: Those of `config.TrainOptions`, such as `epochs`, `patience`, `lr`, `regime` and `device`.
    """
    if isinstance(options.get("device"), torch.device):
        options["device"] = str(options["device"])
    config, world = TrainOptions.checked({"backend": chosen_backend(), **options}), World.current()
    device = _usable_device(
        config.device or next((str(parameter.device) for parameter in model.parameters()), "cpu")
    )
    if config.precision == "bf16":
        _check_bf16(device)
    label = (
        ""
        if not progress or world.rank
        else progress
        if isinstance(progress, str)
        else type(model).__name__
    )
    model.to(device)
    if seed is not None:
        seed_everything(seed)
    if world.size > 1:  # the processes must not draw alike
        torch.manual_seed(new_key() + world.rank)
    task = task_of(dataset)
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    with ops.use_backend(config.backend):
        inputs = Inputs(model, dataset, task, config.label_input)
        resumer = (
            None if resume is None else Resumer(Path(resume), model, dataset, config, seed, world)
        )
        plan = (resumer and resumer.plan) or world.decide(
            lambda: make_plan(model, dataset, inputs, config, device, world)
        )
        _check_combination(config, model, dataset, plan)
        if label and str(plan) != "full":
            print(
                f"regime: {plan}; about {plan.peak_bytes / 1e9:.2g} GB beyond the data",
                file=sys.stderr,
            )
        with _following(plan, model):
            regime = REGIMES[plan.regime](
                Setting(model, dataset, inputs, config, plan, world, bool(callbacks))
            )
            stopping, history = EarlyStopping(model, config.patience), []
            if any(parameter.requires_grad for parameter in model.parameters()):
                history = run_epochs(regime, task, stopping, resumer, callbacks, label)
            stopping.restore()
            model.eval()
            logits = regime.predict()
        if not logits.isfinite().all():
            raise diverged("prediction", stopping.best_epoch, config)
        if warning := task.warning(logits, inputs.train):
            warnings.warn(warning, CollapseWarning, stacklevel=2)
        if config.correct_and_smooth:
            logits = correct_and_smooth(
                dataset.matrix(), logits, inputs.train, task.targets(inputs.train)
            )
        backend = ops.backend_for(next(model.parameters(), logits))
    valid, test = (
        task.score(logits[ids], ids) if len(ids) else None
        for ids in map(dataset.labelled, ("valid", "test"))
    )
    return Result(
        metric=task.metric,
        split=dataset.split,
        valid=valid,
        test=test,
        best_epoch=stopping.best_epoch,
        epochs=len(history),
        seconds_per_epoch=fmean(
            [epoch.seconds for epoch in history[1:] or history] or [0]
        ),  # the first loads kernels
        backend=backend,
        regime=str(plan),
        warning=warning,
        history=history,
        logits=logits,
    )


@contextmanager
def _following(plan: Plan, model: nn.Module) -> Iterator[None]:
    """Checkpoint if the plan says so, and afterwards give the memory back."""
    switch = isinstance(model, GraphModel) and plan.checkpoint and not model.checkpoint
    try:
        if switch:
            model.checkpoint = True  # type: ignore[assignment]
        yield
    finally:
        if switch:
            model.checkpoint = False  # type: ignore[assignment]
        ops.release_buffers()


def _check_combination(
    config: TrainOptions, model: nn.Module, dataset: Dataset, plan: Plan
) -> None:
    if (config.consistency or config.average or config.muon_lr) and not list(model.parameters()):
        raise InputError(
            f"{type(model).__name__} has no weights, so consistency, average and muon_lr do nothing."
        )
    if config.monitor == "train-mode-loss" and (
        plan.regime != "full" or dataset.visible() is not None
    ):
        raise InputError(
            "train-mode-loss needs the validation nodes in a full-graph training pass. Monitor loss or score."
        )
    if config.consistency and plan.regime == "neighbors":
        raise InputError(
            "consistency needs unlabelled nodes, and the neighbors regime has none in a batch."
        )
    if config.correct_and_smooth and dataset.node_time is not None:
        raise InputError(
            "correct_and_smooth spreads labels over the whole graph, so later edges would reach the scores."
        )
    if config.correct_and_smooth and dataset.multi_label:
        raise InputError(
            "correct_and_smooth needs one class a node, and this dataset has several labels a node."
        )


def _usable_device(name: str) -> torch.device:
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each, by device
        reason = shorten(str(error).splitlines()[0], 200)
        raise InputError(
            f"The device {name!r} cannot be used here ({reason}). The device 'cpu' always can."
        ) from None
    return probe.device


def _check_bf16(device: torch.device) -> None:
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        raise InputError(
            "bf16 needs a GPU of the Ampere generation or later. Choose the precision fp32."
        )
    if device.type != "cuda" and not (device.type == "cpu" and simd.NATIVE_BF16):
        raise InputError(
            "This processor has no bfloat16 instructions that the kernels use (AVX-512 BF16), so bf16 would be "
            "slower. Choose the precision fp32."
        )
