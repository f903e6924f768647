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
from dgl_deepgcn.auto.card import Member
from dgl_deepgcn.auto.predictor import mixed, shares_of
from dgl_deepgcn.auto.scoring import scores, squared_errors
from dgl_deepgcn.auto.store import StoredCandidate
from dgl_deepgcn.config import ModelOptions, RunConfig, TrainOptions
from dgl_deepgcn.data.tables.problem import Problem
from dgl_deepgcn.errors import CollapseWarning
from dgl_deepgcn.models import GraphModel, build_model
from dgl_deepgcn.training import Result, fit, seed_everything
from dgl_deepgcn.training.inputs import input_width

_MOST_MEMBERS = 3
_WORTH_A_MEMBER = 0.005  # the share by which it must lower the validation error
# Reading labels has a price at prediction, so it must lower the error by this share of a guess's.
_WORTH_THE_LABELS = 0.04
_TEMPERATURES = 2 ** np.linspace(-1.5, 1.5, 13)


@dataclass(frozen=True, eq=False)
class Trained:
    member: Member
    config: RunConfig
    model: GraphModel
    result: Result
    shares: np.ndarray  # (nodes, classes), calibrated


class Contest:
    """One seed's candidates. Predictions are made for `metric`, and `folder` keeps the work."""

    def __init__(
        self, problem: Problem, metric: str, seed: int, folder: Path | None, progress: bool
    ) -> None:
        self.problem, self.metric, self.seed = problem, metric, seed
        self.folder, self.progress = folder, progress
        self.valid = problem.dataset.labelled("valid").numpy()
        self.labels = problem.dataset.labels.numpy()
        self.entries: dict[str, Trained] = {}

    def train(self, name: str, config: RunConfig, reads_columns: bool = True) -> Trained:
        dataset = self.problem.dataset if reads_columns else self.problem.without_columns
        seed_everything(self.seed)
        model = build_model(config, input_width(dataset, config.label_input), dataset.num_classes)
        stored = (
            StoredCandidate(self.folder, config, reads_columns, self.seed) if self.folder else None
        )
        result = stored.load(model) if stored else None
        if result is None:
            with warnings.catch_warnings():
                warnings.simplefilter(
                    "ignore", CollapseWarning
                )  # the summary shows each class's recall
                resume, training = (
                    stored.checkpoint if stored else None,
                    config.section(TrainOptions),
                )
                result = fit(
                    model, dataset, progress=self.progress and name, resume=resume, **training
                )
            if stored:
                stored.save(model, result)
        several, logits = dataset.multi_label, result.logits[self.valid]
        temperature = min(
            _TEMPERATURES, key=lambda value: self.error_of(shares_of(logits, value, several))
        )
        options = ModelOptions(**config.section(ModelOptions))
        member = Member(
            name=name,
            options=options,
            temperature=temperature,
            reads_labels=config.label_input > 0,
            reads_columns=reads_columns,
        )
        return Trained(
            member, config, model.cpu(), result, shares_of(result.logits, temperature, several)
        )

    def tune(
        self, names: list[str], given: dict[str, Any], trials: int, note: Callable[[str], None]
    ) -> None:
        """Search around the best of `names`, and enter the best trial."""
        start = self.choose(names)[0]
        name, errors = (
            f"{start.config.model}{'' if start.member.reads_columns else '-labels'}-tuned",
            [],
        )

        def badness(config: RunConfig) -> float:
            entry = self.train(name, config, start.member.reads_columns)
            errors.append(self.error([entry]))
            if errors[-1] == min(errors):
                self.entries[name] = entry
            note(
                f"trial {len(errors)} of {trials}: validation error {errors[-1]:.4f}, best {min(errors):.4f}"
            )
            return errors[-1]

        search(start.config, given, trials, badness)

    def choose(self, names: list[str]) -> list[Trained]:
        """The few entries, best first, whose mean probabilities have the least validation error.

        Those that read labels in place of the columns are taken only for a clear gain.
        """
        plain, best = (
            self.choose_plain(names),
            self._best_team([self.entries[name] for name in names]),
        )
        gains = self._errors(plain) - self._errors(best)
        guess = np.broadcast_to(
            class_shares(self.problem), (len(self.valid), plain[0].shares.shape[1])
        )
        least = max(_WORTH_THE_LABELS * self.error_of(guess), 2 * gains.std() / np.sqrt(len(gains)))
        return best if gains.mean() > least else plain

    def choose_plain(self, names: list[str]) -> list[Trained]:
        """The same among the entries that read the columns."""
        return self._best_team(
            [self.entries[name] for name in names if self.entries[name].member.reads_columns]
        )

    def score(self, team: list[Trained]) -> float:
        """The metric on the validation nodes."""
        shares = mixed(
            [entry.shares[self.valid] for entry in team], self.boosts(team), self.labels.ndim == 2
        )
        return scores(shares, self.labels[self.valid], self.problem.target.classes)[self.metric]

    def labels_show_promise(self, names: list[str]) -> bool:
        """Whether an entry that reads no column is chosen, or beats those that do."""
        best = min((self.entries[name] for name in names), key=lambda entry: self.error([entry]))
        return not all(entry.member.reads_columns for entry in (best, *self.choose(names)))

    def _best_team(self, entries: list[Trained]) -> list[Trained]:
        ranked = sorted(entries, key=lambda entry: self.error([entry]))
        teams = [
            list(team)
            for size in range(1, _MOST_MEMBERS + 1)
            for team in combinations(ranked, size)
        ]
        return min(teams, key=lambda team: self.error(team) * (1 + _WORTH_A_MEMBER * len(team)))

    def _errors(self, team: list[Trained]) -> np.ndarray:
        return squared_errors(
            np.mean([entry.shares[self.valid] for entry in team], 0), self.labels[self.valid]
        )

    def error(self, team: list[Trained]) -> float:
        return float(self._errors(team).mean())

    def boosts(self, team: list[Trained]) -> list[float] | None:
        """For macro-F1: factors on the odds of rare classes, a power of their rarity chosen on validation."""
        if self.metric != "macro-f1":
            return None
        prior, several = np.clip(class_shares(self.problem), 1e-6, 1 - 1e-6), self.labels.ndim == 2
        rarity = (1 - prior) / prior if several else prior.max() / prior
        shares = [entry.shares[self.valid] for entry in team]

        def score(boosts: list[float]) -> float:
            return scores(
                mixed(shares, boosts, several), self.labels[self.valid], self.problem.target.classes
            )["macro-f1"]

        return max(((rarity**power).tolist() for power in np.linspace(0, 1, 11)), key=score)

    def error_of(self, shares: np.ndarray) -> float:
        return float(squared_errors(shares, self.labels[self.valid]).mean())


def class_shares(problem: Problem) -> np.ndarray:
    """The share of the training nodes that has each class."""
    labels = problem.dataset.labels[problem.dataset.labelled("train")]
    if labels.dim() == 2:
        return labels.nanmean(0).nan_to_num().numpy()
    return (
        torch.bincount(labels.long(), minlength=problem.dataset.num_classes).clamp(min=1)
        / len(labels)
    ).numpy()
