"""What the index kernels of both devices take and give."""

from typing import NamedTuple

from torch import Tensor

UNNUMBERED = 2**31 - 1  # in the scratch table of `renumber`


class Pattern(NamedTuple):
    """Edges grouped by destination, made from other edges."""

    indptr: Tensor  # (rows + 1,) int64
    src: Tensor  # (E,) int32
    positions: Tensor  # (E,) of each edge in the input


class Room(NamedTuple):
    """Fixed sizes for a batch, so that a GPU cuts it without telling the host its size.

    Unused nodes have the id −1 and no edges. Unused edges lie past the last row.
    """

    edges: int
    sources: int


class Schedule(NamedTuple):
    """A GPU's tasks for one sparse product. Each is (row, start, edges, pieces), in int32.

    A first launch sums the pieces of long rows. In the second, a row sums either its edges or its
    pieces from `start` on. Nothing is added atomically, so results repeat bit for bit.
    """

    pieces: Tensor  # (an upper bound, 4)
    rows: Tensor  # (rows, 4), with rows of like length together
