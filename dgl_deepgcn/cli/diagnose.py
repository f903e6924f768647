"""`dgl-deepgcn diagnose`."""

import json
from collections.abc import Sequence
from pathlib import Path

import tyro

from dgl_deepgcn.cli.parsing import AsJson, DataArguments, parse
from dgl_deepgcn.cli.text import note
from dgl_deepgcn.config import ModelOptions, TrainOptions
from dgl_deepgcn.errors import InputError


class Arguments(DataArguments):
    """Say in an HTML report whether a model is over-smoothed, over-fitted or healthy, and why.

    With --depths it also says whether depth pays on the graph. The options of model and training
    are for that sweep alone. It starts from those of the run if that is a DeepGCN, and else from
    --model deepgcn --hidden 32 --epochs 300 --monitor score --optimizer adamw --lr 0.003
    --weight-decay 0.05.
    """

    runs: tyro.conf.Positional[tuple[Path, ...]]
    """The folder that `train --out` wrote, or several to compare. The first gets the report."""
    depths: tuple[int, ...] | None = None
    """Train DeepGCN at these depths, such as 2 8 32, on the first run's data."""
    seeds: int | None = None
    """Runs at each of those depths. None takes 3."""
    force: bool = False
    """Replace a file in the report's place that is not an earlier report."""
    as_json: AsJson = False
    """Print the verdicts as JSON."""


def main(arguments: Sequence[str]) -> None:
    given, flags = parse(
        "diagnose", arguments, Arguments, model=ModelOptions, training=TrainOptions
    )
    if not given.runs:
        raise InputError("Name the folder of a run, as `train --out` wrote it.")
    if "layers" in flags:
        raise InputError("Give the numbers of layers as --depths, such as --depths 2 8 32.")
    if given.depths is None and (flags or given.seeds is not None):
        raise InputError(f"The option {next(iter(flags), 'seeds')} does nothing without depths.")

    from dgl_deepgcn.diagnostics.depth import sweep_run
    from dgl_deepgcn.diagnostics.diagnosis import examine
    from dgl_deepgcn.diagnostics.report import report_path, write_report
    from dgl_deepgcn.diagnostics.subject import open_run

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
        diagnoses.append(examine(run, with_map=len(runs) == 1))
    sweep = None
    if given.depths is not None:
        sweep = sweep_run(runs[0], given.depths, given.seeds, flags)
    write_report(diagnoses, page, sweep)
    if given.as_json:
        printed = {"report": str(page), "runs": [each.summary() for each in diagnoses]}
        print(json.dumps(printed if sweep is None else printed | {"sweep": sweep.summary()}))
        return
    for finding in filter(None, [*diagnoses, sweep]):
        print(finding, end="\n\n")
    print(f"Report: {page}")
