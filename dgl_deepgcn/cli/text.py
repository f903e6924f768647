"""Parsing and formatting that the commands share."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import tyro
from pydantic import ValidationError

from dgl_deepgcn.config import Options, explain

O = TypeVar("O", bound=Options)  # noqa: E741


def parse(kind: type[O], command: str, arguments: Sequence[str], default: O | None = None) -> O:
    """The flags of `command`, declared by the fields of `kind`."""
    extra: dict[str, Any] = {} if default is None else {"default": default}
    try:
        return tyro.cli(
            kind, args=arguments, prog=f"dgl-deepgcn {command}", config=(tyro.conf.FlagCreatePairsOff,), **extra
        )
    except ValidationError as error:
        raise explain(error) from None


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A Markdown table whose columns also line up in a terminal."""
    lines = [[str(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def score(summary: dict[str, Any], part: str) -> str:
    """The mean in %, and the standard deviation if there are several runs."""
    spread = f" ± {100 * summary[f'{part}_std']:.2f}" if len(summary["runs"]) > 1 else ""
    return f"{100 * summary[f'{part}_mean']:.2f}{spread}"


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
