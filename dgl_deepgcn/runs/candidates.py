"""The models that are tried on a user's tables."""

from typing import Any, NamedTuple

from dgl_deepgcn.config import ModelOptions, RunConfig, TrainOptions
from dgl_deepgcn.data import Dataset
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.trees import Trees, suit_trees

MLP, GCN, TREES, PLAIN_TREES = BASELINES = "mlp-2", "gcn-2", "trees", "trees-no-labels"


class Candidate(NamedTuple):
    options: dict[str, Any]  # of the model and its training
    suffix: str = ""  # of its name
    reads_columns: bool = True
    reads_edges: bool = False


_TRAINING = {"epochs": 400, "patience": 40, "average": 0.9}
_LABEL_INPUT = {"label_input": 0.5}
_BASELINES = [
    Candidate({"model": "mlp", "layers": 2}),
    Candidate({"model": "gcn", "layers": 2, "bias": True}),
]
# Columns of a table, which need separate weights for a node and its neighbours.
_SAGE = {
    "model": "graphsage",
    "layers": 3,
    "dense_output": True,
    "norm": "layer",
    "dropout": 0.3,
    "weight_decay": 1e-4,
}
# Neighbours are alike, as in citations.
_GCNII = {
    "model": "gcnii",
    "layers": 16,
    "alpha": 0.15,
    "dropout": 0.5,
    "weight_decay": 1e-4,
    "conv_weight_decay": 5e-3,
}
# A node's own features matter most, or its neighbours differ from it.
_GCNII_STAR = {
    "model": "gcnii",
    "layers": 4,
    "variant": "star-authors",
    "alpha": 0.5,
    "lambda_": 1.5,
    "dropout": 0.5,
}
# The neighbours' features tell more than the node's own.
_NO_LOOPS = {
    "model": "gcn",
    "layers": 2,
    "dense_output": True,
    "norm": "layer",
    "normalization": "symmetric",
    "weight_decay": 1e-4,
}
# Rules that join a node's columns with its neighbours', over several steps.
_RESIDUAL = {
    "model": "deepgcn",
    "conv": "sage",
    "layers": 4,
    "hidden": 32,
    "dropout": 0.2,
    "optimizer": "adamw",
    "weight_decay": 0.05,
}
_READERS = [
    Candidate(_SAGE),
    Candidate(_RESIDUAL, reads_edges=True),
    Candidate(_GCNII_STAR),
    Candidate(_NO_LOOPS, "-no-loops"),
    Candidate(_GCNII),
    Candidate(
        {**_RESIDUAL, "conv": "gat", "layers": 2, "heads": 2}, "-attention", reads_edges=True
    ),
    Candidate({**_RESIDUAL, "layers": 16}),
]
# These read the neighbours' labels: beside the columns, or beside degrees if columns tell little.
_LABEL_READERS = [
    Candidate({**_RESIDUAL, **_LABEL_INPUT}, "-both"),
    Candidate(_SAGE, "-labels", reads_columns=False),
    Candidate(_GCNII_STAR, "-labels", reads_columns=False),
    Candidate(_GCNII, "-labels", reads_columns=False),
]
# These are tried only if the other leads.
FOLLOWS = {"deepgcn-16": "deepgcn-4"} | dict.fromkeys(
    ("gcnii*-4-labels", "gcnii-16-labels"), "graphsage-3-labels"
)

_SUIT_ANY_MODEL = {"hidden", "dropout", "input_dropout", "checkpoint"}
_WIDE = 100  # features, from which dropout acts on them too
# With few features, these replace the candidates' own. Much dropout blurs a quantity.
_FOR_TASK = {"regression": {"dropout": 0.2}}
_GENTLER = 0.3  # times the learning rate, for weights that are already trained


def table_candidates(
    config: RunConfig, dataset: Dataset, has_columns: bool, earlier: list[Estimator] | None = None
) -> list[Estimator]:
    """The baselines, and then the user's model or else ours. Options that were given override.

    Args:
        has_columns: Without any, every network reads the labels.
        earlier: The members of a model to start from. Its networks take the place of ours.
    """
    task, width = dataset.fitted_task, dataset.num_features if has_columns else 0
    has_edges = len(dataset.matrix().edges) > 0
    defaults = {**_TRAINING, "input_dropout": width >= _WIDE, **({} if width else _LABEL_INPUT)}
    for_task = _FOR_TASK.get(task.kind, {}) if width < _WIDE else {}
    architecture = config.model.model_dump(exclude_unset=True)
    training = config.training.model_dump(exclude_unset=True)
    if architecture.get("model") == "label-propagation":
        raise InputError("label-propagation reads no columns. Use --label-input 0.5 instead.")

    def ours(candidate: Candidate) -> Network:
        options = {**defaults, **candidate.options, **for_task}
        if for_task and "optimizer" not in options:
            options["weight_decay"] = 1e-4
        if not candidate.reads_columns:
            options |= {"input_dropout": False, **_LABEL_INPUT}
        if "model" not in architecture:  # depth, alpha and the like are meant for GCNII
            is_meant = options["model"] == "gcnii"
            suiting = architecture if is_meant else _SUIT_ANY_MODEL & set(architecture)
            options |= {name: architecture[name] for name in suiting}
        return _network(candidate._replace(options=options | training))

    found: list[Estimator] = list(map(ours, _BASELINES))
    if suit_trees(task):
        rounds: dict[str, Any] = {"rounds": training["epochs"]} if "epochs" in training else {}
        found.append(Trees(name=TREES, reads_labels=has_edges, **rounds))
        if has_edges and "model" not in architecture:
            found.append(Trees(name=PLAIN_TREES, **rounds))
    if earlier is not None:
        return _continued(found, earlier, training)
    if "model" in architecture:
        del defaults["input_dropout"]
        decay = {"weight_decay": 1e-4} if for_task else {}
        options = {**defaults, **for_task, **decay, **architecture, **training}
        own = _network(Candidate(options, reads_edges=True))
        own.name += "-yours" if own.name in BASELINES else ""
        return [*found, own]
    found += map(ours, _READERS)
    if width and has_edges and "label_input" not in training:
        found += map(ours, _LABEL_READERS)
    return list({estimator.name: estimator for estimator in found}.values())


def _continued(
    baselines: list[Estimator], earlier: list[Estimator], training: dict[str, Any]
) -> list[Estimator]:
    found = {estimator.name: estimator for estimator in baselines}
    for network in earlier:
        if isinstance(network, Network):
            if training.get("label_input", 0) and not network.reads_labels:
                raise InputError(f"{network.name} reads no labels, so it takes no label_input.")
            options = dict(network.training) | _TRAINING | {"lr": _GENTLER * TrainOptions().lr}
            found[network.name] = network.successor(TrainOptions.checked(options | training))
    return list(found.values())


def _network(candidate: Candidate) -> Network:
    model = ModelOptions.among(candidate.options)
    name = model.model if model.variant in (None, "plain") else f"{model.model}*"
    return Network(
        name=f"{name}-{model.layers}{candidate.suffix}" if model.layers else name,
        model=model,
        training=TrainOptions.among(candidate.options),
        reads_columns=candidate.reads_columns,
        reads_edges=candidate.reads_edges,
    )
