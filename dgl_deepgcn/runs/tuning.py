"""A search around the best network, with optuna."""

import math
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

from dgl_deepgcn.config import ModelOptions, SelectionOptions, TrainOptions
from dgl_deepgcn.errors import DivergedError, InputError
from dgl_deepgcn.files import Note
from dgl_deepgcn.models.registry import MODELS
from dgl_deepgcn.runs.estimator import Fitted
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.records import Trial
from dgl_deepgcn.runs.selection import Selection


def check_tuning(options: SelectionOptions) -> None:
    if options.tune and find_spec("optuna") is None:
        raise InputError("--tune needs optuna: pip install optuna")


def tune(
    selection: Selection,
    options: SelectionOptions,
    fit: Callable[[Network, str], Fitted],
    note: Note,
) -> None:
    """Log each trial in `selection`, and enter the best. `fit` takes a name for a trial's files."""
    import optuna

    networks = [each for each in selection.eligible if isinstance(each.estimator, Network)]
    chosen = [each for each in selection.choose() if isinstance(each.estimator, Network)]
    start = selection.best(chosen or networks).estimator
    assert isinstance(start, Network)
    name = f"{start.model.model}-tuned" if start.reads_columns else f"{start.name}-tuned"

    def objective(trial: optuna.Trial) -> float:
        ranges = _ranges(start, trial).items()
        values = {option: draw() for option, draw in ranges if option not in options.tune_except}
        step = f"trial {trial.number + 1} of {options.tune}"
        tried = ", ".join(f"{option} {value:.3g}" for option, value in values.items())
        try:
            fitted = fit(_varied(start, name, values), step)
        except DivergedError:
            selection.trials.append(Trial(options=values, valid=None, error=None))
            note(f"{step}: {tried}: diverged")
            return math.inf
        score, error = selection.score([fitted]), selection.error([fitted])
        selection.trials.append(Trial(options=values, valid=score, error=error))
        note(f"{step}: {tried}: validation {score:.4g}, squared error {error:.4g}")
        selection.fitted[name] = selection.best([selection.fitted.get(name, fitted), fitted])
        return error

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=5)
        optuna.create_study(sampler=sampler).optimize(objective, options.tune)
    finally:
        optuna.logging.set_verbosity(verbosity)


def _ranges(start: Network, trial: Any) -> dict[str, Callable[[], float]]:
    """For each of `config.TUNABLE` that suits the model, what draws its value."""
    model, takes = start.model, MODELS[start.model.model].option_names()
    ranges = {}
    if start.num_parameters:
        ranges["lr"] = lambda: trial.suggest_float("lr", 2e-3, 3e-2, log=True)
        ranges["weight_decay"] = lambda: trial.suggest_float("weight_decay", 1e-6, 5e-3, log=True)
        ranges["dropout"] = lambda: trial.suggest_int("dropout", 0, 8) / 10
    if "hidden_feats" in takes:
        ranges["hidden"] = lambda: trial.suggest_categorical("hidden", [64, 128, 256])
    if start.num_parameters and start.num_hops:
        least = int(model.drop_edge_symmetric or model.drop_edge_layerwise)
        ranges["drop_edge"] = lambda: trial.suggest_int("drop_edge", least, 3) / 5
    if model.model == "gcnii":
        ranges["layers"] = lambda: 2 ** trial.suggest_int("layers", 1, 5)
    if "alpha" in takes:
        ranges["alpha"] = lambda: trial.suggest_float("alpha", 0.05, 0.7)
    return ranges


def _varied(start: Network, name: str, values: dict[str, Any]) -> Network:
    options = dict([*start.model, *start.training]) | values
    return type(start)(
        name=name,
        model=ModelOptions.among(options),
        training=TrainOptions.among(options),
        reads_columns=start.reads_columns,
        reads_edges=start.reads_edges,
    )
