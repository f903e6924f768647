"""From the arrays that users hold, of any library and type, to tensors."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.ops.features import MAX_DENSITY

_MAX_DENSE = 2**29  # entries


def feature_tensor(feat: sp.spmatrix | np.ndarray, keep_sparse: bool = False) -> Tensor:
    """In float32. A sparse matrix stays sparse if it is huge, or mostly zeros and so wanted."""
    feat = feat.astype(np.float32, copy=False)
    if isinstance(feat, np.ndarray):
        return torch.from_numpy(np.ascontiguousarray(feat))
    size = feat.shape[0] * feat.shape[1]
    if size <= _MAX_DENSE and not (keep_sparse and feat.nnz < MAX_DENSITY * size):
        return torch.from_numpy(feat.toarray())
    entries = feat.tocoo()
    places = torch.from_numpy(np.stack([entries.row, entries.col]))
    return torch.sparse_coo_tensor(
        places, torch.from_numpy(entries.data), feat.shape, check_invariants=True
    ).coalesce()


def feature_matrix(feat: Tensor) -> Any:
    """The other way: an array, or a CSR matrix."""
    if not feat.is_sparse:
        return feat.float().numpy()
    return sp.csr_matrix((feat.values().numpy(), tuple(feat.indices().numpy())), feat.shape)


def to_features(feat: Any) -> Tensor:
    """A tensor or an array, which may be mapped from disk, is not copied."""
    if sp.issparse(feat):
        return feature_tensor(sp.csr_matrix(feat), keep_sparse=True)
    if isinstance(feat, Tensor):
        return feat
    array = _array("feat", feat)
    torch_takes_it = array.dtype.isnative and array.dtype not in (np.uint16, np.uint32, np.uint64)
    if isinstance(feat, np.ndarray) and torch_takes_it and min(array.strides, default=0) >= 0:
        return torch.as_tensor(ops.as_table(array))
    return feature_tensor(np.array(array, np.float32, order="C"))


def _array(name: str, values: Any) -> np.ndarray:
    """Numbers, from anything that NumPy takes. Dates become seconds, and pandas' NA NaN."""
    array = np.asarray(values.toarray() if sp.issparse(values) else values)
    if array.dtype.kind == "M":
        return (array - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if array.dtype.kind in "biuf":
        return array
    with suppress(TypeError, ValueError):
        if hasattr(values, "to_numpy"):  # pandas' nullable types, or columns of several types
            return values.astype(np.float64).to_numpy()
        if array.dtype.kind == "O":
            return array.astype(np.float64)
    raise InputError(f"`{name}` must hold only numbers. For text and categories, see fit_tables.")


def to_tensor(name: str, values: Any) -> Tensor:
    """With whole numbers as int64, since smaller types overflow when compared with a count."""
    if not isinstance(values, Tensor):
        array = _array(name, values)
        kind = np.int64 if array.dtype.kind in "iu" else array.dtype.newbyteorder("=")
        return torch.from_numpy(np.array(array, kind, order="C"))
    return values if values.is_floating_point() or values.dtype == torch.bool else values.long()


def to_node_ids(part: str, selection: Any, nodes: int) -> Tensor:
    """From ids, a mask or None."""
    ids = to_tensor(part, [] if selection is None else selection).cpu()
    # DGL reloads masks as uint8. Bytes past 1 are ids.
    is_bytes = str(getattr(selection, "dtype", "")).endswith("uint8")
    if ids.dtype == torch.bool or (is_bytes and len(ids) >= min(nodes, 3) and ids.max() <= 1):
        if ids.shape != (nodes,):
            raise InputError(
                f"The mask `{part}` has the shape {tuple(ids.shape)}, "
                f"but the graph has {nodes} nodes."
            )
        return ids.nonzero().flatten()
    if ids.dim() != 1 or (len(ids) and ids.is_floating_point()):
        raise InputError(f"`{part}` must be a vector of node ids or a boolean mask.")
    outside = ids[(ids < 0) | (ids >= nodes)]
    if len(outside):
        raise InputError(
            f"`{part}` holds node {outside[0]}, but the graph's nodes are 0 to {nodes - 1}."
        )
    if len(ids.unique()) < len(ids):
        raise InputError(
            f"`{part}` lists a node twice. If it is a mask of 0 and 1, pass it as mask.bool()."
        )
    return ids.long()
