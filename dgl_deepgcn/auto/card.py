"""The saved model's file: weights, and as JSON all the rest. Loading it runs no code."""

import zlib
from pathlib import Path

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from dgl_deepgcn.config import ModelOptions
from dgl_deepgcn.data.storage import check_format, load_file, opening, save_file
from dgl_deepgcn.data.tables.features import Features
from dgl_deepgcn.data.tables.labels import Target
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import writing
from dgl_deepgcn.models import build_model

FORMAT = 3  # format 1 holds the weights of a run on a built-in dataset, and no encoders


class Member(BaseModel):
    """One of the networks whose probabilities are averaged."""

    name: str
    options: ModelOptions
    temperature: float = Field(gt=0)  # divides its logits
    reads_labels: bool
    reads_columns: bool = True  # else it reads the graph's structure


class Fallback(BaseModel):
    """The best networks that read no labels, for tables without any. Their weights come last."""

    members: list[Member] = Field(min_length=1)
    boosts: list[float] | None
    loss: float  # of validation score, against the card's own members


class Card(BaseModel):
    """All of a saved model but its weights. Format 2 lacks the fields that have a default."""

    roles: dict[str, str | None]
    directed: bool
    unnamed_columns: int | None  # how many columns the node table had, if it had no header
    target: Target
    features: Features
    width: int
    members: list[Member] = Field(min_length=1)
    boosts: list[float] | None  # factors on each class's odds
    spelling: dict[str, str] = {}  # the options `decimal` and `date_order`, if they were given
    profiles: dict[str, list[float]] = {}  # by column, the label's too; see `drift`
    labelled_share: float = 0.0  # of the rows whose labels the members were shown
    typical_weight: float | None = None
    fallback: Fallback | None = None
    held_out: list[str] | None = None  # only in format 2: the ids whose labels it never reads

    def input_width(self, member: Member) -> int:
        width = self.width if member.reads_columns else self.features.structure_width
        return width + len(self.target.classes) if member.reads_labels else width


def write_model(card: Card, models: nn.ModuleList, path: Path) -> None:
    with writing(path) as partial:
        save_file(
            models.state_dict(), partial, {"format": str(FORMAT), "card": card.model_dump_json()}
        )


def read_model(path: Path) -> tuple[Card, nn.ModuleList]:
    with opening(path, "a saved model", "Replace it with a whole copy, or train again."):
        weights, facts = load_file(path)
        version = int(facts["format"])
        check_format(path, version, FORMAT)
        if version == 1:
            raise InputError(
                f"{path} was trained on a built-in dataset, and reads no tables. Train with --nodes and --edges."
            )
        if version == 2 and facts["checksum"] != _format_2_checksum(facts["card"], weights):
            raise ValueError("its checksum does not match")
        card = Card.model_validate_json(facts["card"])
        with torch.device(
            "meta"
        ):  # so the card cannot ask for more memory than the file has weights
            models = nn.ModuleList(
                build_model(member.options, card.input_width(member), len(card.target.classes))
                for member in (*card.members, *(card.fallback.members if card.fallback else ()))
            )
        models.load_state_dict(weights, assign=True)
    return card, models.eval()


def _format_2_checksum(card: str, weights: dict[str, Tensor]) -> str:
    total = zlib.crc32(card.encode())
    for name in sorted(weights):
        total = zlib.crc32(weights[name].numpy().tobytes(), total)
    return f"{total:08x}"
