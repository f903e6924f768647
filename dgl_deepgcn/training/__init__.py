"""The one training loop."""

from dgl_deepgcn.training.fitting import fit
from dgl_deepgcn.training.results import Epoch, Result
from dgl_deepgcn.training.seeding import seed_everything

__all__ = ["Epoch", "Result", "fit", "seed_everything"]
