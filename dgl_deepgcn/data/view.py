"""The part of a dataset's graph that one part of the split may see."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dgl_deepgcn.graph import Adjacency


@dataclass(frozen=True, eq=False)
class View:
    """A subgraph, with its nodes numbered from 0 in the order of their ids."""

    whole: Adjacency  # all nodes, and the edges of `edge_ids`
    nodes: Tensor | None = None  # ascending; None for all
    edge_ids: Tensor | None = None  # in the dataset's DGL graph; None for all

    @property
    def hides_nothing(self) -> bool:
        return self.nodes is None and self.edge_ids is None

    @cached_property
    def matrix(self) -> Adjacency:
        return self.whole if self.nodes is None else self.whole.induced(self.nodes)

    def inside(self, ids: Tensor) -> Tensor:
        """The subgraph's numbers for nodes of the dataset."""
        return ids if self.nodes is None else torch.searchsorted(self.nodes, ids.contiguous())

    def outside(self, ids: Tensor) -> Tensor:
        """The dataset's ids for nodes of the subgraph."""
        return ids if self.nodes is None else self.nodes[ids]
