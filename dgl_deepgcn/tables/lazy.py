"""A table that may be too large to hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class LazyTable:
    """Like a DataFrame it has a length, and a slice of it is a DataFrame: `table[:]` is the whole.

    Args:
        compute: Gives the rows of a slice.
    """

    length: int
    compute: Callable[[slice], "pd.DataFrame"]

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, rows: slice) -> "pd.DataFrame":
        return self.compute(rows)
