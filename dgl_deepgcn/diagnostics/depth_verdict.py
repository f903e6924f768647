"""From the scores of a depth sweep to whether depth pays."""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from dgl_deepgcn.diagnostics.verdict import Verdict
from dgl_deepgcn.runs.records import score_text
from dgl_deepgcn.tasks import Metric

_RISK = 0.05  # that any of the `low` bounds is too high, and likewise for the `high` ones
_WORTHWHILE = 0.02  # the gain that must be ruled out; for an error, as a share of it


def compare_depths(runs: pd.DataFrame, resampled: np.ndarray, metric: Metric) -> pd.DataFrame:
    """Each depth's gain over the least, in Welch's interval with Bonferroni's correction.

    Args:
        runs: A row for each `depth` and seed, with its `valid` score.
        resampled: (depths, resamples): the seeds' mean score on resampled validation nodes.
        metric: It says which direction is a gain.
    """
    by_depth = runs.groupby("depth")["valid"]
    depths, scores = list(by_depth.groups), np.array(by_depth.agg(list).tolist())
    mean, std, seeds = scores.mean(1), scores.std(1, ddof=1), scores.shape[1]
    gain = mean - mean[0] if metric.higher_is_better else mean[0] - mean
    of_seeds = std**2 / seeds
    of_nodes = pd.DataFrame(resampled - resampled[0]).var(axis=1).to_numpy()  # skips NaN
    variance = of_seeds + of_seeds[0] + of_nodes
    uncertainty = (of_seeds**2 + of_seeds[0] ** 2) / (seeds - 1)
    freedom = np.divide(
        variance**2, uncertainty, out=np.full(len(depths), np.inf), where=uncertainty > 0
    )
    reach = student.ppf(1 - _RISK / (len(depths) - 1), freedom) * np.sqrt(variance)
    reach[0] = 0
    bounds = {"gain": gain, "low": gain - reach, "high": gain + reach}
    return pd.DataFrame({"depth": depths, "valid": mean, "std": std, **bounds})


def judge_depths(runs: pd.DataFrame, table: pd.DataFrame, metric: Metric, guess: float) -> Verdict:
    """`table` is what `compare_depths` made of the `runs`, and `guess` the score of no model."""
    first, deeper = table.iloc[0], table.iloc[1:]
    improving = set(runs["depth"][runs["still_improving"]])
    if len(clear := deeper[deeper["low"] > 0]):
        best = clear.loc[clear["gain"].idxmax()]
        reason, advice = _comparison(first, best, metric), f"Use {best['depth']:.0f} layers."
        if best["depth"] == table["depth"].max():
            advice += " No more were tried, so sweep deeper too."
        if unfinished := {depth for depth in improving if depth > best["depth"]}:
            advice += f" Depth {_listed(unfinished)} was still improving, so try more --epochs too."
        if first["depth"] in improving:
            reason += " The shallowest was still improving, so more epochs may narrow the gap."
        return Verdict("depth pays", reason, advice)
    if len(diverged := table["depth"][table["valid"].isna()]):
        return Verdict(
            "cannot tell", f"Training diverged at depth {_listed(diverged)}.", "Lower --lr."
        )
    if not any_beats(table, guess, metric):
        return Verdict(
            "cannot tell",
            f"No depth beats guessing, which scores {score_text(guess, metric.is_share)}.",
            "Sweep again with more --epochs and --patience, or add columns that tell more about "
            "the label.",
        )
    reason = _comparison(first, deeper.loc[deeper["high"].fillna(np.inf).idxmax()], metric)
    if unfinished := improving - {first["depth"]}:
        return Verdict(
            "cannot tell",
            f"{reason} At depth {_listed(unfinished)}, training was still improving at its end.",
            "Sweep again with more --epochs.",
        )
    worthwhile = _WORTHWHILE * (1 if metric.higher_is_better else first["valid"])
    if (deeper["high"] <= worthwhile).all():
        return Verdict(
            "depth does not pay",
            f"{reason} No depth that was tried can gain over {_amount(worthwhile, metric)}.",
            f"Stay at depth {first['depth']:.0f}, and tune the other options.",
        )
    return Verdict(
        "cannot tell",
        f"{reason} That is within the noise of the seeds and the validation nodes.",
        f"Stay at depth {first['depth']:.0f}, or sweep again with more --seeds or more "
        "validation nodes.",
    )


def any_beats(table: pd.DataFrame, score: float, metric: Metric) -> bool:
    """Whether the mean of some depth is better than `score`."""
    better = table["valid"] > score if metric.higher_is_better else table["valid"] < score
    return bool(better.any())


def _comparison(first: pd.Series, other: pd.Series, metric: Metric) -> str:
    shallow, deep, gain, low, high = (
        score_text(value, metric.is_share)
        for value in (first["valid"], *other[["valid", "gain", "low", "high"]])
    )
    return (
        f"From depth {first['depth']:.0f} to {other['depth']:.0f}, the validation {metric.title} "
        f"goes from {shallow} to {deep}: a gain of {gain}, which may lie from {low} to {high}."
    )


def _amount(value: float, metric: Metric) -> str:
    return score_text(value, metric.is_share) + (" points" if metric.is_share else "")


def _listed(depths: "set[int] | pd.Series") -> str:
    return " and ".join(map(str, sorted(depths)))
