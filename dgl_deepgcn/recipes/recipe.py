"""A recipe is a TOML file: options of `RunConfig`, and an optional [about] table."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tomlkit
from tomlkit.exceptions import TOMLKitError

from dgl_deepgcn.config import Options, RunConfig
from dgl_deepgcn.errors import InputError, check_choice

_LIBRARY = Path(__file__).parent / "library"


class About(Options):
    source: str = ""
    settings: Literal["published", "ours"] = "ours"
    published: float | None = None  # test score in %


@dataclass(frozen=True)
class Recipe:
    name: str
    text: str
    about: About
    config: RunConfig

    def with_options(self, **options: Any) -> RunConfig:
        """The config, with some options replaced."""
        return RunConfig.checked({**self.config.model_dump(), **options})

    def describes(self, config: RunConfig) -> bool:
        """Whether `config` is the same experiment."""
        neutral = {"seeds", "device", "backend", "checkpoint", "save_every"}
        return config.model_dump(exclude=neutral) == self.config.model_dump(exclude=neutral)

    def published_for(self, config: RunConfig) -> float | None:
        return self.about.published if self.describes(config) else None


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _LIBRARY.glob("*.toml"))


def load_recipe(name: str) -> Recipe:
    """A built-in recipe by name, or any by the path of its .toml file."""
    path = find_toml("recipe", name, _LIBRARY)
    text, values = read_toml(path)
    try:
        about = values.pop("about", {})
        if not isinstance(about, dict):
            raise InputError("`about` must be a table, headed [about].")
        if misplaced := [key for key in about if key in RunConfig.model_fields]:
            raise InputError(
                f"The option {misplaced[0]} stands under [about]. Move it above that line."
            )
        options = {
            "lambda_" if key == "lambda" else key.replace("-", "_"): value
            for key, value in values.items()
        }
        recipe = Recipe(path.stem, text, About.checked(about), RunConfig.checked(options))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if (
        path.parent != _LIBRARY
    ):  # an edited copy of a built-in recipe is no longer the published one
        originals = [
            other for other in map(load_recipe, recipe_names()) if other.about == recipe.about
        ]
        if originals and not any(other.describes(recipe.config) for other in originals):
            return replace(recipe, about=About(source=recipe.about.source))
    return recipe


def find_toml(what: str, name: str, library: Path) -> Path:
    if name.lower().endswith(".toml"):
        return Path(name).expanduser()
    check_choice(what, name, sorted(path.stem for path in library.glob("*.toml")))
    return library / f"{name}.toml"


def read_toml(path: Path) -> tuple[str, dict[str, Any]]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        return text, tomlkit.parse(text).unwrap()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (UnicodeError, TOMLKitError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
