"""Many graphs, each with a label."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.config import LARGEST_RING, MOST_WALK_STEPS
from dgl_deepgcn.data.arrays import to_tensor
from dgl_deepgcn.data.dataset import Dataset
from dgl_deepgcn.errors import InputError, check_count
from dgl_deepgcn.graph import Adjacency, Edges
from dgl_deepgcn.graph.cpu import encodings
from dgl_deepgcn.graph.cpu.launch import as_array
from dgl_deepgcn.graph.neighborhoods import Neighborhoods
from dgl_deepgcn.graph.packed import PackedGraphs
from dgl_deepgcn.runtime.backend import HOST, structure_device
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.runtime.versions import versions_of

_MOST_WALKED = 20_000  # nodes in one graph; the walks take time by their square
_MOST_RING_STEPS = 10_000_000  # edges followed from one node


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GraphDataset(Dataset):
    """A `Dataset` whose examples are the graphs of `dgl.batch`.

    `labels` has a row for each graph, and `train`, `valid` and `test` select graphs.
    `Dataset.from_dgl` makes one from DGL's and OGB's datasets of graphs.

    Args:
        categories: The first columns of `feat` hold a category each, and these are their counts.
            A model reads them one-hot, so its first dense layer is a sum of embeddings.
        edge_categories: The same for `edge_feat`.
        fields: The names in `ndata` and `edata` from which `feat`, `edge_feat` and `edge_weight`
            were read, and under which new graphs must hold them.
        random_walk: The steps that `with_random_walks` has added to `feat`.
        rings: The largest ring that `with_rings` has added.
        scalings: The means and spreads that `standardized` has applied.

    Example:
        >>> import dgl
        >>> graphs = dgl.batch([dgl.rand_graph(5, 8) for _ in range(10)])
        >>> atoms, labels = torch.randint(6, (50, 1)), torch.arange(10) % 2
        >>> GraphDataset(graphs, atoms, labels, train=range(8), categories=(6,)).num_features
        6
    """

    example: ClassVar[str] = "graph"

    categories: Sequence[int] = ()
    edge_categories: Sequence[int] = ()
    fields: Mapping[str, str | None] = field(default_factory=dict)
    random_walk: int = 0
    rings: int = 0
    scalings: Sequence[tuple[Tensor, Tensor]] = ()

    def __post_init__(self) -> None:
        self._refuse("inductive", "node_time", "edge_time", "parts", "structure")
        if isinstance(self.graph, Adjacency):
            raise InputError("Join the graphs with dgl.batch.")
        if self.edge_feat is not None:
            self._set(edge_feat=to_tensor("edge_feat", self.edge_feat).float())
        super().__post_init__()
        self._set(feat=ops.dense_features(self.feat.float(), self.num_nodes))
        self._set(preparation={"random_walk": self.random_walk, "rings": self.rings})
        _check_categories("Node", self.feat, self.categories)
        if self.edge_feat is not None:
            _check_categories("Edge", self.edge_feat, self.edge_categories)

    @property
    def num_examples(self) -> int:
        return self.graph.batch_size  # type: ignore[union-attr]

    @property
    def num_features(self) -> int:
        return _one_hot_width(self.feat, self.categories)

    @property
    def num_edge_features(self) -> int:
        return 0 if self.edge_feat is None else _one_hot_width(self.edge_feat, self.edge_categories)

    def with_random_walks(self, steps: int) -> "GraphDataset":
        """With `steps` more features: a node's chance that a walk is back after 1, 2, … steps.

        They tell rings apart, which messages cannot (Dwivedi et al., 2022). A step goes to one of
        the nodes that send to this one, whatever the edge's weight, and never along a self-loop.
        """
        steps = check_count("The number of steps", steps, most=MOST_WALK_STEPS)
        packed = self._packed(HOST)
        sizes, edges = np.diff(packed.node_starts), packed.matrix.edges
        if sizes.max() > _MOST_WALKED:
            raise InputError(
                f"Graph {sizes.argmax()} has {sizes.max():,} nodes, and random-walk encodings take "
                f"at most {_MOST_WALKED:,}."
            )
        returns = encodings.return_probabilities(
            as_array(edges.indptr), as_array(edges.src), packed.node_starts, steps
        )
        return self._with_block("random_walk", torch.from_numpy(returns), random_walk=steps)

    def with_rings(self, largest: int) -> "GraphDataset":
        """With log₂(1 + n) as features, where n counts a node's rings of 3, 4, … `largest` nodes.

        A ring is a cycle without a chord (Bouritsas et al., 2022). The edges' directions, weights
        and repeats do not count.

        Example:
            >>> import dgl
            >>> square = dgl.graph(([0, 1, 2, 3, 3], [1, 2, 3, 0, 4]))  # with a tail
            >>> graphs = dgl.batch([square, square])
            >>> data = GraphDataset(graphs, torch.empty(10, 0), torch.rand(2), train=[0, 1])
            >>> data.with_rings(5).feat[[0, 4]].tolist()
            [[0.0, 1.0, 0.0], [0.0, 0.0, 0.0]]
        """
        largest = check_count("The largest ring", largest, least=3, most=LARGEST_RING)
        packed, size = self._packed(HOST), self.num_nodes
        ends = torch.stack([packed.matrix.edges.src, packed.matrix.edges.dst])
        both_ways, _ = Edges.from_pairs(ends.flatten(), ends.flip(0).flatten(), size, size)
        edges = Neighborhoods.of(Adjacency(both_ways)).edges
        counts = np.zeros((size, largest - 2), np.int64)
        stuck = encodings.count_rings(
            as_array(edges.indptr), as_array(edges.src), _MOST_RING_STEPS, counts
        )
        if stuck >= 0:
            raise InputError(
                f"Graph {packed.node_starts.searchsorted(stuck, 'right') - 1} is too dense to "
                f"count its rings of up to {largest} nodes. Count only smaller ones."
            )
        return self._with_block("rings", torch.from_numpy(counts + 1).log2(), rings=largest)

    def with_encodings(self, random_walk: int, rings: int) -> "GraphDataset":
        """`with_random_walks` and `with_rings`, as `load` takes them: 0 leaves one out."""
        dataset = self.with_random_walks(random_walk) if random_walk else self
        return dataset.with_rings(rings) if rings else dataset

    def _with_block(self, name: str, columns: Tensor, **changes: Any) -> "GraphDataset":
        """With `columns` in place of that one of the `_blocks`."""
        blocks = self._blocks() | {name: columns}
        return replace(self, feat=torch.cat([*blocks.values()], dim=1), **changes)

    def _blocks(self) -> dict[str, Tensor]:
        """The columns of `feat`, which lie in this order whichever were added first."""
        encoded = {"random_walk": self.random_walk, "rings": max(self.rings - 2, 0)}
        numbers = self.feat.shape[1] - len(self.categories) - sum(encoded.values())
        widths = {"categories": len(self.categories), "numbers": numbers, **encoded}
        return dict(zip(widths, self.feat.cpu().split([*widths.values()], dim=1), strict=True))

    def standardized(self) -> "GraphDataset":
        """With zero mean and unit variance, over the training graphs, in the nodes' own numbers.

        Categories, random walks and rings stay as they are: scaling would make a rare one huge.
        """
        if not len(self.train):
            raise InputError(
                "There are no training graphs to standardize by. "
                "Graphs that were read with like= have that dataset's scaling already."
            )
        numbers = self._blocks()["numbers"]
        if not numbers.shape[1]:
            return self
        trains = torch.zeros(self.num_examples, dtype=torch.bool).index_fill_(0, self.train, True)
        sizes = self.graph.batch_num_nodes().cpu()  # type: ignore[union-attr]
        spread, mean = torch.std_mean(numbers[trains.repeat_interleave(sizes)], 0, correction=0)
        return self._scaled(mean, torch.where(spread > 0, spread, 1))

    def _scaled(self, mean: Tensor, spread: Tensor) -> "GraphDataset":
        numbers = (self._blocks()["numbers"] - mean) / spread
        return self._with_block("numbers", numbers, scalings=(*self.scalings, (mean, spread)))

    def prepared_like(self, other: "GraphDataset") -> "GraphDataset":
        """These graphs, as they were read, with the scaling and the encodings of `other`."""
        width, needed = (each._blocks()["numbers"].shape[1] for each in (self, other))
        if width != needed:
            raise InputError(
                f"Beside their categories these nodes have {width} features, "
                f"but those of {other.name} have {needed}."
            )
        dataset = self
        for mean, spread in other.scalings:
            dataset = dataset._scaled(mean, spread)
        return dataset.with_encodings(other.random_walk, other.rings)

    def without_edge_features(self) -> "GraphDataset":
        """For a model that reads none."""
        return replace(self, edge_feat=None, edge_categories=())

    def batches(
        self, ids: Any, batch_size: int, device: str | torch.device = HOST
    ) -> Iterator[PackedGraphs]:
        """The graphs `ids` in that order, `batch_size` at a time, with categories made one-hot.

        Example:
            >>> import dgl
            >>> graphs = dgl.batch([dgl.rand_graph(5, 8) for _ in range(10)])
            >>> data = GraphDataset(graphs, torch.ones(50, 4), torch.rand(10), train=range(8))
            >>> [len(batch.feat) for batch in data.batches(data.train, 3)]
            [15, 15, 10]
        """
        ids = to_tensor("ids", ids).cpu().numpy()
        if len(strays := ids[(ids < 0) | (ids >= self.num_examples)]):
            raise InputError(f"There is no graph {strays[0]}: the last is {self.num_examples - 1}.")
        device = torch.empty(0, device=device).device  # with its index
        chosen = self._packed(device).take(ids)
        nodes = _OneHot(self.categories, device)
        edges = _OneHot(self.edge_categories, chosen.matrix.device)
        for batch in chosen.runs([*range(0, len(ids), batch_size), len(ids)]):
            edge_feat = batch.matrix.edge_feat
            yield batch.with_features(
                nodes(batch.feat), None if edge_feat is None else edges(edge_feat)
            )

    def _packed(self, device: torch.device) -> PackedGraphs:
        """Packed once, and again if torch has changed the features or weights in place."""
        versions = versions_of([self.feat, self.edge_feat, self.edge_weight])
        if device not in self._packed_on or self._packed_on[device][0] != versions:
            matrix, feat = self.matrix(structure_device(device)), upload(self.feat, device)
            sizes = self.graph.batch_num_nodes()  # type: ignore[union-attr]
            self._packed_on[device] = versions, PackedGraphs.of(matrix, sizes, feat)
        return self._packed_on[device][1]

    @cached_property
    def _packed_on(self) -> dict[torch.device, tuple[list[int], PackedGraphs]]:
        return {}

    def __repr__(self) -> str:
        return super().__repr__().replace(": ", f": {self.num_examples:,} graphs, ", 1)


class _OneHot:
    """Replaces the first columns of a matrix, which hold categories of these `counts`."""

    def __init__(self, counts: Sequence[int], device: torch.device) -> None:
        self.counts = counts
        self.offsets = upload(torch.tensor([0, *counts]).cumsum(0)[:-1], device)

    def __call__(self, rows: Tensor) -> Tensor:
        if not self.counts:
            return rows
        columns = len(self.counts)
        wide = torch.nn.functional.pad(rows[:, columns:], (sum(self.counts), 0))
        return wide.scatter_(1, rows[:, :columns].long() + self.offsets, 1.0)


def _one_hot_width(feat: Tensor, counts: Sequence[int]) -> int:
    return feat.shape[1] + sum(counts) - len(counts)


def _check_categories(what: str, feat: Tensor, counts: Sequence[int]) -> None:
    if len(counts) > feat.shape[1]:
        raise InputError(f"{what}s have {feat.shape[1]} columns, but {len(counts)} categories.")
    codes = feat[:, : len(counts)]
    wrong = ((codes < 0) | (codes >= codes.new_tensor(counts)) | (codes.frac() != 0)).nonzero()
    if len(wrong):
        row, column = wrong[0].tolist()
        raise InputError(
            f"{what} {row} has {codes[row, column]:g} in column {column}, "
            f"whose categories are 0 to {counts[column] - 1}."
        )
