"""The saved model: encoders, class names and weights in one safetensors file, which holds JSON and runs no code."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel, Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from dgl_deepgcn.config import ModelOptions, ReadOptions
from dgl_deepgcn.data.tables.features import Features
from dgl_deepgcn.data.tables.labels import Target
from dgl_deepgcn.data.tables.network import Network, read_network
from dgl_deepgcn.data.tables.output import prediction_frame, with_ids
from dgl_deepgcn.data.tables.reading import Source
from dgl_deepgcn.data.tables.table import Note
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import note_to_stderr, writing
from dgl_deepgcn.models import build_model
from dgl_deepgcn.recipes.run_folder import MODEL
from dgl_deepgcn.training.inputs import with_labels

FORMAT = 2  # format 1 holds the weights of a run on a built-in dataset, and no encoders


class Member(BaseModel):
    """One of the networks whose probabilities are averaged."""

    name: str
    options: ModelOptions
    temperature: float = Field(gt=0)  # divides its logits
    reads_labels: bool


class Card(BaseModel):
    """All of a saved model but its weights."""

    roles: dict[str, str | None]
    directed: bool
    unnamed_columns: int | None  # how many columns the node table had, if it had no header
    target: Target
    features: Features
    width: int
    members: list[Member] = Field(min_length=1)
    boosts: list[float] | None  # factors on each class's odds
    held_out: list[str]  # if a member reads labels: the ids whose labels it never reads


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


@dataclass(frozen=True, eq=False)
class Predictor:
    """What `fit_tables` learns. It applies to the same graph, a grown one, or another with the same columns."""

    card: Card
    models: nn.ModuleList

    @property
    def classes(self) -> list[str]:
        return self.card.target.classes

    def predict(self, nodes: Source, edges: Source, *, progress: bool = True, **options: Any) -> pd.DataFrame:
        """A row for each row of `nodes`: its id, `prediction` and the probabilities. Options: `config.ReadOptions`."""
        return self.answer(nodes, edges, ReadOptions.checked(options), False, note_to_stderr(progress)).predictions

    def embed(self, nodes: Source, edges: Source, *, progress: bool = True, **options: Any) -> pd.DataFrame:
        """A row for each row of `nodes`: its id, and what the best network's last layer reads."""
        return self.answer(nodes, edges, ReadOptions.checked(options), True, note_to_stderr(progress)).embeddings

    def answer(self, nodes: Source, edges: Source, options: ReadOptions, embeddings: bool, note: Note) -> Answer:
        card = self.card
        if card.unnamed_columns is not None and options.header is None:
            options = options.model_copy(update={"header": False})
        known = (*card.features.columns, str(card.roles["id"]))
        network = read_network(nodes, edges, options, card.directed, note, known, card.roles)
        self._check_positions(network)
        feat = card.features.encode(network, options)
        if any(member.reads_labels for member in card.members):
            feat = self._with_known_labels(feat, network, options)
        shares = [
            shares_of(model.inference(network.graph, feat, None, network.edge_weight), member.temperature, several)  # type: ignore[operator]
            for member, model in zip(card.members, self.models, strict=True)
            for several in [card.target.multi_label]
        ]
        hidden = None
        if embeddings:
            rows = self.models[0].embed(network.graph, feat, network.edge_weight).numpy()  # type: ignore[operator]
            hidden = _by_row(network, pd.DataFrame(rows).add_prefix("embedding_"))
        return Answer(self.frame(network, shares), hidden)

    def frame(self, network: Network, members: list[np.ndarray]) -> pd.DataFrame:
        """The predictions, from each member's probabilities by node."""
        target = self.card.target
        shares = mixed(members, self.card.boosts, target.multi_label)
        frame = prediction_frame(shares, target.classes, (target.separator or "|") if target.multi_label else None)
        frame["prediction"] = target.typed(frame["prediction"].to_numpy())
        return _by_row(network, frame)

    def save(self, path: str | Path, force: bool = False) -> None:
        """Write to a .safetensors file, or into a folder as model.safetensors."""
        file = _file(path)
        if file.exists() and not force:
            raise InputError(f"{file} exists. Choose another name, or pass force=True.")
        weights, card = self.models.state_dict(), self.card.model_dump_json()
        with writing(file) as partial:
            save_file(weights, partial, {"format": str(FORMAT), "card": card, "checksum": _checksum(card, weights)})

    @staticmethod
    def load(path: str | Path) -> "Predictor":
        """From what `save` wrote, or the folder of `dgl-deepgcn train --out`."""
        file = _file(path)
        if not file.is_file():
            raise InputError(f"There is no saved model {file}. Give the folder that `train --out` wrote.")
        try:
            with safe_open(file, "pt") as stored:
                facts, weights = stored.metadata(), {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            if int(facts["format"]) > FORMAT:
                raise InputError(
                    f"{file} has format {facts['format']}, from a newer dgl-deepgcn; this one reads up to {FORMAT}."
                )
            if int(facts["format"]) < FORMAT:
                raise InputError(
                    f"{file} was trained on a built-in dataset, and reads no tables. Train with --nodes and --edges."
                )
            if facts["checksum"] != _checksum(facts["card"], weights):
                raise ValueError("its checksum does not match")
            card = Card.model_validate_json(facts["card"])
            classes = len(card.target.classes)
            with torch.device("meta"):  # so the card cannot ask for more memory than the file has weights
                models = nn.ModuleList(
                    build_model(member.options, card.width + classes * member.reads_labels, classes)
                    for member in card.members
                )
            models.load_state_dict({name: weight.clone() for name, weight in weights.items()}, assign=True)
        except InputError:
            raise
        except (SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{file} is damaged, or not a saved model ({str(error).splitlines()[0]}).") from None
        return Predictor(card, models.eval())

    def _check_positions(self, network: Network) -> None:
        """Columns without names must not have moved. Only a label at the end may be missing."""
        expected, found = self.card.unnamed_columns, len(network.nodes.columns)
        if expected not in (None, found) and self.card.target.columns != [str(expected)] * (found + 1 == expected):
            raise InputError(
                f"{network.nodes.name} has {found} columns, but the model was trained on {expected} without a header, "
                "which it knows only by their places."
            )

    def _with_known_labels(self, feat: Tensor, network: Network, options: ReadOptions) -> Tensor:
        for name in self.card.target.columns:
            network.nodes.require(name, "with the known labels, which this model predicts from")
        labels = self.card.target.read(network, options)
        labels[pd.Series(network.ids.to_pylist()).isin(self.card.held_out).to_numpy()] = np.nan
        marks = labels == 1 if labels.ndim == 2 else labels[:, None] == np.arange(len(self.classes))
        return with_labels(feat, torch.from_numpy(marks).float())


def _by_row(network: Network, frame: pd.DataFrame) -> pd.DataFrame:
    """From the order of the nodes to that of the user's rows, with their ids."""
    name = str(network.roles["id"])
    frame = frame.iloc[np.argsort(network.rows)].reset_index(drop=True)
    return with_ids(name if network.nodes.has_header else "id", network.nodes.original(name), frame)


def _file(path: str | Path) -> Path:
    path = Path(path).expanduser()
    return path if path.suffix == ".safetensors" or path.is_file() else path / MODEL


def _checksum(card: str, weights: dict[str, Tensor]) -> str:
    total = zlib.crc32(card.encode())
    for name in sorted(weights):
        total = zlib.crc32(weights[name].numpy().tobytes(), total)
    return f"{total:08x}"
