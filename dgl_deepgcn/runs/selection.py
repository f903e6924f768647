"""The choice among fitted candidates, by the validation nodes alone."""

import math
from itertools import combinations

from torch import Tensor

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.runs.ensemble import Ensemble, mean_of
from dgl_deepgcn.runs.estimator import Fitted
from dgl_deepgcn.runs.records import Trial
from dgl_deepgcn.tasks import Task

Team = list[Fitted]  # the best first

_WORTH_A_MEMBER = 0.005  # the share by which it must lower the validation error
# Reading labels has a price at prediction, so it must lower the error by this share of a guess's.
_WORTH_THE_LABELS = 0.04


class Selection:
    """One job's candidates.

    Args:
        most_members: Of the chosen ensemble.
        baselines: The names of candidates that are only shown.
    """

    def __init__(self, dataset: Dataset, most_members: int, baselines: tuple[str, ...]) -> None:
        self.dataset, self.task = dataset, dataset.fitted_task
        self.most_members, self.baselines = most_members, baselines
        self.valid = dataset.labelled("valid")
        self.labels = dataset.labels[self.valid]
        self.guess = self.task.guess(dataset.labels[dataset.labelled("train")])
        self.fitted: dict[str, Fitted] = {}
        self.trials: list[Trial] = []
        self._ensembles: dict[tuple[int, ...], Ensemble] = {}

    @property
    def eligible(self) -> list[Fitted]:
        return [fitted for name, fitted in self.fitted.items() if name not in self.baselines]

    def choose(self) -> Team:
        """The few whose mean has the least error. Those that read labels must gain clearly."""
        best, plain = self._best_team(self.eligible), self.without_labels(self.eligible)
        if plain is None:
            return best
        gains = self._errors(plain) - self._errors(best)
        error_of_guess = self.task.errors(self.guess.expand(len(gains), -1), self.labels).mean()
        noise = gains.std(correction=0) / math.sqrt(len(gains))
        return best if gains.mean() > max(_WORTH_THE_LABELS * error_of_guess, 2 * noise) else plain

    def without_labels(self, among: list[Fitted]) -> Team | None:
        """The best team of those that read no labels, if there are any."""
        plain = [fitted for fitted in among if not fitted.estimator.reads_labels]
        return self._best_team(plain) if plain else None

    def best(self, among: list[Fitted]) -> Fitted:
        return min(among, key=lambda fitted: self.error([fitted]))

    def structure_shows_promise(self) -> bool:
        """Whether a candidate that reads no column leads or is chosen, or none has been tried."""
        if all(fitted.estimator.reads_columns for fitted in self.fitted.values()):
            return True
        leaders = [self.best(self.eligible), *self.choose()]
        return not all(fitted.estimator.reads_columns for fitted in leaders)

    def ensemble(self, team: Team) -> Ensemble:
        """The team, with the task adjusted to its metric and then calibrated."""
        members = [fitted.estimator for fitted in team]
        if (key := tuple(map(id, members))) not in self._ensembles:
            self._ensembles[key] = Ensemble(task=self._task_for(self._mean(team)), members=members)
        return self._ensembles[key]

    def predictions(self, team: Team, nodes: Tensor) -> Tensor:
        return self.ensemble(team).combine([fitted.predictions[nodes] for fitted in team])

    def score(self, team: Team) -> float:
        """The metric on the validation nodes."""
        return self.task.score(self.predictions(team, self.valid), self.labels)

    def error(self, team: Team) -> float:
        """The mean squared error on the validation nodes."""
        return float(self._errors(team).mean())

    def _task_for(self, mean: Tensor) -> Task:
        def merit(task: Task) -> float:
            metric = task.main_metric
            return metric.merit(metric.compute(task.adjust(mean), self.labels))

        task = max(self.task.adjustments(mean, self.labels, self.guess), key=merit)
        return task.calibrated(task.adjust(mean), self.labels)

    def _best_team(self, among: list[Fitted]) -> Team:
        ranked = sorted(among, key=lambda fitted: self.error([fitted]))
        sizes = range(1, self.most_members + 1)
        teams = [list(team) for size in sizes for team in combinations(ranked, size)]
        return min(teams, key=lambda team: self.error(team) * (1 + _WORTH_A_MEMBER * len(team)))

    def _errors(self, team: Team) -> Tensor:
        return self.task.errors(self._mean(team), self.labels)

    def _mean(self, team: Team) -> Tensor:
        return mean_of([fitted.predictions[self.valid] for fitted in team])
