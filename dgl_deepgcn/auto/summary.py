"""How good the predictions are, and whether the graph and the depth help. Only this reads the test labels."""

from typing import Any

import numpy as np

from dgl_deepgcn.auto.candidates import MLP
from dgl_deepgcn.auto.predictor import mixed
from dgl_deepgcn.auto.scoring import correct, scores, squared_errors
from dgl_deepgcn.auto.selection import Contest, Trained, class_shares
from dgl_deepgcn.data.tables.labels import is_labelled
from dgl_deepgcn.data.tables.table import listed

_SURE = 2.0  # standard errors
_FEW_NODES = 100
_MAJORITY = "majority class"


def summarize_contest(contest: Contest, team: list[Trained]) -> dict[str, Any]:
    """The scores of the majority class, of each candidate and of the chosen `team`, with what they mean."""
    problem, metric = contest.problem, contest.metric
    labels, classes = problem.labels, problem.target.classes
    test = problem.dataset.test.numpy()
    test = test[is_labelled(labels)[test]]
    judged = test if len(test) else contest.valid

    def shares(entries: list[Trained]) -> np.ndarray:
        return mixed([entry.shares for entry in entries], contest.boosts(entries), labels.ndim == 2)

    def row(name: str, found: np.ndarray) -> dict[str, Any]:
        details = scores(found[test], labels[test], classes) if len(test) else None
        valid = scores(found[contest.valid], labels[contest.valid], classes)[metric]
        return {"model": name, "valid": valid, "test": details and details[metric], "test_scores": details}

    guess = np.broadcast_to(class_shares(problem), team[0].shares.shape)
    rows = {_MAJORITY: row(_MAJORITY, guess)}
    for name, entry in contest.entries.items():
        rows[name] = row(name, shares([entry])) | {"options": entry.config.model_dump(exclude_defaults=True)}
    final = row(" + ".join(entry.member.name for entry in team), shares(team))

    def beats(first: list[Trained], second: np.ndarray) -> bool:
        """Whether `first` is right more often, beyond chance. Under macro-F1, whether it errs less."""
        ours, truth = np.mean([entry.shares[judged] for entry in first], 0), labels[judged]
        gains = correct(ours, truth) - correct(second[judged], truth)
        if metric == "macro-f1":
            gains = squared_errors(second[judged], truth) - squared_errors(ours, truth)
        return bool(gains.mean() > _SURE * gains.std() / np.sqrt(len(gains)))

    def best(hops: range) -> list[Trained]:
        entries = [entry for entry in contest.entries.values() if entry.model.num_hops in hops]
        return sorted(entries, key=lambda entry: contest.error([entry]))[:1]

    def against(first: Trained, second: str) -> str:
        part, ours, theirs = "test" if len(test) else "valid", rows[first.member.name], rows[second]
        return f"{ours['model']} scores {100 * ours[part]:.1f} and {theirs['model']} {100 * theirs[part]:.1f}"

    (linked,), deep, (shallow,) = best(range(1, 2**31)), best(range(3, 2**31)), best(range(1, 3))
    # Without columns the MLP reads degrees, so only the guess does without the graph.
    blind, unaided = (MLP, contest.entries[MLP].shares) if problem.features.columns else (_MAJORITY, guess)
    graph_helps = contest.error([linked]) < contest.error_of(unaided[contest.valid]) and beats([linked], unaided)
    depth_helps = graph_helps and bool(deep) and beats(deep, shallow.shares)
    chance = "" if graph_helps else ": any gain is within chance"
    findings = [f"The graph {'helps' if graph_helps else 'does not help'}{chance} ({against(linked, blind)})."]
    if graph_helps and deep:
        verdict = "helps" if depth_helps else "does not help: any gain is within chance"
        findings.append(f"Depth {verdict} (of the best on validation, {against(deep[0], shallow.member.name)}).")
    warnings = [
        f"The column {listed([name])} all but copies the label. If it is not known before the label is, these scores "
        "are too good: leave it out with --ignore."
        for name in problem.copies
    ]
    if not beats(team, guess):
        warnings.append("The model is not clearly better than guessing the majority class. Do not rely on it.")
    if not len(test):
        warnings.append("No test row has a label, and validation scores flatter the model that they chose.")
    else:
        if len(test) < _FEW_NODES:
            warnings.append(f"Only {len(test)} nodes test, so each is worth {100 / len(test):.1f} points.")
        if missed := [name for name, facts in final["test_scores"]["classes"].items() if facts["recall"] == 0]:
            advice = " More labels would help." if metric == "macro-f1" else " --metric macro-f1 favours rare classes."
            warnings.append(f"No test node of {listed(missed)} is recognised.{advice}")
    return {
        **final,
        "test_nodes": len(test),
        "candidates": list(rows.values()),
        "graph_helps": graph_helps,
        "depth_helps": depth_helps,
        "findings": findings,
        "warnings": warnings,
    }
