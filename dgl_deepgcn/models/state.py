"""What a model carries from hop to hop."""

from typing import Any, NamedTuple

from torch import Tensor


class State(NamedTuple):
    """Each part has one row a node."""

    h: Any  # crosses edges; a tensor, or before the first hop the input features, which may be sparse
    kept: tuple[Tensor, ...] = ()  # stays at its node: H₀, skips, earlier outputs
