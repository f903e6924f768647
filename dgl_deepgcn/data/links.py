"""A graph to learn links from, and held-out pairs to score."""

import copy
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn.data.arrays import to_tensor
from dgl_deepgcn.data.checksum import bytes_of, format_1_checksum
from dgl_deepgcn.data.dataset import Dataset
from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.files import digest
from dgl_deepgcn.graph.convert import check_graph, with_edge_list
from dgl_deepgcn.sampling.negatives import NonLinks, equally_near
from dgl_deepgcn.tasks import Links, as_task
from dgl_deepgcn.third_party import dgl

_HELD_OUT = 0.1  # of the links, for validation and again for the test
_MOST_SCORED = 5000  # links in each of the two
_NEGATIVES = 50  # for each of them
_FEWEST_LINKS = 10


class HeldOut(NamedTuple):
    """Links (count, 2), and negatives: (any, 2) that all share, or (count, each, 2)."""

    links: Any
    negatives: Any


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinkDataset(Dataset):
    """A `Dataset` whose examples are pairs of nodes. Make one by `from_graph` or `from_pairs`.

    `graph` holds only the training links, each in both directions. `valid` and `test` select rows
    of `pairs` and `labels`, and `train` is empty: training draws its own pairs.

    Args:
        pairs: (pairs, 2) the held-out links and their negatives.
        num_sources: In a bipartite graph, the nodes that come first, such as users before items.
        keys: (nodes,) whole numbers by which a saved model knows the nodes in another graph.
    """

    example: ClassVar[str] = "pair"

    pairs: Tensor
    num_sources: int | None = None
    keys: Tensor | None = None

    def __post_init__(self) -> None:
        self._refuse("inductive", "node_time", "edge_time", "parts", "edge_weight", "edge_feat")
        task = as_task(self.task or Links)
        if not isinstance(task, Links):
            raise InputError(f"The task of pairs is links, not {task.kind}.")
        self._set(task=task if task.is_fitted else task.fitted_to(self.labels[:0], 1))
        super().__post_init__()

    @staticmethod
    def from_graph(
        graph: dgl.DGLGraph,
        feat: Any = None,
        *,
        edge_time: Any = None,
        negatives: Literal["random", "hard"] = "random",
        seed: int = 0,
        num_sources: int | None = None,
        **options: Any,
    ) -> "LinkDataset":
        """Hold links out. Both directions of an edge, and its repeats, are one link.

        At random a tenth validates and a tenth tests, but at most 5,000 links each. Each is ranked
        among 50 negatives, which share one of its ends and are no edge of `graph`.

        Args:
            graph: All known edges.
            feat: (nodes, width), or None.
            edge_time: (edges,). The last tenth of the links then tests, and the tenth before it
                validates, of which at most 5,000 each are scored.
            negatives: "hard" ones are as near as their link: two steps apart, or three in a
                bipartite graph, just if it is.
            seed: Of the split and the negatives.
            num_sources: See the class.
            options: Of `Dataset`, such as `metric` and `name`.

        Example:
            >>> ring = dgl.graph((torch.arange(100), torch.arange(1, 101) % 100))
            >>> LinkDataset.from_graph(ring)
            custom: 100 nodes, 0 features; split random: 80 links train, 10 validation, 10 test
        """
        check_graph(graph)
        check_choice("kind of negatives", negatives, ("random", "hard"))
        nodes, ends = graph.num_nodes(), torch.stack(with_edge_list(graph).edges(), 1).cpu()
        random = torch.Generator().manual_seed(check_count("The seed", seed, least=0))
        if edge_time is None:
            links = distinct_links(ends.long(), nodes)
            train, *held_out = _split_at_random(links, random)
        else:
            links, times = _by_first_time(ends.long(), to_tensor("edge_time", edge_time), nodes)
            train, *held_out = _split_by_time(links, times, random)
        _check_sides(links, num_sources)
        non_links, parts = NonLinks(links, nodes, num_sources), []
        for part in held_out:
            if num_sources is None:  # either end may be the one that the negatives share
                part = part.where(torch.rand(len(part), 1, generator=random) < 0.5, part.flip(1))
            drawn = non_links.draw_from(part[:, 0].repeat_interleave(_NEGATIVES), random)
            drawn = drawn.view(len(part), _NEGATIVES, 2)
            if negatives == "hard":
                steps = 2 if num_sources is None else 3
                drawn = equally_near(part, drawn, train, nodes, steps, non_links, random)
            parts.append(HeldOut(part, drawn))
        options.setdefault("split", "random" if edge_time is None else "time")
        return LinkDataset.from_pairs(
            train, *parts, num_nodes=nodes, feat=feat, num_sources=num_sources, **options
        )

    @staticmethod
    def from_pairs(
        train: Any,
        valid: tuple[Any, Any] | None = None,
        test: tuple[Any, Any] | None = None,
        *,
        num_nodes: int,
        feat: Any = None,
        allow_repeats: bool = False,
        **options: Any,
    ) -> "LinkDataset":
        """From a split that is given.

        Args:
            train: (links, 2) node ids. Direction, repeats and self-loops do not count.
            valid, test: Each the links (count, 2) and their negatives: (any, 2) that all share,
                or (count, each, 2).
            num_nodes: Of the graph.
            feat: (nodes, width), or None.
            allow_repeats: Whether a held-out pair may be a training link, as when the task is to
                foresee who meets again.
            options: Of this class, such as `metric` and `name`.

        Example:
            >>> valid = [[0, 2]], [[0, 3], [1, 3]]
            >>> LinkDataset.from_pairs([[0, 1], [1, 2]], valid, num_nodes=4).labels[:, 0]
            tensor([1., 0., 0.])
        """
        links = distinct_links(checked_pairs("train", train, num_nodes), num_nodes)
        _check_sides(links, options.get("num_sources"))
        known = links[:, 0] * num_nodes + links[:, 1]
        pairs, labels = [links[:0]], [torch.empty(0, 2)]
        ids: dict[str, Any] = {"train": None}
        for part, given in (("valid", valid), ("test", test)):
            if given is not None:
                own_pairs, own_labels = _labelled(part, HeldOut(*given), num_nodes)
                if not allow_repeats:
                    _check_unseen(part, own_pairs, own_labels, known, num_nodes)
                ids[part] = torch.arange(len(own_pairs)) + sum(map(len, pairs))
                pairs.append(own_pairs)
                labels.append(own_labels)
        return LinkDataset(
            dgl.graph(_both_ways(links), num_nodes=num_nodes),
            torch.empty(num_nodes, 0) if feat is None else feat,
            torch.cat(labels),
            pairs=torch.cat(pairs),
            **ids,
            **options,
        )

    @property
    def num_examples(self) -> int:
        return len(self.pairs)

    @cached_property
    def links(self) -> Tensor:
        """(links, 2): the training links, ascending, each with its lower id first."""
        edges = self.matrix().edges
        return distinct_links(torch.stack([edges.dst, edges.src], 1).long(), self.num_nodes)

    @cached_property  # type: ignore[misc]
    def stored_checksum(self) -> str:
        """The pairs count too."""
        plain = copy.copy(self)
        plain._set(stored_checksum=None)
        return digest([format_1_checksum(plain), zlib.crc32(bytes_of(self.pairs).reshape(-1).data)])

    def example_columns(self) -> dict[str, np.ndarray]:
        source, target = self.pairs.numpy().T
        split = np.where(np.arange(self.num_examples) < len(self.valid), "valid", "test")
        is_link = self.labels[:, 0].numpy().astype(np.int8)
        return {"source": source, "target": target, "split": split, "link": is_link}

    def __repr__(self) -> str:
        valid, test = (int(self.labels[ids, 0].sum()) for ids in (self.valid, self.test))
        return (
            f"{self.name}: {self.num_nodes:,} nodes, {self.num_features:,} features; "
            f"split {self.split}: {len(self.links):,} links train, {valid:,} validation, "
            f"{test:,} test"
        )


def checked_pairs(name: str, given: Any, num_nodes: int) -> Tensor:
    """Node ids whose last axis holds the two ends."""
    pairs = to_tensor(name, given).cpu()
    if pairs.dim() < 2 or pairs.shape[-1] != 2 or pairs.dtype != torch.int64:
        raise InputError(
            f"`{name}` must hold node ids in the shape (pairs, 2), not {pairs.dtype} in "
            f"{tuple(pairs.shape)}."
        )
    rows = pairs.reshape(-1, 2)
    if len(strays := rows[((rows < 0) | (rows >= num_nodes)).any(1)]):
        raise InputError(
            f"`{name}` holds the pair {tuple(strays[0].tolist())}, "
            f"but the graph's nodes are 0 to {num_nodes - 1}."
        )
    return pairs


def distinct_links(ends: Tensor, num_nodes: int) -> Tensor:
    """Ascending, each with its lower id first, and without self-loops."""
    keys = torch.from_numpy(np.sort(_keys(ends, num_nodes)[ends[:, 0] != ends[:, 1]].numpy()))
    keys = keys.unique_consecutive()
    return torch.stack([keys // num_nodes, keys % num_nodes], 1)


def _keys(pairs: Tensor, num_nodes: int) -> Tensor:
    """The same number for both directions."""
    first, second = pairs.unbind(-1)
    return first.minimum(second) * num_nodes + first.maximum(second)


def _both_ways(links: Tensor) -> tuple[Tensor, Tensor]:
    """Sources and destinations. Ascending `links` give each node its neighbours in order."""
    lower, higher = links.T
    return torch.cat([lower, higher]), torch.cat([higher, lower])


def _by_first_time(ends: Tensor, time: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The distinct links, the earliest first, and when each first appeared."""
    if time.shape != (len(ends),) or time.isnan().any():
        raise InputError(f"`edge_time` must hold a time for each of the {len(ends)} edges.")
    order = time.cpu().argsort(stable=True)
    order = order[ends[order, 0] != ends[order, 1]]
    _, firsts = np.unique(_keys(ends[order], num_nodes).numpy(), return_index=True)
    order = order[np.sort(firsts)]
    return ends[order].sort(dim=1).values, time.cpu()[order]


def _split_at_random(links: Tensor, random: torch.Generator) -> list[Tensor]:
    _check_enough(links)
    count = min(int(_HELD_OUT * len(links)), _MOST_SCORED)
    shuffled = links[torch.randperm(len(links), generator=random)]
    return list(shuffled.split([len(links) - 2 * count, count, count]))


def _split_by_time(links: Tensor, times: Tensor, random: torch.Generator) -> list[Tensor]:
    """Links of one moment stay together."""
    _check_enough(links)
    moments, sizes = times.unique_consecutive(return_counts=True)
    if len(moments) < 3:
        raise InputError(
            f"A split by time needs links of three different times, and there are {len(moments)}."
        )
    ends = sizes.cumsum(0)
    valid_end = int((ends[1:-1] - (1 - _HELD_OUT) * len(links)).abs().argmin()) + 1
    train_end = int((ends[:valid_end] - (1 - 2 * _HELD_OUT) * len(links)).abs().argmin())
    train, *held_out = links.tensor_split([int(ends[train_end]), int(ends[valid_end])])
    samples = (torch.randperm(len(part), generator=random)[:_MOST_SCORED] for part in held_out)
    return [train, *(part[rows] for part, rows in zip(held_out, samples, strict=True))]


def _check_enough(links: Tensor) -> None:
    if len(links) < _FEWEST_LINKS:
        raise InputError(
            f"The graph has {len(links)} links, and {_FEWEST_LINKS} are needed to hold some out."
        )


def _check_sides(links: Tensor, num_sources: int | None) -> None:
    if num_sources is None:
        return
    if len(wrong := links[(links[:, 0] >= num_sources) | (links[:, 1] < num_sources)]):
        raise InputError(
            f"The link {tuple(wrong[0].tolist())} does not join one of the first {num_sources:,} "
            "nodes to one of the others."
        )


def _labelled(part: str, given: HeldOut, num_nodes: int) -> tuple[Tensor, Tensor]:
    """The links and then the negatives, and their labels."""
    links, negatives = (checked_pairs(part, pairs, num_nodes) for pairs in given)
    is_shared = negatives.dim() == 2
    fits = is_shared or (negatives.dim() == 3 and len(negatives) == len(links))
    if links.dim() != 2 or not fits or not links.numel() or not negatives.numel():
        raise InputError(
            f"`{part}` needs links (count, 2) and negatives (any, 2) or (count, each, 2), "
            f"not {tuple(links.shape)} and {tuple(negatives.shape)}."
        )
    pairs = torch.cat([links, negatives.reshape(-1, 2)])
    labels = torch.zeros(len(pairs), 2)
    labels[: len(links), 0] = 1
    if not is_shared:
        groups = torch.arange(len(links))
        labels[:, 1] = torch.cat([groups, groups.repeat_interleave(negatives.shape[1])])
    return pairs, labels


def _check_unseen(part: str, pairs: Tensor, labels: Tensor, known: Tensor, num_nodes: int) -> None:
    """`known` holds the ascending keys of the training links."""
    keys = _keys(pairs, num_nodes)
    seen = torch.searchsorted(known, keys) != torch.searchsorted(known, keys, right=True)
    if seen.any():
        first = int(seen.nonzero()[0])
        kind, harm = ("link", "leak") if labels[first, 0] else ("negative", "contradict")
        raise InputError(
            f"The {kind} {tuple(pairs[first].tolist())} of `{part}` is also a training link, which "
            f"would {harm} it ({int(seen.sum()):,} such pairs). Remove them or, if links may "
            "recur, pass allow_repeats=True."
        )
