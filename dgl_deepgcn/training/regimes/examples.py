"""Steps on whole graphs or on pairs of nodes. Their ids are those of graphs, or of pairs."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.data import Dataset, GraphDataset, LinkDataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.graph.packed import PackedGraphs
from dgl_deepgcn.models import GraphModel, GraphPredictor, LinkPredictor
from dgl_deepgcn.models.modules import edge_arguments
from dgl_deepgcn.runtime.backend import structure_device
from dgl_deepgcn.runtime.transfer import upload
from dgl_deepgcn.sampling.negatives import NonLinks
from dgl_deepgcn.tasks.links import PairExamples
from dgl_deepgcn.third_party import dgl
from dgl_deepgcn.training.regimes.base import Batch, Regime, Setting
from dgl_deepgcn.training.regimes.modules import dgl_runs_on
from dgl_deepgcn.training.world import World

_FOR_NODES = (
    *("regime", "fanout", "parts", "parts_per_batch", "memory_gb"),
    *("consistency", "label_input", "correct_and_smooth"),
)
_NODES_AT_ONCE = 16_384  # in a batch of graphs without gradients, on average


def check_setting(model: nn.Module, dataset: Dataset, config: TrainOptions, world: World) -> None:
    """Refuse what suits only nodes."""
    for name in _FOR_NODES:
        if getattr(config, name) != TrainOptions.model_fields[name].default:
            raise InputError(f"The option {name} is for tasks on nodes, not on {dataset.example}s.")
    if world.size > 1:
        raise InputError(f"Tasks on {dataset.example}s train in one process. Leave torchrun out.")
    if isinstance(dataset, LinkDataset):
        if not isinstance(model, LinkPredictor):
            raise InputError(
                f"Links need a decoder: pass LinkPredictor({type(model).__name__}(...))."
            )
    elif isinstance(model, GraphModel | LinkPredictor):
        raise InputError(
            f"{type(model).__name__} gives no row for a graph: pass "
            "GraphPredictor(encoder, out_feats)."
        )


class _ExampleRegime(Regime):
    """All the data lies beside the model, and no part of the split has a view of its own."""

    def __init__(self, setting: Setting) -> None:
        self.model, self.dataset, self.inputs = setting.model, setting.dataset, setting.inputs
        self.config, self.plan, self.world = setting.config, setting.plan, setting.world
        self.device = structure_device(self.inputs.like.device)
        self.valid = upload(self.inputs.examples.nodes("valid"), self.device)


class GraphBatches(_ExampleRegime):
    """`batch_size` graphs a step. The training graphs are put in a new order once an epoch."""

    dataset: GraphDataset

    def batches(self) -> Iterator[Batch]:
        train, size = self.inputs.train, self.config.batch_size
        order = train[torch.randperm(len(train))]
        batches = self.dataset.batches(order, size, self.inputs.like.device)
        for ids, batch in zip(upload(order, self.device).split(size), batches, strict=True):
            yield Batch(ids, partial(on_graphs, self.model, batch))

    def validate(self) -> Tensor:
        return graph_outputs(self.model, self.dataset, self.inputs.examples.nodes("valid"))

    def predict(self) -> Tensor:
        return graph_outputs(self.model, self.dataset).cpu()


@torch.no_grad()
def graph_outputs(model: nn.Module, dataset: GraphDataset, ids: Tensor | None = None) -> Tensor:
    """For the graphs `ids`, or for all."""
    return torch.cat([on_graphs(model, batch) for batch in in_large_batches(model, dataset, ids)])


def in_large_batches(
    model: nn.Module, dataset: GraphDataset, ids: Tensor | None = None
) -> Iterator[PackedGraphs]:
    size = max(1, _NODES_AT_ONCE * dataset.num_examples // max(1, dataset.num_nodes))
    ids = torch.arange(dataset.num_examples) if ids is None else ids
    return dataset.batches(ids, size, next(model.parameters()).device)


def on_graphs(model: nn.Module, batch: PackedGraphs) -> Tensor:
    """A user's own module gets the batch as a DGL graph."""
    like = next(model.parameters())
    feat = batch.feat.to(like.dtype)
    if isinstance(model, GraphPredictor) and type(model).forward is GraphPredictor.forward:
        if feat.shape[1] != model.encoder.in_feats:
            raise InputError(
                f"The input has {feat.shape[1]} columns, "
                f"but the encoder's in_feats is {model.encoder.in_feats}."
            )
        return model(batch, feat)
    graph, given = _as_dgl(batch)
    on_edges = {name: x.to(like) for name, x in edge_arguments(model, **given).items()}
    outputs = model(graph.to(like.device) if dgl_runs_on(like.device) else graph, feat, **on_edges)
    if len(outputs) != len(batch):
        raise InputError(
            f"{type(model).__name__} gave {len(outputs)} rows for {len(batch)} graphs. "
            "It must pool each graph's nodes, as AvgPooling does."
        )
    return outputs


def _as_dgl(batch: PackedGraphs) -> tuple[dgl.DGLGraph, dict[str, Any]]:
    """Also its `edge_weight` and `edge_feat`. A self-loop has zeros for features."""
    matrix, edges = batch.matrix, batch.matrix.edges
    assert matrix.loop_count is not None and matrix.diagonal is not None
    loops = torch.repeat_interleave(matrix.loop_count.long())
    dst, order = torch.cat([edges.dst, loops]).sort(stable=True)
    graph = dgl.graph(
        (torch.cat([edges.src, loops])[order].cpu(), dst.cpu()), num_nodes=edges.num_dst
    )
    graph.set_batch_num_nodes(batch.starts.diff().cpu())
    graph.set_batch_num_edges(torch.searchsorted(dst, batch.starts).diff().cpu())
    weight, feat = matrix.weight, matrix.edge_feat
    if weight is not None:
        weight = torch.cat([weight, (matrix.diagonal / matrix.loop_count)[loops]])[order]
    if feat is not None:
        feat = nn.functional.pad(feat, (0, 0, 0, len(loops)))[order]
    return graph, {"edge_weight": weight, "edge_feat": feat}


class PairBatches(_ExampleRegime):
    """`batch_size` links a step, and as many negatives, on the graph without those links.

    Negatives avoid the training links only. Sparing the held-out ones too would tell them apart.
    """

    dataset: LinkDataset

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        like, feat = self.inputs.like, self.inputs.feat
        self._matrix: Adjacency = self.dataset.matrix(self.device)
        self._feat = ops.moved(feat, like) if feat.shape[1] else None
        self._links = upload(self.dataset.links, self.device)
        self._pairs = upload(self.dataset.pairs, self.device)
        if len(self._links) < 2:
            raise InputError("Learning links needs two training links at least.")
        self._non_links = NonLinks(self._links, self.dataset.num_nodes, self.dataset.num_sources)

    def batches(self) -> Iterator[Batch]:
        examples, count = self.inputs.examples, len(self._links)
        assert isinstance(examples, PairExamples)
        # Steps are equal, and at least two, so that some links are always left to pass messages.
        steps = max(2, -(-count // self.config.batch_size))
        order = upload(torch.randperm(count), self.device)
        turns = torch.arange(count, dtype=torch.int32, device=self.device) % steps
        turn_of_edge = torch.empty_like(turns).scatter_(0, order, turns)[self._link_of_edge]
        for step in range(steps):
            links = self._links.index_select(0, order[step::steps])
            pairs = torch.cat([links, self._non_links.draw(len(links))])
            others = self._matrix.select(turn_of_edge != step)
            ids = examples.drawn(len(links), self.device)
            yield Batch(ids, partial(self.model, others, self._feat, pairs))

    @torch.no_grad()
    def validate(self) -> Tensor:
        return self.model(self._matrix, self._feat, self._pairs.index_select(0, self.valid))

    @torch.no_grad()
    def predict(self) -> Tensor:
        return self.model(self._matrix, self._feat, self._pairs).cpu()

    @cached_property
    def _link_of_edge(self) -> Tensor:
        src, dst = self._matrix.edges.src.long(), self._matrix.edges.dst.long()
        size = self.dataset.num_nodes
        keys = self._links[:, 0] * size + self._links[:, 1]
        return torch.searchsorted(keys, src.minimum(dst) * size + src.maximum(dst))
