"""The rows of both tables that the predictions for a few nodes depend on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.tables.edges import INTEGER
from dgl_deepgcn.tables.ends import ENDS
from dgl_deepgcn.tables.table import Table, listed
from dgl_deepgcn.tables.values import WHOLE, matches


class Neighborhood(NamedTuple):
    """The nodes within `hops` of `ids`, all their edges, and those edges' other ends."""

    ids: Sequence[str]
    hops: int

    def cut(self, nodes: Table, edges: Table, roles: dict[str, str | None]) -> tuple[Table, Table]:
        """Each hop scans the ends once. No id outside the neighbourhood is hashed or sorted."""
        # An end of another kind has ids of its own.
        kinds = [end == roles["other_ids"] for end in ENDS]
        reached = {False: _texts(self.ids), True: _texts([])}
        for _ in range(self.hops + 1):
            touched = [
                _holds(edges, str(roles[end]), reached[kind])
                for end, kind in zip(ENDS, kinds, strict=True)
            ]
            found = edges.take(np.flatnonzero(touched[0] | touched[1]))
            for end, kind in zip(ENDS, kinds, strict=True):
                ends = found.text(str(roles[end])).combine_chunks()
                reached[kind] = pc.unique(pa.concat_arrays([reached[kind], ends]))
        return nodes.take(np.flatnonzero(_holds(nodes, str(roles["id"]), reached[False]))), found


def find_nodes(wanted: Sequence[str], ids: pa.Array, nodes: Table, id_name: str) -> np.ndarray:
    """The place of each among the `ids` of the table `nodes`."""
    places = pc.index_in(_texts(wanted), ids)
    if places.null_count:
        unknown = _texts(wanted).filter(places.is_null()).to_pylist()
        raise InputError(f"Not an id in column {id_name!r} of {nodes.name}: {listed(unknown)}.")
    return places.to_numpy().astype(np.int64)


def _texts(values: Sequence[str]) -> pa.Array:
    return pa.array(values, pa.large_string())


def _holds(table: Table, name: str, ids: pa.Array) -> np.ndarray:
    """For each row, whether its cell is one of the `ids`, where 1.0 may stand for 1."""
    cells, whole = table.columns[name], pc.replace_substring_regex(ids, WHOLE, r"\1")
    integers = whole.filter(matches(whole, INTEGER))
    if pa.types.is_integer(cells.type):
        return np.isin(cells.to_numpy(), integers.cast(pa.int64()).to_numpy())
    digits = integers.to_pylist()
    written = _texts([text + ending for text in digits for ending in (".0", ",0", ".00", ",00")])
    return pc.is_in(table.text(name), pa.concat_arrays([ids, whole, written])).to_numpy()
