"""The command line of the scripts in examples/ogb."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dgl_deepgcn.cli.text import RecipeArguments, markdown, note, parse_with_recipe
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.files import check_writable, write_text
from dgl_deepgcn.recipes.scores import RunStore


class Arguments(RecipeArguments):
    """Run the ten seeds of an OGB entry and print its submission form. The same command resumes."""

    only: tuple[int, ...] = ()
    """Run just these seeds, as one of several jobs."""
    merge: tuple[Path, ...] = ()
    """Train nothing, and make the form from these jobs' folders."""
    out: Path | None = None
    """The folder for each seed's record and submission.json. None is runs/RECIPE."""


def main(arguments: Sequence[str]) -> None:
    given, recipe = parse_with_recipe(Arguments, "leaderboard", arguments, seeds=10)
    if recipe is None:
        raise InputError("Name a recipe with --recipe, such as gcnii-arxiv.")

    from dgl_deepgcn.data.ogb import DATASETS
    from dgl_deepgcn.recipes.leaderboard import read_records, run_seed, submission
    from dgl_deepgcn.recipes.runner import Runner
    from dgl_deepgcn.training.world import joined

    config, out = given.config, given.out or Path("runs") / recipe.name
    check_choice("OGB dataset", config.dataset, DATASETS)
    check_writable(out)
    with joined(config.device):
        runner = Runner(given.data_dir, RunStore(out / "runs"), partition_dir=given.partition_dir)
        for seed in () if given.merge else given.only or range(config.seeds):
            run_seed(recipe, config, seed, runner, out)
            note(f"seed {seed} is done")
    if runner.world.rank:
        return
    for folder in given.merge:
        if not read_records([folder]):
            raise InputError(f"{folder} holds no finished seed.")
    form = submission(read_records(given.merge or [out]))
    write_text(out / "submission.json", json.dumps(form, indent=2) + "\n")
    print(json.dumps(form) if given.as_json else _report(form))


def _report(form: dict[str, Any]) -> str:
    rows = {
        "Eligible": "yes" if form["eligible"] else "NOT ELIGIBLE: " + "; ".join(form["objections"]),
        "Dataset": form["dataset"],
        "Method": form["method"],
        f"Test {form['metric']}": f"{form['test_mean']:.4f} ± {form['test_std']:.4f}",
        f"Validation {form['metric']}": f"{form['valid_mean']:.4f} ± {form['valid_std']:.4f}",
        "Parameters": f"{form['parameters']:,}",
        "External data": "no",
        "Versions": ", ".join(form["versions"]),
        "Hardware": " / ".join(form["hardware"]),
        "Command": " && ".join(form["commands"]),
        "For you to fill in": ", ".join(form["for_you_to_fill_in"]),
    }
    return markdown(("Field", "Value"), rows.items())
