"""From the measures of a trained model to what ails it, and what to try."""

from typing import NamedTuple

import pandas as pd

_FITS = 0.7  # the share of the room above guessing that a model fills on its training nodes
_COLLAPSED_RANK, _LOST_ENERGY = 2.0, 0.1  # the latter as a share of the first layer's
_VANISHED = 1e-3  # the first layer's gradient over the largest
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


def judge(scores: Scores, hidden: pd.DataFrame, hops: int, keeps_input: bool) -> Verdict:
    """`hidden` is `measure_layers`' table without the logits. Smooth features alone are no fault: GCNs work by them.

    A model that `keeps_input` hands its first layer's output to every layer, so neither signal nor gradient fades.
    """
    first, last = hidden.iloc[0], hidden.iloc[-1]
    standing = f"It scores {scores.train:.0%} on the training nodes and {scores.valid:.0%} on the validation nodes"
    gap = scores.train - scores.valid
    overfitted = gap >= _WIDE_GAP or (gap >= _GAP and scores.loss_rise >= _RISEN_LOSS)
    may_fade = not keeps_input and scores.train - scores.guess < _FITS * (1 - scores.guess)
    collapsed = (
        last["rank"] < _COLLAPSED_RANK <= first["rank"]
        or last["energy"] <= _LOST_ENERGY * first["energy"]
    )
    if hops > 4 and collapsed and may_fade:
        return Verdict(
            "over-smoothed",
            f"{standing}. From the first hidden layer to the last, the energy goes from {first['energy']:.2g} to "
            f"{last['energy']:.2g} and the rank from {first['rank']:.1f} to {last['rank']:.1f}: the nodes look alike.",
            "Use --model gcnii or jknet, which keep each node's own signal; or fewer --layers; or --drop-edge 0.5.",
        )
    if may_fade and len(hidden) > 1 and first["gradient"] <= _VANISHED * hidden["gradient"].max():
        return Verdict(
            "vanishing gradients",
            f"{standing}. The gradient is {hidden['gradient'].max():.2g} at its largest and {first['gradient']:.2g} at "
            "the first layer, which so learns next to nothing.",
            "Add --norm layer, lower --weight-decay, or use a model with skips, such as gcnii or resgcn.",
        )
    if overfitted:
        return Verdict(
            "over-fitted",
            f"{standing}: it has learned those rows more than the rule.",
            "Raise --dropout or --weight-decay, add --consistency 0.5, or label more nodes."
            + " This model ignores the graph: try --model gcnii." * (hops == 0),
        )
    if scores.train - scores.guess < 0.1 * (1 - scores.guess):
        return Verdict(
            "under-fitted",
            f"{standing}, where guessing gives {scores.guess:.0%}, though its layers and gradients are sound.",
            "Train for more --epochs, lower --dropout and --weight-decay, or add columns that tell the classes apart.",
        )
    return Verdict(
        "healthy",
        f"{standing}. Its last hidden layer has an effective rank of {last['rank']:.1f}.",
        "Nothing needs mending. --consistency 0.5 with --average 0.98 often adds a little where labels are few.",
    )
