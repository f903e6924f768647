"""How much of a node's own input reaches its output, measured from outside the model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from dgl_deepgcn import ops

_ONE_IN = 32  # nodes is probed in a pass, so that few probed nodes are neighbours
_ENOUGH_NODES, _MOST_PASSES = 256, 8


class OwnInput(NamedTuple):
    """What happens to the outputs when one node is given the input of another.

    Attributes:
        gain: How far its own outputs move, as a root mean square, for the median node.
        share: Their share of the squared movement of all nodes' outputs. It is 1 for a perceptron,
            and about 1 / k if a node's input is spread evenly over k nodes.
    """

    gain: float
    share: float


def probe_own_input(forward: Callable[[ops.Features], Tensor], x: ops.Features) -> OwnInput:
    """It needs no gradients, and the model sees only rows that occur in `x`.

    Args:
        forward: From the input to the outputs (nodes, width), the same on every call.
        x: (nodes, in_feats).
    """
    count, generator = len(x), torch.Generator().manual_seed(0)
    at_once = min(math.ceil(count / _ONE_IN), _ENOUGH_NODES)
    outputs, probed, others = forward(x).double(), [], []
    for _ in range(min(math.ceil(_ENOUGH_NODES / at_once), _MOST_PASSES)):
        shuffled, rows = torch.randperm(count, generator=generator), torch.arange(count)
        nodes, donors = shuffled[:at_once], shuffled[-at_once:]
        before, after = (ops.take_rows(x, ids).to_dense().cpu() for ids in (nodes, donors))
        differs = (before != after).any(1)
        rows[nodes[differs]] = donors[differs]
        squares = (forward(ops.take_rows(x, rows)) - outputs).square().mean(1)
        is_probed = rows != torch.arange(count)
        probed.append(squares[is_probed])
        others.append(squares[~is_probed])
    at_probed, elsewhere = torch.cat(probed), torch.cat(others)
    if not len(at_probed):  # all nodes have the same input
        return OwnInput(0.0, 0.0)
    # Medians, as the nodes of small components keep their input at any depth. Probed nodes also
    # move each other, about as much as they move the rest.
    own = max(float(at_probed.median() - elsewhere.median()), 0.0)
    spread = float(elsewhere.sum()) / len(at_probed)
    return OwnInput(math.sqrt(own), own / (own + spread) if own else 0.0)
