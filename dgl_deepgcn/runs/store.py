"""What outlasts an interruption: finished jobs, finished candidates, and checkpoints."""

import json
from pathlib import Path

from pydantic import ValidationError

from dgl_deepgcn.data.storage import load_file, opening, save_file
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import digest, write_text, writing
from dgl_deepgcn.runs.estimator import Estimator, Fitted, Log
from dgl_deepgcn.runs.records import Record

_PREDICTIONS = "/predictions"  # beside an estimator's own tensors


class JobFiles:
    """The files in `folder` whose names begin with a job's `stem`. Processes may share a folder."""

    def __init__(self, folder: Path, stem: str) -> None:
        self.folder, self.stem = folder, stem
        self.record_file = folder / f"{stem}.json"

    def record(self) -> Record | None:
        try:
            return Record.model_validate_json(self.record_file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValidationError:
            raise InputError(
                f"{self.record_file} is damaged. Delete it, and that run is made again."
            ) from None

    def put_record(self, record: Record) -> None:
        write_text(self.record_file, record.model_dump_json())

    def checkpoint(self, candidate: str) -> Path:
        return self.folder / f"{self.stem}.{digest(candidate)}.safetensors"

    def fitted(self, candidate: str) -> Fitted | None:
        path = self._fitted_file(candidate)
        if not path.exists():
            return None
        with opening(path, "a finished candidate", "Delete it, and that one is trained again."):
            tensors, facts = load_file(path)
            estimator = Estimator.restored(json.loads(facts["estimator"]))
            predictions = tensors.pop(_PREDICTIONS)
            estimator.load_state(tensors)
            return Fitted(estimator, predictions, Log.model_validate_json(facts["log"]))

    def put_fitted(self, candidate: str, fitted: Fitted) -> None:
        estimator, predictions, log = fitted
        facts = {"estimator": estimator.model_dump_json(), "log": log.model_dump_json()}
        with writing(self._fitted_file(candidate)) as partial:
            save_file({**estimator.state(), _PREDICTIONS: predictions}, partial, facts)
        self.checkpoint(candidate).unlink(missing_ok=True)

    def discard_candidates(self) -> None:
        """Only the record stays."""
        for path in self.folder.glob(f"{self.stem}.*.safetensors"):
            path.unlink(missing_ok=True)

    def _fitted_file(self, candidate: str) -> Path:
        return self.checkpoint(candidate).with_suffix(".fitted.safetensors")
