"""One of our models as an estimator."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import Field, PrivateAttr
from torch import Tensor

from dgl_deepgcn import ops
from dgl_deepgcn.config import ModelOptions, TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import CollapseWarning, InputError
from dgl_deepgcn.graph import Adjacency
from dgl_deepgcn.models import build_model
from dgl_deepgcn.models.registry import HEAD_OPTIONS, MODELS
from dgl_deepgcn.runs.estimator import Estimator, Log, best_temperature
from dgl_deepgcn.runtime.disk import by_rows
from dgl_deepgcn.training import fit
from dgl_deepgcn.training.inputs import Inputs, input_width
from dgl_deepgcn.training.smoothing import smoothed

_STRUCTURE_HOPS = 2  # that the degrees in `dataset.structure` look at
_MANY, _CHUNK = 2**20, 2**14  # nodes; in chunks, inference can keep its states on disk


class Network(Estimator):
    """A model that `fit` trains, with its outputs calibrated on the validation nodes.

    Example:
        >>> import dgl_deepgcn as dg
        >>> data = dg.load("digits")
        >>> network = Network(model=ModelOptions(model="gcn"), training=TrainOptions(epochs=50))
        >>> network.fit(data)
        >>> data.fitted_task.score(network.predict(data), data.labels) > 0.8
        True
    """

    example: ClassVar[str] = "node"
    """What it predicts for."""

    model: ModelOptions = ModelOptions()
    """The architecture."""
    training: TrainOptions = TrainOptions()
    """The options of `fit`."""
    reads_edges: bool = True
    """Whether it reads the edges' features, if its model can."""
    edge_feats: int = 0
    """Set by fitting."""
    in_feats: int = 0
    """Set by fitting."""
    out_feats: int = 0
    """Set by fitting."""
    temperature: float = Field(default=1.0, gt=0)
    """Divides the outputs. Set by fitting."""
    _module: Any = PrivateAttr()
    _first_weights: dict[str, Tensor] | None = PrivateAttr(default=None)

    def model_post_init(self, _: Any) -> None:
        uses_labels = self.training.label_input > 0 or self.training.correct_and_smooth
        self.reads_labels = uses_labels or MODELS[self.model.model].reads_labels

    @property
    def module(self) -> Any:
        """The trained torch module, on the host."""
        return self._module

    @property
    def num_hops(self) -> int:
        return self.module.num_hops

    @property
    def reach(self) -> int | None:
        if self.training.correct_and_smooth or getattr(self.module, "needs_whole_graph", False):
            return None
        return self.num_hops if self.reads_columns else self.num_hops + _STRUCTURE_HOPS

    def successor(self, training: TrainOptions) -> "Network":
        """A network like this one, whose training starts from these weights."""
        network = Network(
            name=self.name,
            model=self.model,
            training=training,
            reads_columns=self.reads_columns,
            reads_edges=self.reads_edges,
        )
        network._first_weights = self.state()
        return network

    @property
    def num_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.module.parameters())

    def fit(self, dataset: Dataset) -> None:
        self.fit_predict(dataset)

    def fit_predict(
        self, dataset: Dataset, progress: str = "", checkpoint: Path | None = None
    ) -> tuple[Tensor, Log]:
        for example, names in HEAD_OPTIONS.items():
            given = [name for name in names if getattr(self.model, name) is not None]
            if given and example != self.example:
                raise InputError(
                    f"The option {given[0]} does nothing in a task on {self.example}s."
                )
        dataset = self._as_read(dataset)
        self._measure(dataset)
        self.out_feats = dataset.num_outputs
        self._module = self._build()
        if self._first_weights is not None:
            self.module.load_state_dict(self._first_weights)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CollapseWarning)  # the log carries it
            options = dict(self.training)
            if self._stop is not None:
                options["callbacks"] = self.should_stop
            result = fit(self.module, dataset, progress=progress, resume=checkpoint, **options)
        self.module.cpu()
        self._calibrate(dataset, result.logits)
        return self._predictions(dataset, result.logits), Log.model_validate(vars(result))

    def predict(self, dataset: Dataset) -> Tensor:
        is_large = isinstance(dataset.graph, Adjacency) and dataset.num_nodes > _MANY
        if is_large and not self.module.needs_whole_graph:
            rows = Inputs(self.module, self._as_read(dataset), self.training.label_input).rows()
            outputs = self.module.inference(self.matrix(dataset), rows, _CHUNK)
        else:
            outputs = self.module.inference(self.matrix(dataset), self.input(dataset))
        if self.training.correct_and_smooth:
            outputs = smoothed(dataset, outputs)
        return self._predictions(dataset, outputs)

    def embed(self, dataset: Dataset) -> Tensor:
        """What the last layer reads, for each node."""
        return self.module.embed(self.matrix(dataset), self.input(dataset))

    def matrix(self, dataset: Dataset) -> Adjacency:
        """The graph as the module reads it."""
        return self._as_read(dataset).matrix()

    def input(self, dataset: Dataset) -> ops.Features:
        """What the module reads: features, and perhaps the labels of `dataset.train`."""
        dataset = self._as_read(dataset)
        return Inputs(self.module, dataset, self.training.label_input).batch()

    def state(self) -> dict[str, Tensor]:
        return self.module.state_dict()

    def load_state(self, state: dict[str, Tensor]) -> None:
        with torch.device("meta"):  # so a file cannot ask for more memory than it has weights
            self._module = self._build()
        self.module.eval().load_state_dict(state, assign=True)

    def _measure(self, dataset: Dataset) -> None:
        """Set the sizes of the input."""
        self.in_feats = input_width(dataset, self.training.label_input)
        self.edge_feats = dataset.num_edge_features
        if not self.in_feats and not MODELS[self.model.model].reads_labels:
            raise InputError(
                "Without features the model has no input. "
                "Give it the training labels: --label-input 0.5"
            )

    def _build(self) -> Any:
        return build_model(self.model, self.in_feats, self.out_feats, self.edge_feats)

    def _calibrate(self, dataset: Dataset, outputs: Tensor) -> None:
        if self.num_parameters and len(valid := dataset.labelled("valid")):
            task, outputs, labels = dataset.fitted_task, outputs[valid], dataset.labels[valid]
            self.temperature = best_temperature(task, outputs, labels)

    def _as_read(self, dataset: Dataset) -> Any:
        """With the features that this network reads."""
        if dataset.example != self.example:
            raise InputError(
                f"This model predicts for {self.example}s, but the examples of {dataset.name} "
                f"are {dataset.example}s."
            )
        takes_edges = "edge_feats" in MODELS[self.model.model].option_names()
        if dataset.num_edge_features and not (takes_edges and self.reads_edges):
            dataset = dataset.without_edge_features()
        if self.reads_columns or dataset.structure is None:
            return dataset
        return replace(dataset, feat=dataset.structure)

    def _predictions(self, dataset: Dataset, outputs: Tensor) -> Tensor:
        if MODELS[self.model.model].reads_labels:
            return dataset.fitted_task.predict_from_votes(outputs)
        return by_rows(lambda rows: dataset.fitted_task.predict(rows / self.temperature), outputs)
