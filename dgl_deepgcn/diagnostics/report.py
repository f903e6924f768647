"""One HTML page that needs no other file, with its figures and numbers beside it."""

import base64
import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import jinja2
import pandas as pd

from dgl_deepgcn.diagnostics import plots, reason_plots
from dgl_deepgcn.diagnostics.depth import DepthSweep
from dgl_deepgcn.diagnostics.diagnosis import EPSILON, Diagnosis
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import check_writable, write_text, writing
from dgl_deepgcn.runs.folder import COMPARISON, REPORT, VERDICTS, report_files
from dgl_deepgcn.tables.output import write_frame

_OVERLAID = {"history": plots.history, "layers": plots.layers, "degrees": plots.degrees}
_SINGLE = {
    "map": plots.scatter,
    "confusion": plots.confusion,
    "columns": reason_plots.columns,
    "candidates": reason_plots.candidates,
    "calibration": reason_plots.calibration,
    "precision": reason_plots.precision,
}


def report_path(folders: Sequence[Path], force: bool) -> Path:
    """Where the page goes. Only an earlier page of ours is replaced unasked."""
    page = folders[0] / (REPORT if len(folders) == 1 else COMPARISON)
    check_writable(page.parent)
    folder, ours = page.with_suffix(""), report_files(page)
    for path, proof in ((page, page), (folder, folder / VERDICTS)):
        if path.exists() and proof not in ours and not force:
            raise InputError(
                f"{path} exists, and is not part of an earlier report. Move it, or pass --force."
            )
    return page


def write_report(
    diagnoses: Sequence[Diagnosis], page: Path, sweep: DepthSweep | None = None
) -> None:
    """Several runs' curves are overlaid. Each figure and table is also a file beside the page."""
    names = [each.subject.name for each in diagnoses]
    names = [
        name if names.count(name) == 1 else f"{name} ({number})"
        for number, name in enumerate(names, 1)
    ]
    figures, tables = (
        {},
        diagnoses[0].tables | diagnoses[0].subject.reasons() if len(diagnoses) == 1 else {},
    )
    for kind, draw in _OVERLAID.items():
        by_run = {
            name: each.tables[kind]
            for name, each in zip(names, diagnoses, strict=True)
            if kind in each.tables
        }
        if by_run:
            figures[kind] = plots.rendered(draw, by_run)
            tables[kind] = pd.concat(by_run, names=["run"]).reset_index(level="run")
    figures |= {
        kind: plots.rendered(draw, tables[kind]) for kind, draw in _SINGLE.items() if kind in tables
    }
    if sweep is not None:
        label = f"Validation {sweep.metric.title}"
        curve = partial(plots.depths, label=label, percent=sweep.metric.is_share, width=10)
        levels = {} if sweep.baseline is None else {"the run's own model": sweep.baseline}
        figures["depths"] = plots.rendered(curve, {sweep.model: sweep.scores, **levels})
        tables["depths"] = sweep.runs
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    html = environment.get_template("report.html.jinja").render(
        runs=dict(zip(names, diagnoses, strict=True)),
        first=diagnoses[0],
        figures={kind: base64.b64encode(svg).decode() for kind, svg in figures.items()},
        tables=tables,
        sweep=sweep,
        epsilon=EPSILON,
        files=page.stem,
    )
    folder = page.with_suffix("")
    write_text(page, html)  # these two first, as they vouch for the rest
    write_text(
        folder / VERDICTS, json.dumps([each.summary() for each in diagnoses], indent=2) + "\n"
    )
    for kind, svg in figures.items():
        with writing(folder / f"{kind}.svg") as path:
            path.write_bytes(svg)
    for kind, table in tables.items():
        write_frame(table, folder / f"{kind}.csv")
