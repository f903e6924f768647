"""What is diagnosed: a model in memory, or a finished run that is read back from its folder."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from dgl_deepgcn import ops
from dgl_deepgcn.data import Dataset, load_splits
from dgl_deepgcn.data.raw import reading
from dgl_deepgcn.diagnostics.layers import undisturbed
from dgl_deepgcn.diagnostics.reasons import reasons_of
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.runs.folder import CONFIG, DATA, HISTORY, MODEL, SCORES
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.predictor import Predictor, best_network, with_task
from dgl_deepgcn.tables.snapshot import load_snapshot
from dgl_deepgcn.tasks.base import as_columns
from dgl_deepgcn.training.inputs import Inputs, runs_by_hops
from dgl_deepgcn.training.regimes.modules import ModuleOnGraph
from dgl_deepgcn.training.results import Epoch

_CURVES = ["number", "train_loss", "valid_loss", "valid_score"]


@dataclass(frozen=True, eq=False)
class Subject:
    """A trained model, with the graph that it was validated on."""

    title: str
    model: nn.Module
    source: Dataset  # as `fit` got it
    label_input: float = 0.0
    history: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    # Of a saved run:
    folder: Path | None = None
    network: Network | None = None
    source_ids: list[Any] | None = None
    reasons: Callable[[], dict[str, pd.DataFrame]] = dict  # see `reasons_of`

    @property
    def name(self) -> str:
        """What tells it from others in a figure."""
        return self.title if self.folder is None else self.folder.resolve().name

    @cached_property
    def dataset(self) -> Dataset:
        """Without later nodes and edges, which would leak into the validation score."""
        first_metric = next(
            iter(self.source.fitted_task.metrics)
        )  # it rises to 1, as verdicts need
        return self.source.seen_by("valid").with_metric(first_metric)

    @cached_property
    def ids(self) -> list[Any]:
        """What the user calls each node of `dataset`."""
        nodes = self.source.view("valid").outside(torch.arange(self.dataset.num_nodes)).tolist()
        return nodes if self.source_ids is None else [self.source_ids[node] for node in nodes]

    @cached_property
    def x(self) -> ops.Features:
        """What the model reads."""
        if self.network is not None:
            return self.network.input(self.dataset)
        return Inputs(self.model, self.dataset, self.label_input).batch()

    @cached_property
    def on_graph(self) -> ModuleOnGraph:
        """The graph and the edges' values, in the form that a user's module takes."""
        like = next(self.model.parameters(), torch.empty(0))
        return ModuleOnGraph(self.model, self.source, self.source.view("valid"), like)

    def outputs(self, x: ops.Features) -> Tensor:
        """The model's on the input `x`, in evaluation mode and on the host."""
        if isinstance(self.model, GraphModel) and runs_by_hops(self.model):
            return self.model.inference(self.dataset.matrix(), x)
        with undisturbed(self.model), torch.no_grad():
            return as_columns(self.on_graph.bind(x)()).cpu()


def in_memory(
    model: nn.Module, dataset: Dataset, history: Sequence[Epoch], label_input: float
) -> Subject:
    curves = pd.DataFrame(map(asdict, history), columns=_CURVES, dtype=float)
    title = f"{type(model).__name__} on {Path(dataset.name).name}"
    return Subject(title, model, dataset, label_input, curves if len(curves) else None)


def open_run(folder: Path, data_dir: Path | None = None) -> Subject:
    """A run's best network."""
    for name in (MODEL, SCORES, CONFIG):
        if not (folder / name).is_file():
            raise InputError(
                f"{folder} is not a finished run: it has no {name}. Name the folder that `train "
                "--out` wrote; if that was interrupted, the same command finishes it."
            )
    card, notes = Predictor.load(folder).card, []
    task = card.ensemble.task
    if task.kind == "links" or (network := best_network(card)).example != "node":
        raise InputError(f"{folder} predicts for links or whole graphs. diagnose is for nodes.")
    if card.data is None:
        dataset, ids = load_snapshot(folder / DATA, task, card.data_mark)
    else:
        dataset, ids = with_task(load_splits(card.data, data_dir)[0], task), None
    if card.ensemble.name != network.name:
        notes.append(
            f"The predictions are those of {card.ensemble.name}. This is the best network."
        )
    reasons = partial(reasons_of, card, dataset, folder) if card.tables is not None else dict
    if not network.edge_feats and dataset.num_edge_features:
        dataset = dataset.without_edge_features()
    if (history := _read_history(folder / HISTORY)) is None:
        notes.append("This run has no learning curves on record.")
    name, layers = network.name, network.model.layers
    if card.data is not None and layers:
        name = f"{name}-{layers}"
    title, label_input = f"{name} on {Path(dataset.name).name}", network.training.label_input
    return Subject(
        title, network.module, dataset, label_input, history, notes, folder, network, ids, reasons
    )


def _read_history(path: Path) -> pd.DataFrame | None:
    if not path.is_file():
        return None
    with reading(path):
        history = pd.read_csv(path, dtype=float)[_CURVES]
    return history if len(history) else None
