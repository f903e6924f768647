"""What `train` prints for a user's tables."""

from pathlib import Path
from typing import Any

from dgl_deepgcn.cli.text import markdown, score

_NAMES = {
    "accuracy": "accuracy",
    "micro-f1": "micro-F1",
    "macro-f1": "macro-F1",
    "roc-auc": "ROC-AUC",
}
_MOST_CLASSES = 30


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def table_report(summary: dict[str, Any], out: Path | None) -> str:
    metric, details = _NAMES[summary["metric"]], summary["test_scores"] or {}
    shown = [name for name in _NAMES if details.get(name) is not None]
    rows = [
        (
            row["model"],
            _percent(row["valid"]),
            *(_percent(row["test_scores"][name]) for name in shown),
        )
        for row in (*summary["candidates"], {**summary, "model": f"chosen: {summary['model']}"})
    ]
    parts = [
        markdown(
            ("Model", f"Validation {metric} %", *(f"Test {_NAMES[name]} %" for name in shown)), rows
        )
    ]
    if details:
        classes = list(details["classes"].items())
        if len(classes) > _MOST_CLASSES:
            classes = sorted(
                classes, key=lambda item: item[1]["recall"] if item[1]["nodes"] else 2
            )[:_MOST_CLASSES]
            parts.append(f"The {_MOST_CLASSES} classes with the lowest recall; --json has all:")
        rows = [
            (
                name if name.isprintable() else repr(name),
                facts["nodes"],
                *map(_percent, (facts["recall"], facts["precision"])),
            )
            for name, facts in classes
        ]
        parts.append(markdown(("Class", "Test nodes", "Recall %", "Precision %"), rows))
    lines = [f"validation {metric}: {score(summary, 'valid')}"]
    lines += (
        [f"test {metric}: {score(summary, 'test')} on {summary['test_nodes']:,} nodes"]
        if details
        else []
    )
    lines += [*summary["findings"], *(f"Warning: {warning}" for warning in summary["warnings"])]
    lines.append(
        "Nothing was saved: --out DIR keeps the model and the predictions."
        if out is None
        else f"Predictions: {out / 'predictions.csv'}"
    )
    return "\n\n".join([*parts, "\n".join(lines)])
