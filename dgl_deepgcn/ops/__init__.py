"""Propagation and its row-wise companions. Back ends differ only inside this package."""

from dgl_deepgcn.ops.backend import backend_for
from dgl_deepgcn.ops.cpu.buffers import release_buffers
from dgl_deepgcn.ops.edgewise import Scores
from dgl_deepgcn.ops.features import Features, SparseFeatures, dense_features, prepare_features
from dgl_deepgcn.ops.functional import add, concatenate, convolve, dropout, linear, propagate
from dgl_deepgcn.ops.messages import aggregate, attend
from dgl_deepgcn.ops.rows import as_table, at_destinations, graph_device, moved, take_rows
from dgl_deepgcn.ops.run import evaluated, one_run
from dgl_deepgcn.ops.solve import personalized_pagerank
from dgl_deepgcn.runtime.backend import use_backend

__all__ = [
    "Features",
    "Scores",
    "SparseFeatures",
    "add",
    "aggregate",
    "as_table",
    "at_destinations",
    "attend",
    "backend_for",
    "concatenate",
    "convolve",
    "dense_features",
    "dropout",
    "evaluated",
    "graph_device",
    "linear",
    "moved",
    "one_run",
    "personalized_pagerank",
    "prepare_features",
    "propagate",
    "release_buffers",
    "take_rows",
    "use_backend",
]
