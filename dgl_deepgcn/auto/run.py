"""`fit_tables`: read, train the candidates, choose, and report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from dgl_deepgcn.auto.candidates import GCN, MLP, candidates, check_tuning
from dgl_deepgcn.auto.predictor import Card, Predictor
from dgl_deepgcn.auto.selection import Contest, Trained, class_shares
from dgl_deepgcn.auto.summary import summarize_contest
from dgl_deepgcn.config import DataOptions, RunConfig, TableOptions
from dgl_deepgcn.data.shards import checksum
from dgl_deepgcn.data.tables.labels import is_labelled
from dgl_deepgcn.data.tables.output import write_frame
from dgl_deepgcn.data.tables.problem import Problem, read_problem
from dgl_deepgcn.data.tables.reading import Source
from dgl_deepgcn.data.tables.snapshot import save_snapshot
from dgl_deepgcn.data.tables.table import Note
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.files import note_to_stderr
from dgl_deepgcn.models import build_model
from dgl_deepgcn.recipes import run_folder
from dgl_deepgcn.recipes.run_folder import RunFolder
from dgl_deepgcn.recipes.scores import mean_and_spread
from dgl_deepgcn.training.world import World

_ONE_SIDED = 0.8  # with this share of the labels in one class, accuracy says little


@dataclass(frozen=True, eq=False)
class TableRun:
    predictions: pd.DataFrame = field(repr=False)  # one row for each row of the node table
    predictor: Predictor = field(repr=False)
    summary: dict[str, Any]  # what `--json` prints


def fit_tables(
    nodes: Source,
    edges: Source,
    *,
    out: str | Path | None = None,
    force: bool = False,
    progress: bool = True,
    **options: Any,
) -> TableRun:
    """Learn a label column from a node table and an edge table, each a DataFrame or a file.

    Args:
        out: A folder for the model, the scores and the predictions. The same call goes on after an interruption.
        force: Replace a finished or different run there.
        progress: Whether to say on stderr what was read, and show bars.
        options: Those of `config.TableOptions`, such as `label`; `split`, `inductive` and `seeds`; and any model or
            training option. With `model`, that model is the one saved.
    """
    table_options, given = _sorted_options(options)
    base, say, notes = RunConfig.checked(given), note_to_stderr(progress), []
    check_tuning(table_options.tune)
    if "model" in given:
        build_model(base, 1, 2)  # refuses wrong options before any work
    if out is not None:
        RunFolder.check_unfinished(Path(out), force)

    def note(text: str) -> None:
        if text not in notes:
            notes.append(text)
            say(text)

    problem = read_problem(nodes, edges, table_options, base.split, bool(base.inductive), note)
    settings = {**table_options.model_dump(exclude_defaults=True), **given}
    folder = None if out is None else RunFolder(Path(out), settings, [settings, checksum(problem.dataset)], force)
    configs = candidates(given, problem.dataset.num_features, with_labels=not problem.features.columns)
    metric = _metric(problem, table_options.metric)
    runs: list[dict[str, Any]] = []
    for seed in range(base.seeds):
        contest = Contest(problem, metric, seed, folder.store.folder if folder else None, progress)
        team = _hold(contest, configs, given, table_options.tune, say)
        report, result = summarize_contest(contest, team), team[0].result
        if all(report["valid"] > run["valid"] for run in runs):
            best = report, team, _predictor(contest, team, table_options.directed)
        facts = {name: report[name] for name in ("model", "valid", "test")}
        runs.append({"seed": seed, "split": result.split, **facts, "best_epoch": result.best_epoch})
    report, team, predictor = best
    summary = {
        "metric": metric,
        **mean_and_spread(runs),
        **report,
        "split": problem.dataset.split,
        "runs": runs,
        "backend": team[0].result.backend,
        "regime": team[0].result.regime,
        "seconds_per_epoch": team[0].result.seconds_per_epoch,
        "notes": notes,
        "config": settings,
    }
    predictions = predictor.frame(problem.network, [entry.shares for entry in team])
    if folder is not None:
        folder.claim()
        predictor.save(folder.path / run_folder.MODEL, force=True)
        save_snapshot(problem, folder.path / run_folder.DATA)
        folder.write_history(team[0].result)
        if escapes := write_frame(predictions, folder.path / run_folder.PREDICTIONS):
            note(escapes)
        folder.finish(summary)
    return TableRun(predictions, predictor, summary)


def _sorted_options(options: dict[str, Any]) -> tuple[TableOptions, dict[str, Any]]:
    for name in options:
        check_choice("option", name, [*TableOptions.model_fields, *RunConfig.model_fields])
        if name in DataOptions.model_fields and name not in ("split", "inductive"):
            raise InputError(f"The option {name} is for built-in datasets, not for tables.")
    if options.get("correct_and_smooth"):
        raise InputError("correct_and_smooth cannot be saved with a model. For tables, use label_input 0.5.")
    if World.current().size > 1:
        raise InputError(
            "Tables are trained in one process, which batches a large graph by itself. Leave torchrun out."
        )
    own = {name: value for name, value in options.items() if name in TableOptions.model_fields}
    return TableOptions.checked(own), {name: value for name, value in options.items() if name not in own}


def _metric(problem: Problem, asked: str | None) -> str:
    if problem.target.multi_label:
        return "macro-f1" if asked == "macro-f1" else "micro-f1"
    return asked or ("macro-f1" if class_shares(problem).max() >= _ONE_SIDED else "accuracy")


def _hold(
    contest: Contest, configs: dict[str, RunConfig], given: dict[str, Any], trials: int, say: Note
) -> list[Trained]:
    for number, (name, config) in enumerate(configs.items(), 1):
        entry = contest.entries[name] = contest.train(name, config)
        say(f"trained {number} of {len(configs)}, seed {contest.seed}: {name}, {entry.result.epochs} epochs")
    barred = (MLP, GCN) if "model" in given else ()
    if trials:
        contest.tune([name for name in contest.entries if name not in barred], given, trials, say)
    return contest.choose([name for name in contest.entries if name not in barred])


def _predictor(contest: Contest, team: list[Trained], directed: bool) -> Predictor:
    problem, members = contest.problem, [entry.member for entry in team]
    network, dataset = problem.network, problem.dataset
    unread = is_labelled(problem.labels)
    unread[dataset.test.numpy()], unread[dataset.train.numpy()] = True, False
    card = Card(
        roles=network.roles,
        directed=directed,
        unnamed_columns=None if network.nodes.has_header else len(network.nodes.columns),
        target=problem.target,
        features=problem.features,
        width=dataset.num_features,
        members=members,
        boosts=contest.boosts(team),
        held_out=network.ids.filter(unread).to_pylist() if any(member.reads_labels for member in members) else [],
    )
    return Predictor(card, nn.ModuleList(entry.model for entry in team))
