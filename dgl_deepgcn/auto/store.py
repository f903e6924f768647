"""What outlasts an interrupted run on tables: the finished candidates, and a checkpoint."""

import json
from dataclasses import astuple, fields
from pathlib import Path

from torch import nn

from dgl_deepgcn.config import FREE_ON_RESUME, RunConfig
from dgl_deepgcn.data.storage import load_file, opening, save_file
from dgl_deepgcn.files import digest, writing
from dgl_deepgcn.training import Epoch, Result


class StoredCandidate:
    """The files in `folder` of one candidate and seed."""

    def __init__(self, folder: Path, config: RunConfig, reads_columns: bool, seed: int) -> None:
        options = config.model_dump(exclude=FREE_ON_RESUME, exclude_defaults=True)
        stem = f"{digest([options, reads_columns])}-seed{seed}"
        self._finished = folder / f"{stem}-finished.safetensors"
        former = (
            folder / f"{digest(config.model_dump())}-seed{seed}.safetensors"
        )  # as the first releases named it
        self.checkpoint = (
            former if reads_columns and former.exists() else folder / f"{stem}.safetensors"
        )

    def load(self, model: nn.Module) -> Result | None:
        """If the candidate is finished, give `model` its weights, and return its result."""
        if not self._finished.exists():
            return None
        with opening(
            self._finished, "a finished candidate", "Delete it, and that one is trained again."
        ):
            tensors, metadata = load_file(self._finished)
            facts, logits = json.loads(metadata["result"]), tensors.pop("result.logits")
            model.eval().load_state_dict(tensors)
            return Result(
                **{
                    **facts,
                    "history": [Epoch(*epoch) for epoch in facts["history"]],
                    "logits": logits,
                }
            )

    def save(self, model: nn.Module, result: Result) -> None:
        facts = {
            field.name: getattr(result, field.name)
            for field in fields(result)
            if field.name != "logits"
        }
        facts["history"] = list(map(astuple, result.history))
        with writing(self._finished) as partial:
            save_file(
                {**model.state_dict(), "result.logits": result.logits},
                partial,
                {"result": json.dumps(facts)},
            )
        self.checkpoint.unlink(missing_ok=True)
