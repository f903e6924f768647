"""The models that are tried on a user's tables."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from dgl_deepgcn.config import ModelOptions, RunConfig
from dgl_deepgcn.errors import InputError

MLP, GCN = "mlp-2", "gcn-2"  # the baselines
_TRAINING = {"epochs": 400, "patience": 40, "average": 0.9}
_BASELINES: dict[str, dict[str, Any]] = {
    MLP: {"model": "mlp", "layers": 2},
    GCN: {"model": "gcn", "layers": 2, "bias": True},
}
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
    # Columns of a table, which need weights of their own for the node and its neighbours, and little dropout.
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
_SHARED_WITH_BASELINES = {"hidden", "dropout", "input_dropout", "checkpoint"}


def candidates(given: dict[str, Any], width: int, with_labels: bool) -> dict[str, RunConfig]:
    """The baselines, then the user's model or else ours, for `width` features. The `given` options override."""
    common = {
        **_TRAINING,
        "input_dropout": width >= 100,
        **({"label_input": 0.5} if with_labels else {}),
    }
    shared = {name: value for name, value in given.items() if name not in ModelOptions.model_fields}
    own = {name: value for name, value in given.items() if name in ModelOptions.model_fields}
    for_all = {
        name: value
        for name, value in own.items()
        if name in _SHARED_WITH_BASELINES and "model" not in own
    }
    configs = {
        name: RunConfig.checked({**common, **base, **shared, **for_all})
        for name, base in _BASELINES.items()
    }
    if "model" in own:
        if own["model"] == "label-propagation":
            raise InputError(
                "label-propagation cannot be saved as a model. Use --label-input 0.5 with another."
            )
        common.pop("input_dropout")
    for base in [{}] if "model" in own else _CANDIDATES:
        if "model" in own or base["model"] == "gcnii" or set(own) <= _SHARED_WITH_BASELINES:
            config = RunConfig.checked({**common, **base, **given})
        else:  # depth, alpha and the like are meant for the deep models
            config = RunConfig.checked({**common, **base, **shared, **for_all})
        configs[name_of(config, configs)] = config
    return configs


def label_candidates(given: dict[str, Any]) -> dict[str, RunConfig]:
    """Those that read the known labels and no column. The first suits most graphs."""
    if "label_input" in given or "model" in given:
        return {}
    configs = candidates(given, width=1, with_labels=True)
    names = sorted(
        set(configs) - {MLP, GCN}, key=lambda name: (configs[name].model != "graphsage", name)
    )
    return {f"{name}-labels": configs[name] for name in names}


def name_of(config: RunConfig, taken: Any) -> str:
    name = config.model if config.variant in (None, "plain") else f"{config.model}*"
    if config.layers:
        name += f"-{config.layers}"
    if name in taken:
        name += "-no-loops" if config.normalization == "symmetric" else "-yours"
    return name


def check_tuning(trials: int) -> None:
    if trials and find_spec("optuna") is None:
        raise InputError("--tune needs optuna: pip install optuna")


def search(
    start: RunConfig, given: dict[str, Any], trials: int, badness: Callable[[RunConfig], float]
) -> None:
    """Call `badness` on `trials` variations of `start`. Options that the user gave stay as they are."""
    import optuna

    def objective(trial: optuna.Trial) -> float:
        options: dict[str, Any] = {
            "lr": trial.suggest_float("lr", 2e-3, 3e-2, log=True),
            "weight_decay": trial.suggest_float("weight_decay", 1e-6, 5e-3, log=True),
            "dropout": trial.suggest_float("dropout", 0.0, 0.8, step=0.1),
        }
        if start.model != "sgc":
            options["hidden"] = trial.suggest_categorical("hidden", [64, 128, 256])
        if start.model != "mlp":
            options["drop_edge"] = trial.suggest_float("drop_edge", 0.0, 0.6, step=0.2)
        if start.model == "gcnii":
            options["layers"] = 2 ** trial.suggest_int("log_layers", 1, 5)
            options["alpha"] = trial.suggest_float("alpha", 0.05, 0.7)
        return badness(RunConfig.checked({**start.model_dump(), **options, **given}))

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=5)
        optuna.create_study(sampler=sampler).optimize(objective, trials)
    finally:
        optuna.logging.set_verbosity(verbosity)
