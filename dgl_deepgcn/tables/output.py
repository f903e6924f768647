"""Tables as files that a spreadsheet cannot be made to run."""

from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import check_writable, writing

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


def write_frame(frame: pd.DataFrame, path: Path) -> str | None:
    """Write Parquet exactly, or text with a ' before each formula. Returns a note of any such."""
    if path.suffix.lower() == ".parquet":
        with writing(path) as partial:
            frame.to_parquet(partial, index=False)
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

    header = escaped(pd.Series(list(map(str, frame.columns)))).tolist()
    step = max(1, _CHUNK_CELLS // frame.shape[1])
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    safe = pd.DataFrame({number: escaped(cells) for number, (_, cells) in enumerate(frame.items())})
    rounded = safe.select_dtypes("float32").columns  # ids and quantities are float64, and stay
    safe[rounded] = safe[rounded].astype(float).round(7)
    with writing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        for start in tqdm(range(0, len(safe) or 1, step), desc=path.name, delay=3, leave=False):
            chunk = safe[start : start + step]
            chunk.to_csv(
                file, sep=separator, index=False, header=not start and header, lineterminator="\r\n"
            )
    if not count:
        return None
    return f"cells that a spreadsheet would run now begin with ': {count:,}. Parquet is exact."
