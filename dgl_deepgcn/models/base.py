"""The base of every model: a model says what one hop does, and the base runs the hops."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise, repeat
from typing import Any, ClassVar, NamedTuple, TypeAlias

from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Normalization, SelfLoops
from dgl_deepgcn.errors import InputError, check_choice, check_count, check_share
from dgl_deepgcn.graph import Adjacency, adjacency_of, normalize
from dgl_deepgcn.graph.normalization import check_normalization
from dgl_deepgcn.sampling import DropEdge
from dgl_deepgcn.stack import dgl

Graph: TypeAlias = dgl.DGLGraph | Adjacency


class State(NamedTuple):
    """What a model carries from hop to hop. Each part has one row a node."""

    h: Any  # crosses edges; a tensor, or before the first hop the input features, which may be sparse
    kept: tuple[Tensor, ...] = ()  # stays at its node: H₀, skips, earlier outputs


class GraphModel(nn.Module, ABC):
    """logits = decode(step(… step(encode(X)))), on a whole graph, a batch of graphs, or one block for each hop.

    A subclass writes `step`, which makes one sparse product and is otherwise row-wise, and may write `encode` and
    `decode`. It passes its other keyword arguments on to here.

    Args:
        dropout: The share of features dropped in training.
        drop_edge: A `DropEdge`, or its `p`. It acts in training only.
        normalization: The operator that `step` is handed; see `graph.normalize`.
        self_loops: `"one"` gives each node exactly one loop; `"add"` adds one on top of the graph's own.
    """

    reads_labels: ClassVar[bool] = False  # the input is the one-hot training labels, not the features

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        num_hops: int,
        *,
        dropout: float = 0.5,
        drop_edge: DropEdge | float | None = None,
        normalization: Normalization = "renormalized",
        self_loops: SelfLoops = "one",
        **unknown: Any,
    ) -> None:
        super().__init__()
        for name in unknown:
            check_choice(f"{type(self).__name__} option", name, self.option_names())
        check_normalization(normalization, self_loops)
        self.in_feats, self.out_feats = check_count("in_feats", in_feats), check_count("out_feats", out_feats)
        self.num_hops = num_hops
        self.dropout = check_share("dropout", dropout)
        self.drop_edge = drop_edge if drop_edge is None or isinstance(drop_edge, DropEdge) else DropEdge(drop_edge)
        self.normalization, self.self_loops = normalization, self_loops

    def encode(self, x: ops.Features) -> State:
        """Row-wise work before the first hop."""
        return State(x)

    @abstractmethod
    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        """Hop `hop`, from 0. `state.h` has a row for each source; `state.kept` and the result, for each destination."""

    def decode(self, state: State) -> Tensor:
        """Row-wise work after the last hop."""
        return state.h

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        """The parameters of the convolutions that read hidden features, which may have their own weight decay."""
        return ()

    @property
    def p(self) -> float:
        """The dropout in force: zero in evaluation."""
        return self.dropout if self.training else 0.0

    def forward(
        self, graph: Graph | Sequence[Graph], feat: ops.Features, edge_weight: Tensor | Sequence[Tensor] | None = None
    ) -> Tensor:
        """Logits (nodes, out_feats) from features (nodes, in_feats) and optional weights (edges,).

        With a list of blocks, `feat` belongs to the first one's sources, `edge_weight` is a list too, and the logits
        belong to the last one's destinations.
        """
        if isinstance(graph, Sequence):
            matrices = self._blocks(graph, edge_weight)
            operators: Iterable[Adjacency] = map(self.operator, matrices)
        else:
            matrices = [self.whole_graph(graph, edge_weight)]
            operators = self._operators(matrices[0])
        state = self.encode(ops.prepare_features(feat, matrices[0].num_src if matrices else len(feat), self.in_feats))
        for hop, adjacency in zip(range(self.num_hops), operators, strict=False):
            if adjacency.is_block:
                state = State(state.h, tuple(part[: adjacency.num_dst] for part in state.kept))
            state = self.step(hop, adjacency, state)
        return self.decode(state)

    def bind(self, graph: Graph, feat: ops.Features, edge_weight: Tensor | None = None) -> Callable[[], Tensor]:
        """`forward` on inputs that will not change, with all that can be done ahead of training done once."""
        matrix = self.whole_graph(graph, edge_weight)
        return partial(self, matrix, ops.prepare_features(feat, matrix.num_src, self.in_feats))

    def operator(self, matrix: Adjacency) -> Adjacency:
        """Drop edges, then normalise."""
        if self.drop_edge is not None:
            matrix = self.drop_edge.draw(matrix)
        return normalize(matrix, self.normalization, self.self_loops)

    def whole_graph(self, graph: Graph, edge_weight: Any) -> Adjacency:
        """The matrix of a graph that is not a block."""
        matrix = _matrix(graph, edge_weight)
        if matrix.is_block:
            raise InputError(f"Pass a list of {self.num_hops} blocks, one for each hop, not a single block.")
        return matrix

    def parameter_groups(self, weight_decay: float, conv_weight_decay: float | None = None) -> list[dict[str, Any]]:
        """Groups for a torch optimiser: `conv_weight_decay` for `conv_parameters`, `weight_decay` for the rest."""
        convs = {} if conv_weight_decay is None else dict.fromkeys(self.conv_parameters())
        rest = [parameter for parameter in self.parameters() if parameter not in convs]
        groups = (rest, weight_decay), (list(convs), conv_weight_decay)
        return [{"params": parameters, "weight_decay": decay} for parameters, decay in groups if parameters]

    @classmethod
    def option_names(cls) -> list[str]:
        """The arguments of this model's constructor, with those that it passes on to its bases."""
        names: list[str] = []
        for base in cls.__mro__[: cls.__mro__.index(GraphModel) + 1]:
            if "__init__" in vars(base):
                spec = inspect.getfullargspec(vars(base)["__init__"])
                names += spec.kwonlyargs if names else spec.args[1:] + spec.kwonlyargs
                if spec.varkw is None:
                    break
        return list(dict.fromkeys(names))

    def extra_repr(self) -> str:
        return f"hops={self.num_hops}, dropout={self.dropout}, normalization={self.normalization}"

    def _operators(self, matrix: Adjacency) -> Iterator[Adjacency]:
        if self.drop_edge is not None and self.drop_edge.layerwise:
            return map(self.operator, repeat(matrix))
        return repeat(self.operator(matrix))

    def _blocks(self, blocks: Sequence[Graph], edge_weight: Any) -> list[Adjacency]:
        if len(blocks) != self.num_hops:
            raise InputError(
                f"{type(self).__name__} takes {self.num_hops} hops but got {len(blocks)} blocks. "
                "Sample model.num_hops blocks, or pass the whole graph or a subgraph."
            )
        weights = [None] * len(blocks) if edge_weight is None else edge_weight
        if not isinstance(weights, Sequence) or len(weights) != len(blocks):
            raise InputError("With blocks, edge_weight must be a list that holds each block's weights.")
        matrices = list(map(_matrix, blocks, weights))
        if any(first.num_dst != second.num_src for first, second in pairwise(matrices)):
            raise InputError("The blocks do not chain: each one's destinations must be the next one's sources.")
        return matrices


def _matrix(graph: Graph, edge_weight: Tensor | None) -> Adjacency:
    if not isinstance(graph, Adjacency):
        return adjacency_of(graph, edge_weight)
    if edge_weight is not None or graph.loop_count is None:
        raise InputError("A model takes an Adjacency only as adjacency_of(graph, edge_weight) returns it.")
    return graph
