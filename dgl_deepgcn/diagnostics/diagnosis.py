"""The numbers that the report shows of one run. No test label is read, as users act on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.diagnostics.layers import measure_layers, smoothing_layer
from dgl_deepgcn.diagnostics.measures import accuracy_by_degree
from dgl_deepgcn.diagnostics.mistakes import Outcomes
from dgl_deepgcn.diagnostics.saved_run import SavedRun
from dgl_deepgcn.diagnostics.verdict import Scores, Verdict, judge
from dgl_deepgcn.models import APPNP, GCNII, GraphModel

EPSILON = 0.1  # of d_M / ‖X‖, for the smoothing layer
_MAPPED_NODES = 1500


@dataclass(frozen=True, eq=False)
class Diagnosis:
    run: SavedRun
    verdict: Verdict
    metric: str
    scores: Scores
    components: int
    smoothing_layer: int | None
    notes: list[str]
    tables: dict[str, pd.DataFrame]  # by the name of their figure

    def summary(self) -> dict[str, Any]:
        facts = {
            name: getattr(self, name)
            for name in ("metric", "components", "smoothing_layer", "notes")
        }
        name, reason, advice = self.verdict
        scores = {"train": self.scores.train, "valid": self.scores.valid}
        return {
            "run": str(self.run.folder),
            "verdict": name,
            "reason": reason,
            "advice": advice,
            **scores,
            **facts,
        }


def diagnose(run: SavedRun, in_detail: bool = True) -> Diagnosis:
    """`in_detail` adds what cannot be overlaid with other runs': the map and the mistakes."""
    dataset, model, task = run.dataset, run.model, run.dataset.fitted_task
    examples, matrix = task.examples(dataset), dataset.matrix()
    train, valid = examples.nodes("train"), examples.nodes("valid")
    outputs, geometry = model.inference(matrix, run.x), Geometry(matrix)
    layers = measure_layers(model, matrix, run.x, loss=lambda y: examples.loss(y[train], train))
    loss_rise = 1.0
    if run.history is not None:
        lowest = run.history["valid_loss"].min() or 1
        loss_rise = examples.loss(outputs[valid], valid).item() / lowest
    guess = task.guess(dataset.labels[train]).expand(len(train), -1)
    scores = Scores(
        train=examples.score(outputs[train], train),
        valid=examples.score(outputs[valid], valid),
        guess=task.score(guess, dataset.labels[train]),
        loss_rise=loss_rise,
        metric=task.main_metric,
    )
    widths = layers["width"].tolist()
    ends_in_outputs = widths[-1] == model.out_feats != widths[0]
    hidden = layers[:-1] if ends_in_outputs else layers

    # A collapsed model's logits differ by less than float32's probabilities can.
    outcomes = Outcomes(task, task.predict(outputs[valid].double()), dataset.labels[valid])
    tables = {"layers": layers, "degrees": accuracy_by_degree(geometry, valid, outcomes.correct())}
    if run.history is not None:
        tables["history"] = run.history
    if in_detail:
        tables["map"] = _map(run, torch.cat([valid, train]))
        tables["confusion"] = outcomes.confusion()
        tables["mistakes"] = outcomes.worst([run.ids[node] for node in valid.tolist()])
    notes = list(run.notes)
    if geometry.symmetrized:
        notes.append(
            "The graph is directed. It was symmetrised for the energy, d_M and the degrees."
        )
    return Diagnosis(
        run=run,
        verdict=judge(scores, hidden, model.num_hops, _keeps_input(model)),
        metric=task.metric,
        scores=scores,
        components=geometry.num_components,
        smoothing_layer=smoothing_layer(hidden, EPSILON, relative=True),
        notes=notes,
        tables=tables,
    )


def _keeps_input(model: GraphModel) -> bool:
    """Whether every hop is handed a fair share of the first layer's output."""
    teleporting: Any = model.convs[0] if isinstance(model, GCNII) else model
    return isinstance(model, GCNII | APPNP) and teleporting.alpha >= 0.05


def _map(run: SavedRun, labelled: Tensor) -> pd.DataFrame:
    """A t-SNE of the last hidden layer, on a sample of the labelled nodes."""
    nodes = np.random.default_rng(0).permutation(labelled.numpy())[:_MAPPED_NODES]
    hidden = run.model.embed(run.dataset.matrix(), run.x)[nodes].double().numpy()
    hidden -= hidden.mean(0)
    places = np.zeros((len(nodes), 2))
    if len(nodes) > 3 and (spread := hidden.std()) > 0:
        places = TSNE(
            perplexity=min(30, (len(nodes) - 1) / 3), init="random", random_state=0
        ).fit_transform(hidden / spread)
    # With several label columns, a node is coloured by the rarest group that it is in.
    groupings = run.dataset.fitted_task.groupings(run.dataset.labels[nodes])
    in_group = np.hstack([codes[:, None] == np.arange(len(names)) for codes, names in groupings])
    titles = [name for _, names in groupings for name in names]
    rarest = (in_group / in_group.sum(0).clip(1)).argmax(1)
    ids, classes = [run.ids[node] for node in nodes], [titles[group] for group in rarest]
    return pd.DataFrame({"id": ids, "class": classes, "x": places[:, 0], "y": places[:, 1]})
