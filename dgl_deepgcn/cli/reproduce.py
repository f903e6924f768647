"""`dgl-deepgcn reproduce`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tyro

from dgl_deepgcn.cli.parsing import AsJson, DataArguments, parse
from dgl_deepgcn.cli.text import duration, markdown, mean_score, note
from dgl_deepgcn.files import check_writable, write_text, writing
from dgl_deepgcn.recipes.paper_table import PaperTable, cells_of, load_table, table_names


class Arguments(DataArguments):
    """Run a paper's table and print published beside measured. The same command resumes."""

    table: tyro.conf.Positional[str | None] = None
    """A table's name, or the path of a .toml file. None lists the tables."""
    cells: tuple[str, ...] = ()
    """Only these rows, columns or ROW/COLUMN cells; * matches any text."""
    seeds: int | None = None
    """Seeds for each cell, in place of the table's own count."""
    split: str | None = None
    """Splits for each cell, such as geom-gcn:0-2, in place of the recipe's."""
    device: str | None = None
    """A torch device."""
    estimate: bool = False
    """Only list the cells and estimate the time."""
    out: Path = Path("runs/reproduce")
    """The folder for the finished runs, and for the table as Markdown and JSON."""
    plot: bool = False
    """Also draw each row as a line across the columns, as TABLE.png in that folder."""
    as_json: AsJson = False
    """Print JSON in place of Markdown."""


def main(arguments: Sequence[str]) -> None:
    given, _ = parse("reproduce", arguments, Arguments)
    if given.table is None:
        tables = {name: load_table(name) for name in table_names()}
        rows = [(name, table.title, len(cells_of(table))) for name, table in tables.items()]
        print(markdown(("Table", "Title", "Cells"), rows))
        return
    table = load_table(given.table)
    overrides = given.model_dump(include={"seeds", "split", "device"}, exclude_none=True)
    cells = cells_of(table, given.cells, **overrides)

    from dgl_deepgcn.recipes.reproduce import Reproduction

    check_writable(given.out)
    work = Reproduction(given.data_dir, given.out / "runs")
    remaining, seconds = work.estimate(cells)
    forecast = (
        f"{len(cells)} cells, {remaining} runs to go: "
        f"about {duration(seconds)} if none stops early."
    )
    if given.estimate:
        names = [cell.name for cell in cells]
        plan = {"cells": names, "runs": remaining, "seconds": seconds}
        print(json.dumps(plan) if given.as_json else "\n".join([*names, forecast]))
        return
    note(forecast)
    results = []
    for cell in cells:
        results.append(work.measure(cell))
        valid = mean_score(results[-1], "valid")
        note(f"cell {len(results)} of {len(cells)}: {cell.name}, validation {valid}")
    # The files also hold the cells that earlier commands finished.
    done = {result["cell"]: result for result in results}
    for cell in cells_of(table):
        if cell.name not in done and not work.remaining(cell):
            done[cell.name] = work.measure(cell)
    whole = [done[cell.name] for cell in cells_of(table) if cell.name in done]
    for suffix in ("json", "md"):
        write_text(
            given.out / f"{Path(given.table).stem}.{suffix}",
            _document(table, whole, suffix == "json"),
        )
    if given.plot:
        from dgl_deepgcn.diagnostics import plots

        with writing(given.out / f"{Path(given.table).stem}.png") as path:
            path.write_bytes(plots.rendered(plots.table_rows, results, "png"))
    print(_document(table, results, given.as_json), end="")


def _document(table: PaperTable, results: list[dict[str, Any]], as_json: bool) -> str:
    if as_json:
        return (
            json.dumps({"title": table.title, "note": table.note, "cells": results}, indent=2)
            + "\n"
        )
    return "\n\n".join(filter(None, (f"## {table.title}", table.note, _table(results)))) + "\n"


def _table(results: list[dict[str, Any]]) -> str:
    def remarks(cell: dict[str, Any]) -> str:
        collapsed = sum(run["warning"] is not None for run in cell["runs"])
        chosen = [f"{name}={value}" for name, value in cell["chosen"].items()]
        text = ", ".join([cell["settings"], *chosen])
        return f"{text}; {collapsed} predict one class" if collapsed else text

    rows = [
        (
            cell["cell"],
            cell["published"] or "",
            mean_score(cell, "test"),
            mean_score(cell, "valid"),
            f"{cell['seeds']} on {cell['config'].get('split') or cell['runs'][0]['split']}",
            duration(cell["seconds"]),
            remarks(cell),
        )
        for cell in results
    ]
    unit = " %" if all(cell["is_share"] for cell in results) else ""
    scores = [f"{name}{unit}" for name in ("Published", "Test", "Validation")]
    return markdown(("Cell", *scores, "Seeds", "Time", "Settings"), rows)
