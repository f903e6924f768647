"""The graph as a sparse operator."""

from dgl_deepgcn.graph.adjacency import Adjacency
from dgl_deepgcn.graph.convert import adjacency_of
from dgl_deepgcn.graph.diffusion import diffuse
from dgl_deepgcn.graph.edges import Edges
from dgl_deepgcn.graph.normalization import normalize

__all__ = ["Adjacency", "Edges", "adjacency_of", "diffuse", "normalize"]
