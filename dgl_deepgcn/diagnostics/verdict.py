"""From the measures of a trained model to what ails it, and what to try."""

from typing import NamedTuple

import pandas as pd

from dgl_deepgcn.diagnostics.probe import OwnInput
from dgl_deepgcn.tasks import Classification, Metric

_FITS = 0.7  # the share of the room above guessing that a model fills on its training nodes
_COLLAPSED_RANK, _LOST_ENERGY = 2.0, 0.1  # the latter as a share of the first layer's
_VANISHED = 1e-3  # the first layer's gradient over the largest
_KEPT_SHARE, _KEPT_GAIN = 0.1, 1e-4  # with which a node's own input still reaches its outputs
_WIDE_GAP, _GAP, _RISEN_LOSS = 0.25, 0.1, 1.25


class Verdict(NamedTuple):
    name: str
    reason: str
    advice: str


class Scores(NamedTuple):
    train: float
    valid: float
    guess: float  # the training score without a model
    loss_rise: float  # the kept weights' validation loss over the lowest that training saw
    metric: Metric = Classification.metrics["accuracy"]

    def text(self, score: float, decimals: int = 0) -> str:
        if self.metric.is_share:
            return f"{score:.{decimals}%}"
        return f"{self.metric.title} {score:.{decimals + 2}f}"


def judge(scores: Scores, hidden: pd.DataFrame, hops: int, own_input: OwnInput) -> Verdict:
    """The first verdict that applies. Smooth features alone are no fault: GCNs work by them.

    Args:
        hidden: The table of `measure_layers`, without the output layer.
        own_input: If enough of it arrives, nothing has faded, whatever the layers look like.
    """
    first, last = hidden.iloc[0], hidden.iloc[-1]
    standing = (
        f"It scores {scores.text(scores.train)} on the training nodes and "
        f"{scores.text(scores.valid)} on the validation nodes"
    )
    gap, largest = scores.train - scores.valid, hidden["gradient"].max()
    overfitted = gap >= _WIDE_GAP or (gap >= _GAP and scores.loss_rise >= _RISEN_LOSS)
    keeps_input = own_input.share >= _KEPT_SHARE and own_input.gain >= _KEPT_GAIN
    may_fade = not keeps_input and scores.train - scores.guess < _FITS * (1 - scores.guess)
    collapsed = (
        last["rank"] < _COLLAPSED_RANK <= first["rank"]
        or last["energy"] <= _LOST_ENERGY * first["energy"]
    )
    if hops > 4 and collapsed and may_fade:
        return Verdict(
            "over-smoothed",
            f"{standing}. From the first hidden layer to the last, the energy goes from "
            f"{first['energy']:.2g} to {last['energy']:.2g} and the rank from {first['rank']:.1f} "
            f"to {last['rank']:.1f}: the nodes look alike.",
            "Use --model deepgcn, gcnii or jknet, which keep each node's own signal; or fewer "
            "--layers; or --drop-edge 0.5.",
        )
    if may_fade and len(hidden) > 1 and first["gradient"] <= _VANISHED * largest:
        return Verdict(
            "vanishing gradients",
            f"{standing}. The gradient is {largest:.2g} at its largest and "
            f"{first['gradient']:.2g} at the first layer, which therefore learns next to nothing.",
            "Add --norm layer, lower --weight-decay, or use a model with skips, such as gcnii.",
        )
    if overfitted:
        advice = "Raise --dropout or --weight-decay, add --consistency 0.5, or label more nodes."
        if hops == 0:
            advice += " This model ignores the graph: try --model gcnii."
        return Verdict(
            "over-fitted", f"{standing}: it has learned those rows more than the rule.", advice
        )
    if scores.train - scores.guess < 0.1 * (1 - scores.guess):
        return Verdict(
            "under-fitted",
            f"{standing}, where guessing gives {scores.text(scores.guess)}, though its layers and "
            "gradients are sound.",
            "Train for more --epochs, lower --dropout and --weight-decay, or add columns that tell "
            "more about the label.",
        )
    return Verdict(
        "healthy",
        f"{standing}. Its last hidden layer has an effective rank of {last['rank']:.1f}.",
        "Nothing needs mending. Where labels are few, --consistency 0.5 with --average 0.98 often "
        "adds a little.",
    )
