"""A graph as two tensors of ids, on which every step is torch's own and no size is fixed."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.adjacency import Adjacency


class PairEdges:
    """What the ops' definitions read of `Edges`, for edges in any order."""

    is_grouped: ClassVar[bool] = False
    is_batch: ClassVar[bool] = True

    def __init__(self, src: Tensor, dst: Tensor, num_nodes: int) -> None:
        self.src, self.dst, self.device = src, dst, src.device
        self.num_src = self.num_dst = num_nodes

    def sum_rows(self, weight: Tensor | None) -> Tensor:
        weight = torch.ones_like(self.dst) if weight is None else weight
        zeros = torch.zeros(self.num_dst, dtype=torch.float64, device=self.device)
        return zeros.scatter_add(0, self.dst, weight.double())

    def sum_columns(self, weight: Tensor | None) -> Tensor:
        return PairEdges(self.dst, self.src, self.num_dst).sum_rows(weight)

    @property
    def looped(self) -> tuple[PairEdges, Tensor]:
        nodes = torch.arange(self.num_dst, device=self.device)
        src, dst = torch.cat([self.src, nodes]), torch.cat([self.dst, nodes])
        return PairEdges(src, dst, self.num_dst), torch.arange(src.shape[0], device=self.device)


class Pairs:
    """Stands in for a DGL graph in our layers and models. Nothing about it is checked."""

    is_block: ClassVar[bool] = False
    batch_size: ClassVar[int] = 1

    def __init__(self, src: Tensor, dst: Tensor, num_nodes: int) -> None:
        self.pattern: Any = PairEdges(src.long(), dst.long(), num_nodes)

    def num_edges(self) -> int:
        return self.pattern.src.shape[0]

    def num_dst_nodes(self) -> int:
        return self.pattern.num_dst

    def plain(self, edge_weight: Tensor | None) -> Adjacency:
        """With self-loops as edges like any other."""
        return Adjacency(
            self.pattern, None if edge_weight is None else edge_weight.flatten().double()
        )

    def adjacency(self, edge_weight: Tensor | None) -> Adjacency:
        """With the self-loops in the diagonal. Their edges stay, with the weight 0."""
        edges = self.pattern
        is_loop = (edges.src == edges.dst).double()
        weight = 1.0 if edge_weight is None else edge_weight.flatten().double()
        loops = {
            "diagonal": edges.sum_rows(weight * is_loop),
            "loop_count": edges.sum_rows(is_loop),
        }
        return Adjacency(edges, weight * (1 - is_loop), **loops)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError(
            f"The model uses DGL's graph.{name}, which a portable one cannot. "
            "It may pass the graph only to the layers and models of dgl_deepgcn."
        )
