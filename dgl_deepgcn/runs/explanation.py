"""What a model's answers rest on, found by taking inputs away and asking it again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import scipy.sparse as sp
from tqdm.auto import tqdm

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.arrays import feature_matrix, feature_tensor
from dgl_deepgcn.runs.ensemble import Ensemble
from dgl_deepgcn.tables.schema import NewTables

Item = TypeVar("Item")

_ONE_BY_ONE, _MOST_TRIES = 24, 60
_SHOWN = 10  # causes of each kind


@dataclass(frozen=True, eq=False)
class Explanation:
    """Why one node got its prediction.

    Attributes:
        subject: What is explained: a class's probability, or a quantity.
        value: Its prediction.
        causes: Each has a `kind`, a `name` and an `effect`: the prediction less what it would be
            without that cause. A `column` is taken from this node, and a `neighbours' column` from
            all others: a number becomes the median, and a category, flag or text none. A
            `neighbour` loses its edges to this node.
    """

    subject: str
    value: float
    causes: pd.DataFrame


def explain(
    ensemble: Ensemble, dataset: Dataset, tables: NewTables, node_id: str, progress: bool
) -> Explanation:
    """Of the predicted class, the likeliest of several labels, or the first quantity."""
    node, task, graph = int(tables.nodes_of([node_id])[0]), ensemble.task, tables.graph
    hidden = dataset.train == node
    if ensemble.sees_own_labels and hidden.any() and (folds := tables.folds()) is not None:
        hidden = folds[dataset.train] == folds[node]
    dataset = replace(dataset, train=dataset.train[~hidden]).with_labels_of(dataset.train[~hidden])
    whole = ensemble.predict(dataset)[node]
    output, subject = task.headline(whole)
    bar = tqdm(desc="explaining", unit="try", disable=not progress, delay=2, leave=False)

    def effect(changed: Dataset) -> float:
        bar.update()
        return float(whole[output] - ensemble.predict(changed)[node, output])

    encoder, x = tables.schema.encoder, feature_matrix(dataset.feat)
    places = encoder.places() if ensemble.reads_columns else {}
    is_node = np.arange(dataset.num_nodes) == node

    def blank_in(rows: np.ndarray) -> Callable[[Sequence[str]], float]:
        def without(names: Sequence[str]) -> float:
            chosen = sp.diags(rows.astype(np.float32)) @ x @ _picker(x, places, names)
            return effect(replace(dataset, feat=feature_tensor(x - chosen, keep_sparse=True)))

        return without

    src, dst = graph.src, graph.dst

    def without_neighbours(others: Sequence[int]) -> float:
        cut = ((dst == node) & np.isin(src, others)) | ((src == node) & np.isin(dst, others))
        return effect(tables.with_only(~cut, dataset))

    with bar:
        neighbours = strongest(
            np.union1d(src[dst == node], dst[src == node]).tolist(), without_neighbours
        )
        effects = {
            "column": strongest(list(places), blank_in(is_node)),
            "neighbour": {graph.name_of(other): size for other, size in neighbours.items()},
            "neighbours' column": strongest(list(places), blank_in(~is_node)),
        }
    rows = [
        (kind, name, size)
        for kind, found in effects.items()
        for name, size in list(found.items())[:_SHOWN]
    ]
    causes = pd.DataFrame(rows, columns=["kind", "name", "effect"])
    causes = causes.sort_values("effect", key=abs, ascending=False, ignore_index=True)
    return Explanation(subject, float(whole[output]), causes)


def column_importance(
    ensemble: Ensemble, dataset: Dataset, places: dict[str, list[int]]
) -> pd.DataFrame:
    """By what share the validation error grows when a column is shuffled among the nodes."""
    x, valid = feature_matrix(dataset.feat), dataset.labelled("valid")
    shown, random = dataset.with_labels_of(dataset.train), np.random.default_rng(0)
    bar = tqdm(desc="importance", unit="try", delay=2, leave=False)

    def error(changed: Dataset) -> float:
        bar.update()
        predictions = ensemble.predict(changed)[valid]
        return float(ensemble.task.errors(predictions, dataset.labels[valid]).mean())

    def growth(names: Sequence[str]) -> float:
        moved = (x[random.permutation(x.shape[0])] - x) @ _picker(x, places, names)
        return error(replace(shown, feat=feature_tensor(x + moved, True))) / usual - 1

    with bar:
        usual = max(error(shown), 1e-12)
        found = strongest(list(places), growth)
    table = pd.DataFrame({"column": list(found), "error_growth": list(found.values())})
    return table.sort_values("error_growth", ascending=False, ignore_index=True)


def strongest(items: list[Item], effect: Callable[[Sequence[Item]], float]) -> dict[Item, float]:
    """Single items with their effects, the largest first.

    Of many it tries groups, and halves the strongest group again and again.
    """
    size = -(-len(items) // _ONE_BY_ONE) or 1
    groups = [tuple(items[start : start + size]) for start in range(0, len(items), size)]
    effects = {group: effect(group) for group in groups}
    for _ in range(_MOST_TRIES // 2):
        if not (several := [group for group in effects if len(group) > 1]):
            break
        group = max(several, key=lambda group: abs(effects[group]))
        del effects[group]
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            effects[half] = effect(half)
    ranked = sorted(effects.items(), key=lambda pair: -abs(pair[1]))
    return {group[0]: size for group, size in ranked if len(group) == 1 and size}


def _picker(x: Any, places: dict[str, list[int]], names: Sequence[str]) -> sp.dia_matrix:
    """From the right, it keeps the features of the named columns and makes all others 0."""
    chosen = np.zeros(x.shape[1], np.float32)
    chosen[[place for name in names for place in places[name]]] = 1
    return sp.diags(chosen)
