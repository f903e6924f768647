"""Choose how to batch before anything large is allocated, and refuse what cannot fit."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.shards import given_parts, usual_parts
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.execution.footprint import PROBE_NODES, measure
from dgl_deepgcn.graph.edges import MAX_SIZE
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.models.modules import takes_blocks
from dgl_deepgcn.runtime.backend import HOST
from dgl_deepgcn.runtime.disk import cache_folder, check_room
from dgl_deepgcn.runtime.memory import free_bytes
from dgl_deepgcn.training.inputs import Inputs
from dgl_deepgcn.training.world import World

_GB = 1e9
# Bytes for each edge.
_TRAINING_EDGE = 24  # an operator with its transpose
_INFERENCE_EDGE = 4  # its values alone
_RESIDENT_EDGE = 48  # the graph on a GPU, and the sorting that groups its edges
_DRAWN_EDGE = 12  # one DropEdge draw
_SPARSE_ENTRY = 24  # of the features
_NODE = 64  # bytes for each node in every process: degrees, scales, parts and numbers
# Copies of the weights (gradients, Adam, the best ones), and of all nodes' logits.
_WEIGHT_COPIES, _CONSISTENCY_LOGITS, _SMOOTHING_LOGITS = 6, 3, 14
_SCORING_LOGITS = 3  # of the validation or test nodes
_IDLE_BUFFERS = 1.25  # the host's pool of buffers holds this much of what is in use

_BATCH_NODES = 65_536  # larger groups only mean fewer steps
_INFERENCE_ROWS = 16_384
_FEWEST_NODES_A_PART = 64


@dataclass(frozen=True)
class Plan:
    regime: str
    checkpoint: bool = False
    parts: int = 0
    metis_parts: int | None = None  # None if the dataset brings its own
    parts_per_batch: int = 0
    inference_rows: int | None = None
    device_bytes: float = 0.0  # estimated for a training step
    host_bytes: float = 0.0  # estimated for inference
    history_bytes: float = 0.0
    resident: Literal["all", "graph", "nothing"] = "all"  # of the data, on the model's device
    disk_bytes: float = 0.0  # of inference's states, history and logits, if those are on disk

    @property
    def on_disk(self) -> bool:
        return self.disk_bytes > 0

    @property
    def peak_bytes(self) -> float:
        return max(self.device_bytes, self.host_bytes) + self.history_bytes

    def __str__(self) -> str:
        clauses = [self.regime]
        if self.parts:
            clauses.append(f"{self.parts_per_batch} of {self.parts} parts a step")
        if self.checkpoint:
            clauses.append("with checkpointing")
        if self.on_disk:
            clauses.append("inference on disk")
        return ", ".join(clauses)

    def flags(self) -> str:
        """How to ask for this plan on the command line."""
        flags = [f"--regime {self.regime}"]
        if self.checkpoint:
            flags.append("--checkpoint")
        if self.metis_parts is not None:
            flags.append(f"--parts {self.parts}")
        if self.parts:
            flags.append(f"--parts-per-batch {self.parts_per_batch}")
        return " ".join(flags)


def make_plan(
    model: nn.Module,
    dataset: Dataset,
    inputs: Inputs,
    config: TrainOptions,
    device: torch.device,
    world: World,
) -> Plan:
    """`regime="auto"` takes the first that fits: the full graph, checkpointing, partitions."""
    if world.size > 1 and config.regime == "full":
        raise InputError(
            "Several processes cannot share the full regime. "
            "Choose from: partitions, history, neighbors."
        )
    if takes_blocks(model) and config.regime == "neighbors":
        return Plan("neighbors", resident="graph")  # nothing is known of its memory
    obstacle = _obstacle_to_batches(model)
    if obstacle and (config.regime not in ("auto", "full") or world.size > 1):
        raise InputError(obstacle)
    sample = inputs.batch(None, torch.arange(min(dataset.num_nodes, PROBE_NODES)))
    if not isinstance(model, GraphModel) or (obstacle and model.in_feats != sample.shape[1]):
        return Plan("full")  # nothing is known of its memory
    if len(dataset.matrix().edges) > MAX_SIZE:
        _check_addressable(model, config, obstacle)
    planner = _Planner(model, dataset, inputs, sample, config, device, world)

    whole = [planner.full(model.checkpoint), planner.full(True)]
    if world.size > 1 or planner.is_vast:
        whole = []
    if config.regime == "auto":
        wanted = whole if obstacle else whole + planner.grouped("partitions")
    elif config.regime == "full":
        wanted = whole[:1]
    elif config.regime == "neighbors":
        wanted = [planner.neighbors(config.batch_size)]
    else:
        wanted = planner.grouped(config.regime)
    if plan := planner.first_that_fits(wanted):
        if plan.on_disk:
            check_room(cache_folder(), plan.disk_bytes * world.on_machine, "Exact inference")
        return plan

    others = whole if obstacle else whole + planner.grouped("partitions", free=True)
    if other := planner.first_that_fits(others):
        advice = f"This would fit, in about {other.peak_bytes / _GB:.3g} GB: {other.flags()}"
    elif config.correct_and_smooth and planner.smoothing > planner.host_budget:
        advice = "Leave out correct_and_smooth, which needs that much."
    else:
        advice = obstacle or (
            "Not even exact inference fits: "
            "choose a narrower model, or more machines with torchrun."
        )
    least = min(wanted, key=lambda plan: plan.peak_bytes)
    limit = "are free" if config.memory_gb is None else "are allowed"
    raise InputError(
        f"The regime {least} needs about {least.peak_bytes / _GB:.3g} GB, "
        f"but {planner.budget / _GB:.3g} GB {limit}. {advice}"
    )


def _check_addressable(model: GraphModel, config: TrainOptions, obstacle: str | None) -> None:
    """A batch numbers its edges in 32 bits, and these would make one of the whole graph."""
    draws_on_whole = model.drop_edge is not None and config.regime in ("neighbors", "history")
    if obstacle or draws_on_whole or config.regime == "full" or config.correct_and_smooth:
        raise InputError(
            f"A graph of more than {MAX_SIZE:,} edges is only read in batches. That rules out the "
            "full regime, correct_and_smooth, and DropEdge outside the partitions regime. "
            f"{obstacle or ''}".strip()
        )


def _obstacle_to_batches(model: nn.Module) -> str | None:
    if not isinstance(model, GraphModel):
        return (
            "Only a GraphModel can be trained in every regime. A module with forward(graph, feat) "
            "takes the full graph, and one with forward(blocks, x) that or neighbors."
        )
    if not model.is_its_hops:
        return (
            f"{type(model).__name__} has a forward or a hook of its own, which batches would "
            "skip. Train it on the full graph, or move that code into encode, step or decode."
        )
    return None


class _Partition(NamedTuple):
    parts: int
    largest: float  # nodes
    is_given: bool  # by the dataset


class _Planner:
    """Estimates the bytes that each plan takes beyond the data."""

    def __init__(
        self,
        model: GraphModel,
        dataset: Dataset,
        inputs: Inputs,
        sample: ops.Features,
        config: TrainOptions,
        device: torch.device,
        world: World,
    ) -> None:
        """`sample` is some rows of the input."""
        self.model, self.dataset, self.config, self.world = model, dataset, config, world
        self.on_host, self.visible = device.type == "cpu", dataset.visible()
        self.nodes = dataset.num_nodes if self.visible is None else len(self.visible)
        self.degree = len(dataset.matrix().edges) / dataset.num_nodes
        self.is_vast = len(dataset.matrix().edges) > MAX_SIZE
        self.host_budget = 0.9 * free_bytes(HOST) / world.on_machine
        self.budget = self.host_budget if self.on_host else 0.9 * free_bytes(device)
        if config.memory_gb is not None:
            self.budget = config.memory_gb * _GB
            self.host_budget = self.budget if self.on_host else self.host_budget
        self.fused = ops.backend_for(inputs.like) != "update_all"
        self.footprint = measure(model, sample)
        if isinstance(sample, ops.SparseFeatures):
            self.row = _SPARSE_ENTRY * len(sample.values) / len(sample)
        else:
            self.row = sample.nbytes / len(sample)
        self.inputs_vary = inputs.has_labels or self.visible is not None  # so a pass reads a copy
        self.fixed = _WEIGHT_COPIES * sum(parameter.nbytes for parameter in model.parameters())
        self.smoothing = 0.0
        if config.correct_and_smooth:
            self.smoothing = _SMOOTHING_LOGITS * dataset.num_nodes * self.footprint.logits

    def first_that_fits(self, plans: list[Plan]) -> Plan | None:
        """Smaller steps are better than a detour to the disk."""
        return next(filter(self.fits, sorted(plans, key=lambda plan: plan.on_disk)), None)

    def fits(self, plan: Plan) -> bool:
        on_host = plan.peak_bytes if self.on_host else plan.host_bytes + plan.history_bytes
        return plan.device_bytes <= self.budget and on_host <= self.host_budget

    def full(self, checkpoint: bool) -> Plan:
        # Training and validation each hold the input and the graph in an order of their own.
        copies = 2 * self.row + self.degree * 3 * _INFERENCE_EDGE
        step = self._step(self.nodes, Plan("full", checkpoint), copies)
        evaluation = self.dataset.num_nodes * self.footprint.inference(in_chunks=False)
        peak = max(step, evaluation)
        return Plan("full", checkpoint, device_bytes=peak, host_bytes=self.smoothing)

    def neighbors(self, batch_size: int) -> Plan:
        asked = self.config.fanouts(self.model.num_hops)
        fanouts = [self.degree if fanout < 0 else min(self.degree, fanout) for fanout in asked]
        reached = [float(min(self.nodes, batch_size))]
        for fanout in reversed(fanouts):
            reached.insert(0, min(self.nodes, reached[0] * (1 + fanout)))
        most = max(fanouts, default=0)
        held = sum(
            nodes * (saved + most * _TRAINING_EDGE)
            for nodes, saved in zip(reached, self.footprint.held(most), strict=True)
        )
        passing = reached[0] * (self.row + self.footprint.transient)
        step = self.fixed + held + passing + self._draws()
        return self._with_inference(Plan("neighbors", self.model.checkpoint, device_bytes=step))

    def grouped(self, regime: str, free: bool = False) -> list[Plan]:
        """Ever smaller groups, then ever more parts, where the user left them open or `free`."""
        asked_size = None if free else self.config.parts_per_batch
        plans = []
        for parts, largest, is_given in self._partitions(None if free else self.config.parts):
            most = max(1, min(parts // (4 * self.world.size), int(_BATCH_NODES // largest)))
            for size in [min(asked_size, parts)] if asked_size else range(most, 0, -1):
                plan = Plan(regime, self.model.checkpoint, parts, None if is_given else parts, size)
                plans.append(self._with_groups(plan, min(self.nodes, size * largest)))
        return plans

    def _partitions(self, asked: int | None) -> list[_Partition]:
        if (given := given_parts(self.dataset, asked)) is not None:
            seen = given if self.visible is None else given[self.visible]
            _, sizes = np.unique(seen, return_counts=True)
            return [_Partition(len(sizes), sizes.max(), is_given=True)]
        counts = [asked or usual_parts(self.nodes)]
        while asked is None and 2 * counts[-1] * _FEWEST_NODES_A_PART <= self.nodes:
            counts.append(2 * counts[-1])
        return [_Partition(count, 1.03 * self.nodes / count, is_given=False) for count in counts]

    def _with_groups(self, plan: Plan, nodes: float) -> Plan:
        step, history = self._step(nodes, plan, self.row), 0.0
        if plan.regime == "history":
            border = min(self.nodes - nodes, nodes * self.degree / 4)  # a quarter of edges leave
            step += border * (self.row + self.footprint.saved[0] + self.footprint.transient)
            step += self._draws()
            history = self.nodes * sum(self.footprint.crossing[:-1]) / self.world.size
        return self._with_inference(replace(plan, device_bytes=step, history_bytes=history))

    def _step(self, nodes: float, plan: Plan, row: float) -> float:
        model = self.model
        if model.reversible and plan.regime != "history" and model.reversible_branches():
            work = self.footprint.training("nothing", self.degree)
        else:
            keeps_all = not (plan.checkpoint or model.reversible)
            work = self.footprint.training("all" if keeps_all else "checkpoints", self.degree)
        if self.config.consistency:
            work = 2 * work + _CONSISTENCY_LOGITS * self.footprint.logits
        edge: float = _TRAINING_EDGE if self.model.drop_edge is None else 2 * _TRAINING_EDGE
        if self.on_host:
            work *= _IDLE_BUFFERS
        elif not self.fused:  # torch's sum over edges holds a message for each
            edge += 2 * max(self.footprint.crossing)
        return self.fixed + nodes * (row + work + self.degree * edge)

    def _draws(self) -> float:
        """The whole graph's DropEdge draws of one epoch."""
        sampler = self.model.drop_edge
        if sampler is None:
            return 0
        draws = self.model.num_hops if sampler.layerwise else 1
        return draws * self.nodes * self.degree * _DRAWN_EDGE

    def _with_inference(self, plan: Plan) -> Plan:
        """Add exact inference, in the fastest way that fits: at once, in chunks, or on disk."""
        # Fetching copies a chunk's sources three times, so several processes take smaller ones.
        size = _INFERENCE_ROWS // 4 if self.on_host and self.world.size > 1 else _INFERENCE_ROWS
        whole, chunked = (
            replace(
                plan, inference_rows=rows, host_bytes=max(self._inference(rows), self.smoothing)
            )
            for rows in (None, size)
        )
        working = max(chunked.host_bytes, chunked.device_bytes if self.on_host else 0)
        if working + chunked.history_bytes > self.host_budget:
            chunked = self._on_disk(chunked)
        if self.is_vast:
            return chunked if self.on_host else replace(chunked, resident="nothing")
        if self.on_host:
            return whole if self.fits(whole) and self.world.size == 1 else chunked
        # As much as fits stays on the GPU: the graph, the features, and then inference's states.
        graph = self.dataset.num_nodes * self.degree * _RESIDENT_EDGE
        data = graph + self.dataset.num_nodes * self.row * (2 if self.inputs_vary else 1)
        # A recorded step keeps its memory during inference.
        work = plan.device_bytes + self._inference(None) + plan.history_bytes
        options = [
            replace(whole, device_bytes=data + work, host_bytes=self.smoothing, history_bytes=0),
            replace(chunked, device_bytes=data + plan.device_bytes),
            replace(chunked, device_bytes=graph + plan.device_bytes, resident="graph"),
        ]
        return self.first_that_fits(options) or replace(chunked, resident="nothing")

    def _on_disk(self, chunked: Plan) -> Plan:
        """What stays in memory is a few numbers a node, one chunk, and the scored nodes' logits."""
        dataset, footprint = self.dataset, self.footprint
        if dataset.num_nodes <= _INFERENCE_ROWS:
            return chunked
        sources = min(dataset.num_nodes, _INFERENCE_ROWS * (1 + self.degree / 4))
        chunk = _INFERENCE_ROWS * (footprint.inference(False) + self.degree * _TRAINING_EDGE)
        scored = max(len(dataset.valid), len(dataset.test)) * _SCORING_LOGITS * footprint.logits
        passing = max(chunk + sources * max(footprint.crossing), scored)
        held = self.fixed + dataset.num_nodes * _NODE + passing
        states = footprint.inference(True) + (self.row if self.inputs_vary else 0)
        on_disk = dataset.num_nodes * (states / self.world.size + footprint.logits)
        return replace(
            chunked,
            host_bytes=max(held, self.smoothing),
            history_bytes=0.0,
            disk_bytes=on_disk + chunked.history_bytes,
        )

    def _inference(self, rows: int | None) -> float:
        footprint = self.footprint
        node = footprint.inference(in_chunks=rows is not None) + self.degree * _INFERENCE_EDGE
        if self.inputs_vary:
            node += self.row
        node /= self.world.size
        if self.world.size > 1 and rows is None:  # its border may be all other nodes
            node += max(footprint.crossing)
        return self.fixed + self.dataset.num_nodes * (node + _NODE)
