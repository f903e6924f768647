"""The scores of one seed on one split, and the summary of many. Free of torch."""

import re
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from dgl_deepgcn import __version__
from dgl_deepgcn.files import digest


class Job(NamedTuple):
    split: str
    seed: int

    def file_stem(self, model: str, identity: dict[str, Any], version: str = __version__) -> str:
        """Runs that differ only in their other seeds and splits share this job's files."""
        options = {name: identity[name] for name in identity if name not in ("seeds", "split")}
        split = re.sub(r"[^A-Za-z0-9_]", "-", self.split)[:40]
        return f"{model}-{digest([version, options])}-{split}-seed{self.seed}"


class Trial(BaseModel):
    """One setting that a search tried. It has no test score, so that none can guide a choice."""

    options: dict[str, Any]
    valid: float | None  # None if training diverged
    error: float | None  # the squared error on validation, which the search lowers


class Record(BaseModel):
    """A finished job. The facts of training are those of the chosen model's best member."""

    seed: int
    split: str
    model: str = ""
    metric: str
    higher_is_better: bool = True
    is_share: bool = True  # the scores lie from 0 to 1
    valid: float
    test: float | None
    best_epoch: int
    epochs: int
    seconds_per_epoch: float
    parameters: int
    backend: str
    regime: str
    threads: int
    warning: str | None
    trials: list[Trial] = []

    @property
    def merit(self) -> float:
        """The validation score, turned so that higher is better."""
        return self.valid if self.higher_is_better else -self.valid


def summarize(records: Sequence[Record]) -> dict[str, Any]:
    """With each part's mean and unbiased standard deviation, which is 0 for one record."""
    first = records[0]
    summary = first.model_dump(include={"metric", "higher_is_better", "is_share"})
    for part in ("valid", "test"):
        scores = [getattr(record, part) for record in records]
        mean = spread = None
        if None not in scores:
            mean = statistics.fmean(scores)
            spread = statistics.stdev(scores) if len(scores) > 1 else 0.0
        summary |= {f"{part}_mean": mean, f"{part}_std": spread}
    seconds = sum(record.seconds_per_epoch * record.epochs for record in records)
    return {
        **summary,
        **first.model_dump(include={"parameters", "backend", "regime"}),
        "seconds": seconds,
        "seconds_per_epoch": seconds / max(1, sum(record.epochs for record in records)),
        "runs": [record.model_dump() for record in records],
    }


def score_text(score: float | None, is_share: bool, decimals: int = 1) -> str:
    """A share in %, and any other score to four digits."""
    if score is None:
        return ""
    if is_share:
        return f"{100 * score:.{decimals}f}"
    score = round(score, 4) + 0.0 if -0.1 < score < 0 else score  # a guess's R² is about 0
    return f"{score:,.0f}" if 1e4 <= abs(score) < 1e15 else f"{score:.4g}"
