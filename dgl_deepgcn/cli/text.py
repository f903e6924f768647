"""Parsing and formatting that the commands share."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tyro
from pydantic import ValidationError

from dgl_deepgcn.config import Options, RunConfig, explain
from dgl_deepgcn.files import note_to_stderr
from dgl_deepgcn.recipes import Recipe, load_recipe

O = TypeVar("O", bound=Options)  # noqa: E741
note = note_to_stderr()
_SWITCHES = ("--header", "--inductive", "--quotes")  # may be None too, but stand for True alone


class RecipeArguments(Options):
    """The flags of the commands that train from a recipe."""

    recipe: str | None = None
    """A name from `dgl-deepgcn recipes`, or the path of a .toml file."""
    config: Annotated[RunConfig, tyro.conf.arg(name="")] = RunConfig()
    data_dir: Path | None = None
    """The folder of datasets. None takes $DGL_DEEPGCN_DATA, else the user's cache folder."""
    partition_dir: Path | None = None
    """Where to keep the partitioned graph, which is then mapped from disk. Under torchrun, None is the cache folder."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the result as one JSON object."""


def parse(kind: type[O], command: str, arguments: Sequence[str], default: O | None = None) -> O:
    """The flags of `command`, declared by the fields of `kind`."""
    arguments = _spelled_out(arguments)
    extra: dict[str, Any] = {} if default is None else {"default": default}
    try:
        return tyro.cli(
            kind,
            args=arguments,
            prog=f"dgl-deepgcn {command}",
            config=(tyro.conf.FlagCreatePairsOff,),
            **extra,
        )
    except ValidationError as error:
        raise explain(error) from None


def _spelled_out(arguments: Sequence[str]) -> list[str]:
    words: list[str] = []
    for before, word, after in zip(["", *arguments], arguments, [*arguments[1:], ""], strict=False):
        if word == "--no-header":
            words += ["--header", "False"]
        elif word in _SWITCHES and after.lower() not in ("true", "false", "none"):
            words += [word, "True"]
        elif word in ("true", "false") and before[2:].replace("-", "_") in (
            *RunConfig.model_fields,
            "header",
            "quotes",
        ):
            words.append(word.title())  # as TOML spells them
        else:
            words.append(word)
    return words


def parse_with_recipe(
    kind: type[O], command: str, arguments: Sequence[str], **defaults: Any
) -> tuple[O, Recipe | None]:
    """Flags for a `kind` of `RecipeArguments`: those of the config override the recipe."""
    first_pass = argparse.ArgumentParser(
        f"dgl-deepgcn {command}", add_help=False, allow_abbrev=False
    )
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
