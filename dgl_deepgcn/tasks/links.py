"""Whether two nodes are linked, scored by how links rank among non-links."""

import math
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.tasks.base import Grouping, Task
from dgl_deepgcn.tasks.examples import Examples
from dgl_deepgcn.tasks.metrics import Metric, roc_auc

if TYPE_CHECKING:
    from dgl_deepgcn.data import Dataset


class _Ranks(NamedTuple):
    """For each link, how many of its negatives there are, and score higher, or as high."""

    negatives: Tensor
    higher: Tensor
    not_lower: Tensor

    @staticmethod
    def of(predictions: Tensor, labels: Tensor) -> "_Ranks":
        is_link, span = labels[:, 0] == 1, len(labels)
        starts = labels[:, 1].long() * span
        # One order, by group and then by score, in which equal scores stay equal.
        keys = starts + predictions[:, 0].unique(return_inverse=True)[1]
        negatives, links, starts = keys[~is_link].sort().values, keys[is_link], starts[is_link]
        end = torch.searchsorted(negatives, starts + span)
        return _Ranks(
            end - torch.searchsorted(negatives, starts),
            end - torch.searchsorted(negatives, links, right=True),
            end - torch.searchsorted(negatives, links),
        )


def mrr(predictions: Tensor, labels: Tensor) -> float:
    """The mean of 1 / rank. Among ties a link has the mean of the best and the worst rank."""
    _, higher, not_lower = _Ranks.of(predictions, labels)
    return float((1 / (1 + (higher + not_lower).double() / 2)).mean())


def hits(count: int, predictions: Tensor, labels: Tensor) -> float:
    """The share of links that beat their `count`-th best negative. NaN if there are not so many."""
    negatives, _, not_lower = _Ranks.of(predictions, labels)
    return float((not_lower < count).double().mean()) if (negatives >= count).all() else math.nan


class Links(Task):
    """Labels (pairs, 2) hold 1 for a link or 0, and the pair's group.

    A link is ranked among the negatives of its group: its own, or those that all links share. An
    output is one logit, and is the prediction too, since a sigmoid would tie the surest pairs.

    Example:
        >>> labels = torch.tensor([[1, 0], [0, 0], [0, 0]])
        >>> Links().score(torch.tensor([[0.5], [0.9], [0.1]]), labels)
        0.5
    """

    kind: ClassVar[str] = "links"
    rule: ClassVar[str] = "a pair has 1 or 0, and the number of its group"
    nouns: ClassVar[tuple[str, str]] = "score a pair", "scores a pair"
    guess_name: ClassVar[str] = "constant score"
    metrics: ClassVar[dict[str, Metric]] = {
        "mrr": Metric("MRR", mrr),
        **{f"hits@{k}": Metric(f"Hits@{k}", partial(hits, k)) for k in (1, 10, 20, 50, 100)},
        "roc-auc": Metric("ROC-AUC", lambda scores, labels: roc_auc(scores[:, 0], labels[:, 0])),
    }

    @staticmethod
    def prepare(labels: Tensor) -> Tensor:
        return labels.float()

    @staticmethod
    def allows(labels: Tensor) -> Tensor:
        return (labels >= 0) & (labels == labels.round())

    @staticmethod
    def strata(labels: Tensor) -> Tensor:
        return labels[:, 0]

    def groupings(self, labels: Tensor) -> list[Grouping]:
        return [Grouping(labels[:, 0].double().numpy(), ["no link", "link"])]

    def examples(self, dataset: "Dataset") -> Examples:
        return PairExamples(dataset)

    def targets(self, labels: Tensor) -> Tensor:
        return labels[:, :1]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The binary cross-entropy, in which the links together count as much as the negatives."""
        targets = targets.to(outputs)
        share = targets.mean()
        weight = torch.where(targets == 1, 0.5 / share, 0.5 / (1 - share))
        return functional.binary_cross_entropy_with_logits(outputs, targets, weight)

    def disagreement(self, passes: list[Tensor], temperature: float, confidence: float) -> Tensor:
        return torch.stack(passes).var(0, correction=0).mean()

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs

    def as_predictions(self, labels: Tensor) -> Tensor:
        return labels[:, :1]

    def columns(self, predictions: Tensor) -> dict[str, np.ndarray]:
        return {"score": predictions[:, 0].numpy()}

    def score(self, predictions: Tensor, labels: Tensor) -> float:
        score = self.main_metric.compute(predictions, labels)
        if math.isnan(score):
            raise InputError(
                f"{self.main_metric.title} needs more negatives for each link than there are. "
                "Choose the metric mrr."
            )
        return score if self.evaluator is None else self._official_score(predictions, labels)

    def _official_input(self, predictions: Tensor, labels: Tensor) -> dict[str, Any]:
        scores, is_link = predictions[:, 0].cpu(), labels[:, 0].cpu() == 1
        links, negatives = scores[is_link], scores[~is_link]
        shape = (len(links), -1) if self.metric == "mrr" else (-1,)
        return {"y_pred_pos": links, "y_pred_neg": negatives.view(shape)}


class PairExamples(Examples):
    """A `LinkDataset`'s pairs, by their numbers. Two more stand for those that a step draws."""

    def __init__(self, dataset: "Dataset") -> None:
        super().__init__(dataset)
        self._link = len(dataset.labels)
        drawn = dataset.labels.new_tensor([[1, 0], [0, 0]])
        targets = self.task.targets(torch.cat([dataset.labels, drawn]))
        self._targets_on = cache(lambda device: upload(targets, device))

    def nodes(self, part: str) -> Tensor:
        return torch.tensor([self._link]) if part == "train" else super().nodes(part)

    def drawn(self, count: int, device: torch.device) -> Tensor:
        """The numbers for `count` training links, and then as many negatives."""
        return self._link + torch.arange(2 * count, device=device) // count
