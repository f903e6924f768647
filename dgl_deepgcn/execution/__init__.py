"""How a model's hops are run. `Hops` is the one loop, and the others are strategies of it."""

from dgl_deepgcn.execution.binding import Binding, Bound
from dgl_deepgcn.execution.checkpointed import Checkpointed
from dgl_deepgcn.execution.chunked import Chunked
from dgl_deepgcn.execution.hops import Border, Hops, Operators, visiting
from dgl_deepgcn.execution.recording import Recorded
from dgl_deepgcn.execution.replayed import Replayed
from dgl_deepgcn.execution.reversible import Reversible
from dgl_deepgcn.execution.state import State

__all__ = [
    "Binding",
    "Border",
    "Bound",
    "Checkpointed",
    "Chunked",
    "Hops",
    "Operators",
    "Recorded",
    "Replayed",
    "Reversible",
    "State",
    "visiting",
]
