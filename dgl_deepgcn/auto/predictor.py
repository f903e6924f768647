"""The saved model, applied to tables."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from dgl_deepgcn.auto.card import Card, Member, read_model, write_model
from dgl_deepgcn.config import PredictOptions
from dgl_deepgcn.data.tables.drift import ORDINARY, Drift, describe_change
from dgl_deepgcn.data.tables.labels import is_labelled
from dgl_deepgcn.data.tables.network import Network, read_network
from dgl_deepgcn.data.tables.output import prediction_frame, with_ids
from dgl_deepgcn.data.tables.reading import Source
from dgl_deepgcn.data.tables.table import Note
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import note_to_stderr
from dgl_deepgcn.recipes.run_folder import MODEL
from dgl_deepgcn.training.inputs import with_labels

_FOLDS = 5
_FEWEST_LABELS = 0.25  # times the share of the rows that had one in training
_BEARABLE_LOSS = 0.1  # of validation score, if there are no labels to read
_MOST_RESCALED = 5  # the factor by which the typical weight may change


class Answer(NamedTuple):
    predictions: pd.DataFrame
    embeddings: pd.DataFrame | None


def shares_of(logits: Tensor, temperature: float, several: bool) -> np.ndarray:
    scaled = logits / temperature
    return (scaled.sigmoid() if several else scaled.softmax(1)).numpy()


def mixed(members: list[np.ndarray], boosts: list[float] | None, several: bool) -> np.ndarray:
    """The mean of the members' probabilities, with each class's odds multiplied by its boost."""
    shares = np.mean(members, 0)
    if boosts is None:
        return shares
    boosted = shares * np.array(boosts, np.float32)
    return boosted / (boosted + 1 - shares if several else boosted.sum(1, keepdims=True))


def label_groups(labels: np.ndarray) -> np.ndarray:
    """The known labels of one class a node, as `drift` takes them. A class of −1 is unfamiliar."""
    return ORDINARY + labels[~np.isnan(labels)].astype(np.int64)


@dataclass(frozen=True, eq=False)
class Predictor:
    """What `fit_tables` learns. It applies to the same graph, a grown one, or another with the same columns."""

    card: Card
    models: nn.ModuleList

    @property
    def classes(self) -> list[str]:
        return self.card.target.classes

    def predict(
        self, nodes: Source, edges: Source | None = None, *, progress: bool = True, **options: Any
    ) -> pd.DataFrame:
        """A row for each row of `nodes`: its id, `prediction`, the probabilities and a `warning`.

        Args:
            nodes, edges: As for `fit_tables`.
            progress: Whether to say on stderr what was read.
            options: Those of `config.PredictOptions`, such as `accept_changed`.
        """
        return self.answer(
            nodes, edges, PredictOptions.checked(options), False, note_to_stderr(progress)
        ).predictions

    def embed(
        self, nodes: Source, edges: Source | None = None, *, progress: bool = True, **options: Any
    ) -> pd.DataFrame:
        """A row for each row of `nodes`: its id, and what the best network's last layer reads."""
        return self.answer(
            nodes, edges, PredictOptions.checked(options), True, note_to_stderr(progress)
        ).embeddings

    def answer(
        self,
        nodes: Source,
        edges: Source | None,
        options: PredictOptions,
        embeddings: bool,
        note: Note,
    ) -> Answer:
        card = self.card
        usual: dict[str, Any] = (
            card.spelling if card.unnamed_columns is None else {**card.spelling, "header": False}
        )
        options = options.model_copy(
            update={name: usual[name] for name in usual if getattr(options, name) is None}
        )
        known = (*card.features.columns, *card.features.vectors, str(card.roles["id"]))
        network = read_network(nodes, edges, options, card.directed, note, known, card.roles)
        self._check_positions(network)
        return self._answer(network, options, embeddings, note)

    def _answer(
        self, network: Network, options: PredictOptions, embeddings: bool, note: Note
    ) -> Answer:
        card, drift = self.card, Drift(self.card.profiles)
        labels = self._known_labels(network, options, drift)
        if drift.changes and card.fallback:
            return self._falling_back(drift, options.accept_changed, note)._answer(
                network, options, embeddings, note
            )
        inputs = {
            reads: card.features.encode(network, options, drift)
            if reads
            else card.features.encode_structure(network)
            for reads in {member.reads_columns for member in card.members}
        }
        self._check_changes(network, drift, options.accept_changed, note)

        shares = [
            self._without_own_labels(number, network, inputs[member.reads_columns], labels)
            for number, member in enumerate(card.members)
        ]
        hidden = None
        if embeddings:
            feat = self._input(card.members[0], inputs[card.members[0].reads_columns], labels)
            rows = self.models[0].embed(network.graph, feat, network.edge_weight).numpy()  # type: ignore[operator]
            hidden = _with_ids(network, pd.DataFrame(network.by_row(rows)).add_prefix("embedding_"))
        return Answer(self.frame(network, shares, drift, note), hidden)

    def probabilities(
        self, number: int, network: Network, feat: Tensor, labels: np.ndarray
    ) -> np.ndarray:
        """Those of member `number`, by node. It is shown the `labels` if it reads any."""
        member, model = self.card.members[number], self.models[number]
        logits = model.inference(
            network.graph, self._input(member, feat, labels), None, network.edge_weight
        )  # type: ignore[operator]
        return shares_of(logits, member.temperature, self.card.target.multi_label)

    def frame(
        self, network: Network, members: list[np.ndarray], drift: Drift, note: Note
    ) -> pd.DataFrame:
        """The predictions, from each member's probabilities by node."""
        target = self.card.target
        shares = network.by_row(mixed(members, self.card.boosts, target.multi_label))
        frame = prediction_frame(
            shares, target.classes, (target.separator or "|") if target.multi_label else None
        )
        frame["prediction"] = target.typed(frame["prediction"].to_numpy())
        frame["warning"] = remarks = drift.remarks(network.by_row(network.has_edges))
        if count := np.count_nonzero(remarks != ""):
            note(f"unusual rows, marked in the column 'warning': {count:,}")
        return _with_ids(network, frame)

    def save(self, path: str | Path, force: bool = False) -> None:
        """Write to a .safetensors file, or into a folder as model.safetensors."""
        file = _file(path)
        if file.exists() and not force:
            raise InputError(f"{file} exists. Choose another name, or pass force=True.")
        write_model(self.card, self.models, file)

    @staticmethod
    def load(path: str | Path) -> "Predictor":
        """From what `save` wrote, or the folder of `dgl-deepgcn train --out`."""
        file = _file(path)
        if not file.is_file():
            raise InputError(
                f"There is no saved model {file}. Give the folder that `train --out` wrote."
            )
        return Predictor(*read_model(file))

    def _input(self, member: Member, feat: Tensor, labels: np.ndarray) -> Tensor:
        if not member.reads_labels:
            return feat
        one_hot = (
            labels == 1 if labels.ndim == 2 else labels[:, None] == np.arange(len(self.classes))
        )
        return with_labels(feat, torch.from_numpy(one_hot).float())

    def _without_own_labels(
        self, number: int, network: Network, feat: Tensor, labels: np.ndarray
    ) -> np.ndarray:
        """Unlabelled nodes see all known labels, and labelled ones all but their own fold's."""
        shares = self.probabilities(number, network, feat, labels)
        if self.card.members[number].reads_labels and self.card.held_out is None:
            nodes = np.random.RandomState(0).permutation(np.flatnonzero(is_labelled(labels)))
            for fold in filter(len, np.array_split(nodes, _FOLDS)):
                others = labels.copy()
                others[fold] = np.nan
                shares[fold] = self.probabilities(number, network, feat, others)[fold]
        return shares

    def _check_positions(self, network: Network) -> None:
        """Columns without names must not have moved. Only a label at the end may be missing."""
        expected, found = self.card.unnamed_columns, len(network.nodes.columns)
        lacks_only_the_label = found + 1 == expected and self.card.target.columns == [str(expected)]
        if expected not in (None, found) and not lacks_only_the_label:
            raise InputError(
                f"{network.nodes.name} has {found} columns, but the model was trained on {expected} without a header, "
                "which it knows only by their places."
            )

    def _known_labels(self, network: Network, options: PredictOptions, drift: Drift) -> np.ndarray:
        """By node, as `Target.read` gives them. All are NaN if no member reads them."""
        card, target = self.card, self.card.target
        none = np.full(
            (len(network), len(self.classes)) if target.multi_label else len(network), np.nan
        )
        if not any(member.reads_labels for member in card.members):
            return none
        name, why = target.columns[0], "the model predicts from the neighbours' known labels"
        if absent := [column for column in target.columns if network.nodes.find(column) is None]:
            drift.changes[absent[0]] = f"is absent, but {why}"
            return none
        labels = target.read(network, options)
        share = is_labelled(labels).sum() / len(network.rows)
        if share <= _FEWEST_LABELS * card.labelled_share:
            drift.changes[name] = f"has a label in only {share:.0%} of the rows, but {why}"
        elif labels.ndim == 1 and (
            change := describe_change(card.profiles.get(name), label_groups(labels))
        ):
            drift.changes[name] = change
        if card.held_out is not None:
            labels[pd.Series(network.ids.to_pylist()).isin(card.held_out).to_numpy()] = np.nan
        return labels

    def _falling_back(self, drift: Drift, accepted: bool, note: Note) -> "Predictor":
        fallback = self.card.fallback
        assert fallback is not None
        points = f"{100 * fallback.loss:.1f} points"
        cost = f"{drift.summary()}. Without labels it scored {points} less on validation."
        if fallback.loss > _BEARABLE_LOSS and not accepted:
            raise InputError(
                f"The column {cost} Give the labels that you know, or pass --accept-changed to go on."
            )
        note(f"Warning: the column {cost}")
        card = self.card.model_copy(
            update={"members": fallback.members, "boosts": fallback.boosts, "fallback": None}
        )
        return Predictor(card, self.models[len(self.card.members) :])

    def _check_changes(self, network: Network, drift: Drift, accepted: bool, note: Note) -> None:
        before, now = self.card.typical_weight, network.typical_weight
        if before and now and not 1 / _MOST_RESCALED < now / before < _MOST_RESCALED:
            drift.changes[str(network.roles["weight"])] = (
                f"has a median of {now:g}, against {before:g} in training"
            )
        if drift.changes and not accepted:
            raise InputError(
                f"A column no longer means what the model learned: {drift.summary()}. "
                "Write it as it was in training, train again, or pass --accept-changed to go on "
                "with less reliable predictions."
            )
        if drift.changes:
            note(f"Warning: {drift.summary()}")


def _with_ids(network: Network, frame: pd.DataFrame) -> pd.DataFrame:
    name = str(network.roles["id"])
    return with_ids(name if network.nodes.has_header else "id", network.nodes.original(name), frame)


def _file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    return path if path.suffix == ".safetensors" or path.is_file() else path / MODEL
