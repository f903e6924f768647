"""The graph that blocks come from, prepared once for all of its batches."""

import operator
from collections.abc import Mapping
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Edges
from dgl_deepgcn.graph.convert import CanonicalType, with_edge_list
from dgl_deepgcn.graph.edges import lasting
from dgl_deepgcn.runtime.versions import versions_of
from dgl_deepgcn.sampling.relation import Relation
from dgl_deepgcn.third_party import dgl

EdgeType: TypeAlias = str | CanonicalType
EdgeWeight: TypeAlias = Tensor | str | Mapping[Any, Tensor] | None


def by_relation(graph: dgl.DGLGraph, values: Any, what: str) -> list[Any]:
    """A value or None for each relation, from a dict by edge type, or from the only relation's."""
    relations = graph.canonical_etypes
    if not isinstance(values, Mapping):
        if values is not None and len(relations) > 1:
            raise InputError(
                f"The graph has the edge types {graph.etypes}, so {what} must be a dict by type."
            )
        return [values] * len(relations)
    found: list[Any] = [None] * len(relations)
    for etype, value in values.items():
        matches = [place for place, name in enumerate(relations) if etype in (name, name[1])]
        if len(matches) != 1:
            raise InputError(
                f"In {what}, {etype!r} does not name one edge type. Choose from: {relations}."
            )
        found[matches[0]] = value
    return found


def weights_of(graph: dgl.DGLGraph, edge_weight: EdgeWeight) -> list[Tensor | None]:
    """Each relation's weights, if it has any. A string names a field of `graph.edata`."""
    if not isinstance(edge_weight, str):
        return by_relation(graph, edge_weight, "edge_weight")
    frames = graph._edge_frames
    if not any(edge_weight in frame for frame in frames):
        names = ", ".join(sorted({name for frame in frames for name in frame}))
        raise InputError(
            f"The graph's edata has no field {edge_weight!r}. It has: {names or 'none'}."
        )
    return [frame.get(edge_weight) for frame in frames]


class Parent:
    """A graph's relations, in the order of `graph.canonical_etypes`. Get one with `Parent.of`."""

    @lasting
    def __init__(
        self,
        graph: dgl.DGLGraph,
        device: torch.device,
        weights: list[Tensor | None],
        chances: list[Tensor | None],
        reverse: bool,
    ) -> None:
        self.device = device
        self.num_nodes = {ntype: graph.num_nodes(ntype) for ntype in graph.ntypes}
        self.relations = []
        for name, weight, chance in zip(graph.canonical_etypes, weights, chances, strict=True):
            part = graph if len(graph.ntypes) == len(graph.etypes) == 1 else graph[name]
            if reverse:
                part = dgl.reverse(with_edge_list(part), copy_ndata=False)
            chance = None if chance is None else _checked_chances(chance)
            self.relations.append(Relation(part, device, weight, chance))
        self._tensors = [*weights, *chances]
        self._versions = versions_of(self._tensors)

    @staticmethod
    def of(
        graph: dgl.DGLGraph,
        device: torch.device,
        edge_weight: EdgeWeight = None,
        prob: str | None = None,
        reverse: bool = False,
    ) -> "Parent":
        """The one kept with the graph, unless its edges, weights or chances have changed since."""
        weights, chances = weights_of(graph, edge_weight), weights_of(graph, prob)
        if any(isinstance(weight, Tensor) and weight.requires_grad for weight in weights):
            return Parent(graph, device, weights, chances, reverse)  # for one pass of autograd
        cache, key = graph._graph._cache, (__name__, device, edge_weight is None, prob, reverse)
        if key not in cache or not cache[key]._was_made_from([*weights, *chances]):
            cache[key] = Parent(graph, device, weights, chances, reverse)
        return cache[key]

    def _was_made_from(self, tensors: list[Tensor | None]) -> bool:
        are_same = all(map(operator.is_, tensors, self._tensors))
        return are_same and versions_of(tensors) == self._versions

    @cached_property
    def nodes(self) -> dict[str, Edges]:
        """Each type's nodes without any edges, to check ids against."""
        indptr = torch.zeros(
            max(self.num_nodes.values()) + 1, dtype=torch.int64, device=self.device
        )
        return {ntype: Edges(indptr[: n + 1], indptr[:0], n) for ntype, n in self.num_nodes.items()}

    @cached_property
    def block_metagraph(self) -> Any:
        """DGL's graph of a block's types: each node type as a source, and then as a destination."""
        ntypes = list(self.num_nodes)
        src = [ntypes.index(relation.name[0]) for relation in self.relations]
        dst = [ntypes.index(relation.name[2]) + len(ntypes) for relation in self.relations]
        return dgl.graph_index.from_coo(2 * len(ntypes), src, dst, True)


def _checked_chances(chance: Tensor) -> Tensor:
    if chance.numel() != len(chance):
        raise InputError(
            f"prob and mask must name one number for each edge, not {tuple(chance.shape)}."
        )
    chance = chance.detach().flatten().double()
    strays = (~(chance.isfinite() & (chance >= 0))).nonzero().flatten()
    if len(strays):
        edge = int(strays[0])
        raise InputError(
            f"prob must be finite and not negative, but edge {edge} has {float(chance[edge]):g}."
        )
    return chance
