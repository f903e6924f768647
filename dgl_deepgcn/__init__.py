"""Deep graph convolutional networks for DGL.

Names load on first use, so importing this package alone imports no torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgl_deepgcn import diagnostics, graph, models, nn, ops, recipes, runs, sampling, tasks
    from dgl_deepgcn.data import Dataset, GraphDataset, LinkDataset, load
    from dgl_deepgcn.errors import InputError
    from dgl_deepgcn.models.export import portable
    from dgl_deepgcn.ops import use_backend
    from dgl_deepgcn.runs import Predictor, fit_tables
    from dgl_deepgcn.training import fit, seed_everything

__version__ = "0.1.0"
__all__ = [
    "Dataset",
    "GraphDataset",
    "InputError",
    "LinkDataset",
    "Predictor",
    "diagnostics",
    "fit",
    "fit_tables",
    "graph",
    "load",
    "models",
    "nn",
    "ops",
    "portable",
    "recipes",
    "runs",
    "sampling",
    "seed_everything",
    "tasks",
    "use_backend",
]

_HOMES = {
    "Dataset": "data",
    "GraphDataset": "data",
    "InputError": "errors",
    "LinkDataset": "data",
    "Predictor": "runs",
    "fit": "training",
    "fit_tables": "runs",
    "load": "data",
    "portable": "models.export",
    "seed_everything": "training",
    "use_backend": "ops",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
