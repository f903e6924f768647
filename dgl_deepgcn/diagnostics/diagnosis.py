"""The numbers that the report shows of one model. No test label is read, as users act on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE
from torch import Tensor, nn

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.diagnostics.layers import measure_layers, smoothing_layer
from dgl_deepgcn.diagnostics.measures import accuracy_by_degree
from dgl_deepgcn.diagnostics.mistakes import Outcomes
from dgl_deepgcn.diagnostics.probe import OwnInput, probe_own_input
from dgl_deepgcn.diagnostics.subject import Subject, in_memory
from dgl_deepgcn.diagnostics.verdict import Scores, Verdict, judge
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.models import GraphModel
from dgl_deepgcn.tasks.base import as_columns
from dgl_deepgcn.training.inputs import runs_by_hops
from dgl_deepgcn.training.results import Epoch

EPSILON = 0.1  # of d_M / ‖X‖, for the smoothing layer
_MAPPED_NODES = 1500


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` returns. It prints as its verdict.

    Attributes:
        subject: The model and its data.
        verdict: Its `name`, the `reason` for it, and `advice`.
        metric: What the scores are.
        scores: Those on the `train` and `valid` nodes, and that of a `guess`.
        own_input: The `share` and the `gain` with which a node's input reaches its outputs.
        components: Of the graph.
        smoothing_layer: The first from which d_M / ‖X‖ stays below 0.1, or None.
        notes: What else a reader should know.
        tables: The numbers of each figure; `"layers"` is what `measure_layers` gives.
    """

    subject: Subject
    verdict: Verdict
    metric: str
    scores: Scores
    own_input: OwnInput
    components: int
    smoothing_layer: int | None
    notes: list[str]
    tables: dict[str, pd.DataFrame]

    def summary(self) -> dict[str, Any]:
        """Its facts as plain values, as `--json` prints them."""
        return {
            "run": self._label,
            "verdict": self.verdict.name,
            "reason": self.verdict.reason,
            "advice": self.verdict.advice,
            "train": self.scores.train,
            "valid": self.scores.valid,
            "metric": self.metric,
            "own_share": self.own_input.share,
            "own_gain": self.own_input.gain,
            "components": self.components,
            "smoothing_layer": self.smoothing_layer,
            "notes": self.notes,
        }

    @property
    def _label(self) -> str:
        return str(self.subject.folder or self.subject.title)

    def __repr__(self) -> str:
        name, reason, advice = self.verdict
        return "\n".join([f"{self._label}: {name}", reason, f"What to try: {advice}", *self.notes])


def diagnose(
    model: nn.Module,
    dataset: Any,
    history: Sequence[Epoch] = (),
    *,
    layers: Iterable[str] | None = None,
    label_input: float = 0.0,
) -> Diagnosis:
    """Say whether a trained model is over-smoothed, over-fitted or healthy, from measures alone.

    It reads no test label, and leaves the model and the random state alone.

    Args:
        model: One of ours, or any module with `forward(graph, feat)` or `forward(blocks, x)`.
        dataset: What it was trained on, in any form that `fit` takes.
        history: `result.history` of `fit`, for the learning curves and an earlier sign of
            over-fitting.
        layers: The modules to measure, as for `measure_layers`.
        label_input: What `fit` was given.

    Example:
        >>> import dgl_deepgcn as dg
        >>> data, model = dg.load("digits"), dg.models.DeepGCN(64, 16, 10, num_layers=6)
        >>> result = dg.fit(model, data, epochs=30, progress=False)
        >>> diagnose(model, data, result.history).verdict.name
        'healthy'
    """
    dataset = dataset if isinstance(dataset, Dataset) else Dataset.from_dgl(dataset)
    return examine(in_memory(model, dataset, history, label_input), layers=layers)


def examine(
    subject: Subject, with_map: bool = False, layers: Iterable[str] | None = None
) -> Diagnosis:
    """`with_map` adds the t-SNE, which takes seconds."""
    dataset, model, task = subject.dataset, subject.model, subject.dataset.fitted_task
    train, valid = dataset.labelled("train"), dataset.labelled("valid")
    if not len(train) or not len(valid):
        raise InputError("A diagnosis needs labelled nodes in both `train` and `valid`.")
    outputs, geometry = subject.outputs(subject.x), Geometry(dataset.matrix())
    if not outputs.isfinite().all():
        raise InputError("The model's outputs are not all finite. Train it with a lower rate.")
    task.check_width(outputs.shape[1])
    scores, measures = _scores(subject, outputs), _measure(subject, layers)
    own_input = probe_own_input(subject.outputs, subject.x)
    widths = measures["width"].tolist()
    ends_in_outputs = widths[-1] == outputs.shape[1] != widths[0]
    hidden = measures[:-1] if ends_in_outputs else measures
    hops = getattr(model, "num_hops", 0 if own_input.share == 1 else len(measures))

    # A collapsed model's logits differ by less than float32's probabilities can.
    predictions, labels = task.predict(outputs[valid].double()), dataset.labels[valid]
    outcomes = Outcomes(task.calibrated(predictions, labels), predictions, labels)
    tables = {
        "layers": measures,
        "degrees": accuracy_by_degree(geometry, valid, outcomes.correct()),
        "confusion": outcomes.confusion(),
        "mistakes": outcomes.worst([subject.ids[node] for node in valid.tolist()]),
    }
    if subject.history is not None:
        tables["history"] = subject.history
    if with_map and isinstance(model, GraphModel):
        tables["map"] = _map(subject, model, torch.cat([valid, train]))
    notes = list(subject.notes)
    if subject.source.node_time is not None:
        notes.append("The graph is the one that stood at the end of the validation period.")
    if geometry.symmetrized:
        notes.append(
            "The graph is directed. It was symmetrised for the energy, d_M and the degrees."
        )
    return Diagnosis(
        subject=subject,
        verdict=judge(scores, hidden, hops, own_input),
        metric=task.metric,
        scores=scores,
        own_input=own_input,
        components=geometry.num_components,
        smoothing_layer=smoothing_layer(hidden, EPSILON, relative=True),
        notes=notes,
        tables=tables,
    )


def _scores(subject: Subject, outputs: Tensor) -> Scores:
    dataset, task = subject.dataset, subject.dataset.fitted_task
    examples, loss_rise = task.examples(dataset), 1.0
    train, valid = examples.nodes("train"), examples.nodes("valid")
    if subject.history is not None:
        lowest = subject.history["valid_loss"].min() or 1
        loss_rise = examples.loss(outputs[valid], valid).item() / lowest
    guess = task.guess(dataset.labels[train]).expand(len(train), -1)
    return Scores(
        train=examples.score(outputs[train], train),
        valid=examples.score(outputs[valid], valid),
        guess=task.score(guess, dataset.labels[train]),
        loss_rise=loss_rise,
        metric=task.main_metric,
    )


def _measure(subject: Subject, layers: Iterable[str] | None) -> pd.DataFrame:
    """`measure_layers`, with the gradients of the training loss."""
    examples = subject.dataset.fitted_task.examples(subject.dataset)
    train = examples.nodes("train")

    def loss(outputs: Tensor) -> Tensor:
        return examples.loss(as_columns(outputs)[train], train)

    if runs_by_hops(subject.model):
        graph, on_edges = subject.dataset.matrix(), {}
    else:
        graph, on_edges = subject.on_graph.graph, subject.on_graph.on_edges
    return measure_layers(subject.model, graph, subject.x, layers=layers, loss=loss, **on_edges)


def _map(subject: Subject, model: GraphModel, labelled: Tensor) -> pd.DataFrame:
    """A t-SNE of the last hidden layer, on a sample of the labelled nodes."""
    nodes = np.random.default_rng(0).permutation(labelled.numpy())[:_MAPPED_NODES]
    hidden = model.embed(subject.dataset.matrix(), subject.x)[nodes].double().numpy()
    hidden -= hidden.mean(0)
    places = np.zeros((len(nodes), 2))
    if len(nodes) > 3 and (spread := hidden.std()) > 0:
        places = TSNE(
            perplexity=min(30, (len(nodes) - 1) / 3), init="random", random_state=0
        ).fit_transform(hidden / spread)
    # With several label columns, a node is coloured by the rarest group that it is in.
    groupings = subject.dataset.fitted_task.groupings(subject.dataset.labels[nodes])
    in_group = np.hstack([codes[:, None] == np.arange(len(names)) for codes, names in groupings])
    titles = [name for _, names in groupings for name in names]
    rarest = (in_group / in_group.sum(0).clip(1)).argmax(1)
    ids, classes = [subject.ids[node] for node in nodes], [titles[group] for group in rarest]
    return pd.DataFrame({"id": ids, "class": classes, "x": places[:, 0], "y": places[:, 1]})
