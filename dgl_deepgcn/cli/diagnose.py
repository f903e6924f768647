"""`dgl-deepgcn diagnose`."""

import json
from collections.abc import Sequence
from pathlib import Path

import tyro

from dgl_deepgcn.cli.parsing import AsJson, DataArguments, parse
from dgl_deepgcn.cli.text import note
from dgl_deepgcn.errors import InputError


class Arguments(DataArguments):
    """Say in an HTML report whether a model is over-smoothed, over-fitted or healthy, and why."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The folder that `train --out` wrote, or several to compare. The first gets the report."""
    force: bool = False
    """Replace a file in the report's place that is not an earlier report."""
    as_json: AsJson = False
    """Print the verdicts as JSON."""


def main(arguments: Sequence[str]) -> None:
    given, _ = parse("diagnose", arguments, Arguments)
    if not given.runs:
        raise InputError("Name the folder of a run, as `train --out` wrote it.")

    from dgl_deepgcn.diagnostics.diagnosis import diagnose
    from dgl_deepgcn.diagnostics.report import report_path, write_report
    from dgl_deepgcn.diagnostics.saved_run import open_run

    runs = [open_run(folder, given.data_dir) for folder in given.runs]
    for run in runs[1:]:
        tasks = [each.dataset.fitted_task.kind for each in (runs[0], run)]
        if tasks[0] != tasks[1] and "regression" in tasks:
            raise InputError(
                f"{run.folder} is a model of another task, {tasks[1]}, so it cannot be compared "
                f"with {runs[0].folder}, of {tasks[0]}."
            )
    page, diagnoses = report_path(given.runs, given.force), []
    for run in runs:
        note(f"measuring {run.title}")
        diagnoses.append(diagnose(run, in_detail=len(runs) == 1))
    write_report(diagnoses, page)
    if given.as_json:
        print(json.dumps({"report": str(page), "runs": [each.summary() for each in diagnoses]}))
        return
    for each in diagnoses:
        lines = [
            f"{each.run.folder}: {each.verdict.name}",
            each.verdict.reason,
            f"What to try: {each.verdict.advice}",
        ]
        print("\n".join([*lines, *each.notes]), end="\n\n")
    print(f"Report: {page}")
