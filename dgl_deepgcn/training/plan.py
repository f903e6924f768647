"""Choose how to batch before anything large is allocated, and refuse what cannot fit."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import nn

from dgl_deepgcn import ops
from dgl_deepgcn.config import TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.shards import given_parts, usual_parts
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.execution.footprint import measure
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.runtime.memory import free_bytes
from dgl_deepgcn.training.inputs import Inputs
from dgl_deepgcn.training.world import World

_GB = 1e9
_TRAINING_EDGE, _INFERENCE_EDGE = (
    24,
    4,
)  # bytes: an operator with its transpose, and its values alone
_RESIDENT_EDGE = 48  # bytes: the graph on a GPU, and the sorting that groups its edges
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
    host_bytes: float = 0.0  # estimated for inference's tables
    history_bytes: float = 0.0
    resident: Literal["all", "graph", "nothing"] = "all"  # of the data, on the model's device

    @property
    def peak_bytes(self) -> float:
        return max(self.device_bytes, self.host_bytes) + self.history_bytes

    def __str__(self) -> str:
        groups = f", {self.parts_per_batch} of {self.parts} parts a step" if self.parts else ""
        return f"{self.regime}{groups}{', with checkpointing' * self.checkpoint}"


def make_plan(
    model: nn.Module,
    dataset: Dataset,
    inputs: Inputs,
    config: TrainOptions,
    device: torch.device,
    world: World,
) -> Plan:
    """For `regime="auto"`, the first that fits of: the full graph, the same with checkpointing, and partitions."""
    if world.size > 1 and config.regime == "full":
        raise InputError(
            "Several processes cannot share the full regime. Choose from: partitions, history, neighbors."
        )
    if not isinstance(model, GraphModel):
        if config.regime not in ("auto", "full") or world.size > 1:
            raise InputError(
                "Only a GraphModel can be trained in batches. Any other module takes the full graph."
            )
        return Plan("full")
    if not model.is_its_hops:
        if config.regime not in ("auto", "full") or world.size > 1:
            raise InputError(
                f"{type(model).__name__} has a forward or a hook of its own, which batches would "
                "skip. Train it on the full graph, or move that code into encode, step or decode."
            )
        return Plan("full", model.checkpoint)
    planner = _Planner(model, dataset, inputs, config, device, world)
    automatic = [planner.full(model.checkpoint), planner.full(True)] if world.size == 1 else []
    automatic += planner.grouped("partitions", free=config.regime != "auto")
    wanted = {
        "auto": lambda: automatic,
        "full": lambda: automatic[:1],
        "neighbors": lambda: [planner.neighbors(config.batch_size)],
    }.get(config.regime, lambda: planner.grouped(config.regime))()
    if plan := next(filter(planner.fits, wanted), None):
        return plan
    if config.regime == "auto":
        automatic = planner.grouped("partitions", free=True)
    fitting = next(filter(planner.fits, automatic), None)
    least = min(wanted, key=lambda plan: plan.peak_bytes)
    raise InputError(
        f"The regime {least} needs about {least.peak_bytes / _GB:.3g} GB, but {planner.budget / _GB:.3g} GB "
        f"{'are free' if config.memory_gb is None else 'are allowed'}. {_advice(fitting)}"
    )


def _advice(plan: Plan | None) -> str:
    if plan is None:
        return "Not even the tables of exact inference fit: choose a narrower model, or more machines with torchrun."
    flags = [f"--regime {plan.regime}", *["--checkpoint"] * plan.checkpoint]
    flags += [f"--parts {plan.parts}"] * (plan.metis_parts is not None)
    flags += [f"--parts-per-batch {plan.parts_per_batch}"] * (plan.parts > 0)
    return f"This would fit, in about {plan.peak_bytes / _GB:.3g} GB: {' '.join(flags)}"


class _Planner:
    def __init__(
        self,
        model: GraphModel,
        dataset: Dataset,
        inputs: Inputs,
        config: TrainOptions,
        device: torch.device,
        world: World,
    ) -> None:
        self.model, self.dataset, self.config, self.world = model, dataset, config, world
        self.on_host, self.visible = device.type == "cpu", dataset.visible()
        self.nodes = dataset.num_nodes if self.visible is None else len(self.visible)
        self.degree = len(dataset.matrix().edges) / dataset.num_nodes
        self.host_budget = 0.9 * free_bytes(torch.device("cpu")) / world.on_machine
        self.budget = self.host_budget if self.on_host else 0.9 * free_bytes(device)
        if config.memory_gb is not None:
            self.budget = config.memory_gb * _GB
            self.host_budget = self.budget if self.on_host else self.host_budget
        sample = inputs.batch(None, torch.arange(min(dataset.num_nodes, 251)))
        self.fused = ops.backend_for(next(model.parameters(), torch.empty(0))) != "update_all"
        self.footprint = measure(model, sample)
        self.row = (
            sample.nbytes / len(sample)
            if isinstance(sample, torch.Tensor)
            else 24 * len(sample.values) / len(sample)
        )
        self.inputs_vary = inputs.has_labels or self.visible is not None  # so a pass reads a copy
        self.fixed = 6 * sum(
            parameter.nbytes for parameter in model.parameters()
        )  # gradients, Adam, the best copy

    def fits(self, plan: Plan) -> bool:
        on_host = plan.peak_bytes if self.on_host else plan.host_bytes + plan.history_bytes
        return plan.device_bytes <= self.budget and on_host <= self.host_budget

    def full(self, checkpoint: bool) -> Plan:
        # Training and validation each hold the input and the graph in an order of their own.
        step = self._step(self.nodes, checkpoint, 2 * self.row + self.degree * 3 * _INFERENCE_EDGE)
        evaluation = self.dataset.num_nodes * self.footprint.inference(in_chunks=False)
        return Plan("full", checkpoint, device_bytes=max(step, evaluation))

    def neighbors(self, batch_size: int) -> Plan:
        fanout = self.degree if self.config.fanout < 0 else min(self.degree, self.config.fanout)
        reached = [float(min(self.nodes, batch_size))]
        for _ in range(self.model.num_hops):
            reached.insert(0, min(self.nodes, reached[0] * (1 + fanout)))
        held = sum(
            nodes * (saved + fanout * _TRAINING_EDGE)
            for nodes, saved in zip(reached, self.footprint.saved, strict=True)
        )
        step = (
            self.fixed + held + reached[0] * (self.row + self.footprint.transient) + self._draws()
        )
        return self._batched(Plan("neighbors", self.model.checkpoint, device_bytes=step))

    def grouped(self, regime: str, free: bool = False) -> list[Plan]:
        """Ever smaller groups, then ever more parts, as far as the user left them open (or all are `free`)."""
        asked_parts, asked_size = (
            (None, None) if free else (self.config.parts, self.config.parts_per_batch)
        )
        given = given_parts(self.dataset, asked_parts)
        if given is not None:
            sizes = np.unique(
                given if self.visible is None else given[self.visible], return_counts=True
            )[1]
            cuts: list[tuple[int, float, bool]] = [(len(sizes), sizes.max(), False)]
        else:
            counts = [asked_parts or usual_parts(self.nodes)]
            while asked_parts is None and 2 * counts[-1] * _FEWEST_NODES_A_PART <= self.nodes:
                counts.append(2 * counts[-1])
            cuts = [(count, 1.03 * self.nodes / count, True) for count in counts]
        plans = []
        for parts, largest, metis in cuts:
            most = max(1, min(parts // (4 * self.world.size), int(_BATCH_NODES // largest)))
            for size in [min(asked_size, parts)] if asked_size else range(most, 0, -1):
                plan = Plan(regime, self.model.checkpoint, parts, parts if metis else None, size)
                plans.append(self._with_groups(plan, min(self.nodes, size * largest)))
        return plans

    def _with_groups(self, plan: Plan, nodes: float) -> Plan:
        step, history = self._step(nodes, plan.checkpoint, self.row), 0.0
        if plan.regime == "history":
            border = min(
                self.nodes - nodes, nodes * self.degree / 4
            )  # if a quarter of the edges leave the group
            step += (
                border * (self.row + self.footprint.saved[0] + self.footprint.transient)
                + self._draws()
            )
            history = self.nodes * sum(self.footprint.crossing[:-1])
        return self._batched(replace(plan, device_bytes=step, history_bytes=history))

    def _step(self, nodes: float, checkpoint: bool, row: float) -> float:
        passes = 2 if self.config.consistency else 1
        # Off the host and without Triton, the sum over edges is torch's, which holds a message for each.
        messages = 0 if self.on_host or self.fused else 2 * max(self.footprint.crossing)
        edge = _TRAINING_EDGE * (1 + (self.model.drop_edge is not None)) + messages
        return self.fixed + nodes * (
            row + passes * self.footprint.training(checkpoint) + self.degree * edge
        )

    def _draws(self) -> float:
        """The whole graph's DropEdge draws of one epoch."""
        sampler = self.model.drop_edge
        return (
            0
            if sampler is None
            else self.nodes * self.degree * 12 * (self.model.num_hops if sampler.layerwise else 1)
        )

    def _batched(self, plan: Plan) -> Plan:
        """Add exact inference: all nodes at once if that fits, which is faster, or else in chunks."""

        def with_tables(rows: int | None) -> Plan:
            node = (
                self.footprint.inference(in_chunks=rows is not None) + self.degree * _INFERENCE_EDGE
            )
            if (
                self.world.size > 1
            ):  # its own nodes, a border that may be all others, and all logits
                node = node / self.world.size + max(self.footprint.crossing) + self.footprint.logits
            tables = self.fixed + self.dataset.num_nodes * (node + self.row * self.inputs_vary)
            return replace(plan, inference_rows=rows, host_bytes=tables)

        whole, chunked = with_tables(None), with_tables(_INFERENCE_ROWS)
        if self.on_host:
            return whole if self.fits(whole) else chunked
        # As much as fits stays on the GPU: the graph, the features, and then inference's states.
        graph = self.dataset.num_nodes * self.degree * _RESIDENT_EDGE
        data = graph + self.dataset.num_nodes * self.row * (2 if self.inputs_vary else 1)
        work = (
            plan.device_bytes + whole.host_bytes + plan.history_bytes
        )  # a recorded step keeps its own
        options = [
            replace(whole, device_bytes=data + work, host_bytes=0, history_bytes=0),
            replace(chunked, device_bytes=data + plan.device_bytes),
            replace(chunked, device_bytes=graph + plan.device_bytes, resident="graph"),
        ]
        return next(filter(self.fits, options), replace(chunked, resident="nothing"))
