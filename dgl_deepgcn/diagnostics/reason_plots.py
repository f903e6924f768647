"""The figures of `reasons`."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dgl_deepgcn.diagnostics.plots import add_legend, shortened

_MOST_BARS = 15
_BLUE, _GREY = "tab:blue", "#9aa4b2"


def columns(table: pd.DataFrame) -> Figure:
    table = table[:_MOST_BARS]
    figure = _bars(table["column"], table["error_growth"], _BLUE, "Growth of the validation error")
    figure.axes[0].xaxis.set_major_formatter(PercentFormatter(1))
    return figure


def candidates(table: pd.DataFrame) -> Figure:
    """The first row guesses, and the second is blind to the graph."""
    metric, colours = table.columns[1], [_GREY] * 2 + [_BLUE] * (len(table) - 3) + ["tab:green"]
    figure = _bars(table["model"], table[metric], colours, f"Validation {metric}")
    figure.axes[0].bar_label(figure.axes[0].containers[0], fmt="%.3g", padding=3)  # type: ignore[arg-type]
    return figure


def calibration(table: pd.DataFrame) -> Figure:
    figure = Figure((10, 3.4))
    axes, sizes = figure.subplots(), 15 + 200 * table["rows"] / table["rows"].sum()
    axes.axline((table["predicted"].mean(),) * 2, slope=1, color=_GREY, lw=1)
    axes.plot(table["predicted"], table["observed"], color=_BLUE, lw=1)
    axes.scatter(table["predicted"], table["observed"], sizes, color=_BLUE)
    axes.set(xlabel="Predicted", ylabel="Observed")
    return figure


def precision(table: pd.DataFrame) -> Figure:
    figure = Figure((10, 3.4))
    axes, curves = figure.subplots(), dict(list(table.groupby("class", sort=False)))
    lines = [axes.plot(curve["recall"], curve["precision"], lw=1.4)[0] for curve in curves.values()]
    axes.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.03))
    add_legend(figure, lines, curves, columns=6)
    return figure


def _bars(names: pd.Series, sizes: pd.Series, colours: str | list[str], label: str) -> Figure:
    figure = Figure((10, 0.8 + 0.24 * len(names)))
    axes = figure.subplots()
    axes.barh(range(len(names)), sizes, color=colours)
    axes.set_yticks(range(len(names)), [shortened(name, 48) for name in names])
    axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    return figure
