"""How good the chosen model is, and whether the graph helps. Only this reads test labels."""

from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from dgl_deepgcn.runs.candidates import GCN, MLP
from dgl_deepgcn.runs.comparison import Answers, Bootstrap, Verdict
from dgl_deepgcn.runs.estimator import Fitted
from dgl_deepgcn.runs.network import Network
from dgl_deepgcn.runs.records import Job, Record, score_text
from dgl_deepgcn.runs.selection import Selection, Team
from dgl_deepgcn.runs.trees import Trees
from dgl_deepgcn.tasks import Task
from dgl_deepgcn.tasks.base import is_labelled
from dgl_deepgcn.training import Epoch

_FEW_NODES, _MOST_NAMED = 100, 8


class Evaluation:
    """Of a finished selection, against `labels` that include the test nodes'."""

    def __init__(self, selection: Selection, labels: Tensor) -> None:
        self.selection, self.task, self.labels = selection, selection.task, labels
        self.team = selection.choose()
        self.ensemble = selection.ensemble(self.team)
        test = selection.dataset.test
        self.test = test[is_labelled(labels[test])]
        self.judged = self.test if len(self.test) else selection.valid  # verdicts are on these

    @cached_property
    def network(self) -> Fitted | None:
        """The first network of the chosen, or else the best of any."""
        for among in (self.team, self.selection.fitted.values()):
            if networks := [each for each in among if isinstance(each.estimator, Network)]:
                return networks[0] if among is self.team else self.selection.best(networks)
        return None

    @property
    def history(self) -> list[Epoch]:
        return [] if self.network is None else self.network.log.history

    def record(self, job: Job) -> Record:
        metric, log = self.task.main_metric, (self.network or self.team[0]).log
        return Record(
            seed=job.seed,
            split=job.split,
            model=self.ensemble.name,
            metric=self.task.metric,
            higher_is_better=metric.higher_is_better,
            is_share=metric.is_share,
            valid=self._score(self.team, self.selection.valid),
            test=self._score(self.team, self.test) if len(self.test) else None,
            best_epoch=log.best_epoch,
            epochs=len(log.history),
            seconds_per_epoch=log.seconds_per_epoch,
            parameters=sum(member.num_parameters for member in self.ensemble.members),
            backend=log.backend,
            regime=log.regime,
            threads=torch.get_num_threads(),
            warning=log.warning if len(self.selection.fitted) == 1 else None,
            trials=self.selection.trials,
        )

    def details(self, has_columns: bool) -> dict[str, Any]:
        """The scores of a guess, of each candidate and of the chosen model, and what they mean."""
        rows = [self._row(self.task.guess_name, [])]
        for name, fitted in self.selection.fitted.items():
            rows.append({**self._row(name, [fitted]), "options": _options_of(fitted)})
        chosen = self._row(self.ensemble.name, self.team)
        verdicts, findings = self._findings(has_columns)
        return {
            **chosen,
            "test_nodes": len(self.test),
            "examples": f"{self.selection.dataset.example}s",
            "candidates": rows,
            "graph_helps": verdicts["graph"] == "helps",
            "depth_helps": verdicts["depth"] == "helps",
            "verdicts": verdicts,
            "findings": findings,
            "warnings": self._warnings(chosen["test_scores"]),
        }

    def _predictions(self, team: Team, nodes: Tensor) -> Tensor:
        """An empty team guesses."""
        if not team:
            return self.selection.guess.expand(len(nodes), -1)
        return self.selection.predictions(team, nodes)

    def _score(self, team: Team, nodes: Tensor) -> float:
        return self._task(team).score(self._predictions(team, nodes), self.labels[nodes])

    def _task(self, team: Team) -> Task:
        """With the team's own threshold or intervals."""
        return self.selection.ensemble(team).task if team else self.task

    def _answers(self, team: Team) -> Answers:
        return Answers(self._predictions(team, self.judged), self._task(team).main_metric)

    def _row(self, name: str, team: Team) -> dict[str, Any]:
        valid = self._score(team, self.selection.valid)
        row: dict[str, Any] = {"model": name, "valid": valid, "test": None, "test_scores": None}
        if len(self.test):
            task, tested = (
                self._task(team),
                (self._predictions(team, self.test), self.labels[self.test]),
            )
            row["test"], row["test_scores"] = task.score(*tested), task.all_scores(*tested)
            row["test_error"] = float(task.errors(*tested).mean())
        return row

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(self.labels[self.judged], len(self.task.names))

    def _beats_guessing(self, team: Team) -> bool:
        ours, guess = self._answers(team), self._answers([])
        gains = self._bootstrap.gain(ours, guess), self._bootstrap.gain_over_chance(ours)
        return all(gain.verdict == "helps" for gain in gains)

    def _findings(self, has_columns: bool) -> tuple[dict[str, Verdict | None], list[str]]:
        """Each compares the best of two kinds of candidate, so a run without baselines has none."""
        selection = self.selection
        verdicts: dict[str, Verdict | None] = {"graph": None, "depth": None}
        if MLP not in selection.fitted or GCN not in selection.fitted:
            return verdicts, []
        mlp, merit = selection.fitted[MLP], self.task.main_metric.merit
        linked = [
            fitted
            for fitted in selection.fitted.values()
            if fitted.estimator.num_hops
            and not isinstance(fitted.estimator, Trees)  # they may beat an MLP without the graph
            and (self.ensemble.reads_labels or not fitted.estimator.reads_labels)
        ]
        best = selection.best(linked or self.team)
        # An MLP without columns reads degrees, and one that is worse than a guess is no fair rival.
        lead = merit(selection.score([mlp]) - self._score([], selection.valid))
        rival = [mlp] if has_columns and lead >= 0 else []
        verdicts["graph"], finding = self._compare("the graph", [best], rival)
        alike = [fitted for fitted in linked if _inputs_of(fitted) == _inputs_of(best)]
        deep = [fitted for fitted in alike if fitted.estimator.num_hops > 2]
        shallow = [fitted for fitted in alike if fitted.estimator.num_hops <= 2]
        if verdicts["graph"] != "helps" or not deep or not shallow:
            return verdicts, [finding]
        rivals = [selection.best(deep)], [selection.best(shallow)]
        verdicts["depth"], second = self._compare("depth", *rivals)
        return verdicts, [finding, second]

    def _compare(self, subject: str, first: Team, second: Team) -> tuple[Verdict, str]:
        """Tests and quotes the run's metric on the judged nodes."""
        metric, nodes = self.task.main_metric, self.judged
        gain = self._bootstrap.gain(self._answers(first), self._answers(second))
        scores = " and ".join(
            f"{team[0].estimator.name if team else self.task.guess_name} "
            f"{score_text(self._score(team, nodes), metric.is_share)}"
            for team in (first, second)
        )
        part = "test" if len(self.test) else "validation"
        facts, doubt = f"{metric.title} on {len(nodes):,} {part} nodes: {scores}", "Cannot tell"
        if gain.verdict == "cannot tell":
            gap = f"a gap of {score_text(gain.margin, metric.is_share)} could be chance"
            return gain.verdict, f"{doubt} whether {subject} helps ({facts}; {gap})."
        if gain.verdict == "helps" and not self._beats_guessing(first):
            why = "neither model clearly beats guessing"
            return "cannot tell", f"{doubt} whether {subject} helps: {why} ({facts})."
        return gain.verdict, f"{subject.capitalize()} {gain.verdict} ({facts})."

    def _warnings(self, test_scores: dict[str, Any] | None) -> list[str]:
        warnings, count, example = [], len(self.test), self.selection.dataset.example
        if not self._beats_guessing(self.team):
            warnings.append(
                f"The model is not clearly better than guessing the {self.task.guess_name}. "
                "Do not rely on it."
            )
        if test_scores is None:
            return [*warnings, "No test row has a label, and validation scores flatter the model."]
        if count < _FEW_NODES:
            warnings.append(
                f"Only {count} {example}s test, so each is {100 / count:.1f}% of the score."
            )
        classes = test_scores.get("classes", {})
        if missed := [repr(name[:60]) for name in classes if classes[name]["recall"] == 0]:
            named = ", ".join(missed[:_MOST_NAMED]) + (", ..." if missed[_MOST_NAMED:] else "")
            advice = "--metric macro-f1 favours rare classes."
            if self.task.metric == "macro-f1":
                advice = "More labels would help."
            warnings.append(f"No test {example} of {named} is recognised. {advice}")
        return warnings


def _inputs_of(fitted: Fitted) -> tuple[bool, bool]:
    return fitted.estimator.reads_columns, fitted.estimator.reads_labels


def _options_of(fitted: Fitted) -> dict[str, Any]:
    if not isinstance(network := fitted.estimator, Network):
        return {}
    sections = network.model, network.training
    return dict(chain(*(section.model_dump(exclude_defaults=True).items() for section in sections)))
