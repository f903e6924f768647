"""Datasets: the container, one reader for each source, and the splits."""

from dgl_deepgcn.data.catalog import load, load_splits
from dgl_deepgcn.data.dataset import Dataset
from dgl_deepgcn.data.graphs import GraphDataset
from dgl_deepgcn.data.links import LinkDataset

__all__ = ["Dataset", "GraphDataset", "LinkDataset", "load", "load_splits"]
