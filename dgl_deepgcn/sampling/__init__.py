"""Drawing edges, and making sampled blocks exact."""

from dgl_deepgcn.sampling.blocks import attach_degrees
from dgl_deepgcn.sampling.drop_edge import DropEdge

__all__ = ["DropEdge", "attach_degrees"]
