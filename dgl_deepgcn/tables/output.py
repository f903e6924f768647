"""Tables as files that a spreadsheet cannot be made to run."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet
from tqdm.auto import tqdm

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import check_writable, writing
from dgl_deepgcn.runtime.disk import check_room
from dgl_deepgcn.tables.lazy import LazyTable

_FORMULA = r"(?s)\s*(?:=|[+@-].*[(|!])"
_CHUNK_CELLS = 500_000
_SUFFIXES = (".csv", ".tsv", ".parquet")


def with_ids(name: str, ids: Any, columns: Any) -> pd.DataFrame:
    """The `columns` as a table, after a first one of ids."""
    frame = pd.DataFrame(columns)
    frame.insert(0, f"{name}_id" if name in frame.columns else name, ids)
    return frame


def check_output(path: Path, force: bool) -> None:
    """Refuse a file to write before the work that fills it."""
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise InputError(
            f"Cannot write a table to {path}. Name a file that ends in {', '.join(_SUFFIXES)}."
        )
    if path.exists() and not force:
        raise InputError(f"{path} exists. Choose another name, or replace it with --force.")
    check_writable(path.parent)


def write_frame(frame: pd.DataFrame | LazyTable, path: Path) -> str | None:
    """Write Parquet exactly, or text with a ' before each formula. Returns a note of any such."""
    first = frame[:1]
    step = max(1, _CHUNK_CELLS // first.shape[1])
    starts = tqdm(range(0, len(frame) or 1, step), desc=path.name, delay=3, leave=False)
    if path.suffix.lower() == ".parquet":
        with starts, writing(path) as partial:
            if isinstance(frame, pd.DataFrame):
                frame.to_parquet(partial, index=False)
                return None
            with parquet.ParquetWriter(partial, _arrow(first).schema) as writer:
                for start in starts:
                    writer.write_table(_arrow(frame[start : start + step]))
        return None
    count = 0

    def escaped(cells: pd.Series) -> pd.Series:
        nonlocal count
        if pd.api.types.is_numeric_dtype(cells):
            return cells
        text = cells.astype(str).fillna("")
        formulas = text.str.match(_FORMULA)
        count += int(formulas.sum())
        return text.mask(formulas, "'" + text)

    header = escaped(pd.Series(list(map(str, first.columns)))).tolist()
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    with starts, writing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for start in starts:
            columns = frame[start : start + step].items()
            safe = pd.DataFrame({place: escaped(cells) for place, (_, cells) in enumerate(columns)})
            rounded = safe.select_dtypes("float32").columns  # ids and quantities are float64
            safe[rounded] = safe[rounded].astype(float).round(7)
            safe.to_csv(
                file, sep=separator, index=False, header=not start and header, lineterminator="\r\n"
            )
            if not start:  # the first chunk shows how large the rest will be
                rest = file.tell() * (len(frame) / step - 1)
                check_room(path.parent, rest, path.name, "Free some, and run the command again.")
    if not count:
        return None
    return f"cells that a spreadsheet would run now begin with ': {count:,}. Parquet is exact."


def _arrow(frame: pd.DataFrame) -> pa.Table:
    return pa.Table.from_pandas(frame, preserve_index=False)
