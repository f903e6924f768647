"""One seed for every generator that training draws from."""

import random

import numpy as np
import torch

from dgl_deepgcn.errors import check_count
from dgl_deepgcn.stack import dgl


def seed_everything(seed: int) -> None:
    """Seed Python, NumPy, torch and DGL. Call it before building the model, so that its first weights repeat too."""
    seed = check_count("The seed", seed, least=0)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
    dgl.seed(seed % 2**31)
