"""How a dataset is fed to a model. A regime yields batches and predicts; the loop is shared."""

from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting
from dgl_deepgcn.training.regimes.full import FullGraph
from dgl_deepgcn.training.regimes.neighbors import Neighbors
from dgl_deepgcn.training.regimes.partitions import History, Partitions

REGIMES: dict[str, type[Regime]] = {
    "full": FullGraph,
    "neighbors": Neighbors,
    "partitions": Partitions,
    "history": History,
}

__all__ = ["REGIMES", "Batch", "FullGraph", "Regime", "Setting"]
