"""`dgl-deepgcn recipes`."""

from collections.abc import Sequence

import tyro

from dgl_deepgcn.cli.text import markdown, parse
from dgl_deepgcn.config import Options
from dgl_deepgcn.recipes import load_recipe, recipe_names


class Arguments(Options):
    """List the built-in recipes, or print one as TOML, to copy and change."""

    name: tyro.conf.Positional[str | None] = None
    """The recipe to print."""


def main(arguments: Sequence[str]) -> None:
    name = parse(Arguments, "recipes", arguments).name
    if name is not None:
        print(load_recipe(name).text, end="")
        return
    rows = [
        (
            recipe.name,
            recipe.config.layers,
            recipe.config.split,
            recipe.about.settings,
            recipe.about.published or "",
        )
        for recipe in map(load_recipe, recipe_names())
    ]
    print(markdown(("Recipe", "Layers", "Split", "Settings", "Published %"), rows))
