"""Say so when neighbour sampling saves nothing."""

import warnings

_SMALL_GRAPH = 2_500  # nodes; below this a step takes milliseconds, however it is batched


class WideSampleWarning(UserWarning):
    """The neighbours of one batch are most of the graph."""


def warn_if_wide(num_seeds: int, num_inputs: int, num_nodes: int) -> bool:
    """Warn if a batch of under a quarter of the nodes reads over half of them.

    Args:
        num_seeds: The nodes that the batch gives outputs for.
        num_inputs: The nodes that its first hop reads.
        num_nodes: Those of the graph. One of under 2,500 draws no warning.

    Returns:
        Whether it warned, so that the caller can stop asking.

    Example:
        >>> warn_if_wide(num_seeds=512, num_inputs=20_000, num_nodes=170_000)
        False
    """
    is_wide = num_nodes >= _SMALL_GRAPH and 2 * num_seeds < num_nodes / 2 < num_inputs
    if is_wide:
        warnings.warn(
            f"The neighbours of one batch are over half of the graph's {num_nodes:,} nodes, so "
            "sampling saves little. Take fewer hops, a smaller fan-out or smaller batches, or "
            "train on the whole graph or on subgraphs.",
            WideSampleWarning,
            stacklevel=2,
        )
    return is_wide
