"""`dgl-deepgcn recipes`."""

from collections.abc import Sequence

import tyro

from dgl_deepgcn.cli.parsing import parse
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.config import Options
from dgl_deepgcn.recipes import load_recipe, recipe_names


class Arguments(Options):
    """List the built-in recipes, or print one as TOML, to copy and change."""

    name: tyro.conf.Positional[str | None] = None
    """The recipe to print."""


def main(arguments: Sequence[str]) -> None:
    given, _ = parse("recipes", arguments, Arguments)
    if given.name is not None:
        print(load_recipe(given.name).path.read_text(encoding="utf-8-sig"), end="")
        return
    rows = []
    for recipe in map(load_recipe, recipe_names()):
        layers, split, about = recipe.config.model.layers, recipe.config.data.split, recipe.about
        rows.append((recipe.name, layers, split, about.settings, about.published or ""))
    print(markdown(("Recipe", "Layers", "Split", "Settings", "Published %"), rows))
