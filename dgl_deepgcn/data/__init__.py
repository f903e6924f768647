"""Datasets: the container, one reader for each source, and the splits."""

from dgl_deepgcn.data.catalog import load, load_splits
from dgl_deepgcn.data.dataset import Dataset

__all__ = ["Dataset", "load", "load_splits"]
