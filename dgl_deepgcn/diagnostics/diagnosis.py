"""All the numbers that the report shows of one run. No test label is read, as users act on the report."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.manifold import TSNE
from torch import Tensor

from dgl_deepgcn.auto.predictor import shares_of
from dgl_deepgcn.auto.scoring import correct
from dgl_deepgcn.diagnostics.geometry import Geometry
from dgl_deepgcn.diagnostics.layers import measure_layers, smoothing_layer
from dgl_deepgcn.diagnostics.measures import accuracy_by_degree
from dgl_deepgcn.diagnostics.runs import SavedRun
from dgl_deepgcn.diagnostics.verdict import Scores, Verdict, judge
from dgl_deepgcn.models import APPNP, GCNII, GraphModel
from dgl_deepgcn.training.task import task_of

EPSILON = 0.1  # of d_M / ‖X‖, for the smoothing layer
_MAPPED_NODES, _MISTAKES = 1500, 10


@dataclass(frozen=True, eq=False)
class Diagnosis:
    run: SavedRun
    verdict: Verdict
    metric: str
    scores: Scores
    components: int
    smoothing_layer: int | None
    notes: list[str]
    tables: dict[
        str, pd.DataFrame
    ]  # history, layers, degrees and, in detail, map, confusion and mistakes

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
    dataset, model, task = run.dataset, run.model, task_of(run.dataset)
    matrix, train, valid = dataset.matrix(), dataset.labelled("train"), dataset.labelled("valid")
    logits, geometry = model.inference(matrix, run.x), Geometry(matrix)
    layers = measure_layers(
        model, matrix, run.x, loss=lambda output: task.loss(output[train], train)
    )
    guess = (task.targets(train).mean(0) - 0.5).expand(len(train), -1)
    rise = (
        1.0
        if run.history is None
        else task.loss(logits[valid], valid).item() / (run.history["valid_loss"].min() or 1)
    )
    scores = Scores(
        task.score(logits[train], train),
        task.score(logits[valid], valid),
        task.score(guess, train),
        rise,
    )
    ends_in_logits = (
        len(layers) > 1 and layers["width"].iloc[-1] == model.out_feats != layers["width"].iloc[0]
    )
    hidden = layers[:-1] if ends_in_logits else layers

    # A collapsed model's logits differ by less than float32's probabilities can.
    shares = shares_of(logits[valid].double(), 1.0, dataset.multi_label)
    labels = dataset.labels[valid].numpy()
    tables = {} if run.history is None else {"history": run.history}
    tables |= {
        "layers": layers,
        "degrees": accuracy_by_degree(geometry, valid, correct(shares, labels)),
    }
    if in_detail:
        tables |= {
            "map": _map(run, torch.cat([valid, train])),
            "confusion": _confusion(shares, labels, run.classes),
        }
        if not dataset.multi_label:
            tables["mistakes"] = _mistakes(run, valid.numpy(), shares, labels.astype(np.int64))
    notes = (
        run.notes
        + ["The graph is directed. It was symmetrised for the energy, d_M and the degrees."]
        * geometry.symmetrized
    )
    return Diagnosis(
        run,
        judge(scores, hidden, model.num_hops, _keeps_input(model)),
        task.metric,
        scores,
        geometry.num_components,
        smoothing_layer(hidden, EPSILON, relative=True),
        notes,
        tables,
    )


def _keeps_input(model: GraphModel) -> bool:
    alpha: Any = (
        model.convs[0].alpha
        if isinstance(model, GCNII)
        else model.alpha
        if isinstance(model, APPNP)
        else 0
    )
    return alpha >= 0.05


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
    labels = run.dataset.labels[nodes].nan_to_num()
    if run.dataset.multi_label:  # coloured by the rarest label
        labels = (labels / labels.sum(0).clamp(min=1)).argmax(1)
    classes = [run.classes[int(label)] for label in labels]
    return pd.DataFrame(
        {
            "id": [run.ids[node] for node in nodes],
            "class": classes,
            "x": places[:, 0],
            "y": places[:, 1],
        }
    )


def _confusion(shares: np.ndarray, labels: np.ndarray, classes: list[str]) -> pd.DataFrame:
    """Rows are true classes and columns predicted ones; with several labels a node, each label's four counts."""
    if labels.ndim == 2:
        outcomes = {
            "found": (1, 1),
            "missed": (1, 0),
            "false alarm": (0, 1),
            "rightly absent": (0, 0),
        }
        frame = pd.DataFrame(
            {
                name: ((labels == a) & ((shares > 0.5) == b)).sum(0)
                for name, (a, b) in outcomes.items()
            }
        )
    else:
        pairs = labels.astype(np.int64) * len(classes) + shares.argmax(1)
        frame = pd.DataFrame(
            np.bincount(pairs, minlength=len(classes) ** 2).reshape(len(classes), -1),
            columns=classes,
        )
    frame.insert(0, "true class", classes, allow_duplicates=True)
    return frame


def _mistakes(
    run: SavedRun, nodes: np.ndarray, shares: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    wrong = np.flatnonzero(shares.argmax(1) != labels)
    surest = wrong[np.argsort(-shares[wrong].max(1), kind="stable")[:_MISTAKES]]
    rows = [
        (
            run.ids[nodes[i]],
            run.classes[labels[i]],
            run.classes[shares[i].argmax()],
            shares[i].max(),
        )
        for i in surest
    ]
    return pd.DataFrame(rows, columns=["id", "label", "prediction", "probability"])
