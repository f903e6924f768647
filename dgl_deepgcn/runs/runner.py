"""The one loop over seeds and splits, and in each job the one over candidates."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import note_to_stderr
from dgl_deepgcn.runs import migration
from dgl_deepgcn.runs.estimator import Estimator, Fitted
from dgl_deepgcn.runs.evaluation import Evaluation
from dgl_deepgcn.runs.race import Race
from dgl_deepgcn.runs.records import Job, Record, score_text
from dgl_deepgcn.runs.source import Source
from dgl_deepgcn.runs.store import JobFiles
from dgl_deepgcn.runs.tuning import check_tuning, tune
from dgl_deepgcn.runtime.disk import is_finite
from dgl_deepgcn.training import seed_everything
from dgl_deepgcn.training.world import World


class Runner:
    """Runs jobs on a source. With a `folder`, it skips the work found there and adds its own."""

    def __init__(self, source: Source, folder: Path | None = None, progress: bool = True) -> None:
        self.source, self.config, self.folder = source, source.config, folder
        self.progress, self.note, self.world = progress, note_to_stderr(progress), World.current()
        check_tuning(self.config.selection)
        self._best: Evaluation | None = None

    def run(self, jobs: Sequence[Job], keep_best: bool = False) -> list[Record]:
        """Each job's record. With `keep_best`, the candidates of `best_of` the jobs are kept."""
        records: list[Record] = []
        for job in jobs:
            evaluation = None
            if (record := self.finished(job)) is None:
                evaluation = self._train(job)
                record = evaluation.record(job)
                if files := self._files_to_write(job):
                    files.put_record(record)
                valid = score_text(record.valid, record.is_share, decimals=2)
                self.note(
                    f"run {len(records) + 1} of {len(jobs)}: {job.split}, seed {job.seed}, "
                    f"validation {valid}"
                )
            before = best_of(records) if records else None
            records.append(record)
            loser: Job | None = job
            if keep_best and best_of(records) == job:
                self._best, loser = evaluation, before
            if loser:
                self.discard(loser)
        return records

    def discard(self, job: Job) -> None:
        """Of a finished job only the record stays in the folder."""
        if files := self._files_to_write(job):
            files.discard_candidates()

    def best(self, records: Sequence[Record]) -> Evaluation:
        """Of the job that `run` kept: from memory, or else from its finished candidates."""
        return self._best or self._train(best_of(records))

    def finished(self, job: Job) -> Record | None:
        if self.folder is None:
            return None

        def read() -> Record | None:
            files = self._files(job)
            migration.adopt_job(files, self.config, job, self.source.fingerprint())
            return files.record()

        return self.world.decide(read)

    def _train(self, job: Job) -> Evaluation:
        selection, candidates = self.source.selection(job.split), self.source.candidates()
        minutes = self.config.tables.minutes
        race = Race(selection, candidates, self.source.follows(), minutes)
        if self.config.reads_tables and selection.dataset.example == "node":
            self.note(_forecast(len(candidates), race.forecast(), minutes))
        for estimator in list(race.waiting):
            if not race.starts(estimator):
                continue
            estimator.stop_when(race.stop(estimator))
            fitted = selection.fitted[estimator.name] = self._fit(job, estimator, estimator.name)
            estimator.stop_when(None)
            if len(candidates) > 1:
                epochs = f": {len(fitted.log.history)} epochs" if fitted.log.history else ""
                self.note(f"trained {estimator.name}, seed {job.seed}{epochs}")
        if race.is_over():
            self.note(f"time is up, after {len(selection.fitted)} of {len(candidates)} candidates")
        if self.config.selection.tune:
            tune(selection, self.config.selection, partial(self._fit, job), self.note)
        return self.source.evaluation(selection, job.split)

    def _fit(self, job: Job, estimator: Estimator, key: str) -> Fitted:
        """`key` tells the job's candidates apart in the folder."""
        dataset, checkpoint = self.source.dataset(job.split), None
        if self.folder is not None:
            if fitted := self.world.decide(lambda: self._stored(job, estimator, key)):
                return fitted
            checkpoint = self._files(job).checkpoint(key)
        seed_everything(job.seed)
        label = f"{estimator.name}, {job.split}, seed {job.seed}" if self.progress else ""
        predictions, log = estimator.fit_predict(dataset, label, checkpoint)
        predictions = self.source.rescored(estimator, predictions)
        shape = dataset.num_examples, dataset.num_classes
        if predictions.shape != shape or not is_finite(predictions):
            raise InputError(f"{estimator.name} must predict finite numbers in the shape {shape}.")
        fitted = Fitted(estimator, predictions, log)
        if files := self._files_to_write(job):
            files.put_fitted(key, fitted)
        return fitted

    def _files(self, job: Job) -> JobFiles:
        assert self.folder is not None
        return JobFiles(self.folder, job.file_stem(self.config.model.model, self.source.identity()))

    def _files_to_write(self, job: Job) -> JobFiles | None:
        return self._files(job) if self.folder is not None and self.world.rank == 0 else None

    def _stored(self, job: Job, estimator: Estimator, key: str) -> Fitted | None:
        files, dataset = self._files(job), self.source.dataset(job.split)
        migration.adopt_checkpoint(files, key, self.config, job, estimator, dataset)
        return files.fitted(key) or migration.former_best(files, self.config, dataset)


def _forecast(candidates: int, seconds: float, minutes: float | None) -> str:
    need = f"{seconds / 60:.0f} minutes" if seconds > 100 else f"{max(seconds, 1):.0f} seconds"
    limit = "--minutes sets a limit" if minutes is None else f"they get {minutes:g} minutes"
    return f"up to {candidates} candidates, which need roughly {need} on a CPU; {limit}"


def best_of(records: Sequence[Record]) -> Job:
    """The first split's best seed by validation. Scores on other splits cannot be compared."""
    rivals = [record for record in records if record.split == records[0].split]
    best = max(rivals, key=lambda record: record.merit)
    return Job(best.split, best.seed)
