"""Formatting that the commands share."""

from collections.abc import Iterable, Sequence
from typing import Any

from dgl_deepgcn.files import note_to_stderr
from dgl_deepgcn.runs.records import score_text

note = note_to_stderr()


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table whose columns also line up in a terminal."""
    lines = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def mean_score(summary: dict[str, Any], part: str) -> str:
    """The mean, and the standard deviation if there are several runs."""
    figures = ["mean", "std"] if len(summary["runs"]) > 1 else ["mean"]
    scores = (summary[f"{part}_{figure}"] for figure in figures)
    return " ± ".join(score_text(score, summary["is_share"], decimals=2) for score in scores)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
