"""The models that are tried on a user's tables."""

from typing import Any

from dgl_deepgcn.config import ModelOptions, RunConfig, TrainOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.tasks import Task

MLP, GCN = "mlp-2", "gcn-2"  # the baselines
_TRAINING = {"epochs": 400, "patience": 40, "average": 0.9}
_BASELINES: list[dict[str, Any]] = [
    {"model": "mlp", "layers": 2},
    {"model": "gcn", "layers": 2, "bias": True},
]
_CANDIDATES: list[dict[str, Any]] = [
    # Neighbours are alike, as in citations.
    {
        "model": "gcnii",
        "layers": 16,
        "alpha": 0.15,
        "dropout": 0.5,
        "weight_decay": 1e-4,
        "conv_weight_decay": 5e-3,
    },
    # A node's own features matter most, or its neighbours differ from it.
    {
        "model": "gcnii",
        "layers": 4,
        "variant": "star-authors",
        "alpha": 0.5,
        "lambda_": 1.5,
        "dropout": 0.5,
    },
    # Columns of a table, which need separate weights for a node and its neighbours.
    {
        "model": "graphsage",
        "layers": 3,
        "dense_output": True,
        "norm": "layer",
        "dropout": 0.3,
        "weight_decay": 1e-4,
    },
    # The neighbours' features tell more than the node's own.
    {
        "model": "gcn",
        "layers": 2,
        "dense_output": True,
        "norm": "layer",
        "normalization": "symmetric",
        "weight_decay": 1e-4,
    },
]
_SUIT_ANY_MODEL = {"hidden", "dropout", "input_dropout", "checkpoint"}
_WIDE = 100  # features, from which dropout acts on them too
# With few features, these replace the candidates' own. Much dropout blurs a quantity.
_FOR_TASK = {"regression": {"dropout": 0.2, "weight_decay": 1e-4}}
_LABEL_INPUT = {"label_input": 0.5}


def table_candidates(config: RunConfig, task: Task, width: int, has_edges: bool) -> list[Estimator]:
    """The baselines, and then the user's model or else ours. Options that were given override.

    Args:
        width: Of the features that the columns give. With none, every network reads the labels.
    """
    defaults = {**_TRAINING, "input_dropout": width >= _WIDE, **({} if width else _LABEL_INPUT)}
    for_task = _FOR_TASK.get(task.kind, {}) if width < _WIDE else {}
    architecture = config.model.model_dump(exclude_unset=True)
    training = config.training.model_dump(exclude_unset=True)
    if "model" in architecture:
        if architecture["model"] == "label-propagation":
            raise InputError("label-propagation reads no columns. Use --label-input 0.5 instead.")
        baselines = [{**defaults, **base, **for_task, **training} for base in _BASELINES]
        del defaults["input_dropout"]
        return _networks([*baselines, {**defaults, **for_task, **architecture, **training}])

    def with_given(base: dict[str, Any]) -> dict[str, Any]:
        """Depth, alpha and the like are meant for the deep models."""
        suiting = architecture if base["model"] == "gcnii" else _SUIT_ANY_MODEL & set(architecture)
        given = {name: architecture[name] for name in suiting} | training
        return {**defaults, **base, **for_task, **given}

    candidates = _networks(list(map(with_given, _BASELINES + _CANDIDATES)))
    if width and has_edges and "label_input" not in training:
        defaults |= {"input_dropout": False, **_LABEL_INPUT}
        readers = _networks(list(map(with_given, _BASELINES + _CANDIDATES)))[len(_BASELINES) :]
        # GraphSAGE suits most graphs, and the others are tried only if it does well.
        for reader in sorted(readers, key=lambda one: ("graphsage" not in one.name, one.name)):
            update = {"name": f"{reader.name}-labels", "reads_columns": False}
            candidates.append(reader.model_copy(update=update))
    return candidates


def _networks(settings: list[dict[str, Any]]) -> list[Estimator]:
    networks: dict[str, Estimator] = {}
    for options in settings:
        model = ModelOptions.among(options)
        name = model.model if model.variant in (None, "plain") else f"{model.model}*"
        if model.layers:
            name += f"-{model.layers}"
        if name in networks:
            name += "-no-loops" if model.normalization == "symmetric" else "-yours"
        networks[name] = Network(name=name, model=model, training=TrainOptions.among(options))
    return list(networks.values())
