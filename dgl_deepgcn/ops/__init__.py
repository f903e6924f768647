"""Propagation and its row-wise companions. Back ends differ only inside this package."""

from dgl_deepgcn.ops.backend import backend_for, use_backend
from dgl_deepgcn.ops.cpu.buffers import release_buffers
from dgl_deepgcn.ops.features import Features, SparseFeatures, dense_features, prepare_features
from dgl_deepgcn.ops.functional import concatenate, convolve, dropout, linear, propagate
from dgl_deepgcn.ops.rows import as_table, moved, new_table, take_rows
from dgl_deepgcn.ops.solve import personalized_pagerank
from dgl_deepgcn.ops.transfer import upload

__all__ = [
    "Features",
    "SparseFeatures",
    "as_table",
    "backend_for",
    "concatenate",
    "convolve",
    "dense_features",
    "dropout",
    "linear",
    "moved",
    "new_table",
    "personalized_pagerank",
    "prepare_features",
    "propagate",
    "release_buffers",
    "take_rows",
    "upload",
    "use_backend",
]
