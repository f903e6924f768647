"""Numbers, truth values and dates as people write them, read as a float a row, NaN if missing."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.table import Column, Table, listed

MISSING = frozenset(
    ["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "–", "—", "?", ".", "\\n"]
)
TRUTH = dict.fromkeys(["true", "yes", "y", "t", "wahr", "vrai"], 1.0)
TRUTH |= dict.fromkeys(["false", "no", "n", "f", "falsch", "faux"], 0.0)
WHOLE = r"^([+-]?\d+)[.,]0+$"  # a whole number that was saved as 1.0
_MOST_STRAYS = 0.05  # the share of the cells that may be something else, and count as missing
_FAILED_FORMULA = r"^#[A-Z/0]+[!?]$"  # such as #DIV/0!; any share of these is missing
_ORNAMENTS = r"[\s\x{a0}\x{202f}\x{2009}'’$€£¥%]"
_SEVERAL_NUMBERS = r"\d,\s+[\d.+-]|\d\s+(\d{1,2}|\d{4,})(\D|$)"
_NUMBER = {
    point: rf"^[+-]?((\d+|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})"
    rf"(\{point}\d*)?|\{point}\d+)([eE][+-]?\d+)?$"
    for point, group in (".,", ",.")
}
MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"^(\d{1,2})([/.-])(\d{1,2})[/.-](?:\d{4}|\d{2})\b"
_DATE = (
    rf"(?i)^(\d{{4}}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-](\d{{4}}|\d\d)"
    rf"|\d\d?[ -]{MONTH},?[ -]\d{{2,4}}|{MONTH} \d\d?(st|nd|rd|th)?,? \d{{4}})"
    rf"([ T,].{{0,32}})?$|^(19|20)\d\d-(0[1-9]|1[0-2])$"
)


def _flags(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def matches(values: pa.Array, pattern: str) -> np.ndarray:
    return _flags(pc.match_substring_regex(values, pattern))


def is_missing(values: pa.Array) -> np.ndarray:
    return _flags(pc.is_in(pc.utf8_lower(values), pa.array(list(MISSING), values.type)))


def is_number(values: pa.Array) -> np.ndarray:
    """With either decimal mark."""
    text = _bare(values)
    return matches(text, _NUMBER["."]) | matches(text, _NUMBER[","])


def _bare(values: pa.Array, is_one_number: bool = False) -> pa.Array:
    """Without currency signs and spaces. Unless each is known to be one number, 1 22 is none."""
    text = pc.utf8_normalize(values, "NFKC")
    if not is_one_number:
        text = pc.if_else(pc.match_substring_regex(text, _SEVERAL_NUMBERS), "several", text)
    text = pc.replace_substring(pc.replace_substring_regex(text, _ORNAMENTS, ""), "−", "-")
    return pc.replace_substring_regex(text, r"^\((.*)\)$", r"-\1")  # as accountants write a loss


class Cells:
    """One column of a table. A reader gives None if the column is of another kind."""

    def __init__(self, table: Table, name: str, options: ReadOptions) -> None:
        self.table, self.name, self.options = table, name, options
        self.day_first: bool | None = None  # once `dates` has met days and months as numbers
        self._column: Column | None = None

    @property
    def column(self) -> Column:
        if self._column is None:
            self._column = self.table.column(self.name)
        return self._column

    def numbers(self, required: bool = False) -> np.ndarray | None:
        """Truth values count as 0 and 1."""
        cells = self.table.columns[self.name]
        if (
            pa.types.is_floating(cells.type)
            or pa.types.is_integer(cells.type)
            or pa.types.is_boolean(cells.type)
        ):
            numbers = cells.cast(pa.float64(), safe=False).to_numpy()
            return np.where(np.isfinite(numbers), numbers, np.nan)
        codes, values = self.column
        # Most columns of a wide table are like this.
        if len(values) <= 3 and set(plain := values.to_pylist()) <= {"0", "1", ""}:
            return np.array([float(value or "nan") for value in plain])[codes]
        return self._by_row(self._distinct_numbers(required), "a number", required)

    def dates(self, required: bool = False, day_first: bool | None = None) -> np.ndarray | None:
        """Days since 1970. `day_first` counts only where neither dates nor options tell."""
        values = self.column.values
        likely = matches(values, _DATE)
        if self._by_row(np.where(likely, 0.0, np.nan), "a date", required, quiet=True) is None:
            return None
        text = pd.Series(values.to_pylist(), dtype=object).where(likely)
        fields = text.str.extract(_YEAR_LAST).dropna()
        if len(fields):
            self.day_first = self._day_first(fields, day_first)
        days = np.full(len(values), np.nan)
        for rows, first in (
            (fields.index, bool(self.day_first)),
            (text.dropna().index.difference(fields.index), False),
        ):
            for form in (None, "mixed"):  # one format, inferred, is far faster
                if len(rows := rows[np.isnan(days[rows])]):
                    with warnings.catch_warnings():
                        warnings.simplefilter("ignore")
                        parsed = pd.to_datetime(
                            text[rows], format=form, dayfirst=first, errors="coerce", utc=True
                        )
                    days[rows] = (parsed - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
        return self._by_row(days, "a date", required)

    def _day_first(self, fields: pd.DataFrame, usual: bool | None) -> bool:
        first, second = fields[0].astype(int), fields[2].astype(int)
        by_day, by_month = bool((first > 12).any()), bool((second > 12).any())
        if by_day != by_month:
            return by_day
        if not by_day and self.options.date_order is not None:
            return self.options.date_order == "day-first"
        if not by_day and (
            usual is not None or (fields[1] == ".").all() or (first == second).all()
        ):
            return usual is not False
        if by_day:
            raise self.error(
                fields.index[second > 12][0],
                "puts the month first, but other rows put the day first",
            )
        raise self.error(
            fields.index[first != second][0],
            "may begin with the day or the month. Pass --date-order day-first or month-first",
        )

    def _distinct_numbers(self, required: bool) -> np.ndarray:
        text = _bare(self.column.values, required)
        fits = {point: matches(text, pattern) for point, pattern in _NUMBER.items()}

        def read(point: str) -> np.ndarray:
            digits = pc.replace_substring(
                pc.replace_substring(text, "." if point == "," else ",", ""), ",", "."
            )
            return _flags(
                pc.if_else(fits[point], pc.utf8_ltrim(digits, "+"), None).cast(pa.float64())
            )

        point: str | None = self.options.decimal
        fewer, more = sorted(int(fit.sum()) for fit in fits.values())
        if more - fewer > (_MOST_STRAYS * more if point else 0):  # a few strays overrule no option
            point = max(fits, key=lambda mark: fits[mark].sum())
        numbers = read(point or ".")
        if point is None and len(unsure := np.flatnonzero(fits["."] & matches(text, "[.,]"))):
            numbers = read(self._decimal_of_file(unsure[0]))
        if np.isnan(numbers).any():
            words = pc.index_in(pc.utf8_lower(text), pa.array(list(TRUTH), text.type))
            numbers = np.where(
                np.isnan(numbers), _flags(pa.array(list(TRUTH.values())).take(words)), numbers
            )
        return np.where(np.isinf(numbers), np.nan, numbers)

    def _decimal_of_file(self, unsure: int) -> str:
        """For numbers such as 1.234: the other columns' mark, or the separator's usual one."""
        point, comma = (matches(self.table.sample, pattern) for pattern in _NUMBER.values())
        if (point & ~comma).any() != (comma & ~point).any():
            return "." if (point & ~comma).any() else ","
        mark = re.search("[.,]", self.column.values[unsure].as_py())[0]  # type: ignore[index]
        if self.table.separator in (",", None) or (mark == ",") == (self.table.separator == ";"):
            return "," if self.table.separator == ";" else "."
        raise self.error(
            unsure, "may hold a decimal mark or a thousands mark. Pass --decimal . or --decimal ,"
        )

    def _by_row(
        self, distinct: np.ndarray, kind: str, required: bool, quiet: bool = False
    ) -> np.ndarray | None:
        codes, values = self.column
        if np.isnan(distinct).any():
            missing = pa.array(
                [*MISSING, "inf", "-inf", "+inf", "infinity", "-infinity"], values.type
            )
            stray = np.isnan(distinct) & ~_flags(pc.is_in(pc.utf8_lower(values), missing))
            counts = np.bincount(codes, minlength=len(values))
            if strays := counts[stray].sum():
                foreign = stray & ~matches(values, _FAILED_FORMULA)
                if (
                    counts[foreign].sum()
                    > _MOST_STRAYS * counts[foreign | ~np.isnan(distinct)].sum()
                ):
                    if required:
                        raise self.error(foreign.argmax(), f"is not {kind}")
                    return None
                if not quiet:
                    problem = self.error(stray.argmax(), f"is not {kind}")
                    self.table.note(f"{problem} Such cells count as missing: {strays:,}")
        return distinct[codes]

    def error(self, code: int | np.integer, problem: str) -> InputError:
        """About the first row that holds the distinct value `code`."""
        codes, values = self.column
        value = listed([values[int(code)].as_py()])
        where = self.table.where((codes == code).argmax())
        return InputError(f"{where}: {value} in column {self.name!r} {problem}.")
