"""The one parse of a command line: a command's own arguments, and the options that were given."""

from collections.abc import Sequence
from dataclasses import make_dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict, get_args

import tyro
from pydantic import ValidationError

from dgl_deepgcn.config import Options, Section, explain

_ALIASES = {"lambda_": ["--lambda"]}
_TRUTHS = {"true": "True", "false": "False", "none": "None"}  # as TOML and as Python spell them

AsJson = Annotated[bool, tyro.conf.arg(name="json")]


class DataArguments(Options):
    """Of the commands that may read a dataset by name."""

    data_dir: Path | None = None
    """The folder of datasets. None takes $DGL_DEEPGCN_DATA, else the user's cache folder."""


class RecipeArguments(DataArguments):
    """Of the commands that train from a recipe."""

    recipe: str | None = None
    """A name from `dgl-deepgcn recipes`, or the path of a .toml file, such as a run's config."""
    partition_dir: Path | None = None
    """Where to keep the partitioned graph, which is then mapped. For torchrun None is the cache."""
    as_json: AsJson = False
    """Print the result as one JSON object."""


def parse(
    command: str, arguments: Sequence[str], own: type[Section], **sections: type[Options]
) -> tuple[Section, dict[str, Any]]:
    """The fields of `own`, and by name those options of the `sections` that flags have set."""
    groups: list[Any] = [(name, _optional_flags(kind)) for name, kind in sections.items()]
    try:
        parsed: Any = tyro.cli(
            make_dataclass("Flags", [("own", Annotated[own, tyro.conf.arg(name="")]), *groups]),
            args=_spelled_out(arguments, list(sections.values())),
            prog=f"dgl-deepgcn {command}",
            description=own.__doc__,
            config=(tyro.conf.FlagCreatePairsOff, tyro.conf.OmitArgPrefixes),
        )
    except ValidationError as error:
        raise explain(error) from None
    given = {name: value for group in sections for name, value in getattr(parsed, group).items()}
    return parsed.own, given


def _optional_flags(section: type[Options]) -> type:
    """A TypedDict, from which tyro leaves out what is not given. So a recipe's values can stay."""
    flags = {}
    for name, field in section.model_fields.items():
        described = tyro.conf.arg(
            help=field.description,
            help_behavior_hint="" if field.default in (None, ()) else f"(default: {field.default})",
            aliases=_ALIASES.get(name),
            metavar="[{True,False}]" if _is_switch(field.annotation) else None,
        )
        flags[name] = Annotated[field.annotation, described, tyro.conf.FlagConversionOff]
    kind = TypedDict(section.__name__, flags, total=False)  # type: ignore[misc]
    kind.__doc__ = section.__doc__
    return kind


def _is_switch(annotation: Any) -> bool:
    return annotation in (bool, bool | None)


def _spelled_out(arguments: Sequence[str], sections: list[type[Options]]) -> list[str]:
    """A switch alone means True, and truth values may be in lower case."""
    types = {
        f"--{name}".replace("_", "-"): field.annotation
        for section in sections
        for name, field in section.model_fields.items()
    }
    words: list[str] = []
    for word, following in zip(arguments, [*arguments[1:], ""], strict=False):
        before = types.get(words[-1].replace("_", "-")) if words else None
        if word == "--no-header":
            words += ["--header", "False"]
        elif _is_switch(types.get(word.replace("_", "-"))) and following.lower() not in _TRUTHS:
            words += [word, "True"]
        elif before is bool or bool in get_args(before):
            words.append(_TRUTHS.get(word, word))
        else:
            words.append(word)
    return words
