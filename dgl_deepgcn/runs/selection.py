"""The choice among fitted candidates, by the validation nodes alone."""

import math

from torch import Tensor

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.runs.ensemble import Ensemble, mean_of
from dgl_deepgcn.runs.estimator import Fitted
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.records import Trial
from dgl_deepgcn.tasks import Task

Team = list[Fitted]  # the best first

_WORTH_A_MEMBER = 0.005  # the share by which it must lower the validation error
_WORTH_THE_LABELS = 0.01  # the same for reading labels, which the model then needs later too
_SHARES = 0.15, 0.25, 0.35, 0.5  # that a new member may get of the mean
_NEARLY = 1.05  # times the best error
_TIE_BREAK = 1e-3  # the weight of the squared error beside a metric


class Selection:
    """One job's candidates.

    Args:
        most_members: Of the chosen ensemble.
        baselines: The names of candidates that are only shown.
        by_metric: Whether the task's metric decides, in place of the squared error.
    """

    def __init__(
        self,
        dataset: Dataset,
        most_members: int,
        baselines: tuple[str, ...],
        by_metric: bool = False,
    ) -> None:
        self.dataset, self.task = dataset, dataset.fitted_task
        self.most_members, self.baselines, self.by_metric = most_members, baselines, by_metric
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
        """The few whose weighted mean has the least error. Those that read labels must gain."""
        best, plain = self._best_team(self.eligible), self.without_labels(self.eligible)
        if plain is None:
            return best
        gains = self._errors(plain) - self._errors(best)
        noise = 0 if self.by_metric else float(gains.std(correction=0)) / math.sqrt(len(gains))
        least = max(_WORTH_THE_LABELS * self.error(plain), noise)
        return best if self.error(plain) - self.error(best) > least else plain

    def without_labels(self, among: list[Fitted]) -> Team | None:
        """The best team of those that read no labels, if there are any."""
        plain = [fitted for fitted in among if not fitted.estimator.reads_labels]
        return self._best_team(plain) if plain else None

    def best(self, among: list[Fitted]) -> Fitted:
        return min(among, key=lambda fitted: self.error([fitted]))

    def leads(self, name: str) -> bool:
        """Whether that candidate is the best network, or nearly."""
        networks = [each for each in self.eligible if isinstance(each.estimator, Network)]
        if name not in self.fitted or not networks:
            return False
        return self.error([self.fitted[name]]) <= _NEARLY * self.error([self.best(networks)])

    def ensemble(self, team: Team) -> Ensemble:
        """The team, with the task adjusted to its metric and then calibrated."""
        members = [fitted.estimator for fitted in team]
        if (key := tuple(map(id, members))) not in self._ensembles:
            task, weights = self._task_for(self._mean(team)), self._weights(team)
            self._ensembles[key] = Ensemble(task=task, members=members, weights=weights)
        return self._ensembles[key]

    def predictions(self, team: Team, nodes: Tensor) -> Tensor:
        return self.ensemble(team).combine([fitted.predictions[nodes] for fitted in team])

    def score(self, team: Team) -> float:
        """The metric on the validation nodes."""
        return self.ensemble(team).task.score(self.predictions(team, self.valid), self.labels)

    def error(self, team: Team) -> float:
        """On the validation nodes: the mean squared error, or what the metric lacks of 1."""
        return self._error_of(self._mean(team))

    def _error_of(self, mean: Tensor) -> float:
        squared = float(self.task.errors(mean, self.labels).mean())
        if not self.by_metric:
            return squared
        task = self._task_for(mean)
        return 1 - task.score(task.adjust(mean), self.labels) + _TIE_BREAK * squared

    def _task_for(self, mean: Tensor) -> Task:
        def merit(task: Task) -> float:
            metric = task.main_metric
            return metric.merit(metric.compute(task.adjust(mean), self.labels))

        task = max(self.task.adjustments(mean, self.labels, self.guess), key=merit)
        return task.calibrated(task.adjust(mean), self.labels)

    def _best_team(self, among: list[Fitted]) -> Team:
        """From the best one, it adds whichever helps most while that is worth it."""
        team = [self.best(among)]
        while len(team) < min(self.most_members, len(among)):
            others = [each for each in among if not any(each is member for member in team)]
            larger = min(([*team, each] for each in others), key=self.error)
            if self.error(larger) * (1 + _WORTH_A_MEMBER) >= self.error(team):
                break
            team = larger
        return team

    def _errors(self, team: Team) -> Tensor:
        return self.task.errors(self._mean(team), self.labels)

    def _mean(self, team: Team) -> Tensor:
        return mean_of([fitted.predictions[self.valid] for fitted in team], self._weights(team))

    def _weights(self, team: Team) -> list[float]:
        """Each member in turn takes the share of the mean that lowers the error most."""
        mean, weights = team[0].predictions[self.valid], [1.0]
        for fitted in team[1:]:
            own = fitted.predictions[self.valid]
            means = {share: mean_of([mean, own], [1 - share, share]) for share in _SHARES}
            share = min(_SHARES, key=lambda share: self._error_of(means[share]))
            mean, weights = means[share], [*(weight * (1 - share) for weight in weights), share]
        return weights
