"""What `train` prints."""

from pathlib import Path
from typing import Any

from dgl_deepgcn.cli.text import markdown, mean_score
from dgl_deepgcn.runs.folder import PREDICTIONS
from dgl_deepgcn.runs.pipeline import Run
from dgl_deepgcn.runs.records import score_text
from dgl_deepgcn.tasks import Metric, Task

_MOST_ROWS = 30
_SHARES = {"recall": "Recall %", "precision": "Precision %", "coverage": "In the 90% interval %"}


def report(run: Run, out: Path | None) -> str:
    """Tables of the seeds, the trials, the candidates and the classes, and then the scores."""
    summary, task = run.summary, run.predictor.task
    parts = [
        _seeds(summary, task.main_metric),
        _trials(summary, task.main_metric),
        _candidates(summary, task),
        _by_name(summary["test_scores"] or {}, task, summary["examples"]),
        "\n".join(_lines(summary, task.main_metric, out)),
    ]
    return "\n\n".join(filter(None, parts))


def _heading(part: str, metric: Metric) -> str:
    return f"{part} {metric.title} %" if metric.is_share else f"{part} {metric.title}"


def _seeds(summary: dict[str, Any], metric: Metric) -> str:
    if len(summary["runs"]) == 1:
        return ""
    header = "Split", "Seed", _heading("Validation", metric), _heading("Test", metric), "Best epoch"
    rows = []
    for run in summary["runs"]:
        valid, test = (score_text(run[part], metric.is_share, 2) for part in ("valid", "test"))
        rows.append((run["split"], run["seed"], valid, test, run["best_epoch"]))
    return markdown(header, rows)


def _trials(summary: dict[str, Any], metric: Metric) -> str:
    trials = [(run["seed"], trial) for run in summary["runs"] for trial in run["trials"]]
    if not trials:
        return ""
    names = list(dict.fromkeys(name for _, trial in trials for name in trial["options"]))
    rows = []
    for seed, trial in trials:
        values = [score_text(trial["options"].get(name), is_share=False) for name in names]
        rows.append((seed, *values, score_text(trial["valid"], metric.is_share) or "diverged"))
    return markdown(("Seed", *names, _heading("Validation", metric)), rows)


def _candidates(summary: dict[str, Any], task: Task) -> str:
    scores = summary["test_scores"] or {}
    shown = {name: metric for name, metric in task.metrics.items() if scores.get(name) is not None}
    models = summary["candidates"]
    if len(models) > 2:  # more than a guess and one model
        models = [*models, {**summary, "model": f"chosen: {summary['model']}"}]
    rows = []
    for model in models:
        tests = [score_text(model["test_scores"][name], shown[name].is_share) for name in shown]
        rows.append((model["model"], score_text(model["valid"], summary["is_share"]), *tests))
    headings = [_heading("Test", metric) for metric in shown.values()]
    return markdown(("Model", _heading("Validation", task.main_metric), *headings), rows)


def _by_name(scores: dict[str, Any], task: Task, examples: str) -> str:
    """The test scores of each class, label or quantity."""
    found, above = scores.get("classes") or scores.get("quantities"), ""
    if not found:
        return ""
    names, keys = list(found), [key for key in next(iter(found.values())) if key != "nodes"]
    if len(names) > _MOST_ROWS:
        tested = [name for name in names if found[name]["nodes"]]
        names = sorted(tested, key=lambda name: found[name][keys[0]])[:_MOST_ROWS]
        above = f"The {len(names)} with the lowest {keys[0]}; --json has all:\n\n"
    rows = []
    for name in names:
        figures = [score_text(found[name][key], key in _SHARES) for key in keys]
        rows.append((name if name.isprintable() else repr(name), found[name]["nodes"], *figures))
    headings = [_SHARES.get(key) or task.metrics[key].title for key in keys]
    return above + markdown((task.nouns[0].capitalize(), f"Test {examples}", *headings), rows)


def _lines(summary: dict[str, Any], metric: Metric, out: Path | None) -> list[str]:
    lines = [
        f"{summary['model']} on {summary['dataset']}, split {summary['split']}: "
        f"{summary['parameters']:,} parameters, {1000 * summary['seconds_per_epoch']:.1f} ms an "
        f"epoch, back end {summary['backend']}",
        f"regime: {summary['regime']}",
        f"settings: {summary['settings']}",
        f"validation {metric.title}: {mean_score(summary, 'valid')}",
    ]
    if summary["test_nodes"]:
        test = mean_score(summary, "test")
        lines.append(
            f"test {metric.title}: {test} on {summary['test_nodes']:,} {summary['examples']}"
        )
    if summary["published"] is not None:
        lines.append(f"published test {metric.title}: {summary['published']}")
    lines += summary["findings"]
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    for run in summary["runs"]:
        if run["warning"]:
            lines.append(f"Warning for {run['split']}, seed {run['seed']}: {run['warning']}")
    if out is None:
        return [*lines, "Nothing was saved: --out DIR keeps the model and the predictions."]
    return [*lines, f"Predictions: {out / PREDICTIONS}"]
