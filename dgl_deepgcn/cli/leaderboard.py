"""The command line of the scripts in examples/ogb."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dgl_deepgcn.cli.parsing import RecipeArguments, parse
from dgl_deepgcn.cli.text import markdown, note
from dgl_deepgcn.config import SECTIONS
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.files import check_writable, write_text
from dgl_deepgcn.recipes import load_recipe


class Arguments(RecipeArguments):
    """Run the ten seeds of an OGB entry and print its form. The same command resumes."""

    only: tuple[int, ...] = ()
    """Run just these seeds, as one of several jobs."""
    merge: tuple[Path, ...] = ()
    """Train nothing, and make the form from these jobs' folders."""
    out: Path | None = None
    """The folder for submission.json, and each seed's files. None is runs/RECIPE."""
    official: bool = False
    """Say that you are an author of the method."""
    tuned: str | None = None
    """The values that you tried, for the form. None takes those that the recipe names."""


def main(arguments: Sequence[str]) -> None:
    sections = {name: kind for name, kind in SECTIONS.items() if name != "tables"}
    given, options = parse("leaderboard", arguments, Arguments, **sections)
    if given.recipe is None:
        raise InputError("Name a recipe with --recipe, such as gcnii-arxiv.")
    recipe = load_recipe(given.recipe)

    from dgl_deepgcn.recipes.leaderboard import DATASETS, SEEDS, read_entries, run_seed, submission
    from dgl_deepgcn.runs.named_data import Loader, NamedData
    from dgl_deepgcn.runs.runner import Runner
    from dgl_deepgcn.training.world import joined

    config = recipe.config.updated(**{"seeds": SEEDS, **options})
    out = given.out or Path("runs") / recipe.name
    check_choice("OGB dataset", config.data.dataset, DATASETS)
    check_writable(out)
    with joined(config.training.device, {**config.identity(), "--only": given.only}):
        source = NamedData(config, Loader(given.data_dir, given.partition_dir))
        runner = Runner(source, out / "runs")
        if not given.merge:
            for seed in given.only or range(config.selection.seeds):
                run_seed(recipe, seed, runner, out)
                note(f"seed {seed} is done")
    if runner.world.rank:
        return
    for folder in given.merge:
        if not read_entries([folder]):
            raise InputError(f"{folder} holds no finished seed.")
    form = submission(read_entries(given.merge or [out]), given.official, given.tuned)
    write_text(out / "submission.json", json.dumps(form, indent=2) + "\n")
    print(json.dumps(form) if given.as_json else _report(form))


def _report(form: dict[str, Any]) -> str:
    def score(part: str) -> str:
        figures = form[f"{part}_mean"], form[f"{part}_std"]
        return " ± ".join(f"{figure:.4f}" for figure in figures if figure is not None)

    memory = form["peak_memory"].items()
    rows = {
        "Eligible": "yes" if form["eligible"] else "NOT ELIGIBLE: " + "; ".join(form["objections"]),
        "Dataset": form["dataset"],
        "Method": form["method"],
        "Official": "yes" if form["official"] else "no",
        "Settings": form["settings"],
        f"Test {form['metric']}": score("test"),
        f"Validation {form['metric']}": score("valid"),
        "Parameters": f"{form['parameters']:,}",
        "External data": "no",
        "Versions": ", ".join(form["versions"]),
        "Hardware": " / ".join(form["hardware"]),
        "Peak memory": ", ".join(f"{size / 2**30:.2f} GiB ({place})" for place, size in memory),
        "Tuned": form["tuned"],
        "Commit": ", ".join(form["commits"]),
        "Weights and predictions": ", ".join(form["files"][:2])
        + (", ..." if form["files"][2:] else ""),
        "Command": " && ".join(form["commands"]),
        "For you to fill in": ", ".join(form["for_you_to_fill_in"]),
    }
    return markdown(("Field", "Value"), [row for row in rows.items() if row[1]])
