"""`fit_tables`: read, train the candidates, choose, and report."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from dgl_deepgcn.auto.candidates import GCN, MLP, candidates, check_tuning, label_candidates
from dgl_deepgcn.auto.card import Card, Fallback
from dgl_deepgcn.auto.predictor import Predictor, label_groups
from dgl_deepgcn.auto.selection import Contest, Trained, class_shares
from dgl_deepgcn.auto.summary import summarize_contest
from dgl_deepgcn.config import FREE_ON_RESUME, DataOptions, RunConfig, TableOptions
from dgl_deepgcn.data.checksum import checksum, format_1_checksum
from dgl_deepgcn.data.dataset import PARTS
from dgl_deepgcn.data.tables.drift import Drift, profile_of
from dgl_deepgcn.data.tables.output import write_frame
from dgl_deepgcn.data.tables.problem import Problem, read_problem
from dgl_deepgcn.data.tables.reading import Source
from dgl_deepgcn.data.tables.snapshot import save_snapshot
from dgl_deepgcn.data.tables.table import Note
from dgl_deepgcn.errors import InputError, check_choice
from dgl_deepgcn.files import note_to_stderr
from dgl_deepgcn.models import build_model
from dgl_deepgcn.recipes.outputs import write_history
from dgl_deepgcn.recipes.run_folder import DATA, HISTORY, MODEL, PREDICTIONS, RESULTS, RunFolder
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
    edges: Source | None = None,
    *,
    out: str | Path | None = None,
    force: bool = False,
    progress: bool = True,
    **options: Any,
) -> TableRun:
    """Learn a label column from a node table and an edge table, each a DataFrame or a file.

    Args:
        nodes: Each node's id, any columns, and a label or a blank. Or a NetworkX graph.
        edges: The ids at the two ends of each edge; also a NetworkX graph or a sparse matrix.
            None takes the edges of the graph `nodes`.
        out: A folder for the model, the scores and the predictions. The same call goes on after an interruption.
        force: Replace a finished or different run there. Other files are never replaced.
        progress: Whether to say on stderr what was read, and show bars.
        options: Those of `config.TableOptions`, such as `label`; `split`, `inductive` and `seeds`; and any model or
            training option. With `model`, that model is the one saved.
    """
    table_options, given = _sorted_options(options)
    base, say, notes = RunConfig.checked(given), note_to_stderr(progress), []
    check_tuning(table_options.tune)
    if "model" in given:
        build_model(base, 1, 2)  # refuses wrong options before any work

    def note(text: str) -> None:
        if text not in notes:
            notes.append(text)
            say(text)

    settings = {**table_options.model_dump(exclude_defaults=True), **given}
    with ExitStack() as held:
        folder = None
        if out is not None:
            inputs = [source for source in (nodes, edges) if isinstance(source, str | Path)]
            folder = held.enter_context(RunFolder(out, [*RESULTS, DATA], force, inputs))
        problem = read_problem(nodes, edges, table_options, base.split, bool(base.inductive), note)
        if folder is not None:
            fixed = {name: value for name, value in settings.items() if name not in FREE_ON_RESUME}
            folder.begin(
                [fixed, checksum(problem.dataset)], [settings, format_1_checksum(problem.dataset)]
            )
        summary, team, predictor = _run_seeds(problem, table_options, given, folder, progress)
        summary |= {"notes": notes, "config": settings}
        predictions = _predictions(problem, team, predictor, note)
        if folder is not None:
            read = problem.dataset if team[0].member.reads_columns else problem.without_columns
            predictor.save(folder.staged / MODEL, force=True)
            save_snapshot(problem, read.feat, folder.staged / DATA)
            write_history(team[0].result.history, folder.staged / HISTORY)
            if escapes := write_frame(predictions, folder.staged / PREDICTIONS):
                note(f"{folder.path / PREDICTIONS}: {escapes}")
            folder.publish(settings, summary)
    return TableRun(predictions, predictor, summary)


def _run_seeds(
    problem: Problem,
    options: TableOptions,
    given: dict[str, Any],
    folder: RunFolder | None,
    progress: bool,
) -> tuple[dict[str, Any], list[Trained], Predictor]:
    """The summary of all seeds, and the team and the predictor of the best on validation."""
    metric = _metric(problem, options.metric)
    runs: list[dict[str, Any]] = []
    for seed in range(RunConfig.checked(given).seeds):
        contest = Contest(problem, metric, seed, folder.work if folder else None, progress)
        team = _train_and_choose(contest, given, options.tune, note_to_stderr(progress))
        report, result = summarize_contest(contest, team), team[0].result
        if all(report["valid"] > run["valid"] for run in runs):
            best = report, team, _predictor(contest, team, options)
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
    }
    return summary, team, predictor


def _sorted_options(options: dict[str, Any]) -> tuple[TableOptions, dict[str, Any]]:
    for name in options:
        check_choice("option", name, [*TableOptions.model_fields, *RunConfig.model_fields])
        if name in DataOptions.model_fields and name not in ("split", "inductive"):
            raise InputError(f"The option {name} is for built-in datasets, not for tables.")
    if options.get("correct_and_smooth"):
        raise InputError(
            "correct_and_smooth cannot be saved with a model. For tables, use label_input 0.5."
        )
    if World.current().size > 1:
        raise InputError(
            "Tables are trained in one process, which batches a large graph by itself. Leave torchrun out."
        )
    own = {name: value for name, value in options.items() if name in TableOptions.model_fields}
    return TableOptions.checked(own), {
        name: value for name, value in options.items() if name not in own
    }


def _metric(problem: Problem, asked: str | None) -> str:
    if problem.target.multi_label:
        return "macro-f1" if asked == "macro-f1" else "micro-f1"
    return asked or ("macro-f1" if class_shares(problem).max() >= _ONE_SIDED else "accuracy")


def _train_and_choose(
    contest: Contest, given: dict[str, Any], trials: int, say: Note
) -> list[Trained]:
    problem, barred = contest.problem, (MLP, GCN) if "model" in given else ()

    def enter(name: str, config: RunConfig, reads_columns: bool) -> None:
        entry = contest.entries[name] = contest.train(name, config, reads_columns)
        say(f"trained {name}, seed {contest.seed}: {entry.result.epochs} epochs")

    def eligible() -> list[str]:
        return [name for name in contest.entries if name not in barred]

    has_columns = bool(problem.features.columns)
    for name, config in candidates(
        given, problem.dataset.num_features, with_labels=not has_columns
    ).items():
        enter(name, config, reads_columns=True)
    if has_columns and len(problem.network.src):
        for name, config in label_candidates(given).items():
            enter(name, config, reads_columns=False)
            if not contest.labels_show_promise(eligible()):
                break
    if trials:
        contest.tune(eligible(), given, trials, say)
    return contest.choose(eligible())


def _predictor(contest: Contest, team: list[Trained], options: TableOptions) -> Predictor:
    problem = contest.problem
    network, dataset, profiles = problem.network, problem.dataset, dict(problem.drift.profiles)
    if not dataset.multi_label:
        profiles[problem.target.columns[0]] = profile_of(label_groups(dataset.labels.numpy()))
    fallback, plain = None, []
    if not all(entry.member.reads_columns for entry in team):
        plain = contest.choose_plain(list(contest.entries))
        loss = contest.score(team) - contest.score(plain)
        fallback = Fallback(
            members=[entry.member for entry in plain], boosts=contest.boosts(plain), loss=loss
        )
    card = Card(
        roles=network.roles,
        directed=options.directed,
        unnamed_columns=None if network.nodes.has_header else len(network.nodes.columns),
        target=problem.target,
        features=problem.features,
        width=dataset.num_features,
        members=[entry.member for entry in team],
        boosts=contest.boosts(team),
        spelling=options.model_dump(include={"decimal", "date_order"}, exclude_none=True),
        profiles=profiles,
        labelled_share=len(dataset.labelled("train")) / len(network.rows),
        typical_weight=network.typical_weight,
        fallback=fallback,
    )
    return Predictor(card, nn.ModuleList(deepcopy(entry.model) for entry in team + plain))


def _predictions(
    problem: Problem, team: list[Trained], predictor: Predictor, note: Note
) -> pd.DataFrame:
    """Rows in the split are as scored. The others see the whole graph and the validation labels."""
    in_split, members = np.zeros((len(problem.network), 1), bool), []
    for part in PARTS:
        in_split[getattr(problem.dataset, part).numpy()] = True
    for number, entry in enumerate(team):
        if in_split.all() or not (
            entry.member.reads_labels or problem.dataset.node_time is not None
        ):
            members.append(entry.shares)
            continue
        dataset = problem.dataset if entry.member.reads_columns else problem.without_columns
        latest = predictor.probabilities(
            number, problem.network, dataset.feat, dataset.labels.numpy()
        )
        members.append(np.where(in_split, entry.shares, latest))
    reads_columns = any(entry.member.reads_columns for entry in team)
    return predictor.frame(
        problem.network, members, problem.drift if reads_columns else Drift({}), note
    )
