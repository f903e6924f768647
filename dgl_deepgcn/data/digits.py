"""A graph that needs no download: scikit-learn's handwritten digits, linked to their nearest neighbours."""

from dgl_deepgcn.data.source import Source, undirected

_NEIGHBOURS = 5


def read_digits(name: str, data_dir: object) -> Source:
    from sklearn.datasets import (
        load_digits,
    )  # a second of start-up that other datasets need not pay
    from sklearn.neighbors import kneighbors_graph

    pixels, labels = load_digits(return_X_y=True)
    return Source(undirected(kneighbors_graph(pixels, _NEIGHBOURS)), pixels / 16, labels)
