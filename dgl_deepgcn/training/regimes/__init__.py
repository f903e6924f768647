"""How a dataset is fed to a model. A regime yields batches and predicts; the loop is shared."""

from dgl_deepgcn.models.modules import takes_blocks
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting
from dgl_deepgcn.training.regimes.examples import GraphBatches, PairBatches
from dgl_deepgcn.training.regimes.full import FullGraph
from dgl_deepgcn.training.regimes.modules import Blocks
from dgl_deepgcn.training.regimes.neighbors import Neighbors
from dgl_deepgcn.training.regimes.partitions import History, Partitions

_REGIMES: dict[str, type[Regime]] = {
    "full": FullGraph,
    "neighbors": Neighbors,
    "partitions": Partitions,
    "history": History,
    "graphs": GraphBatches,
    "pairs": PairBatches,
}


def regime_of(setting: Setting) -> Regime:
    """The one that the plan names."""
    if setting.plan.regime == "neighbors" and takes_blocks(setting.model):
        return Blocks(setting)
    return _REGIMES[setting.plan.regime](setting)


__all__ = ["Batch", "FullGraph", "Regime", "Setting", "regime_of"]
