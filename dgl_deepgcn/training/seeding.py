"""One seed for every generator that training draws from."""

import random

import numpy as np
import torch

from dgl_deepgcn.errors import check_count
from dgl_deepgcn.third_party import dgl


def seed_everything(seed: int) -> None:
    """Seed Python, NumPy, torch and DGL. Call it before building a model, for its first weights.

    Args:
        seed: A whole number from 0.

    Example:
        >>> seed_everything(3)
        >>> first = torch.rand(1)
        >>> seed_everything(3)
        >>> first.equal(torch.rand(1))
        True
    """
    seed = check_count("The seed", seed, least=0)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    dgl.seed(seed % 2**31)
