"""A recipe is a TOML file: options of `RunConfig`, and an optional [about] table."""

from dataclasses import dataclass, replace
from pathlib import Path

from dgl_deepgcn.config import About, RunConfig, read_config
from dgl_deepgcn.errors import check_choice

_LIBRARY = Path(__file__).parent / "library"


@dataclass(frozen=True)
class Recipe:
    """A config with a name and an origin.

    Attributes:
        path: Its file.
        config: Its options.
        about: Whose they are, and the published score.
    """

    path: Path
    config: RunConfig
    about: About

    @property
    def name(self) -> str:
        """That of its file."""
        return self.path.stem

    def about_run(self, config: RunConfig) -> About:
        """What holds of a run of `config`. It is the published one only if nothing has changed."""
        is_unchanged = config.experiment() == self.config.experiment()
        return self.about if is_unchanged else About(source=self.about.source)


def recipe_names() -> list[str]:
    """The built-in recipes.

    Example:
        >>> "gcnii-cora" in recipe_names()
        True
    """
    return sorted(path.stem for path in _LIBRARY.glob("*.toml"))


def load_recipe(name: str | Path) -> Recipe:
    """Read a recipe.

    Args:
        name: One of `recipe_names`, or the path of a .toml file such as a run's config.toml.

    Example:
        >>> recipe = load_recipe("gcnii-cora")
        >>> recipe.config.model.layers, recipe.about.published
        (64, 85.5)
    """
    path = find_toml("recipe", str(name), _LIBRARY)
    recipe = Recipe(path, *read_config(path))
    if path.parent == _LIBRARY or recipe.about.settings != "published":
        return recipe
    # An edited copy of a built-in recipe is no longer the published one.
    originals = [each for each in map(load_recipe, recipe_names()) if each.about == recipe.about]
    if originals and all(each.about_run(recipe.config) != recipe.about for each in originals):
        return replace(recipe, about=About(source=recipe.about.source))
    return recipe


def find_toml(what: str, name: str, library: Path) -> Path:
    if name.lower().endswith(".toml"):
        return Path(name).expanduser()
    check_choice(what, name, sorted(path.stem for path in library.glob("*.toml")))
    return library / f"{name}.toml"
