"""Drawing edges, neighbours and partitions."""

from dgl_deepgcn.graph.convert import EDGE_WEIGHT
from dgl_deepgcn.sampling.blocks import attach_degrees
from dgl_deepgcn.sampling.coverage import WideSampleWarning, warn_if_wide
from dgl_deepgcn.sampling.distributed import count_degrees
from dgl_deepgcn.sampling.drop_edge import DropEdge
from dgl_deepgcn.sampling.neighbors import NeighborSampler
from dgl_deepgcn.sampling.partitions import PartitionSampler

__all__ = [
    "EDGE_WEIGHT",
    "DropEdge",
    "NeighborSampler",
    "PartitionSampler",
    "WideSampleWarning",
    "attach_degrees",
    "count_degrees",
    "warn_if_wide",
]
