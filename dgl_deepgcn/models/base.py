"""The base of every model: a model says what one hop does, and the base runs the hops."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import Normalization, SelfLoops
from dgl_deepgcn.errors import InputError, check_choice, check_count, check_share
from dgl_deepgcn.execution import (
    Binding,
    Border,
    Bound,
    Checkpointed,
    Chunked,
    Hops,
    Operators,
    Replayed,
    Reversible,
    State,
)
from dgl_deepgcn.execution.binding import rows_of
from dgl_deepgcn.execution.chunked import fits_on
from dgl_deepgcn.graph import Adjacency, normalize
from dgl_deepgcn.graph.normalization import check_normalization
from dgl_deepgcn.models import graph_argument
from dgl_deepgcn.models.graph_argument import Graph
from dgl_deepgcn.models.modules import call_on_graph
from dgl_deepgcn.models.parts import Part
from dgl_deepgcn.ops.backend import uncompiled
from dgl_deepgcn.ops.features import check_form
from dgl_deepgcn.ops.stock import Stock, is_watched, runs_stock_code
from dgl_deepgcn.runtime.backend import HOST, structure_device
from dgl_deepgcn.runtime.draws import new_seed
from dgl_deepgcn.sampling import DropEdge

_LARGE = 1_000_000  # edges; from here on backward draws a hop's edges again rather than keep them
_CHUNK = 65_536  # nodes, for inference on features that must be moved or converted first
_EDGE_BYTES = 40  # that grouping an edge on a GPU takes


class GraphModel(Stock, ABC):
    """logits = decode(step(… step(encode(X)))), on a graph, or on one block for each hop.

    A subclass writes `step`, which makes one sparse product and is otherwise row-wise. It may
    write `encode` and `decode`, and passes its other keyword arguments on to here.

    Args:
        in_feats, out_feats: The widths of the input and the logits.
        num_hops: How often `step` is called.
        dropout: The share of features dropped in training.
        input_dropout: Whether `drop_input` drops that share too, or a share of its own.
        drop_edge: A `DropEdge`, or its `p`. It acts in training only.
        normalization: The operator that `step` is handed; see `graph.normalize`.
        self_loops: "one" gives each node exactly one loop; "add" adds one to the graph's own.
        checkpoint: Train in about √(2·hops) activations' memory, for a second forward pass.

    Example:
        >>> import dgl, torch
        >>> class Smooth(GraphModel):
        ...     def step(self, hop, adjacency, state):
        ...         return State(ops.propagate(adjacency, state.h))
        >>> Smooth(4, 4, num_hops=3)(dgl.rand_graph(50, 200), torch.ones(50, 4)).shape
        torch.Size([50, 4])
    """

    # `encode` reads its input only through `ops`, so that may be `SparseFeatures`.
    takes_sparse: ClassVar[bool] = False
    # The input is the one-hot training labels, not the features.
    reads_labels: ClassVar[bool] = False
    # Its one step reads nodes at any distance.
    needs_whole_graph: ClassVar[bool] = False
    # The width of `adjacency.edge_feat`, if its steps read that.
    edge_feats: int = 0
    # Backward can rebuild its states; see `execution.Reversible`.
    reversible: bool = False

    def __init__(
        self,
        in_feats: int,
        out_feats: int,
        num_hops: int,
        *,
        dropout: float = 0.5,
        input_dropout: bool | float = True,
        drop_edge: DropEdge | float | None = None,
        normalization: Normalization = "renormalized",
        self_loops: SelfLoops = "one",
        checkpoint: bool = False,
        **unknown: Any,
    ) -> None:
        super().__init__()
        for name in unknown:
            check_choice(f"{type(self).__name__} option", name, self.option_names())
        check_normalization(normalization, self_loops)
        self.in_feats = check_count("in_feats", in_feats)
        self.out_feats = check_count("out_feats", out_feats)
        self.num_hops = num_hops
        self.dropout = check_share("dropout", dropout)
        if drop_edge is not None and not isinstance(drop_edge, DropEdge):
            drop_edge = DropEdge(drop_edge)
        self.drop_edge = drop_edge
        if isinstance(input_dropout, bool):
            input_dropout = dropout if input_dropout else 0.0
        self.input_dropout = check_share("input_dropout", input_dropout)
        self.normalization, self.self_loops, self.checkpoint = normalization, self_loops, checkpoint

    def encode(self, x: ops.Features) -> State:
        """Row-wise work before the first hop."""
        return State(self.drop_input(x))

    @abstractmethod
    def step(self, hop: int, adjacency: Adjacency, state: State) -> State:
        """One hop, counted from 0.

        `state.h` has a row for each source. `state.kept` and the result have one for each
        destination.
        """

    def decode(self, state: State) -> Tensor:
        """Row-wise work after the last hop."""
        return state.h

    def conv_parameters(self) -> Iterable[nn.Parameter]:
        """Those of the convolutions on hidden features, which may have their own weight decay."""
        return ()

    @property
    def p(self) -> float:
        """The dropout in force: zero in evaluation."""
        return self.dropout if self.training else 0.0

    def drop_input(self, x: ops.Features) -> ops.Features:
        return ops.dropout(x, self.input_dropout if self.training else 0.0)

    @uncompiled
    def forward(
        self,
        graph: Graph | Sequence[Graph],
        feat: ops.Features,
        edge_weight: Any = None,
        *,
        edge_feat: Any = None,
        eweight: Tensor | None = None,
        embed: bool = False,
    ) -> Tensor:
        """The logits, (nodes, out_feats).

        Args:
            graph: A graph, a batch of graphs, or a list of `num_hops` blocks. The logits are then
                those of the last block's destinations.
            feat: (nodes, in_feats), dense or sparse; with blocks, of the first one's sources.
            edge_weight: (edges,), or a list with each block's. Our samplers' blocks and subgraphs
                carry their own.
            edge_feat: (edges, edge_feats), or a list, for a model that reads edges' features.
            eweight: The name under which DGL's `GNNExplainer` passes `edge_weight`.
            embed: Give the hidden vectors that the last layer reads, in place of the logits.
        """
        if eweight is not None:
            edge_weight = eweight if edge_weight is None else eweight * edge_weight
        if embed:
            call = partial(GraphModel.forward, self, graph, feat, edge_weight, edge_feat=edge_feat)
            return self._hidden(call)
        device = ops.graph_device(feat)
        if not isinstance(graph, Sequence):
            matrix = self.whole_graph(graph, edge_weight, device, edge_feat)
            return self.run_whole(matrix, self.prepare(feat, matrix.num_src))
        matrices = graph_argument.block_matrices(self, graph, edge_weight, edge_feat, device)
        blocks = list(map(self.operator, matrices))
        x = self.prepare(feat, blocks[0].num_src if blocks else len(feat))
        return self.run(blocks.__getitem__, x)

    @property
    def is_its_hops(self) -> bool:
        """Whether a call computes just `encode`, the steps and `decode`, and so can be batched.

        It does not if a subclass overrides `forward`, or a hook on the model can change its result.
        """
        kind = type(self)
        inherits = kind.forward is GraphModel.forward and kind.__call__ is nn.Module.__call__
        return inherits and not is_watched(self)

    def prepare(self, feat: ops.Features, num_nodes: int, first_node: int = 0) -> ops.Features:
        """Checked features, in the fastest form that this model takes."""
        convert = ops.prepare_features if self.takes_sparse else ops.dense_features
        return convert(feat, num_nodes, self.in_feats, first_node)

    def run(
        self,
        operators: Operators,
        x: ops.Features,
        border: Border | None = None,
        matrix: Adjacency | None = None,
    ) -> Tensor:
        """Hop after hop, on checked features and each hop's normalised operator.

        `matrix` is the one that the operators come from, if later passes may come from it too.
        """
        if self.reversible and torch.is_grad_enabled():
            return Reversible(self, operators, border).run(x)
        if self.checkpoint and torch.is_grad_enabled():
            return Checkpointed(self, operators, border).run(x)
        drops_edges = self.drop_edge is not None and self.drop_edge.active
        if matrix is None or matrix.edges.is_batch or drops_edges:
            return Hops(self, operators, border).run(x)
        return Replayed(self, operators, matrix).run(x)

    def run_whole(self, matrix: Adjacency, x: ops.Features) -> Tensor:
        """`run` on a whole graph's matrix."""
        return self.run(self.operators(matrix), x, matrix=matrix)

    @torch.no_grad()
    def inference(
        self,
        graph: Graph,
        feat: ops.Features | np.ndarray,
        batch_size: int | None = None,
        edge_weight: Tensor | None = None,
        edge_feat: Tensor | None = None,
    ) -> Tensor:
        """The logits of `model(graph, feat)` in evaluation mode, hop by hop, on the host.

        Args:
            graph: The whole graph.
            feat: (nodes, in_feats). It stays where it is, and may be a memory-mapped array.
            batch_size: Nodes at a time. By default features on the model's device are taken all at
                once, which is fastest and needs little more memory.
            edge_weight, edge_feat: As for `forward`.

        Example:
            >>> import dgl, torch
            >>> from dgl_deepgcn.models import GCN
            >>> GCN(4, 8, 3).inference(dgl.rand_graph(50, 200), torch.ones(50, 4), 16).shape
            torch.Size([50, 3])
        """
        x = ops.as_table(feat)
        size = None if batch_size is None else check_count("batch_size", batch_size)
        if not self.is_its_hops:
            if size is not None and size < len(x):
                raise InputError(
                    f"{type(self).__name__} has a forward or a hook of its own, which cannot be "
                    "run in chunks. Leave batch_size out, or move that code into encode, step or "
                    "decode."
                )
            x = ops.moved(x, self._like(x))
            with evaluating(self):
                return call_on_graph(self, graph, x, edge_weight, edge_feat).cpu()
        device = structure_device(self._like(x).device)
        if not fits_on(device, _EDGE_BYTES * graph_argument.count_edges(graph)):
            device = HOST
        return self.infer(self.whole_graph(graph, edge_weight, device, edge_feat), x, size).cpu()

    @torch.no_grad()
    def infer(self, matrix: Adjacency, x: ops.Features, size: int | None) -> Tensor:
        """`inference` with the graph where it is. The logits stay on a GPU that holds them."""
        check_form(x, matrix.num_src, self.in_feats)
        if isinstance(x, Tensor) and x.layout != torch.strided:
            x = ops.prepare_features(x, len(x))
        like = self._like(x)
        if size is None and (x.device, x.dtype) != (like.device, like.dtype):
            size = None if self.needs_whole_graph else _CHUNK
        with evaluating(self):
            operator = self.operator(matrix)
            if size is not None and size < len(x):
                return Chunked(self, operator, like, size).run(x)
            return Hops(self, lambda _: operator).run(self.prepare(ops.moved(x, like), len(x)))

    def _like(self, x: ops.Features) -> Tensor:
        """A tensor with the device and the dtype that this model computes in."""
        return next(self.parameters(), x.values if isinstance(x, ops.SparseFeatures) else x)

    def embed(
        self,
        graph: Graph,
        feat: ops.Features,
        edge_weight: Tensor | None = None,
        edge_feat: Tensor | None = None,
    ) -> Tensor:
        """Each node's hidden vector in evaluation mode: what the last layer reads."""
        return self._hidden(
            partial(self.inference, graph, feat, len(feat), edge_weight, edge_feat)
        ).cpu()

    def _hidden(self, compute_logits: Callable[[], Tensor]) -> Tensor:
        """What the last layer read at the nodes that have logits, or else the logits."""
        read: list[Any] = [None]

        def remember(_: nn.Module, arguments: tuple) -> None:
            read[0] = next(part for part in arguments if isinstance(part, ops.Features))

        with ExitStack() as hooks:
            for module in self.modules():
                if isinstance(module, Part):
                    hooks.enter_context(module.register_forward_pre_hook(remember))
            logits = compute_logits()
        return read[0][: len(logits)] if isinstance(read[0], Tensor) else logits

    def reset_parameters(self) -> None:
        """Draw all weights anew, and forget BatchNorm's statistics."""
        for module in self.modules():
            if module is not self and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def bind(
        self,
        graph: Graph,
        feat: ops.Features,
        edge_weight: Tensor | None = None,
        rows: Any = None,
        edge_feat: Tensor | None = None,
    ) -> Bound:
        """`forward` on inputs that will not change, with all that can be done ahead done once.

        Args:
            graph, feat, edge_weight, edge_feat: As for `forward`, on a whole graph. If one of them
                is learned, all are read again on each call.
            rows: Node ids. Only their logits are given, and work that they do not need is skipped.

        Example:
            >>> import dgl, torch
            >>> from dgl_deepgcn.models import GCN
            >>> graph, feat = dgl.rand_graph(50, 200), torch.ones(50, 4)
            >>> forward = GCN(4, 8, 3).bind(graph, feat, rows=[7, 2])
            >>> forward().shape
            torch.Size([2, 3])
        """
        matrix = self.whole_graph(graph, edge_weight, ops.graph_device(feat), edge_feat)
        ids = None if rows is None else matrix.edges.checked_ids(rows)
        call = rows_of(partial(call_on_graph, self, graph, feat, edge_weight, edge_feat), ids)
        inputs = feat, edge_weight, edge_feat
        if not self.is_its_hops or any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
            return call
        shortcut = Binding(self, matrix, ids).to(self.prepare(feat, matrix.num_src))
        if runs_stock_code(self):  # so far: a hook may come later
            return lambda: shortcut() if runs_stock_code(self) else call()
        return lambda: shortcut() if self.is_its_hops else call()

    def reversible_branches(self) -> nn.ModuleList | None:
        """Each hop's `branch` as a module, if `execution.Reversible` may call it, not `step`."""
        return None

    def precomputed(self, matrix: Adjacency, x: ops.Features, rows: Tensor | None) -> Bound | None:
        """A quicker way than hop after hop to the logits of `rows` on fixed inputs, if any."""
        return None

    def operator(self, matrix: Adjacency) -> Adjacency:
        """Drop edges, then normalise."""
        width = 0 if matrix.edge_feat is None else matrix.edge_feat.shape[1]
        if width != self.edge_feats:
            raise InputError(
                f"The edges have {width} features, but {type(self).__name__} reads "
                f"{self.edge_feats}. DeepGCN(..., edge_feats=k) takes edge_feat of width k."
            )
        normalized = partial(
            normalize, normalization=self.normalization, self_loops=self.self_loops
        )
        sampler = self.drop_edge
        if sampler is None or not sampler.active:
            return normalized(matrix)
        seed = new_seed()
        if not sampler.layerwise or len(matrix.edges) < _LARGE:
            return normalized(sampler.draw(matrix, seed))
        frozen = copy.copy(sampler)
        return Adjacency.forgettable(lambda: normalized(frozen.draw(matrix, seed)))

    def operators(self, matrix: Adjacency) -> Operators:
        """Each hop's operator for one forward pass: one repeated, or a new draw on each call."""
        if self.drop_edge is not None and self.drop_edge.layerwise:
            return lambda _: self.operator(matrix)
        drawn: list[Adjacency] = []

        def one_for_all(_: int) -> Adjacency:
            if not drawn:
                drawn.append(self.operator(matrix))
            return drawn[0]

        return one_for_all

    def whole_graph(
        self, graph: Graph, edge_weight: Any, device: torch.device = HOST, edge_feat: Any = None
    ) -> Adjacency:
        """The matrix of a graph that is not a block."""
        return graph_argument.whole_matrix(self, graph, edge_weight, edge_feat, device)

    def parameter_groups(
        self, weight_decay: float, conv_weight_decay: float | None = None
    ) -> list[dict[str, Any]]:
        """Groups for a torch optimiser.

        Args:
            weight_decay: For all parameters, unless `conv_weight_decay` is given.
            conv_weight_decay: For `conv_parameters`.
        """
        convs = {} if conv_weight_decay is None else dict.fromkeys(self.conv_parameters())
        rest = [parameter for parameter in self.parameters() if parameter not in convs]
        groups = (rest, weight_decay), (list(convs), conv_weight_decay)
        return [
            {"params": parameters, "weight_decay": decay}
            for parameters, decay in groups
            if parameters
        ]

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


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    try:
        if training:
            model.eval()
        yield
    finally:
        for module in training:
            module.training = True
