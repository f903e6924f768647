"""The likeliest new links of each node. Time and memory grow with the nodes, not with the pairs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.data import LinkDataset
from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph.cpu import paths
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.neighborhoods import Neighborhoods

MOST_SUGGESTIONS = 1000  # for each node
_ALL_PAIRS = 5_000_000  # up to here every pair is scored
_SHORTLIST, _TIMES_TOP = 50, 3  # beyond, a node's shortlist has the larger of the two
_PAIRS_AT_ONCE = 262_144


class Suggestions(NamedTuple):
    """Pairs by their first node, and each node's from the best down."""

    pairs: Tensor
    scores: Tensor


def check_top(top: int) -> None:
    if check_count("top", top) > MOST_SUGGESTIONS:
        raise InputError(f"A node gets at most {MOST_SUGGESTIONS:,} suggestions, not {top:,}.")


def shortlist_size(dataset: LinkDataset, top: int) -> int | None:
    """None if every pair is scored."""
    sources, targets = _sides(dataset)
    size = max(_SHORTLIST, _TIMES_TOP * top)
    return None if len(sources) * len(targets) <= _ALL_PAIRS or size >= len(targets) else size


def suggest(
    dataset: LinkDataset, score: Callable[[Tensor], Tensor], top: int, progress: bool
) -> Suggestions:
    """For each source the `top` best of the nodes that it is not linked to."""
    check_top(top)
    neighborhoods, (sources, targets) = Neighborhoods.of(dataset.matrix()), _sides(dataset)
    size = shortlist_size(dataset, top) or len(targets)
    degrees = neighborhoods.degrees.numpy()[targets.start : targets.stop]
    popular = targets.start + np.argsort(-degrees, kind="stable")
    graph = as_array(neighborhoods.edges.indptr), as_array(neighborhoods.edges.src)
    hops, scratch = 2 if dataset.num_sources is None else 3, np.zeros(dataset.num_nodes, np.float32)
    found = []
    with tqdm(total=len(sources), unit="node", delay=3, leave=False, disable=not progress) as bar:
        for nodes in torch.arange(len(sources)).split(max(1, _PAIRS_AT_ONCE // size)):
            shortlists = torch.empty(len(nodes), size, dtype=torch.int64)
            paths.shortlists(*graph, nodes.numpy(), hops, popular, scratch, shortlists.numpy())
            found.append(_best(nodes, shortlists, score, top))
            bar.update(len(nodes))
    return Suggestions(*map(torch.cat, zip(*found, strict=True)))


def _sides(dataset: LinkDataset) -> tuple[range, range]:
    first = dataset.num_sources
    return range(first or dataset.num_nodes), range(first or 0, dataset.num_nodes)


def _best(
    nodes: Tensor, shortlists: Tensor, score: Callable[[Tensor], Tensor], top: int
) -> Suggestions:
    """Of equal scores, the one that stands earlier in its shortlist wins."""
    is_there = shortlists >= 0
    pairs = torch.stack([nodes[:, None].expand_as(shortlists), shortlists], dim=2)
    scores = torch.full(shortlists.shape, -torch.inf)
    scores[is_there] = score(pairs[is_there]).float()
    order = scores.argsort(dim=1, descending=True, stable=True)[:, :top]
    rows, kept = torch.arange(len(nodes))[:, None], is_there.gather(1, order)
    return Suggestions(pairs[rows, order][kept], scores[rows, order][kept])
