"""From two tables to predictions, with no choice left to the user: candidates, selection, the saved model."""

from dgl_deepgcn.auto.predictor import Predictor
from dgl_deepgcn.auto.run import TableRun, fit_tables

__all__ = ["Predictor", "TableRun", "fit_tables"]
