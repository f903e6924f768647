"""Whether depth pays on a graph: one model at several depths, compared on validation scores."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn
from tqdm.auto import tqdm

from dgl_deepgcn.config import ModelOptions, TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.diagnostics.depth_verdict import any_beats, compare_depths, judge_depths
from dgl_deepgcn.diagnostics.subject import Subject
from dgl_deepgcn.diagnostics.verdict import Verdict
from dgl_deepgcn.errors import CollapseWarning, DivergedError, InputError, check_count
from dgl_deepgcn.models import DeepGCN, build_model
from dgl_deepgcn.runs.records import score_text
from dgl_deepgcn.tasks import Metric
from dgl_deepgcn.training import fit, seed_everything
from dgl_deepgcn.training.inputs import input_width

_HIDDEN, _SEEDS = 32, 3
_TRAINING: dict[str, Any] = {
    "epochs": 300,
    "monitor": "score",
    "optimizer": "adamw",
    "lr": 0.003,
    "weight_decay": 0.05,
}
_RESAMPLES = 100
_LATE = 0.75  # of the epochs: a run whose best epoch comes later was still improving


@dataclass(frozen=True, eq=False, repr=False)
class DepthSweep:
    """What `depth_sweep` returns. It prints as its table and its verdict.

    Attributes:
        model: The name of the architecture.
        metric: What the scores are.
        verdict: Its `name` is "depth pays", "depth does not pay" or "cannot tell".
        runs: A row for each `depth` and `seed`, with the `valid` score, which is NaN if the run
            diverged, the `best_epoch`, and whether it was `still_improving` when its epochs ended.
        table: A row for each `depth`, with the mean `valid` score, its `std` over the seeds, and
            its `gain` over the least depth, which lies between `low` and `high`. A fall in an
            error is a gain.
        baseline: In a sweep of a saved run, that run's own validation score.
    """

    model: str
    metric: Metric
    verdict: Verdict
    runs: pd.DataFrame
    table: pd.DataFrame
    baseline: float | None = None

    @property
    def scores(self) -> dict[int, list[float]]:
        """Each depth's validation scores, as `plot_depths` takes them."""
        return self.runs.groupby("depth")["valid"].agg(list).to_dict()

    def summary(self) -> dict[str, Any]:
        """Its facts as plain values, as `--json` prints them."""
        name, reason, advice = self.verdict
        rows = self.table.astype(object).where(self.table.notna(), None).to_dict("records")
        facts = {"model": self.model, "metric": self.metric.title, "baseline": self.baseline}
        return {"verdict": name, "reason": reason, "advice": advice, **facts, "depths": rows}

    def as_text(self) -> pd.DataFrame:
        """`table` for reading, with shares in points."""
        scores = self.table.set_index("depth")
        return scores.map(score_text, is_share=self.metric.is_share).reset_index()

    def __repr__(self) -> str:
        name, reason, advice = self.verdict
        table = self.as_text().to_string(index=False)
        return "\n".join([table, f"{self.model}: {name}", reason, f"What to try: {advice}"])


def depth_sweep(
    dataset: Any,
    depths: Iterable[int] = (2, 8, 32),
    seeds: int = _SEEDS,
    *,
    model: Callable[[int], nn.Module] | None = None,
    progress: bool = True,
    **options: Any,
) -> DepthSweep:
    """Train a model at each depth, and say whether the deeper ones beat the shallowest.

    A gain counts only beyond the noise of both the seeds and the sample of validation nodes. The
    test labels are hidden from it.

    Args:
        dataset: In any form that `fit` takes. Its own metric is compared.
        depths: Two or more numbers of layers.
        seeds: Each depth is trained with the seeds from 0 to one less than this. Two or more.
        model: From a depth to a new model. By default a `DeepGCN` of width 32.
        progress: Whether to show bars.
        options: Those of `fit`. Here the defaults are 300 epochs of AdamW at a rate of 0.003
            with a decay of 0.05, and the validation score picks the best epoch.

    Example:
        >>> import dgl_deepgcn as dg
        >>> sweep = depth_sweep(dg.load("digits"), (1, 4), seeds=2, epochs=5, progress=False)
        >>> sweep.table["depth"].tolist(), len(sweep.runs)
        ([1, 4], 4)
    """
    depths = depths if isinstance(depths, Iterable) else [depths]
    depths = sorted({check_count("A depth", depth) for depth in depths})
    if len(depths) < 2:
        raise InputError(f"A sweep compares two or more depths, such as 2, 8 and 32, not {depths}.")
    check_count("The number of seeds, whose spread the verdict needs,", seeds, least=2)
    training = TrainOptions.checked(_TRAINING | options)
    dataset = dataset if isinstance(dataset, Dataset) else Dataset.from_dgl(dataset)
    if not len(valid := dataset.labelled("valid")):
        raise InputError("A sweep compares validation scores, but `valid` has no labelled node.")
    dataset = dataset.with_labels_of(torch.cat([dataset.train, dataset.valid]))
    widths = input_width(dataset, training.label_input), _HIDDEN, dataset.num_outputs
    build = model or partial(DeepGCN, *widths, edge_feats=dataset.num_edge_features)
    task, runs = dataset.fitted_task, []

    # The deepest first: if it does not fit in memory, no time is lost on the others.
    cases = [(depth, seed) for seed in range(seeds) for depth in reversed(depths)]
    for depth, seed in tqdm(cases, "depth sweep", unit="run", disable=not progress, leave=False):
        seed_everything(seed)
        network, label = build(depth), f"{depth} layers, seed {seed}" if progress else ""
        runs.append((depth, seed, *_train(network, dataset, training, label)))
    frame = pd.DataFrame(runs, columns=["depth", "seed", "valid", "best_epoch", "resampled"])
    frame = frame.sort_values(["depth", "seed"], ignore_index=True)
    resampled = np.reshape(frame.pop("resampled").tolist(), (len(depths), seeds, -1)).mean(1)
    frame["still_improving"] = frame["best_epoch"] > _LATE * training.epochs
    guesses = task.guess(dataset.labels[dataset.labelled("train")]).expand(len(valid), -1)
    table = compare_depths(frame, resampled, task.main_metric)
    verdict = judge_depths(
        frame, table, task.main_metric, task.score(guesses, dataset.labels[valid])
    )
    return DepthSweep(type(network).__name__, task.main_metric, verdict, frame, table)


def _train(
    model: nn.Module, dataset: Dataset, training: TrainOptions, label: str
) -> tuple[float | None, int, list[float]]:
    """The validation score, the best epoch, and the scores on resamples of the validation nodes.

    The resamples are the same on every call. A run that diverges scores NaN.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the scores show it
            result = fit(model, dataset, progress=label, **training.model_dump(exclude_unset=True))
    except DivergedError:
        return np.nan, 0, [np.nan] * _RESAMPLES
    task, valid = dataset.fitted_task, dataset.labelled("valid")
    predictions, labels = task.predict(result.logits[valid]), dataset.labels[valid]
    generator, count = torch.Generator().manual_seed(0), len(valid)
    resamples = (torch.randint(count, (count,), generator=generator) for _ in range(_RESAMPLES))
    scores = [task.main_metric.compute(predictions[nodes], labels[nodes]) for nodes in resamples]
    return result.valid, result.best_epoch, scores


def sweep_run(
    run: Subject, depths: Iterable[int], seeds: int | None, flags: dict[str, Any]
) -> DepthSweep:
    """On a saved run's data, with the options that `flags` set, named as on the command line.

    A run of DeepGCN supplies the others. Of any other run only `label_input` is kept.
    """
    options = {"model": "deepgcn", "hidden": _HIDDEN, **_TRAINING, "label_input": run.label_input}
    if run.network is not None and run.network.model.model == "deepgcn":
        options = dict(run.network.model) | dict(run.network.training)
    architecture, training = (
        ModelOptions.among(options | flags),
        TrainOptions.among(options | flags),
    )
    data = run.source
    widths = input_width(data, training.label_input), data.num_outputs, data.num_edge_features

    def build(depth: int) -> nn.Module:
        return build_model(architecture.model_copy(update={"layers": depth}), *widths)

    seeds = _SEEDS if seeds is None else seeds
    sweep = depth_sweep(run.source, depths, seeds, model=build, **dict(training))
    valid, verdict = run.dataset.labelled("valid"), sweep.verdict
    outputs, labels = run.outputs(run.x)[valid], run.dataset.labels[valid]
    baseline = run.source.fitted_task.score_outputs(outputs, labels)
    if not any_beats(sweep.table, baseline, sweep.metric):
        verdict = verdict._replace(
            advice=f"The run's own model scores {score_text(baseline, sweep.metric.is_share)}, "
            f"which no depth beats. For {sweep.model} with these options: {verdict.advice}"
        )
    return replace(sweep, verdict=verdict, baseline=baseline)
