"""The saved model's file: tensors, and as JSON a card with all the rest. Loading runs no code.

The first member's tensors keep their own names, so the file of one network is its state dict.
Those of member N begin with `N/`.
"""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from torch import Tensor

from dgl_deepgcn.config import DataOptions
from dgl_deepgcn.data.storage import check_format, load_file, opening, save_file
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import writing
from dgl_deepgcn.runs.ensemble import Ensemble, StoredEstimator
from dgl_deepgcn.runs.estimator import Estimator
from dgl_deepgcn.runs.migration import from_format_1, from_format_2
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.trees import Trees  # noqa: F401  (so that a card can name it)

FORMAT = 3


class Card(BaseModel):
    """A saved model. It was trained on a dataset by name, or on tables."""

    ensemble: Ensemble
    fallback: Ensemble | None = None  # the best that reads no labels, for tables without any
    fallback_loss: float = 0.0  # of validation score
    spare: StoredEstimator | None = None  # the best network, if none was chosen; for embeddings
    seed: int = 0
    data: DataOptions | None = None  # the named dataset and its split
    tables: dict[str, Any] | None = None  # a `tables.schema.Schema`, which needs slow imports
    data_mark: int | None = None  # see `tables.snapshot.mark_of`

    @property
    def estimators(self) -> list[Estimator]:
        others = self.fallback.members if self.fallback else []
        return [*self.ensemble.members, *others, *filter(None, [self.spare])]


def write_model(card: Card, path: Path) -> None:
    tensors = {
        f"{number}/{name}" if number else name: tensor.clone()  # members may share memory
        for number, estimator in enumerate(card.estimators)
        for name, tensor in estimator.state().items()
    }
    facts = {"format": FORMAT, "card": card.model_dump_json(), "seed": card.seed}
    if isinstance(first := card.estimators[0], Network):  # for those who build it themselves
        facts |= {"in_feats": first.in_feats, "out_feats": first.out_feats}
    with writing(path) as partial:
        save_file(tensors, partial, {name: str(value) for name, value in facts.items()})


def read_model(path: Path) -> Card:
    """A file of any format so far."""
    with opening(path, "a saved model", "Replace it with a whole copy, or train again."):
        tensors, facts = load_file(path)
        version = int(facts["format"])
        check_format(path, version, FORMAT)
        if version == 1:
            card = Card.model_validate(from_format_1(path, facts, tensors))
        elif version == 2:
            fields, tensors = from_format_2(facts, tensors)
            card = Card.model_validate(fields)
        else:
            card = _parsed(facts["card"], path)
        states: list[dict[str, Tensor]] = [{} for _ in card.estimators]
        for name, tensor in tensors.items():
            number, slash, rest = name.partition("/")
            if slash and number.isdecimal():
                states[int(number)][rest] = tensor
            else:
                states[0][name] = tensor
        for estimator, state in zip(card.estimators, states, strict=True):
            estimator.load_state(state)
    return card


def _parsed(text: str, path: Path) -> Card:
    try:
        return Card.model_validate(json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
            raise InputError(f"Cannot load {path}. {cause}") from None
        # The checksum has matched, so this is no damage.
        raise InputError(
            f"{path} is from a newer dgl-deepgcn, or its own classes have changed: "
            f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
