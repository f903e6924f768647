"""A dataset's arrays with the nodes sorted by part, written in one pass over each.

A part keeps its nodes' order. So a piece of the source adds one run of rows to each part, and
neither reading nor writing jumps about within a part.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.data.dataset import PARTS, Dataset
from dgl_deepgcn.data.stages import Form, Stages, mapped, pieces_of
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.cpu.launch import as_array

NUMBERING = "numbering nodes"
_EDGE_BYTES = 16  # that an edge takes while its piece is sorted


def sorted_bytes(dataset: Dataset) -> int:
    """What `write_sorted` writes."""
    tensors = [*_by_node(dataset).values(), *_by_edge(dataset.matrix()).values()]
    tensors += [getattr(dataset, part) for part in PARTS]
    return sum(tensor.nbytes for tensor in tensors) + 3 * 8 * dataset.num_nodes


def write_sorted(stages: Stages, dataset: Dataset, parts: np.ndarray) -> list[str]:
    """Returns the names of the arrays. Nodes with a negative part come last."""
    matrix = dataset.matrix()
    if not stages.is_done(NUMBERING):
        stages.save(NUMBERING, **_numbering(dataset, parts))
    new_ids = mapped(stages.path("new_ids"))
    _write_edges(stages, matrix, new_ids)
    by_node = _by_node(dataset)
    pieces = pieces_of(len(parts), sum(values[0].nbytes for values in by_node.values()))
    for piece, files in stages.run("writing features", pieces, **_forms(by_node)):
        order, places, runs = _sorted_piece(new_ids[piece])
        for name, values in by_node.items():
            rows = values[piece].detach().index_select(0, torch.from_numpy(order)).numpy()
            for start, stop in runs:
                files[name].write(places[start], rows[start:stop])
    return ["indptr", "new_ids", "parts", *PARTS, *_by_edge(matrix), *by_node]


def _numbering(dataset: Dataset, parts: np.ndarray) -> dict[str, np.ndarray]:
    order = np.argsort(np.where(parts < 0, len(parts), parts), kind="stable")
    new_ids, indptr = np.empty_like(order), np.zeros(len(parts) + 1, np.int64)
    new_ids[order] = np.arange(len(order))
    np.diff(as_array(dataset.matrix().edges.indptr))[order].cumsum(out=indptr[1:])
    split = {part: np.sort(new_ids[getattr(dataset, part).numpy()]) for part in PARTS}
    return {"indptr": indptr, "new_ids": new_ids, "parts": parts[order], **split}


def _write_edges(stages: Stages, matrix: Adjacency, new_ids: np.ndarray) -> None:
    indptr, new_indptr = as_array(matrix.edges.indptr), mapped(stages.path("indptr"))
    by_edge, new_sources = _by_edge(matrix), new_ids.astype(np.int32)
    edge_bytes = _EDGE_BYTES + sum(values[:1].nbytes for values in by_edge.values())
    firsts = [piece.start for piece in pieces_of(len(matrix.edges), edge_bytes)]
    bounds = np.unique([0, *indptr.searchsorted(firsts), len(new_ids)]).tolist()
    for (first, last), files in stages.run(
        "writing edges", list(pairwise(bounds)), **_forms(by_edge)
    ):
        order, places, runs = _sorted_piece(new_ids[first:last])
        span = slice(indptr[first], indptr[last])
        starts = torch.from_numpy(indptr[first : last + 1] - span.start)
        rows, positions = Edges(starts, matrix.edges.src[span], len(new_ids)).rows(order)
        ends = as_array(rows.indptr)
        for name, values in by_edge.items():
            if name == "src":
                sorted_values = new_sources.take(as_array(rows.src))
            else:
                sorted_values = values[span].detach().index_select(0, positions).numpy()
            for start, stop in runs:
                files[name].write(
                    new_indptr[places[start]], sorted_values[ends[start] : ends[stop]]
                )


def _sorted_piece(new_ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
    """The order of a piece's nodes, their new ids in it, and the runs of consecutive ids."""
    order = np.argsort(new_ids)
    places = new_ids[order]
    breaks = np.flatnonzero(np.diff(places) != 1) + 1
    return order, places, list(pairwise([0, *breaks.tolist(), len(places)]))


def _by_node(dataset: Dataset) -> dict[str, Tensor]:
    matrix = dataset.matrix()
    return _given(
        diagonal=matrix.diagonal,
        loop_count=matrix.loop_count,
        feat=dataset.feat,
        labels=dataset.labels,
        node_time=dataset.node_time,
    )


def _by_edge(matrix: Adjacency) -> dict[str, Tensor]:
    return _given(src=matrix.edges.src, weight=matrix.weight, edge_feat=matrix.edge_feat)


def _given(**tensors: Tensor | None) -> dict[str, Tensor]:
    return {name: values for name, values in tensors.items() if values is not None}


def _forms(tensors: dict[str, Tensor]) -> dict[str, Form]:
    return {
        name: Form(tuple(values.shape), values[:0].detach().numpy().dtype)
        for name, values in tensors.items()
    }
