"""How good the predictions are, and whether the graph and the depth help. Only this reads the test labels."""

from typing import Any

import numpy as np

from dgl_deepgcn.auto.candidates import MLP
from dgl_deepgcn.auto.comparison import Bootstrap, Gain, Verdict
from dgl_deepgcn.auto.predictor import mixed
from dgl_deepgcn.auto.scoring import scores
from dgl_deepgcn.auto.selection import Contest, Trained, class_shares
from dgl_deepgcn.data.tables.labels import is_labelled
from dgl_deepgcn.data.tables.table import listed

_FEW_NODES = 100
_MAJORITY = "majority class"
_METRIC_NAMES = {"accuracy": "accuracy", "micro-f1": "micro-F1", "macro-f1": "macro-F1"}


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
        return {
            "model": name,
            "valid": valid,
            "test": details and details[metric],
            "test_scores": details,
        }

    guess = np.broadcast_to(class_shares(problem), team[0].shares.shape)
    rows = {_MAJORITY: row(_MAJORITY, guess)}
    for name, entry in contest.entries.items():
        rows[name] = row(name, shares([entry])) | {
            "options": entry.config.model_dump(exclude_defaults=True)
        }
    final = row(" + ".join(entry.member.name for entry in team), shares(team))

    bootstrap = Bootstrap(labels[judged], len(classes), metric)

    def beats_guessing(entries: list[Trained]) -> bool:
        ours = shares(entries)[judged]
        gains = bootstrap.gain(ours, guess[judged]), bootstrap.gain_over_chance(ours)
        return all(gain.verdict == "helps" for gain in gains)

    def compare(subject: str, first: Trained, second: Trained | None) -> tuple[Verdict, str]:
        """Tests and quotes the run's metric on the judged nodes. None stands for the guess."""
        theirs = guess if second is None else shares([second])
        gain = bootstrap.gain(shares([first])[judged], theirs[judged])
        pair = rows[first.member.name], rows[second.member.name if second else _MAJORITY]
        part, nodes = ("test", "test nodes") if len(test) else ("valid", "validation nodes")
        facts = " and ".join(f"{each['model']} {100 * each[part]:.1f}" for each in pair)
        facts = f"{_METRIC_NAMES[metric]} on {len(judged):,} {nodes}: {facts}"
        if gain.verdict == "helps" and not beats_guessing([first]):
            return (
                "cannot tell",
                f"Cannot tell whether {subject} helps: neither model clearly beats guessing ({facts}).",
            )
        return gain.verdict, _finding(subject, gain, facts)

    def best(hops: range, among: list[Trained]) -> Trained | None:
        entries = [entry for entry in among if entry.model.num_hops in hops]
        return min(entries, key=lambda entry: contest.error([entry]), default=None)

    uses_labels = not all(entry.member.reads_columns for entry in team)
    linked = best(
        range(1, 2**31),
        [each for each in contest.entries.values() if uses_labels or each.member.reads_columns],
    )
    assert linked is not None
    # An MLP without columns reads degrees, and one that does worse than the guess is no fair rival.
    mlp = contest.entries[MLP]
    is_rival = problem.features.columns and rows[MLP]["valid"] >= rows[_MAJORITY]["valid"]
    verdicts: dict[str, Verdict | None] = {"graph": None, "depth": None}
    verdicts["graph"], finding = compare("the graph", linked, mlp if is_rival else None)
    findings = [finding]
    alike = [
        each
        for each in contest.entries.values()
        if each.member.reads_columns == linked.member.reads_columns
    ]
    deep, shallow = best(range(3, 2**31), alike), best(range(1, 3), alike)
    if verdicts["graph"] == "helps" and deep and shallow:
        verdicts["depth"], finding = compare("depth", deep, shallow)
        findings.append(finding)
    warnings = [
        f"The column {listed([name])} all but copies the label, or spells it out. "
        "If it is not known before the label is, these scores are too good: "
        "leave it out with --ignore."
        for name in problem.copies
    ]
    if not beats_guessing(team):
        warnings.append(
            "The model is not clearly better than guessing the majority class. Do not rely on it."
        )
    if not len(test):
        warnings.append(
            "No test row has a label, and validation scores flatter the model that they chose."
        )
    else:
        if len(test) < _FEW_NODES:
            warnings.append(
                f"Only {len(test)} nodes test, so each is worth {100 / len(test):.1f} points."
            )
        if missed := [
            name for name, facts in final["test_scores"]["classes"].items() if facts["recall"] == 0
        ]:
            advice = (
                " More labels would help."
                if metric == "macro-f1"
                else " --metric macro-f1 favours rare classes."
            )
            warnings.append(f"No test node of {listed(missed)} is recognised.{advice}")
    return {
        **final,
        "test_nodes": len(test),
        "candidates": list(rows.values()),
        "graph_helps": verdicts["graph"] == "helps",
        "depth_helps": verdicts["depth"] == "helps",
        "verdicts": verdicts,
        "findings": findings,
        "warnings": warnings,
    }


def _finding(subject: str, gain: Gain, facts: str) -> str:
    if gain.verdict == "cannot tell":
        return f"Cannot tell whether {subject} helps ({facts}; a gap of {100 * gain.margin:.1f} could be chance)."
    return f"{subject.capitalize()} {gain.verdict} ({facts})."
