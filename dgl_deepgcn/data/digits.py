"""A graph that needs no download: scikit-learn's digits, each linked to the nearest others."""

from dgl_deepgcn.data.raw import RawGraph, undirected

_NEIGHBOURS = 5


def read_digits(name: str, data_dir: object) -> RawGraph:
    # Imported here, as it takes a second that other datasets need not pay.
    from sklearn.datasets import load_digits
    from sklearn.neighbors import kneighbors_graph

    pixels, labels = load_digits(return_X_y=True)
    return RawGraph(undirected(kneighbors_graph(pixels, _NEIGHBOURS)), pixels / 16, labels)
