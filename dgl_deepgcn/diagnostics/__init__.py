"""Over-smoothing: measures by layer, verdicts, depth sweeps and the papers' theorems."""

from dgl_deepgcn.diagnostics.depth import DepthSweep, depth_sweep
from dgl_deepgcn.diagnostics.diagnosis import Diagnosis, diagnose
from dgl_deepgcn.diagnostics.dropping import (
    as_edges_drop,
    relaxed_smoothing_layer,
    renormalization_bias,
)
from dgl_deepgcn.diagnostics.filters import (
    chebyshev_filter,
    exact_filter,
    gcnii_weights,
    linear_gcnii,
)
from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.diagnostics.layers import measure_layers, smoothing_layer
from dgl_deepgcn.diagnostics.measures import accuracy_by_degree, effective_rank, share_within
from dgl_deepgcn.diagnostics.plots import plot_depths
from dgl_deepgcn.diagnostics.walks import lazy_walk, smoothing_depths, walk_bounds

__all__ = [
    "DepthSweep",
    "Diagnosis",
    "Geometry",
    "accuracy_by_degree",
    "as_edges_drop",
    "chebyshev_filter",
    "depth_sweep",
    "diagnose",
    "effective_rank",
    "exact_filter",
    "gcnii_weights",
    "lazy_walk",
    "linear_gcnii",
    "measure_layers",
    "plot_depths",
    "relaxed_smoothing_layer",
    "renormalization_bias",
    "share_within",
    "smoothing_depths",
    "smoothing_layer",
    "walk_bounds",
]
