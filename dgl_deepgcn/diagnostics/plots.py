"""The figures. Their text stays text in SVG, so any script shows and no formula is parsed."""

import io
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from dgl_deepgcn.errors import InputError, check_choice, check_count
from dgl_deepgcn.files import writing

Curves = Mapping[str, Mapping[int, Any] | float]  # see `plot_depths`
Tables = dict[str, pd.DataFrame]  # by the name of a run
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "fixed",
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
_MEASURES = {
    "energy": "Dirichlet energy, normalised",
    "relative_distance": "Distance to the limit, d_M / ‖X‖",
    "rank": "Effective rank",
    "norm": "Size of the features",
    "gradient": "Size of the gradient",
    "change": "Change from the layer before",
}
_MOST_CLASSES = 20


def rendered(draw: Callable[..., Figure], data: Any, form: str = "svg") -> bytes:
    """The file of the figure `draw(data)`."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw it
        draw(data).savefig(
            file := io.BytesIO(),
            format=form,
            dpi=150,
            metadata={"Date": None} if form == "svg" else None,
        )
    return file.getvalue()


def shortened(text: object, most: int = 28) -> str:
    shown = "".join(letter if letter.isprintable() else "\ufffd" for letter in str(text))
    return shown if len(shown) <= most else f"{shown[:8]}…{shown[9 - most :]}"


def add_legend(
    figure: Figure, handles: Any, names: Any, place: str = "outside lower center", columns: int = 4
) -> None:
    figure.legend(handles, [f" {shortened(name)}" for name in names], loc=place, ncols=columns)  # type: ignore[call-overload]


def history(tables: Tables) -> Figure:
    figure = Figure((10, 3))
    titles = {
        "train_loss": "Training loss, with dropout",
        "valid_loss": "Validation loss",
        "valid_score": "Validation score",
    }
    for axes, (column, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        lines = [axes.plot(table["number"], table[column], lw=1.2)[0] for table in tables.values()]
        axes.set(title=title, xlabel="Epoch")
    if len(tables) > 1:
        add_legend(figure, lines, tables)
    return figure


def layers(tables: Tables) -> Figure:
    figure = Figure((10, 5.4))
    for axes, (column, title) in zip(figure.subplots(2, 3).flat, _MEASURES.items(), strict=True):
        lines = [
            axes.plot(table["layer"], table[column], ".-", lw=1.2, ms=4)[0]
            for table in tables.values()
        ]
        values = pd.concat([table[column] for table in tables.values()])
        if (positive := values[values > 0]).max() > 30 * positive.min():
            axes.set_yscale("log", nonpositive="mask")
            axes.yaxis.set(
                major_formatter=FuncFormatter(lambda value, _: f"{value:g}"),
                minor_formatter=NullFormatter(),
            )
        else:
            axes.set_ylim(0, 1.08 * positive.max() if len(positive) else 1)
        axes.set(title=title, xlabel="Layer", xlim=(0.5, max(map(len, tables.values())) + 0.5))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(tables) > 1:
        add_legend(figure, lines, tables)
    return figure


def degrees(tables: Tables) -> Figure:
    figure = Figure((10, 2.9))
    axes, width = figure.subplots(), 0.8 / len(tables)
    buckets = sorted(
        {name for table in tables.values() for name in table["degree"]},
        key=lambda name: (len(name.split("–")[0]), name),
    )
    bars = []
    for number, table in enumerate(tables.values()):
        places = (
            np.array([buckets.index(name) for name in table["degree"]])
            + (number + 0.5) * width
            - 0.4
        )
        bars.append(axes.bar(places, 100 * table["accuracy"], 0.9 * width))
        axes.bar_label(bars[-1], [f"n={count:,}" for count in table["nodes"]], fontsize=8)
    axes.set(
        xticks=range(len(buckets)),
        xticklabels=buckets,
        xlabel="Neighbours",
        ylabel="Accuracy %",
        ylim=(0, 109),
    )
    if len(tables) > 1:
        add_legend(figure, bars, tables)
    return figure


def scatter(table: pd.DataFrame) -> Figure:
    figure = Figure((10, 5.2))
    axes, names = figure.subplots(), sorted(table["class"].value_counts().index[:_MOST_CLASSES])
    dots = partial(axes.scatter, "x", "y", s=11, lw=0)
    dots(color="0.85", data=table[~table["class"].isin(names)])
    colours = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    handles = [
        dots(color=colours(number), data=table[table["class"] == name])
        for number, name in enumerate(names)
    ]
    axes.set_axis_off()
    add_legend(figure, handles, names, "outside right center", 1)
    return figure


def confusion(table: pd.DataFrame) -> Figure:
    """Of the commonest classes, shaded by each row's shares."""
    names, counts = table.iloc[:, 0].to_numpy(), table.iloc[:, 1:].to_numpy()
    square = list(table.columns[1:]) == list(names)
    rows = np.sort(
        np.argsort(-(counts.sum(1) if square else counts[:, :2].sum(1)), kind="stable")[
            :_MOST_CLASSES
        ]
    )
    columns = rows if square else np.arange(counts.shape[1])
    figure = Figure((10, 2 + 0.3 * len(rows)))
    axes, shares = figure.subplots(), counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.pcolormesh(
        np.arange(len(columns)),
        np.arange(len(rows)),
        shares[np.ix_(rows, columns)],
        cmap="Blues",
        vmin=0,
        vmax=1,
    )
    for (y, x), count in np.ndenumerate(counts[np.ix_(rows, columns)]):
        axes.text(
            x,
            y,
            count or "",
            ha="center",
            va="center",
            color="white" if shares[rows[y], columns[x]] > 0.6 else "black",
        )
    axes.set_xticks(
        range(len(columns)),
        [shortened(table.columns[1 + x]) for x in columns],
        rotation=30,
        ha="right",
    )
    axes.set_yticks(range(len(rows)), [shortened(names[y]) for y in rows])
    axes.set(xlabel="Predicted" if square else "", ylabel="True")
    axes.invert_yaxis()
    return figure


def plot_depths(
    curves: Curves, path: str | Path, label: str = "Score", percent: bool = False
) -> None:
    """Draw score against depth: a line for each model, with a dot for each seed.

    Args:
        curves: For each name and depth a score, or a list with each seed's, as in
            `DepthSweep.scores`. A name with one number is drawn as a level to compare with.
        path: A .png, .svg or .pdf file.
        label: Of the scores' axis.
        percent: Multiply the scores by 100.

    Example:
        >>> curves = {"ours": {2: [90.1, 90.5], 8: [95.0, 95.4]}, "theirs": 93.0}
        >>> plot_depths(curves, "depth.png", "ROC-AUC %")
    """
    path = Path(path).expanduser()
    form = path.suffix[1:].lower()
    check_choice("picture format", form, ("png", "svg", "pdf"))
    by_depth = [curve for curve in curves.values() if isinstance(curve, Mapping)]
    if not by_depth or not all(by_depth):
        raise InputError('Give scores by name and depth, such as {"ours": {2: 0.8, 8: 0.9}}.')
    picture = rendered(partial(depths, label=label, percent=percent), curves, form)
    with writing(path) as partial_file:
        partial_file.write_bytes(picture)


def depths(curves: Curves, label: str, percent: bool, width: float = 7.5) -> Figure:
    figure = Figure((width, 3.6))
    axes, scale, lines = figure.subplots(), 100 if percent else 1, []
    ticks: set[int] = set()
    for number, curve in enumerate(curves.values()):
        colour = f"C{number}"
        if not isinstance(curve, Mapping):
            lines.append(axes.axhline(scale * curve, ls="--", lw=1.2, color=colour))
            continue
        places = sorted(check_count("A depth", depth) for depth in curve)
        scores = [scale * np.atleast_1d(np.asarray(curve[depth], float)) for depth in places]
        lines += axes.plot(places, [each.mean() for each in scores], "o-", ms=5, color=colour)
        dots = np.repeat(places, list(map(len, scores))), np.concatenate(scores)
        axes.scatter(*dots, s=12, lw=0, alpha=0.45, color=colour)
        ticks.update(places)
    axes.set_xscale("log", base=2)
    axes.set_xticks(sorted(ticks), [f"{tick:,}" for tick in sorted(ticks)])
    axes.set(xlabel="Layers", ylabel=label + (" %" if percent else ""))
    axes.minorticks_off()
    axes.grid(axis="y", color="0.92")
    figure.legend(lines, list(curves), loc="outside lower center", ncols=3)
    return figure


def table_rows(cells: list[dict[str, Any]]) -> Figure:
    """The cells of `reproduce`: a line for each row, in a band of one standard deviation."""
    figure = Figure((7.5, 3.8))
    axes, frame = figure.subplots(), pd.DataFrame(cells)
    frame[["row", "column"]] = frame["cell"].str.rsplit("/", n=1, expand=True)
    columns, lines = list(dict.fromkeys(frame["column"])), {}
    for name, row in frame.groupby("row", sort=False):
        places, mean, spread = (
            row["column"].map(columns.index),
            100 * row["test_mean"],
            100 * row["test_std"],
        )
        (lines[name],) = axes.plot(places, mean, "o-", ms=4)
        axes.fill_between(places, mean - spread, mean + spread, alpha=0.15, lw=0)
    axes.set(xticks=range(len(columns)), xticklabels=columns, ylabel=f"Test {cells[0]['metric']} %")
    axes.set_xlabel("Layers" if all(map(str.isdecimal, columns)) else "")
    axes.grid(axis="y", color="0.92")
    add_legend(figure, list(lines.values()), lines, "outside right center", 1)
    return figure
