"""DGL's and OGB's own objects, as the arguments of a `Dataset`."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.graph.convert import check_graph
from dgl_deepgcn.third_party import dgl

FEATURE_FIELDS = "feat", "features", "feature", "x"
_FIELDS = {  # the names in `ndata` under which each argument is looked for
    "feat": FEATURE_FIELDS,
    "labels": ("label", "labels", "y"),
    "train": ("train_mask",),
    "valid": ("val_mask", "valid_mask"),
    "test": ("test_mask",),
}
_NEEDED = "feat", "labels", "train"
_EDGE_ARGUMENTS = "edge_weight", "edge_feat", "edge_time"
_NODE_ARGUMENTS = *_FIELDS, "node_time", "parts"


def dataset_arguments(source: Any, split: int | None, given: dict[str, Any]) -> dict[str, Any]:
    """What `source` holds, under what was `given`. A string there names a field of the graph."""
    graph, found = _unpacked(source)
    check_graph(graph)
    for argument, names in _FIELDS.items():
        if present := first_field(names, graph.ndata):
            found.setdefault(argument, present)
    if "train" in given:  # a new split replaces the whole old one, which it may overlap
        found = {
            key: value for key, value in found.items() if key not in ("valid", "test", "split")
        }
    if "task" in given or "metric" in given or "labels" in given:
        found = {key: value for key, value in found.items() if key not in ("metric", "evaluator")}
    arguments = {**found, **given}
    if missing := [name for name in _NEEDED if name not in arguments]:
        raise InputError(
            f"The graph's ndata has no {_FIELDS[missing[0]][0]!r}; it has: "
            f"{', '.join(graph.ndata) or 'nothing'}. Pass Dataset.from_dgl(..., {missing[0]}=...) "
            "a tensor or the name of a field."
        )
    for name, value in arguments.items():
        if isinstance(value, str) and name in (*_NODE_ARGUMENTS, *_EDGE_ARGUMENTS):
            arguments[name] = _field(graph, name, value)
    return {"graph": graph, **arguments, **_one_split(arguments, split)}


def first_field(names: Sequence[str], fields: Any) -> str | None:
    """The first of `names` that an `ndata` or `edata` holds."""
    return next((name for name in names if name in fields), None)


def _unpacked(source: Any) -> tuple[Any, dict[str, Any]]:
    """The graph, and what a dataset object knows beside its `ndata`."""
    if isinstance(source, dgl.DGLGraph):
        return source, {}
    if isinstance(source, str) or not (
        hasattr(source, "__getitem__") and hasattr(source, "__len__")
    ):
        raise InputError(
            f"Expected a Dataset, a DGL graph, or a dataset of DGL or OGB, not {source!r:.60}. "
            "For a dataset by name, call dgl_deepgcn.load."
        )
    if len(source) != 1:
        raise InputError(
            f"This dataset has {len(source)} graphs. To classify their nodes, pass "
            "dgl.batch(list(dataset)), with masks in its ndata."
        )
    found = {"name": getattr(source, "name", "custom")}
    if not hasattr(source, "get_idx_split") or not isinstance(item := source[0], tuple):
        return source[0], found
    graph, labels = item
    metric = {"acc": "accuracy", "rocauc": "roc-auc"}[source.eval_metric]
    parts = source.get_idx_split()
    found |= {part: parts[part] for part in ("train", "valid", "test")}
    official = {"split": source.meta_info["split"], "metric": metric, "evaluator": source.name}
    return graph, found | official | {"labels": labels}


def _field(graph: dgl.DGLGraph, argument: str, name: str) -> Tensor:
    kind, fields = ("edata", graph.edata) if argument in _EDGE_ARGUMENTS else ("ndata", graph.ndata)
    if name not in fields:
        raise InputError(
            f"The graph's {kind} has no field {name!r}. It has: {', '.join(fields) or 'none'}."
        )
    is_mask = argument in ("train", "valid", "test")  # a field is never a list of ids
    return fields[name].bool() if is_mask else fields[name]


def _one_split(arguments: dict[str, Any], split: int | None) -> dict[str, Any]:
    """Column `split` of each mask that has several."""
    masks = {part: arguments.get(part) for part in ("train", "valid", "test")}
    tables = {part: mask for part, mask in masks.items() if getattr(mask, "ndim", 1) == 2}
    count = min((mask.shape[1] for mask in tables.values()), default=1)  # type: ignore[union-attr]
    index = 0 if split is None else split
    if not isinstance(index, int) or not 0 <= index < count:
        raise InputError(
            f"There is no split {split!r}: the masks hold the splits 0 to {count - 1}."
        )
    columns: dict[str, Any] = {part: mask[:, index] for part, mask in tables.items()}  # type: ignore[index]
    return columns | {"split": f"masks:{index}"} if count > 1 else columns
