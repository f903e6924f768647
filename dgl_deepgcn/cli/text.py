"""Parsing and formatting that the commands share."""

import argparse
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import tyro
from pydantic import ValidationError

from dgl_deepgcn.config import Options, RunConfig, explain
from dgl_deepgcn.recipes import Recipe, load_recipe

O = TypeVar("O", bound=Options)  # noqa: E741


def parse(kind: type[O], command: str, arguments: Sequence[str], default: O | None = None) -> O:
    """The flags of `command`, declared by the fields of `kind`."""
    arguments = [{"true": "True", "false": "False"}.get(word, word) for word in arguments]  # as TOML spells them
    extra: dict[str, Any] = {} if default is None else {"default": default}
    try:
        return tyro.cli(
            kind, args=arguments, prog=f"dgl-deepgcn {command}", config=(tyro.conf.FlagCreatePairsOff,), **extra
        )
    except ValidationError as error:
        raise explain(error) from None


def parse_with_recipe(
    kind: type[O], command: str, arguments: Sequence[str], **defaults: Any
) -> tuple[O, Recipe | None]:
    """Flags for a `kind` with the fields `recipe` and `config`: those of the config override the recipe."""
    first_pass = argparse.ArgumentParser(f"dgl-deepgcn {command}", add_help=False, allow_abbrev=False)
    first_pass.add_argument("--recipe")
    name = first_pass.parse_known_args(arguments)[0].recipe
    recipe = None if name is None else load_recipe(name)
    config = RunConfig(**defaults) if recipe is None else recipe.with_options(**defaults)
    return parse(kind, command, arguments, kind.model_validate({"config": config})), recipe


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
    """Progress, from the first process only."""
    if os.environ.get("RANK", "0") == "0":
        print(text, file=sys.stderr, flush=True)
