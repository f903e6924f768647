"""Pairs of nodes that are not linked, drawn exactly: none is rejected and drawn again."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from dgl_deepgcn.errors import InputError

_REDRAWS, _ENTRIES_AT_ONCE = 12, 2**24


class NonLinks:
    """All pairs of two different nodes but the `links`, in either direction.

    Pairs are numbered row by row. The r-th free one is r plus the number of links before it, which
    one binary search finds. So a draw is as quick at any density, and never waits for a GPU.

    Args:
        links: (count, 2) node ids. Draws lie on their device.
        num_nodes: Of the graph.
        num_sources: In a bipartite graph, the nodes that come first. Each pair then begins with one
            of them, and ends with one of the others.

    Example:
        >>> path = torch.tensor([[0, 1], [1, 2]])
        >>> NonLinks(path, num_nodes=3).draw(100).unique(dim=0).tolist()
        [[0, 2], [2, 0]]
    """

    def __init__(self, links: Tensor, num_nodes: int, num_sources: int | None = None) -> None:
        self._first_target = num_sources or 0
        self._width = num_nodes - self._first_target
        if num_sources is None:
            loops = torch.arange(num_nodes, device=links.device)[:, None].expand(-1, 2)
            links = torch.cat([links, links.flip(1), loops])
        self._taken = self._numbers(links).unique()
        self._free_before = self._taken - torch.arange(len(self._taken), device=links.device)
        self._count = (num_sources or num_nodes) * self._width - len(self._taken)
        if not self._count:
            raise InputError(
                f"The graph is too dense for negatives: every possible pair of its {num_nodes:,} "
                "nodes is linked, so there is no link left to predict."
            )

    def draw(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """(count, 2), each pair equally likely."""
        device = self._taken.device
        return self._at(torch.randint(self._count, (count,), generator=generator, device=device))

    def draw_from(self, sources: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """A pair that begins with each of `sources`; any pair for one that is linked to all."""
        bounds = torch.stack([sources, sources + 1]) * self._width
        first, end = bounds - torch.searchsorted(self._taken, bounds)
        is_full = first == end
        first, end = first.masked_fill(is_full, 0), end.masked_fill(is_full, self._count)
        lots = torch.randint(2**62, sources.shape, generator=generator, device=sources.device)
        return self._at(first + lots % (end - first))

    def contains(self, pairs: Tensor) -> Tensor:
        """For each of `pairs`, whether it could be drawn."""
        numbers = self._numbers(pairs)
        places = torch.searchsorted(self._taken, numbers).clamp_(max=len(self._taken) - 1)
        return (self._taken[places] != numbers) & (pairs[:, 1] >= self._first_target)

    def _numbers(self, pairs: Tensor) -> Tensor:
        return pairs[:, 0] * self._width + (pairs[:, 1] - self._first_target)

    def _at(self, ranks: Tensor) -> Tensor:
        numbers = ranks + torch.searchsorted(self._free_before, ranks, right=True)
        return torch.stack([numbers // self._width, numbers % self._width + self._first_target], 1)


def equally_near(
    links: Tensor,
    negatives: Tensor,
    known: Tensor,
    num_nodes: int,
    steps: int,
    non_links: NonLinks,
    generator: torch.Generator,
) -> Tensor:
    """Redraw `negatives` (links, each, 2) until each is near just if its link is.

    A pair is near if a walk of `steps` steps over the `known` links joins it. Were all negatives
    near, a model would score by preferring what is far.
    """
    ends = torch.cat([known, known.flip(1)]).numpy().T
    matrix = sp.csr_matrix((np.ones(ends.shape[1], bool), tuple(ends)), (num_nodes, num_nodes))
    size, found = max(1, _ENTRIES_AT_ONCE // num_nodes), []
    for own, drawn in zip(links.split(size), negatives.split(size), strict=True):
        reach = matrix[own[:, 0].numpy()]
        for _ in range(steps - 1):
            reach = reach @ matrix
        found.append(_redrawn(own, drawn, reach, non_links, generator))
    return torch.cat(found)


def _redrawn(
    links: Tensor, drawn: Tensor, reach: sp.csr_matrix, non_links: NonLinks, random: torch.Generator
) -> Tensor:
    """`reach` has a row for each link, with the nodes that are near its first end."""
    rows, pairs = torch.arange(len(links)).repeat_interleave(drawn.shape[1]), drawn.flatten(0, 1)
    reach.sort_indices()
    starts, near_nodes = torch.from_numpy(reach.indptr).long(), torch.from_numpy(reach.indices)
    if not len(near_nodes):
        return drawn

    def is_near(targets: Tensor) -> Tensor:
        return torch.from_numpy(reach[np.array(rows.numpy()), np.array(targets.numpy())].A1)

    wanted = is_near(links[rows, 1])
    for _ in range(_REDRAWS):
        lots = torch.randint(2**62, rows.shape, generator=random) % starts.diff()[rows].clamp(min=1)
        places = (starts[rows] + lots).clamp(max=len(near_nodes) - 1)
        near = torch.stack([links[rows, 0], near_nodes[places].long()], 1)
        others = near.where(wanted[:, None], non_links.draw_from(links[rows, 0], random))
        is_wrong = is_near(pairs[:, 1]) != wanted
        pairs = others.where((is_wrong & non_links.contains(others))[:, None], pairs)
    return pairs.view(drawn.shape)
