"""`fit`: plan, train, restore the best weights, and score the test nodes once."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from textwrap import shorten
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Backend, Regime, TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import CollapseWarning, InputError
from dgl_deepgcn.models import GraphModel, GraphPredictor, LinkPredictor
from dgl_deepgcn.models.modules import takes_blocks
from dgl_deepgcn.ops.cpu import simd
from dgl_deepgcn.runtime.backend import chosen_backend
from dgl_deepgcn.runtime.disk import is_finite
from dgl_deepgcn.runtime.draws import new_key
from dgl_deepgcn.tasks import Classification, Examples, Task
from dgl_deepgcn.tasks.base import as_columns
from dgl_deepgcn.training.inputs import Inputs
from dgl_deepgcn.training.loop import Callback, Loop, diverged
from dgl_deepgcn.training.plan import Plan, make_plan
from dgl_deepgcn.training.regimes import Setting, regime_of
from dgl_deepgcn.training.regimes.examples import check_setting
from dgl_deepgcn.training.results import Epoch, Result
from dgl_deepgcn.training.resume import Resumer
from dgl_deepgcn.training.seeding import seed_everything
from dgl_deepgcn.training.smoothing import smoothed
from dgl_deepgcn.training.world import World


def fit(
    model: nn.Module,
    dataset: Any,
    *,
    task: str | type[Task] | Task | None = None,
    epochs: int = 1000,
    patience: int = 100,
    monitor: Literal["loss", "score", "train-mode-loss"] = "loss",
    optimizer: Literal["adam", "adamw"] = "adam",
    lr: float = 0.01,
    weight_decay: float = 5e-4,
    conv_weight_decay: float | None = None,
    schedule: Literal["constant", "cosine"] = "constant",
    clip: float | None = None,
    muon_lr: float | None = None,
    average: float = 0.0,
    consistency: float = 0.0,
    temperature: float = 0.5,
    confidence: float = 0.0,
    label_input: float = 0.0,
    correct_and_smooth: bool = False,
    regime: Regime = "auto",
    batch_size: int = 1024,
    fanout: int | Sequence[int] = 10,
    parts: int | None = None,
    parts_per_batch: int | None = None,
    memory_gb: float | None = None,
    device: str | torch.device | None = None,
    precision: Literal["fp32", "bf16"] = "fp32",
    backend: Backend | None = None,
    seed: int | None = None,
    callbacks: Callback | Iterable[Callback] = (),
    progress: bool | str = True,
    resume: str | Path | None = None,
    save_every: float = 30.0,
    **misspelled: Any,
) -> Result:
    """Train `model` in place with Adam, and leave it in evaluation mode with its best weights.

    If `torch.distributed` is initialised, all its processes train the model together.

    Args:
        model: One of ours, or any module with `forward(graph, feat)` or `forward(blocks, x)`.
            For graphs a `GraphPredictor` or any module that pools; for links a `LinkPredictor`.
        dataset: A `Dataset`, or what `Dataset.from_dgl` takes: DGL's or OGB's, or a graph.
        task: In place of the dataset's, such as a subclass with another loss.
        epochs: The most epochs to run.
        patience: Stop after this many epochs without a better validation result.
        monitor: The validation result that picks the best epoch. `"train-mode-loss"` is read off
            the training pass, with its dropout.
        optimizer: `"adamw"` shrinks the weights by the decay, and adds nothing to the gradient.
        lr: Adam's learning rate.
        weight_decay: L2 penalty, added to the gradient.
        conv_weight_decay: The penalty for convolutions that read hidden features, if it differs.
        schedule: `"cosine"` lets the learning rate fall to zero over `epochs`.
        clip: The largest norm of a step's gradient.
        muon_lr: Step the square weight matrices with Muon at this rate, without weight decay.
        average: Validate and keep a moving average of the weights, with this decay a step.
        consistency: Weight of the disagreement between two random passes, on unlabelled nodes
            too. It rises to this over a third of `epochs`.
        temperature: Sharpens the mean of those passes, which both are drawn to.
        confidence: Only predictions at least this sure count for consistency.
        label_input: Share of the training labels that join the input in each epoch. The loss
            reads the rest. `in_feats` grows by one a class or label, or by two a quantity.
        correct_and_smooth: Refine the final predictions with the training labels.
        regime: How the graph is batched: `"full"`, `"neighbors"`, `"partitions"` or `"history"`.
            `"auto"` tries the full graph, then the same with checkpointing, then partitions.
            A module that takes blocks gets neighbours.
        batch_size: Graphs or links in a step; in `"neighbors"`, training nodes for each process.
        fanout: Neighbours sampled for each node and hop, or a list with each hop's; −1 for all.
        parts: METIS parts. None takes a batch's graphs, else parts of about 16,000 nodes.
        parts_per_batch: Parts in a step, for each process. None chooses by memory.
        memory_gb: What training may take beyond the loaded data. None takes 90% of what is free.
        device: None trains where the model is.
        precision: `"bf16"` halves the activations. Sums, weights and final logits stay float32.
        backend: The kernels. None follows `use_backend`, which by default takes the fastest.
        seed: Seeds dropout and sampling. For the first weights too, call `seed_everything` before
            building the model.
        callbacks: Each is called with every `Epoch`. One that returns True ends training.
        progress: Whether to show a bar, or its label.
        resume: A file to save checkpoints in, and to go on from if it exists.
        save_every: Seconds between those checkpoints; 0 saves after every epoch.
        misspelled: Any other name is an `InputError` that suggests the nearest.

    Example:
        >>> import dgl_deepgcn as dg
        >>> data = dg.load("digits")
        >>> model = dg.models.GCNII(data.num_features, 32, data.num_classes, num_layers=4)
        >>> result = fit(model, data, epochs=50, progress=False)
        >>> result.metric, result.test > 0.8, result.predictions.shape
        ('accuracy', True, torch.Size([1797, 10]))
    """
    backend, device = backend or chosen_backend(), None if device is None else str(device)
    if regime == "auto" and takes_blocks(model):
        regime = "neighbors"
    arguments = locals()
    options = {name: arguments[name] for name in TrainOptions.model_fields}
    config = TrainOptions.checked(options | misspelled)
    if not isinstance(dataset, Dataset):
        given: dict[str, Any] = {} if task is None else {"task": task}
        dataset = Dataset.from_dgl(dataset, **given)
    elif task is not None:
        dataset = replace(dataset, task=task)
    world = World.current()
    if dataset.example != "node":
        check_setting(model, dataset, config, world)
    elif isinstance(model, GraphPredictor | LinkPredictor):
        raise InputError(
            f"The dataset's labels are of nodes. Pass the {type(model).__name__}'s encoder, "
            "or see Dataset.from_dgl."
        )
    elif config.batch_size != TrainOptions().batch_size and config.regime != "neighbors":
        raise InputError("The option batch_size does nothing without regime neighbors.")
    model.to(place := _usable_device(model, config))
    if seed is not None:
        seed_everything(seed)
    if world.size > 1:  # the processes must not draw alike
        torch.manual_seed(new_key() + world.rank)
    label = _progress_label(model, progress) if world.rank == 0 else ""
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)

    with ops.use_backend(config.backend):
        inputs, resumer = Inputs(model, dataset, config.label_input), None
        if not len(inputs.train):
            raise InputError("There are no training labels: `train` selects no labelled node.")
        if resume is not None:
            resumer = Resumer(Path(resume), model, dataset, config, seed, world)
        plan = None if resumer is None else resumer.plan
        if dataset.example != "node":
            plan = Plan(f"{dataset.example}s")
        elif plan is None:
            plan = world.decide(lambda: make_plan(model, dataset, inputs, config, place, world))
        _check_combination(config, model, dataset, plan)
        if label and str(plan) != "full" and plan.peak_bytes:
            gigabytes = plan.peak_bytes / 1e9
            print(f"regime: {plan}; about {gigabytes:.2g} GB beyond the data", file=sys.stderr)
        setting = Setting(model, dataset, inputs, config, plan, world, bool(callbacks))
        outputs, history, best_epoch = _train(setting, resumer, callbacks, label)
        warning = dataset.fitted_task.warning(outputs, dataset.labels[dataset.labelled("train")])
        if warning:
            warnings.warn(warning, CollapseWarning, stacklevel=2)
        if config.correct_and_smooth:
            outputs = smoothed(dataset, outputs)
        kernels = ops.backend_for(next(model.parameters(), outputs))

    timed = history[1:] or history  # the first epoch also loads the kernels
    return Result(
        metric=dataset.fitted_task.metric,
        split=dataset.split,
        valid=_score(inputs.examples, outputs, "valid"),
        test=_score(inputs.examples, outputs, "test"),
        best_epoch=best_epoch,
        epochs=len(history),
        seconds_per_epoch=fmean(epoch.seconds for epoch in timed) if timed else 0.0,
        backend=kernels,
        regime=str(plan),
        warning=warning,
        history=history,
        logits=outputs,
        task=inputs.examples.calibrated_task(outputs),
    )


def _train(
    setting: Setting, resumer: Resumer | None, callbacks: list[Callback], label: str
) -> tuple[Tensor, list[Epoch], int]:
    """All nodes' outputs under the best weights, the epochs, and the number of the best."""
    model, best_epoch = setting.model, 0
    history: list[Epoch] = []
    with _following(setting.plan, model):
        regime = regime_of(setting)
        if any(parameter.requires_grad for parameter in model.parameters()):
            history, best_epoch = Loop(regime, label).run(resumer, callbacks)
        model.eval()
        outputs = as_columns(regime.predict())
    if not is_finite(outputs):
        raise diverged("prediction", best_epoch, setting.config)
    return outputs, history, best_epoch


def _score(examples: Examples, outputs: Tensor, part: str) -> float | None:
    nodes = examples.nodes(part)
    return examples.score(outputs[nodes], nodes) if len(nodes) else None


def _progress_label(model: nn.Module, progress: bool | str) -> str:
    if isinstance(progress, str):
        return progress
    return type(model).__name__ if progress else ""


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
            f"{type(model).__name__} has no weights, "
            "so consistency, average and muon_lr do nothing."
        )
    if config.monitor == "train-mode-loss" and (
        plan.regime != "full" or dataset.visible() is not None
    ):
        raise InputError(
            "train-mode-loss needs the validation nodes in a full-graph training pass. "
            "Monitor loss or score."
        )
    if config.consistency and plan.regime == "neighbors":
        raise InputError(
            "consistency needs unlabelled nodes, and the neighbors regime has none in a batch."
        )
    if config.correct_and_smooth and dataset.node_time is not None:
        raise InputError(
            "correct_and_smooth spreads labels over the whole graph, "
            "so later edges would reach the scores."
        )
    task = dataset.fitted_task
    if config.correct_and_smooth and type(task).predict is not Classification.predict:
        raise InputError(
            f"correct_and_smooth needs one class a node and a logit a class, not {task.kind} "
            f"with {task}."
        )


def _usable_device(model: nn.Module, config: TrainOptions) -> torch.device:
    name = config.device or str(next(model.parameters(), torch.empty(0)).device)
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:  # torch raises each, by device
        reason = shorten(str(error).splitlines()[0], 200)
        raise InputError(
            f"The device {name!r} cannot be used here ({reason}). The device 'cpu' always can."
        ) from None
    if config.precision == "bf16":
        _check_bf16(probe.device)
    return probe.device


def _check_bf16(device: torch.device) -> None:
    if device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0):
        raise InputError(
            "bf16 needs a GPU of the Ampere generation or later. Choose the precision fp32."
        )
    if device.type != "cuda" and not (device.type == "cpu" and simd.NATIVE_BF16):
        raise InputError(
            "This processor has no bfloat16 instructions that the kernels use (AVX-512 BF16), "
            "so bf16 would be slower. Choose the precision fp32."
        )
