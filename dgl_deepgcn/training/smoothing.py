"""Correct and Smooth (Huang et al., 2021)."""

import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.graph import Adjacency, normalize


@torch.no_grad()
def correct_and_smooth(
    matrix: Adjacency, logits: Tensor, train: Tensor, targets: Tensor, alpha: float = 0.2
) -> Tensor:
    """Spread the errors on the nodes `train`, then their one-hot `targets`. Returns log-probabilities (nodes, classes).

        Z' = Z + σ Ê / ‖Ê‖₁,    Ê = PageRank(Y − Z on train),    σ = the mean ‖Y − Z‖₁ on train
        result = PageRank(Z', with Y on train)

    Both walks restart with the probability `alpha`.
    """
    operator, guess = normalize(matrix), logits.softmax(1)
    targets = torch.nn.functional.pad(targets, (0, guess.shape[1] - targets.shape[1])).to(guess)
    error = torch.zeros_like(guess).index_copy_(0, train, targets - guess[train])
    spread = ops.personalized_pagerank(operator, error, alpha)
    typical, size = error[train].abs().sum(1).mean(), spread.abs().sum(1, keepdim=True)
    guess += spread * torch.where(
        size > typical / 1000, typical / size, 1.0
    )  # what barely arrives is not blown up
    smooth = ops.personalized_pagerank(
        operator, guess.index_copy_(0, train, targets), alpha
    ).clamp_(min=1e-12)
    return (smooth / smooth.sum(1, keepdim=True)).log_()
