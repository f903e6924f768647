"""The one pipeline: data and a task go in, and a saved model, predictions and scores come out.

Names load on first use, as some need pandas and scikit-learn, which a recipe's run does not.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgl_deepgcn.runs.estimator import Estimator
    from dgl_deepgcn.runs.links import Heuristic
    from dgl_deepgcn.runs.network import Network
    from dgl_deepgcn.runs.pipeline import Run
    from dgl_deepgcn.runs.predictor import Predictor
    from dgl_deepgcn.runs.table_data import fit_tables
    from dgl_deepgcn.runs.trees import Trees

__all__ = ["Estimator", "Heuristic", "Network", "Predictor", "Run", "Trees", "fit_tables"]

_HOMES = {
    "Estimator": "estimator",
    "Heuristic": "links",
    "Network": "network",
    "Predictor": "predictor",
    "Run": "pipeline",
    "Trees": "trees",
    "fit_tables": "table_data",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
