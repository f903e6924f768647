"""When each node and each edge appeared, on one scale."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Table, listed, words
from dgl_deepgcn.tables.values import MONTH, Cells, is_missing, matches

TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "created", "when", "since"}
TIME_WORDS |= {"year", "month", "week", "day"}
_NO_TIME = "or --edge-time '' if the edges have none"
_SECONDS_A_DAY = 86_400
_SAMPLE = 1000  # rows
_PERIOD = (
    rf"(?i)(^|[^\d])(19|20)\d\d(\d\d\d\d)?($|[^\d])|\b{MONTH}\W*\d|\b(q[1-4]|[kc]?w(eek)? ?\d\d?)\b"
    r"|^\d\d?[/.-]\d\d$"
)


class Times(NamedTuple):
    """Two readings of a column; a blank is NaN. Dates have no `numbers`, and steps no `days`."""

    numbers: np.ndarray | None
    days: np.ndarray | None  # since 1970

    @property
    def values(self) -> np.ndarray:
        return self.numbers if self.days is None else self.days  # type: ignore[return-value]


def read_times(cells: Cells, required: bool, day_first: bool | None = None) -> Times | None:
    if (numbers := cells.numbers()) is not None:
        return Times(numbers, as_days(numbers))
    days = cells.dates(required, day_first)
    return None if days is None else Times(None, days)


def timelines(
    node_cells: Cells, edges: Table, free: list[str], asked: str | None, options: ReadOptions
) -> tuple[np.ndarray, np.ndarray | None, str | None]:
    """The nodes' times by row, the edges' if one of the `free` columns has them, and its name."""
    nodes = read_times(node_cells, required=True)
    assert nodes is not None

    def read(name: str, required: bool = False) -> Times | None:
        return read_times(Cells(edges, name, options), required, node_cells.day_first)

    if asked is not None:
        name = edges.require(asked, "for --edge-time") if asked else None
    elif (name := edges.find(node_cells.name)) not in free or node_cells.name.isdecimal():
        name = _find(edges, {each: read(each) for each in free if edges.is_plain(each)}, nodes)
    if name is None:
        edges.note(f"{edges.name}: the edges have no time, so each is as old as its later end")
        return nodes.values, None, None
    times = read(name, required=True)
    assert times is not None
    if (scales := _on_one_scale(nodes, times)) is None:
        raise InputError(
            f"The times in column {name!r} of {edges.name} cannot be compared with those in column "
            f"{node_cells.name!r} of {node_cells.table.name}. Write both as dates, or pass "
            f"--edge-time with another column, {_NO_TIME}."
        )
    if blank := np.isnan(scales[1]).sum():
        edges.note(
            f"{edges.name}: edges without a time, which no part of the split sees: {blank:,}"
        )
    return *scales, name


def _find(edges: Table, readings: dict[str, Times | None], nodes: Times) -> str | None:
    """The one column of dates, or named as a time. It asks about numbers that might be times."""
    filled = {
        name: times
        for name, times in readings.items()
        if times is None or not np.isnan(times.values).all()
    }
    dates = [name for name, times in filled.items() if times and times.numbers is None]
    unread = [name for name, times in filled.items() if not times and _mentions_years(edges, name)]
    if unread and not dates:
        example = listed([pc.max(edges.text(unread[0])[:_SAMPLE]).as_py()])
        raise InputError(
            f"A split by time must hide later edges, and column {unread[0]!r} of {edges.name} "
            f"seems to say when they appeared, as in {example}. Write it like 2024-01-31, or pass "
            f"--edge-time with another column, {_NO_TIME}."
        )
    likely = dates or [name for name in filled if TIME_WORDS & set(words(name))]
    if len(likely) == 1:
        return likely[0]
    possible = likely or [
        name
        for name, times in filled.items()
        if times
        and (scales := _on_one_scale(nodes, times))
        and (_overlap(*scales) or _are_calendar(nodes, times))
    ]
    if possible:
        raise InputError(
            f"A split by time must hide later edges. Which column of {edges.name} says when "
            f"an edge appeared: {listed(possible)}? Pass --edge-time with its name, {_NO_TIME}."
        )
    return None


def _mentions_years(edges: Table, name: str) -> bool:
    """Whether most cells hold a year, a month's name beside digits, a quarter or a week."""
    sample = edges.text(name)[:_SAMPLE].combine_chunks()
    filled = sample.filter(~is_missing(sample))
    return 2 * matches(filled, _PERIOD).sum() > len(filled)


def _are_calendar(nodes: Times, edges: Times) -> bool:
    return nodes.days is not None and edges.days is not None


def _on_one_scale(nodes: Times, edges: Times) -> tuple[np.ndarray, np.ndarray] | None:
    if _are_calendar(nodes, edges):
        return nodes.values, edges.values
    if nodes.numbers is None or edges.numbers is None:
        return None
    alike = (nodes.days is None and edges.days is None) or _overlap(nodes.numbers, edges.numbers)
    return (nodes.numbers, edges.numbers) if alike else None


def _overlap(first: np.ndarray, second: np.ndarray) -> bool:
    first, second = first[~np.isnan(first)], second[~np.isnan(second)]
    return bool(
        len(first) and len(second) and first.min() <= second.max() and second.min() <= first.max()
    )


def as_days(numbers: np.ndarray) -> np.ndarray | None:
    """By their size, numbers may be years, dates such as 20240131, or Unix times."""
    known = numbers[~np.isnan(numbers)]
    if not len(known):
        return None
    low, high = known.min(), known.max()
    if low >= 1800 and high <= 2200:  # a year stands for its end, so it hides no later edge
        years = np.nan_to_num(numbers, nan=1970).astype(np.int64) + 1 - 1970
        ends = (
            years.astype("datetime64[Y]").astype("datetime64[D]").astype(float) - 1 / _SECONDS_A_DAY
        )
        return np.where(np.isnan(numbers), np.nan, ends) if (known == known.round()).all() else None
    if low >= 18_000_101 and high <= 22_001_231:
        dates = pd.to_datetime(
            pd.Series(numbers).round().astype("Int64").astype(str), format="%Y%m%d", errors="coerce"
        )
        days = ((dates - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        return days if np.isnan(days).sum() == len(numbers) - len(known) else None
    for per_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= np.median(known) / per_second < 1e10:
            return numbers / per_second / _SECONDS_A_DAY
    return None
