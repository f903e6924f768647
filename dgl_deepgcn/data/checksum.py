"""Short names for a dataset's contents, by which a checkpoint or a run folder knows its data."""

import zlib
from typing import Any

import numpy as np
import torch

from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.files import digest
from dgl_deepgcn.graph.convert import with_edge_list


def checksum(dataset: Dataset) -> str:
    """Covers all that training reads. A mapped dataset's features and edges are not read again."""
    matrix = dataset.matrix()
    arrays = [dataset.parts, dataset.graph_ids(), dataset.node_time, dataset.edge_time]
    arrays += [matrix.src_scale, matrix.dst_scale, matrix.loop_count]
    if matrix.edge_feat is not None:
        arrays.append(matrix.edge_feat)
    if dataset.edge_time is not None:  # the times follow DGL's order of the edges
        arrays += with_edge_list(dataset.graph).edges()
    return digest(
        [
            format_1_checksum(dataset),
            [len(getattr(dataset, part)) for part in PARTS],
            [dataset.feat.shape, str(dataset.feat.dtype), dataset.evaluator],
            [None if array is None else _fingerprint(bytes_of(array)) for array in arrays],
        ]
    )


def format_1_checksum(dataset: Dataset) -> str:
    """The part of `checksum` that checkpoints and partitions of format 1 hold. It cannot change."""
    if dataset.stored_checksum is not None:
        return dataset.stored_checksum
    matrix, feat = dataset.matrix(), dataset.feat.detach().cpu()
    tensors: list[Any] = [feat]
    if feat.layout != torch.strided:
        entries = feat.to_sparse_coo().coalesce()
        tensors = [entries.indices(), entries.values()]
    tensors += [dataset.labels, *(getattr(dataset, part) for part in PARTS)]
    tensors += [matrix.weight, matrix.diagonal]
    arrays = [bytes_of(tensor) for tensor in tensors if tensor is not None and tensor.numel()]
    arrays.append(np.ascontiguousarray(np.asarray(matrix.edges.indptr), np.int64))
    arrays.append(np.ascontiguousarray(np.asarray(matrix.edges.src), np.int32))
    return digest([dataset.inductive, dataset.metric, *map(_fingerprint, arrays)])


def bytes_of(values: torch.Tensor | np.ndarray) -> np.ndarray:
    """The same memory if it is contiguous and on the host, with the last axis counted in bytes."""
    tensor = torch.atleast_1d(torch.as_tensor(values).detach().cpu())
    flat = tensor.contiguous().view(-1)
    if len(flat) < 2:  # torch takes any stride of these as contiguous, but cannot view it as bytes
        flat = flat.clone(memory_format=torch.contiguous_format)
    width = tensor.shape[-1] * tensor.element_size()
    return flat.view(torch.uint8).numpy().reshape(*tensor.shape[:-1], width)


def _fingerprint(array: np.ndarray) -> tuple[tuple[int, ...], int]:
    return array.shape, zlib.crc32(array.reshape(-1).data)
