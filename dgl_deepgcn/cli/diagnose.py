"""`dgl-deepgcn diagnose`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import tyro

from dgl_deepgcn.cli.text import note, parse
from dgl_deepgcn.config import Options
from dgl_deepgcn.errors import InputError


class Arguments(Options):
    """Say whether a trained model is over-smoothed, over-fitted, short of gradients or healthy, in an HTML report."""

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The folder that `train --out` wrote, or several to compare. The report goes into the first."""
    data_dir: Path | None = None
    """The folder of datasets. None takes $DGL_DEEPGCN_DATA, else the user's cache folder."""
    force: bool = False
    """Replace a file in the report's place that is not an earlier report."""
    as_json: Annotated[bool, tyro.conf.arg(name="json")] = False
    """Print the verdicts as JSON."""


def main(arguments: Sequence[str]) -> None:
    given = parse(Arguments, "diagnose", arguments)
    if not given.runs:
        raise InputError("Name the folder of a run, as `train --out` wrote it.")

    from dgl_deepgcn.diagnostics.diagnosis import diagnose
    from dgl_deepgcn.diagnostics.report import report_path, write_report
    from dgl_deepgcn.diagnostics.runs import open_run

    runs = [open_run(folder, given.data_dir) for folder in given.runs]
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
