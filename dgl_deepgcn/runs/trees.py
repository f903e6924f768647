"""Boosted trees on a node's columns and its neighbourhood, as an estimator."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field, PrivateAttr
from torch import Tensor
from tqdm.auto import tqdm

from dgl_deepgcn.data import Dataset
from dgl_deepgcn.data.arrays import feature_matrix
from dgl_deepgcn.runs.aggregates import aggregates
from dgl_deepgcn.runs.estimator import Estimator, Log, best_temperature
from dgl_deepgcn.tasks import Task
from dgl_deepgcn.training import Epoch

_OWN, _AVERAGED = 200, 24  # the most telling columns that trees read, of a node and of neighbours
_MOST_OUTPUTS = 50
_WIDE = 100  # columns, from which a linear model sums them up too
_FOLDS, _PENALTIES = 5, (0.3, 3.0, 30.0)  # of that model; times a row's mean squared length
_ROUNDS, _PATIENCE, _ROUNDS_UNWATCHED = 1000, 25, 150
_LEAST_GAIN = 1e-4  # of validation loss, that counts as better
_SETTINGS = {
    "learning_rate": 0.06,
    "num_leaves": 24,
    "feature_fraction": 0.4,
    "lambda_l2": 2.0,
    "max_bin": 127,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


class Trees(Estimator):
    """LightGBM on a node's columns, its degrees, and aggregates of the nodes within two hops.

    Many columns, such as words, are also summed up by a ridge regression. No row is summed up by
    a regression that has seen it. With `reads_labels`, the aggregates include the neighbours'
    training labels, and never a node's own. The trees are saved as LightGBM's text.

    Example:
        >>> import dgl_deepgcn as dg
        >>> data = dg.load("digits")
        >>> predictions, _ = Trees(rounds=30).fit_predict(data)
        >>> data.fitted_task.score(predictions[data.test], data.labels[data.test]) > 0.8
        True
    """

    sees_own_label: ClassVar[bool] = False

    rounds: int = Field(default=_ROUNDS, ge=1)
    """The most rounds of boosting. The validation nodes stop it earlier."""
    columns: list[int] = Field(default_factory=list)
    """The features that the trees read, the most telling first. Set by fitting."""
    temperature: float = Field(default=1.0, gt=0)
    """Divides the outputs. Set by fitting."""
    _boosters: list[Any] = PrivateAttr(default_factory=list)
    _ridges: Tensor | None = PrivateAttr(default=None)  # (folds, features + 1, outputs)

    @property
    def num_hops(self) -> int:
        return 2

    @property
    def reach(self) -> int:
        return 2

    @property
    def num_parameters(self) -> int:
        leaves = sum(booster.num_trees() for booster in self._boosters) * _SETTINGS["num_leaves"]
        return int(leaves) + (0 if self._ridges is None else self._ridges.numel())

    def fit(self, dataset: Dataset) -> None:
        self._fit(dataset, "")

    def fit_predict(
        self, dataset: Dataset, progress: str = "", checkpoint: Path | None = None
    ) -> tuple[Tensor, Log]:
        self._fit(dataset.with_labels_of(torch.cat([dataset.train, dataset.valid])), progress)
        return self.predict_parts(dataset), Log(backend="lightgbm")

    def predict(self, dataset: Dataset) -> Tensor:
        return dataset.fitted_task.predict(self._outputs(self._table(dataset)) / self.temperature)

    def state(self) -> dict[str, Tensor]:
        state = {
            f"booster{number}": torch.frombuffer(
                bytearray(booster.model_to_string(), "ascii"), dtype=torch.uint8
            )
            for number, booster in enumerate(self._boosters)
        }
        return state if self._ridges is None else {**state, "ridges": self._ridges}

    def load_state(self, state: dict[str, Tensor]) -> None:
        import lightgbm

        self._ridges = state.get("ridges")
        texts = (state[f"booster{number}"] for number in range(len(state.keys() - {"ridges"})))
        self._boosters = [
            lightgbm.Booster(model_str=text.numpy().tobytes().decode("ascii")) for text in texts
        ]

    def _fit(self, dataset: Dataset, progress: str) -> None:
        task, training = dataset.fitted_task, dataset.seen_by("train")
        validating = dataset.seen_by("valid")
        train, valid = training.labelled("train"), validating.labelled("valid")
        x, goals = feature_matrix(training.feat)[train.numpy()], _goals(training)[train.numpy()]
        goals = np.where(np.isnan(goals), np.nan_to_num(_goals_mean(goals)), goals)
        self.columns = _most_telling(x, goals)[:_OWN].tolist()
        self._ridges = _fit_ridges(x, goals) if x.shape[1] >= _WIDE else None
        table = self._table(training)
        watched = (table if validating is training else self._table(validating))[valid.numpy()]
        targets = [
            task.targets(labels).numpy().reshape(len(labels), task.targets(labels[:1]).numel())
            for labels in (training.labels[train], validating.labels[valid])
        ]
        settings = {
            **_SETTINGS,
            "objective": task.objective,
            "num_class": task.num_outputs // targets[0].shape[1],
            "min_data_in_leaf": int(np.clip(len(train) // 20, 2, 20)),
            "num_threads": torch.get_num_threads(),
            "seed": int(torch.randint(2**30, ())),
        }
        with tqdm(desc=progress, disable=not progress, unit="round", delay=2, leave=False) as bar:
            self._boosters = [
                self._boost(settings, (table[train.numpy()], own), (watched, others), bar)
                for own, others in zip(targets[0].T, targets[1].T, strict=True)
            ]
        if len(valid):
            outputs = self._outputs(watched)
            self.temperature = best_temperature(task, outputs, validating.labels[valid])

    def _boost(self, settings: dict[str, Any], train: tuple, valid: tuple, bar: tqdm) -> Any:
        """`train` and `valid` hold rows and one target for each."""
        import lightgbm

        def known(rows: np.ndarray, targets: np.ndarray) -> Any:
            return lightgbm.Dataset(rows[~np.isnan(targets)], targets[~np.isnan(targets)])

        def after_round(state: Any) -> None:
            bar.update()
            if self.should_stop(Epoch(state.iteration + 1, 0.0, None, None, 0.0)):
                raise lightgbm.EarlyStopException(state.iteration, state.evaluation_result_list)

        if np.isnan(valid[1]).all():
            rounds = min(self.rounds, _ROUNDS_UNWATCHED)
            return lightgbm.train(settings, known(*train), rounds, callbacks=[after_round])
        stop = lightgbm.early_stopping(_PATIENCE, verbose=False, min_delta=_LEAST_GAIN)
        return lightgbm.train(
            settings, known(*train), self.rounds, [known(*valid)], callbacks=[after_round, stop]
        )

    def _table(self, dataset: Dataset) -> np.ndarray:
        """A row for each node."""
        x = feature_matrix(dataset.feat)
        own = x[:, self.columns].toarray() if sp.issparse(x) else x[:, self.columns]
        summed = own[:, :0] if self._ridges is None else _apply_ridges(self._ridges.numpy(), x)
        labels = None
        if self.reads_labels:
            labels = _goals(dataset.with_labels_of(dataset.train))
        averaged = np.hstack([summed, own[:, :_AVERAGED]])
        around = aggregates(dataset.matrix(), averaged, labels)
        return np.hstack([summed, own, around], dtype=np.float32)

    def _outputs(self, table: np.ndarray) -> Tensor:
        threads = torch.get_num_threads()
        found = [
            each.predict(table, raw_score=True, num_threads=threads) for each in self._boosters
        ]
        return torch.from_numpy(np.column_stack(found)).float()


def suit_trees(task: Task) -> bool:
    """Whether its outputs and loss are the built-in ones, and few enough for a tree each."""
    is_built_in = not task.overrides("loss", "predict", "targets", "num_outputs")
    return is_built_in and task.num_outputs <= _MOST_OUTPUTS


def _goals(dataset: Dataset) -> np.ndarray:
    """(nodes, outputs): each class as 0 or 1, or each quantity standardised. NaN if unknown."""
    task, labels = dataset.fitted_task, dataset.labels
    goals = task.as_predictions(task.targets(labels)).double()
    return goals.masked_fill(labels.isnan().reshape(len(labels), -1), torch.nan).numpy()


def _goals_mean(goals: np.ndarray) -> np.ndarray:
    return torch.from_numpy(goals).nanmean(0).numpy()


def _most_telling(x: Any, goals: np.ndarray) -> np.ndarray:
    """The columns, by their largest correlation with a goal."""
    from sklearn.feature_selection import r_regression

    with np.errstate(all="ignore"):
        found = [abs(r_regression(x, goal)) for goal in goals.T] if x.shape[1] else [[]]
    return np.argsort(-np.nan_to_num(np.max(found, 0)), kind="stable")


def _folds(x: Any) -> np.ndarray:
    """From each row's own values, so that a row has the same fold in any table."""
    keys = np.random.RandomState(0).randint(1, 2**20, x.shape[1]).astype(float)
    return ((x > 0) @ keys % _FOLDS).astype(int)


def _fit_ridges(x: Any, goals: np.ndarray) -> Tensor:
    """For each fold, the regression on the other folds' rows. The first one picks the penalty."""
    from sklearn.linear_model import Ridge

    folds, length = _folds(x), sp.csr_matrix(x).power(2).sum() / x.shape[0]

    def fitted(fold: int, penalty: float) -> np.ndarray:
        rows = np.flatnonzero(folds != fold)
        if not len(rows):
            return np.zeros((x.shape[1] + 1, goals.shape[1]))
        ridge = Ridge(penalty * length, solver="sparse_cg", tol=1e-3).fit(x[rows], goals[rows])
        return np.vstack([ridge.coef_.reshape(goals.shape[1], -1).T, ridge.intercept_])

    def error(weights: np.ndarray) -> float:
        return np.square(x[folds == 0] @ weights[:-1] + weights[-1] - goals[folds == 0]).sum()

    first = {penalty: fitted(0, penalty) for penalty in _PENALTIES}
    best = min(first, key=lambda penalty: error(first[penalty]))
    ridges = [first[best], *(fitted(fold, best) for fold in range(1, _FOLDS))]
    return torch.from_numpy(np.stack(ridges)).float().contiguous()


def _apply_ridges(ridges: np.ndarray, x: Any) -> np.ndarray:
    folds, found = _folds(x), np.zeros((x.shape[0], ridges.shape[2]), np.float32)
    for fold, weights in enumerate(ridges.astype(float)):
        found[folds == fold] = x[folds == fold] @ weights[:-1] + weights[-1]
    return found
