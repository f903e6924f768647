"""A paper's table as data: rows and columns that each set some options of a recipe."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from dgl_deepgcn.config import Options, RunConfig, read_toml
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.recipes.recipe import find_toml, load_recipe

_LIBRARY = Path(__file__).parent / "tables"


class Row(Options):
    recipe: str  # "{column}" in it stands for the column's name
    options: dict[str, Any] = {}
    columns: list[str] | None = None  # if it has only some
    published: dict[str, float] = {}  # by column, in %
    search: list[dict[str, Any]] = []  # settings tried on top of each of the table's
    search_runs: int | None = None  # in place of the table's
    # None takes the recipe's if the cell changes nothing, and else ours.
    settings: Literal["published", "ours"] | None = None


class PaperTable(Options):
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
    candidates: list[tuple[dict[str, Any], RunConfig]]  # what the search changes, and the result
    search_runs: int | None


def table_names() -> list[str]:
    return sorted(path.stem for path in _LIBRARY.glob("*.toml"))


def load_table(name: str) -> PaperTable:
    """A built-in table by name, or any by the path of its .toml file."""
    return PaperTable.checked(read_toml(find_toml("table", name, _LIBRARY)))


def cells_of(table: PaperTable, patterns: tuple[str, ...] = (), **overrides: Any) -> list[Cell]:
    """All cells, or those whose name, row or column matches a shell-style pattern."""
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
                f"No cell matches {pattern!r}. Cells are ROW/COLUMN, with the rows "
                f"{', '.join(table.rows)} and the columns {', '.join(table.columns)}."
            )
    chosen = [
        place
        for place in places
        if not patterns or any(matches(place, pattern) for pattern in patterns)
    ]
    return [_cell(table, *place, overrides) for place in chosen]


def _cell(table: PaperTable, row_name: str, column: str, overrides: dict[str, Any]) -> Cell:
    row = table.rows[row_name]
    recipe = load_recipe(row.recipe.replace("{column}", column))
    options = {"seeds": table.seeds, **table.columns[column], **row.options}
    searched = [{**shared, **own} for shared in table.search or [{}] for own in row.search or [{}]]
    candidates = [
        (change, recipe.config.updated(**{**options, **change, **overrides})) for change in searched
    ]
    whose = {recipe.about_run(config).settings for _, config in candidates}
    settings = row.settings or ("ours" if "ours" in whose else "published")
    return Cell(
        f"{row_name}/{column}",
        row.published.get(column),
        settings,
        candidates,
        row.search_runs or table.search_runs,
    )
