"""The Planetoid layout (Yang et al., 2016): Cora, Citeseer, Pubmed and NELL."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from dgl_deepgcn.data.raw import (
    RawGraph,
    data_folder,
    expect,
    link_matrix,
    locate,
    reading,
    undirected,
)
from dgl_deepgcn.errors import InputError

URL = "https://raw.githubusercontent.com/kimiyoung/planetoid/master/data"
NELL_URL = "http://www.cs.cmu.edu/~zhiliny/data/nell_data.tar.gz"
_PARTS = ("y", "tx", "ty", "allx", "ally", "graph", "test.index")
_VALID = 500  # validation nodes


class _Matrix:
    """Stands in for a pickled CSR matrix, so that its arrays are checked before SciPy uses them."""

    def checked(self) -> sp.csr_matrix:
        state = vars(self)
        matrix = sp.csr_matrix(
            (state["data"], state["indices"], state["indptr"]), shape=state["_shape"]
        )
        matrix.check_format(full_check=True)
        return matrix


class _Unpickler(pickle.Unpickler):
    """Builds arrays, CSR matrices, lists and dicts, and nothing that could run code."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            "builtins.list": list,
            "__builtin__.list": list,
            "collections.defaultdict": collections.defaultdict,
            "numpy.dtype": np.dtype,
            "numpy.ndarray": np.ndarray,
            "numpy.core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "numpy._core.multiarray._reconstruct": np.empty(0).__reduce__()[0],
            "scipy.sparse.csr.csr_matrix": _Matrix,
            "scipy.sparse._csr.csr_matrix": _Matrix,
        }
        if f"{module}.{name}" not in allowed:
            raise pickle.UnpicklingError(
                f"it asks for {module}.{name}, which no Planetoid file needs"
            )
        return allowed[f"{module}.{name}"]


def _unpickle(path: Path) -> Any:
    with reading(path), path.open("rb") as file:
        value = _Unpickler(file, encoding="latin1").load()
        return value.checked() if isinstance(value, _Matrix) else value


def read_citations(name: str, data_dir: str | Path | None) -> RawGraph:
    folder = locate(
        name, {f"ind.{name}.{part}": f"{URL}/ind.{name}.{part}" for part in _PARTS}, data_dir
    )
    return _read(folder, name)


def read_nell(name: str, data_dir: str | Path | None) -> RawGraph:
    """NELL with one label a class. A relation node has no label, and a one-hot feature."""
    folder = data_folder(data_dir) / name
    files = [f"ind.nell.0.001.{part}" for part in _PARTS]
    if not all((folder / file).is_file() for file in files):
        raise InputError(
            f"The dataset nell is not in {folder}. "
            f"Unpack {NELL_URL} and put there: {', '.join(files)}."
        )
    return _read(folder, "nell.0.001", has_relations=True)


def _read(folder: Path, stem: str, has_relations: bool = False) -> RawGraph:
    path = {part: folder / f"ind.{stem}.{part}" for part in _PARTS}
    y, tx, ty, allx, ally, neighbours = (_unpickle(path[part]) for part in _PARTS[:-1])
    with reading(path["graph"]):
        nodes = len(neighbours)
        dst = np.repeat(list(neighbours), [len(others) for others in neighbours.values()])
        links = undirected(
            link_matrix(dst, np.concatenate(list(neighbours.values())).astype(np.int64), nodes)
        )
    with reading(path["test.index"]):
        text = path["test.index"].read_text()
        test = np.array(text.split(), dtype=np.int64)
        rows = np.concatenate([np.arange(allx.shape[0]), test])  # each stored row's node
        expect("test nodes", len(test), tx.shape[0])
        expect(
            "distinct nodes in range", len(np.unique(rows[(rows >= 0) & (rows < nodes)])), len(rows)
        )
    with reading(folder / f"ind.{stem}.*"):
        stored = sp.vstack([allx, tx]).tocoo()
        feat = sp.csr_matrix(
            (stored.data, (rows[stored.row], stored.col)), shape=(nodes, stored.shape[1])
        )
        # The papers count Citeseer's 15 nodes without a row as class 0.
        labels = np.full(nodes, -1 if has_relations else 0)
        one_hot = np.vstack([ally, ty])
        labels[rows] = np.where(one_hot.any(1), one_hot.argmax(1), -1)
    if has_relations:
        others = np.setdiff1d(np.arange(nodes), rows)
        feat = sp.hstack(
            [feat, sp.identity(nodes, dtype=feat.dtype, format="csc")[:, others]]
        ).tocsr()
    ids, labelled, test = np.arange(len(ally)), len(y), np.sort(test)
    splits = {
        "public": (ids[:labelled], ids[labelled : labelled + _VALID], test),
        "dropedge-full": (ids[:-_VALID], ids[-_VALID:], test),
    }
    for name, parts in splits.items():
        train, valid, test = (part[labels[part] >= 0] for part in parts)
        splits[name] = train, valid, test
    return RawGraph(links, feat, labels, splits)
