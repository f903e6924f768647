"""From a file, a DataFrame, a NetworkX graph or a sparse matrix to a `Table`."""

import gzip
import io
import re
import warnings
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.io
import scipy.sparse as sp
from python_calamine import CalamineError

from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.delimited import Delimited, HasHeader
from dgl_deepgcn.tables.table import Note, Table, check_names, key, listed

TableLike: TypeAlias = str | Path | pd.DataFrame | nx.Graph | sp.spmatrix

MAX_BYTES = 2**32  # of a text file or a workbook, unpacked
_PIECE, _ENOUGH_TO_TELL = 2**20, 2**26  # bytes
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_GRAPHS = {".graphml": nx.read_graphml, ".gexf": nx.read_gexf, ".gml": nx.read_gml}
_DAMAGE = (OSError, EOFError, SyntaxError, ValueError, TypeError, MemoryError)
_LIBRARY_ERRORS = (
    zlib.error,
    zipfile.BadZipFile,
    pa.ArrowException,
    CalamineError,
    nx.NetworkXError,
)


def read_table(
    source: TableLike,
    what: str,
    options: ReadOptions,
    has_header: HasHeader,
    note: Note,
    names: Collection[str] = (),
) -> Table:
    """The table of `what`, nodes or edges. `names` are the keys of columns that it may have."""
    is_file = isinstance(source, str | Path)
    name = str(source) if is_file else f"The {what} table"
    try:
        found = _load(Path(source).expanduser(), what) if is_file else source
        found = _as_frame(found, what) if isinstance(found, nx.Graph) else found
    except InputError:
        raise
    except _DAMAGE + _LIBRARY_ERRORS as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {name}: {cause}.") from None
    if is_file and isinstance(found, bytes):
        return Delimited(found, name, options, note).table(has_header, names)
    if isinstance(found, pd.DataFrame):
        return _from_frame(found, name, note)
    if what == "edges" and sp.issparse(found):
        entries = sp.coo_matrix(found, copy=True)
        entries.eliminate_zeros()
        frame = pd.DataFrame({"source": entries.row, "target": entries.col, "weight": entries.data})
        table = _from_frame(frame.iloc[:, :2] if (entries.data == 1).all() else frame, name, note)
        table.matrix_shape = entries.shape
        return table
    raise InputError(
        f"The {what} must be a path, a DataFrame or a NetworkX graph, not {type(found).__name__}."
    )


def is_graph(source: TableLike) -> bool:
    is_file = isinstance(source, str | Path)
    return _suffix(Path(source)) in _GRAPHS if is_file else isinstance(source, nx.Graph)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _load(path: Path, what: str) -> TableLike | bytes:
    """What a library makes of the file, or the bytes of delimited text."""
    suffix = _suffix(path)
    if suffix in (".parquet", ".pq"):
        return pd.read_parquet(path, dtype_backend="pyarrow")
    if suffix in (".zip", ".json"):
        raise InputError(f"{path} is not a table. Save its table as CSV, TSV, Excel or Parquet.")
    data = _unpacked(path)
    if suffix in _WORKBOOKS:
        return _sheet(data, path, what).to_csv(header=False, index=False).encode()
    if suffix in _GRAPHS:
        return _GRAPHS[suffix](io.BytesIO(data))
    if re.match(rb"%%?MatrixMarket", data):
        return sp.coo_matrix(scipy.io.mmread(io.BytesIO(b"%%" + data.lstrip(b"%"))))
    if re.match(rb"\S+ \S+ \{('.*)?\}\r?\n", data):  # as nx.write_edgelist writes attributes
        return nx.read_edgelist(io.BytesIO(data), comments=None, create_using=nx.MultiDiGraph)
    return data


def _unpacked(path: Path) -> bytes:
    """A gzip file's size is judged early, by how far its first part has expanded."""
    size, data = path.stat().st_size, io.BytesIO()
    _check_size(path, size)
    with path.open("rb") as packed:
        file = gzip.GzipFile(fileobj=packed) if path.suffix.lower() == ".gz" else packed
        while data.write(file.read(_PIECE)):
            expansion = size / packed.tell() if size and data.tell() >= _ENOUGH_TO_TELL else 1
            _check_size(path, data.tell() * expansion)
    return data.getvalue()


def _check_size(path: Path, size: float) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds over {MAX_BYTES >> 30} GiB of text, the limit. Save it as Parquet."
        )


def _sheet(data: bytes, path: Path, what: str) -> pd.DataFrame:
    """The sheet named as `what`, else the only one with a table."""
    if zipfile.is_zipfile(file := io.BytesIO(data)):
        _check_size(path, sum(member.file_size for member in zipfile.ZipFile(file).infolist()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # calamine's, meant for pandas
        book = pd.read_excel(
            io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
    sheets = {name: sheet.loc[:, (sheet != "").any()] for name, sheet in book.items()}
    tables = [name for name, sheet in sheets.items() if min(sheet.shape) > 1] or list(sheets)[:1]
    chosen = [name for name in sheets if key(name) == what] or tables
    if len(chosen) > 1:
        raise InputError(
            f"Which sheet of {path} holds the {what}: {listed(chosen)}? Name it {what}."
        )
    return sheets[chosen[0]]


def _as_frame(graph: nx.Graph, what: str) -> pd.DataFrame:
    if what == "edges":
        return nx.to_pandas_edgelist(graph).fillna({"weight": 1})
    frame = pd.DataFrame([attributes for _, attributes in graph.nodes(data=True)])
    return frame.rename(columns={"id": "own_id"}).assign(id=list(graph))


def _from_frame(frame: pd.DataFrame, name: str, note: Note) -> Table:
    """An index that is named, or that does not just number the rows, counts as columns."""
    if (any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index)) and len(frame):
        levels = [str(level or "index") for level in frame.index.names]
        index = frame.index.to_frame().set_axis(levels, axis=1)
        frame = pd.concat([index.drop(columns=frame.columns, errors="ignore"), frame], axis=1)
    if frame.columns.empty:
        raise InputError(f"{name} is empty.")
    check_names(name, list(map(str, frame.columns)))
    columns = {str(label): _cells(column) for label, column in frame.items()}
    return Table(name, columns, lambda row: f"row {row + 1}", note)


def _cells(column: pd.Series) -> pa.ChunkedArray:
    try:
        array = pa.array(np.asarray(column) if isinstance(column.dtype, pd.SparseDtype) else column)
    except (pa.ArrowException, OverflowError):  # mixed types, tensors, or numbers past 64 bits
        array = pa.array(column.map(_as_text, na_action="ignore"))
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _as_text(cell: object) -> str:
    return str(cell.tolist() if hasattr(cell, "tolist") else cell)
