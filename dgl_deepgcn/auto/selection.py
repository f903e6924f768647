"""Train the candidates, and choose among them by the validation nodes alone."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dgl_deepgcn.auto.candidates import search
from dgl_deepgcn.auto.predictor import Member, mixed, shares_of
from dgl_deepgcn.auto.scoring import scores, squared_errors
from dgl_deepgcn.config import ModelOptions, RunConfig, TrainOptions
from dgl_deepgcn.data.tables.problem import Problem
from dgl_deepgcn.errors import CollapseWarning
from dgl_deepgcn.files import digest
from dgl_deepgcn.models import GraphModel, build_model
from dgl_deepgcn.training import Result, fit, seed_everything
from dgl_deepgcn.training.inputs import input_width

_MOST_MEMBERS = 3
_WORTH_A_MEMBER = 0.005  # the share by which it must lower the validation error
_TEMPERATURES = 2 ** np.linspace(-1.5, 1.5, 13)


@dataclass(frozen=True, eq=False)
class Trained:
    member: Member
    config: RunConfig
    model: GraphModel
    result: Result
    shares: np.ndarray  # (nodes, classes), calibrated


class Contest:
    """One seed's candidates. `metric` is what the predictions are made for."""

    def __init__(self, problem: Problem, metric: str, seed: int, checkpoints: Path | None, progress: bool) -> None:
        self.problem, self.metric, self.seed = problem, metric, seed
        self.checkpoints, self.progress = checkpoints, progress
        self.valid = problem.dataset.labelled("valid").numpy()
        self.labels = problem.dataset.labels.numpy()
        self.entries: dict[str, Trained] = {}

    def train(self, name: str, config: RunConfig) -> Trained:
        dataset = self.problem.dataset
        seed_everything(self.seed)
        model = build_model(config, input_width(dataset, config.label_input), dataset.num_classes)
        file = self.checkpoints and self.checkpoints / f"{digest(config.model_dump())}-seed{self.seed}.safetensors"
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the summary shows each class's recall
            result = fit(model, dataset, progress=self.progress and name, resume=file, **config.section(TrainOptions))
        several, logits = dataset.multi_label, result.logits[self.valid]
        temperature = min(_TEMPERATURES, key=lambda value: self.error_of(shares_of(logits, value, several)))
        options = ModelOptions(**config.section(ModelOptions))
        member = Member(name=name, options=options, temperature=temperature, reads_labels=config.label_input > 0)
        return Trained(member, config, model.cpu(), result, shares_of(result.logits, temperature, several))

    def tune(self, names: list[str], given: dict[str, Any], trials: int, note: Callable[[str], None]) -> None:
        """Search around the best of `names`, and enter the best trial."""
        start = min((self.entries[name] for name in names), key=lambda entry: self.error([entry]))
        name, errors = f"{start.config.model}-tuned", []

        def badness(config: RunConfig) -> float:
            entry = self.train(name, config)
            errors.append(self.error([entry]))
            if errors[-1] == min(errors):
                self.entries[name] = entry
            note(f"trial {len(errors)} of {trials}: validation error {errors[-1]:.4f}, best {min(errors):.4f}")
            return errors[-1]

        search(start.config, given, trials, badness)

    def choose(self, names: list[str]) -> list[Trained]:
        """The few entries, best first, whose mean probabilities have the least validation error."""
        ranked = sorted((self.entries[name] for name in names), key=lambda entry: self.error([entry]))
        teams = [list(team) for size in range(1, _MOST_MEMBERS + 1) for team in combinations(ranked, size)]
        return min(teams, key=lambda team: self.error(team) * (1 + _WORTH_A_MEMBER * len(team)))

    def error(self, team: list[Trained]) -> float:
        return self.error_of(np.mean([entry.shares[self.valid] for entry in team], 0))

    def boosts(self, team: list[Trained]) -> list[float] | None:
        """For macro-F1: factors on the odds of rare classes, a power of their rarity chosen on validation."""
        if self.metric != "macro-f1":
            return None
        prior, several = np.clip(class_shares(self.problem), 1e-6, 1 - 1e-6), self.labels.ndim == 2
        rarity = (1 - prior) / prior if several else prior.max() / prior
        shares = [entry.shares[self.valid] for entry in team]

        def score(boosts: list[float]) -> float:
            return scores(mixed(shares, boosts, several), self.labels[self.valid], self.problem.target.classes)[
                "macro-f1"
            ]

        return max(((rarity**power).tolist() for power in np.linspace(0, 1, 11)), key=score)

    def error_of(self, shares: np.ndarray) -> float:
        return float(squared_errors(shares, self.labels[self.valid]).mean())


def class_shares(problem: Problem) -> np.ndarray:
    """The share of the training nodes that has each class."""
    labels = problem.dataset.labels[problem.dataset.labelled("train")]
    if labels.dim() == 2:
        return labels.nanmean(0).nan_to_num().numpy()
    return (torch.bincount(labels.long(), minlength=problem.dataset.num_classes).clamp(min=1) / len(labels)).numpy()
