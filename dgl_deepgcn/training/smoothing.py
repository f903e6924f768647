"""Correct and Smooth (Huang et al., 2021)."""

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.graph import Adjacency, normalize


@torch.no_grad()
def correct_and_smooth(
    matrix: Adjacency, logits: Tensor, train: Tensor, targets: Tensor, alpha: float = 0.2
) -> Tensor:
    """Spread the errors on the nodes `train`, and then their one-hot `targets`.

        Z' = Z + σ Ê / ‖Ê‖₁,    Ê = PageRank(Y − Z on train),    σ = the mean ‖Y − Z‖₁ on train
        result = PageRank(Z', with Y on train)

    Both walks restart with the probability `alpha`. Returns log-probabilities (nodes, classes).
    """
    operator, guess = normalize(matrix), logits.softmax(1)
    targets = torch.nn.functional.pad(targets, (0, guess.shape[1] - targets.shape[1])).to(guess)
    error = torch.zeros_like(guess).index_copy_(0, train, targets - guess[train])
    spread = ops.personalized_pagerank(operator, error, alpha)
    typical, size = error[train].abs().sum(1).mean(), spread.abs().sum(1, keepdim=True)
    has_arrived = size > typical / 1000  # what barely arrives is not blown up
    guess += spread * torch.where(has_arrived, typical / size, 1.0)
    guess.index_copy_(0, train, targets)
    smooth = ops.personalized_pagerank(operator, guess, alpha).clamp_(min=1e-12)
    return (smooth / smooth.sum(1, keepdim=True)).log_()


def smoothed(dataset: Dataset, logits: Tensor) -> Tensor:
    """`correct_and_smooth` with the dataset's training labels."""
    train = dataset.labelled("train")
    targets = dataset.fitted_task.as_predictions(dataset.labels[train])
    return correct_and_smooth(dataset.matrix(), logits, train, targets)
