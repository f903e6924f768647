"""The heuristics that every link model is held against, and how such candidates are compared."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any, Literal

import torch
from torch import Tensor, cat

from dgl_deepgcn.data import Dataset, LinkDataset
from dgl_deepgcn.data.links import checked_pairs
from dgl_deepgcn.graph.neighborhoods import HEURISTICS, Neighborhoods
from dgl_deepgcn.models.link_predictor import PAIRS_AT_ONCE
from dgl_deepgcn.ops.pairs import common_sum
from dgl_deepgcn.runs.comparison import Verdict
from dgl_deepgcn.runs.estimator import Estimator, Log
from dgl_deepgcn.runs.evaluation import Evaluation
from dgl_deepgcn.runs.records import score_text
from dgl_deepgcn.runs.selection import Selection, Team

POPULARITY = "popularity"
_SURE, _SHUFFLES = 3.0, 10  # standard deviations above chance, and the draws that give them


class Heuristic(Estimator):
    """A score for a pair (i, j) that needs no training. u runs over their common neighbours.

        "common-neighbors"       Σᵤ 1
        "adamic-adar"            Σᵤ 1 / ln degree(u)
        "resource-allocation"    Σᵤ 1 / degree(u)
        "popularity"             degree(j), for bipartite graphs, where no pair has a common one

    Example:
        >>> valid = [[0, 2]], [[0, 3]]
        >>> data = LinkDataset.from_pairs([[0, 1], [1, 2]], valid, num_nodes=4)
        >>> Heuristic(name="resource-allocation").predict(data).tolist()
        [[0.5], [0.0]]
    """

    name: Literal["common-neighbors", "adamic-adar", "resource-allocation", "popularity"]
    reads_columns: bool = False

    def fit(self, dataset: Dataset) -> None:
        """There is nothing to learn."""

    def fit_predict(
        self, dataset: Dataset, progress: str = "", checkpoint: Path | None = None
    ) -> tuple[Tensor, Log]:
        return self.predict(dataset), Log(regime="pairs")

    def predict(self, dataset: Dataset) -> Tensor:
        assert isinstance(dataset, LinkDataset)
        return self.scorer(dataset)(dataset.pairs)[:, None]

    def scorer(self, dataset: Dataset) -> Callable[[Tensor], Tensor]:
        """What scores any pairs (count, 2) of the dataset's nodes."""
        neighborhoods = Neighborhoods.of(dataset.matrix())

        def score(pairs: Tensor) -> Tensor:
            if self.name == POPULARITY:
                return neighborhoods.degrees[pairs[:, 1]].float()
            # Rounded only after the sum, so that pairs with equal degrees around them tie.
            scores = common_sum(neighborhoods.heuristic_weights, neighborhoods.common(pairs))
            return scores[:, HEURISTICS.index(self.name)].float()

        def score_all(pairs: Tensor) -> Tensor:
            chunks = checked_pairs("pairs", pairs, dataset.num_nodes).split(PAIRS_AT_ONCE)
            return cat([score(chunk) for chunk in chunks])

        return score_all


def heuristics(is_bipartite: bool) -> list[Estimator]:
    names: Any = [POPULARITY] if is_bipartite else HEURISTICS
    return [Heuristic(name=name) for name in names]


class LinkSelection(Selection):
    """One candidate is chosen, by the metric itself: their scores are on different scales."""

    def __init__(self, dataset: Dataset, baselines: tuple[str, ...]) -> None:
        super().__init__(dataset, most_members=1, baselines=baselines)

    def choose(self) -> Team:
        return [self.best(self.eligible)]

    def error(self, team: Team) -> float:
        return 1 - self.score(team)


class LinkEvaluation(Evaluation):
    """Ranks depend on all negatives at once, so pairs cannot be resampled as nodes are."""

    def _beats_guessing(self, team: Team) -> bool:
        """By the run's metric, against the same scores dealt out at random."""
        scores, labels = self._predictions(team, self.judged), self.labels[self.judged]
        compute, random = self.task.main_metric.compute, torch.Generator().manual_seed(0)
        orders = (torch.randperm(len(scores), generator=random) for _ in range(_SHUFFLES))
        chance = [compute(scores[order], labels) for order in orders]
        return compute(scores, labels) > fmean(chance) + _SURE * pstdev(chance)

    def _findings(self, has_columns: bool) -> tuple[dict[str, Verdict | None], list[str]]:
        verdicts, fitted = super()._findings(has_columns)[0], self.selection.fitted.values()
        plain = [each for each in fitted if isinstance(each.estimator, Heuristic)]
        learned = [each for each in fitted if not isinstance(each.estimator, Heuristic)]
        scores = [
            f"{best.estimator.name} {score_text(self._score([best], self.judged), is_share=True)}"
            for best in (self.selection.best(learned), self.selection.best(plain))
        ]
        title = self.task.main_metric.title
        return verdicts, [f"{title} of the best network and heuristic: {' and '.join(scores)}."]
