"""DGL's and OGB's datasets of many graphs, and their datasets of links, as ours."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.data import ogb_graphs, ogb_links
from dgl_deepgcn.data.arrays import to_tensor
from dgl_deepgcn.data.dataset import PARTS
from dgl_deepgcn.data.from_dgl import FEATURE_FIELDS, first_field
from dgl_deepgcn.data.graphs import GraphDataset
from dgl_deepgcn.data.links import LinkDataset
from dgl_deepgcn.data.splits import random_shares
from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.tasks import Links, as_task
from dgl_deepgcn.third_party import dgl

_NODE_FIELDS = *FEATURE_FIELDS, "attr", "node_attr", "node_labels", "label"
_EDGE_FIELDS = "feat", "features", "feature", "edge_attr", "edge_labels"
_MOST_CATEGORIES = 20_000
_DEGREES = 64  # categories, of which the last holds all larger degrees


def holds_graphs(source: Any) -> bool:
    """Whether its items are many graphs, each with a label."""
    is_many = _is_sequence(source) and len(source) > 1
    return is_many and isinstance(source[0], tuple | list) and len(source[0]) == 2


def holds_links(source: Any, task: Any) -> bool:
    return hasattr(source, "get_edge_split") or (task and isinstance(as_task(task), Links))


def graph_dataset(source: Any, split: int | None, given: dict[str, Any]) -> GraphDataset:
    """OGB's split, or else random split number `split`."""
    items = [source[number] for number in range(len(source))]
    found = _joined([graph for graph, _ in items], given)
    found["name"] = getattr(source, "name", "custom")
    found["labels"] = torch.stack([to_tensor("labels", label).flatten() for _, label in items])
    if found["name"] in ogb_graphs.DATASETS:
        official = ogb_graphs.molecule_arguments(found["name"])
        is_changed = {"task", "metric", "labels"} & set(given)
        found |= {"split": official["split"]} if is_changed else official
    if "train" in given:
        found["split"] = "custom"
    elif hasattr(source, "get_idx_split"):
        found |= source.get_idx_split()
    else:
        index = check_count("The split", split or 0, least=0)
        found |= dict(zip(PARTS, random_shares(len(items), index), strict=True))
        found["split"] = f"random:{index}"
    return GraphDataset(**(found | given))


def graphs_like(source: Any, like: Any, given: dict[str, Any]) -> GraphDataset:
    """New graphs, with or without labels, which a model of the dataset `like` can read."""
    if not isinstance(like, GraphDataset):
        raise InputError("like= takes the dataset of whole graphs that a model was trained on.")
    items = [source[number] for number in range(len(source))]
    graphs = [item[0] if isinstance(item, tuple | list) else item for item in items]
    given = _read_like(like, given)
    found = _joined(graphs, given)
    found["labels"] = torch.full((len(items), *like.labels.shape[1:]), torch.nan)
    found |= {"categories": like.categories, "edge_categories": like.edge_categories}
    found |= {"train": like.train[:0], "task": like.fitted_task}
    return GraphDataset(**(found | given)).prepared_like(like)


def _read_like(like: GraphDataset, given: dict[str, Any]) -> dict[str, Any]:
    """`given`, and for the rest the fields from which `like` was read."""
    fields: dict[str, Any] = {}
    for argument in "feat", "edge_feat", "edge_weight":
        if getattr(like, argument) is None:
            if given.get(argument) is not None:
                raise InputError(f"{like.name} has no {argument}, so its models have seen none.")
            fields[argument] = None
        elif argument in like.fields:
            fields[argument] = like.fields[argument]
        elif argument not in given:
            raise InputError(
                f"The {argument} of {like.name} was given as a tensor, so pass {argument}= for the "
                "new graphs too: a tensor, or the name of a field."
            )
    return fields | given


def _joined(graphs: list[Any], given: dict[str, Any]) -> dict[str, Any]:
    """The batch with its features and weights, which are taken out of `given`."""
    try:
        graph = dgl.batch(graphs)
    except (dgl.DGLError, AttributeError) as error:
        raise InputError(f"The dataset's graphs cannot be joined: {error}") from None
    chosen = {
        "feat": given.pop("feat", first_field(_NODE_FIELDS, graph.ndata)),
        "edge_feat": given.pop("edge_feat", first_field(_EDGE_FIELDS, graph.edata)),
        "edge_weight": given.pop("edge_weight", None),
    }
    found: dict[str, Any] = {"graph": graph}
    found["fields"] = {key: name for key, name in chosen.items() if isinstance(name, str | None)}
    found["feat"], found["categories"] = _features(graph.ndata, chosen["feat"])
    if found["feat"] is None:
        found["feat"] = graph.in_degrees().clamp(max=_DEGREES - 1)[:, None]
        found["categories"] = [_DEGREES]
    found["edge_feat"], found["edge_categories"] = _features(graph.edata, chosen["edge_feat"])
    found["edge_weight"] = _field(graph.edata, chosen["edge_weight"])
    return found


def link_dataset(source: Any, split: int | None, given: dict[str, Any]) -> LinkDataset:
    """OGB's split, or else random split number `split`."""
    graph = source[0] if _is_sequence(source) and len(source) == 1 else source
    if not isinstance(graph, dgl.DGLGraph):
        raise InputError(f"Links need a DGL graph, or a dataset of one, not {source!r:.60}.")
    feat = given.pop("feat", first_field(FEATURE_FIELDS, graph.ndata))
    given["feat"] = _field(graph.ndata, feat)
    if not hasattr(source, "get_edge_split"):
        given["edge_time"] = _field(graph.edata, given.get("edge_time"))
        found: dict[str, Any] = {"name": getattr(source, "name", "custom"), "seed": split or 0}
        return LinkDataset.from_graph(graph, **(found | given))
    check_choice("OGB dataset of one edge type", source.name, ogb_links.DATASETS)
    found = ogb_links.link_arguments(source.name)
    if "metric" in given:
        del found["evaluator"]
    return LinkDataset.from_pairs(
        torch.stack(graph.edges(), 1),
        *ogb_links.read_held_out(source.name, Path(source.root)),  # torch 2.6 refuses OGB's own way
        num_nodes=graph.num_nodes(),
        **(found | given),
    )


def _is_sequence(source: Any) -> bool:
    is_indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return is_indexed and not isinstance(source, str | dgl.DGLGraph)


def _field(fields: Any, given: Any) -> Any:
    """A string names a field."""
    if isinstance(given, str):
        check_choice("field", given, fields)
        return fields[given]
    return given


def _features(fields: Any, given: Any) -> tuple[Tensor | None, list[int]]:
    """With the counts of their categories, if they are whole numbers from 0."""
    if given is None:
        return None, []
    feat = to_tensor("feat", _field(fields, given))
    feat = feat[:, None] if feat.dim() == 1 else feat.flatten(1)
    if feat.dtype != torch.int64 or not len(feat) or feat.min() < 0:
        return feat.float(), []
    counts = (feat.amax(0) + 1).tolist()
    if sum(counts) > _MOST_CATEGORIES:
        raise InputError(
            f"Features of an integer type are categories, and these would be {sum(counts):,}. "
            "If they are quantities, pass them as feat.float()."
        )
    return feat, counts
