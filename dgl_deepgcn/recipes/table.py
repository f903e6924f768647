"""A paper's table as data: rows and columns that each set some options of a recipe."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from dgl_deepgcn.config import Options, RunConfig
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.recipes.recipe import find_toml, load_recipe, read_toml

_LIBRARY = Path(__file__).parent / "tables"


class Row(Options):
    recipe: str  # "{column}" in it stands for the column's name
    options: dict[str, Any] = {}
    columns: list[str] | None = None  # if it has only some
    published: dict[str, float] = {}  # by column, in %
    search: list[dict[str, Any]] = []  # settings tried on top of each of the table's
    search_runs: int | None = None  # in place of the table's
    settings: Literal["published", "ours"] | None = (
        None  # None: the recipe's if the cell changes nothing, else ours
    )


class Table(Options):
    title: str
    note: str = ""
    seeds: int = 1
    search: list[dict[str, Any]] = []  # settings to choose from, on validation
    search_runs: int | None = None  # of each candidate; None for all
    columns: dict[str, dict[str, Any]]
    rows: dict[str, Row]


@dataclass(frozen=True)
class Cell:
    name: str  # "ROW/COLUMN"
    published: float | None
    settings: str  # whose they are: "published" or "ours"
    candidates: list[
        tuple[dict[str, Any], RunConfig]
    ]  # what the search changes, and the whole config
    search_runs: int | None


def table_names() -> list[str]:
    return sorted(path.stem for path in _LIBRARY.glob("*.toml"))


def load_table(name: str) -> Table:
    """A built-in table by name, or any by the path of its .toml file."""
    return Table.checked(read_toml(find_toml("table", name, _LIBRARY))[1])


def cells_of(table: Table, patterns: tuple[str, ...] = (), **overrides: Any) -> list[Cell]:
    """The cells whose name, row or column matches one of the shell-style `patterns`, or all, with `overrides` set."""
    places = [
        (name, column)
        for name, row in table.rows.items()
        for column in row.columns or table.columns
    ]

    def matches(place: tuple[str, str], pattern: str) -> bool:
        return any(fnmatchcase(text.lower(), pattern.lower()) for text in ("/".join(place), *place))

    for pattern in patterns:
        if not any(matches(place, pattern) for place in places):
            raise InputError(
                f"No cell matches {pattern!r}. Cells are ROW/COLUMN, with the rows {', '.join(table.rows)} "
                f"and the columns {', '.join(table.columns)}."
            )
    chosen = [
        place
        for place in places
        if not patterns or any(matches(place, pattern) for pattern in patterns)
    ]
    return [_cell(table, *place, overrides) for place in chosen]


def _cell(table: Table, row_name: str, column: str, overrides: dict[str, Any]) -> Cell:
    row = table.rows[row_name]
    recipe = load_recipe(row.recipe.replace("{column}", column))
    options = {"seeds": table.seeds, **table.columns[column], **row.options}
    searched = [{**shared, **own} for shared in table.search or [{}] for own in row.search or [{}]]
    candidates = [
        (change, recipe.with_options(**{**options, **change, **overrides})) for change in searched
    ]
    unchanged = all(recipe.describes(config) for _, config in candidates)
    settings = row.settings or (recipe.about.settings if unchanged else "ours")
    return Cell(
        f"{row_name}/{column}",
        row.published.get(column),
        settings,
        candidates,
        row.search_runs or table.search_runs,
    )
