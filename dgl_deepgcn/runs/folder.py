"""The folder of `--out`: locked while a run works in it, and changed only by a whole run.

.unfinished/.lock   held by the one run that may write
.unfinished/ID/     a run's checkpoints and, in staged/, the files that it will publish
.run.json           the names of the published files; no other file is replaced or removed
"""

import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import filelock

from dgl_deepgcn.errors import InputError
from dgl_deepgcn.files import check_writable, digest, explaining_write_errors, write_text

CONFIG, SCORES, MODEL = "config.toml", "scores.json", "model.safetensors"
PREDICTIONS, HISTORY, DATA = "predictions.csv", "history.csv", "data.safetensors"
REPORT, COMPARISON, VERDICTS = "report.html", "comparison.html", "verdicts.json"
RESULTS = (MODEL, HISTORY, PREDICTIONS)  # what every run stages
STAGED = "staged"

_LOCK, _UNFINISHED, _MANIFEST = ".lock", ".unfinished", ".run.json"
_REPLACED, _JOURNAL, _DISCARDED = "replaced", "journal", "discarded"
_ANY_ID = "[0-9a-f]" * 16
_OUR_PAGE = b'<meta name="generator" content="dgl-deepgcn">'
_FIGURES: tuple[str, ...] = (
    "history",
    "layers",
    "degrees",
    "map",
    "confusion",
    "mistakes",
    "depths",
)
_FIGURES += ("columns", "candidates", "calibration", "precision")


class RunFolder:
    """A context in which one run works, and which it leaves as it was unless it calls `publish`.

    Args:
        path: The folder. It may hold the user's own files.
        results: The names of the files that the run will stage.
        force: Whether a finished or different run may be replaced.
        inputs: Files that the run reads.

    Example:
        >>> with RunFolder("runs/a", [HISTORY]) as folder:
        ...     folder.begin(identity={"lr": 0.1})
        ...     write_text(folder.staged / HISTORY, "number,loss")
        ...     folder.publish("lr = 0.1", {"valid": 0.9})
        >>> sorted(file.name for file in Path("runs/a").glob("[!.]*"))
        ['config.toml', 'history.csv', 'scores.json']
    """

    work: Path  # set by `begin`; it outlasts an interruption

    def __init__(
        self,
        path: str | Path,
        results: Sequence[str],
        force: bool = False,
        inputs: Iterable[str | Path] = (),
    ) -> None:
        self.path, self.force = Path(path).expanduser(), force
        self._names = [_MANIFEST, *results, CONFIG, SCORES]  # the scores mark a run as whole
        self._inputs = [Path(file).expanduser() for file in inputs]
        self._unfinished = self.path / _UNFINISHED
        self._lock = filelock.FileLock(self.path / _UNFINISHED / _LOCK, timeout=0)

    @property
    def staged(self) -> Path:
        return self.work / STAGED

    def __enter__(self) -> "RunFolder":
        """Lock the folder, and refuse what can be refused before the run's identity is known."""
        check_writable(self.path)
        self._made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            with explaining_write_errors(self.path):
                self._acquire()
                for journal in self._unfinished.glob(f"{_ANY_ID}/{_JOURNAL}"):
                    self._roll_back(journal.parent)
            self._check_users_files()
            if not self._interrupted():
                self._check_no_earlier_run()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Unlock, and leave no empty folder of ours behind."""
        if not self._lock.is_locked:
            return
        try:
            shutil.rmtree(self._unfinished / _DISCARDED, ignore_errors=True)
            for work in set(self._unfinished.glob(_ANY_ID)) - set(self._interrupted()):
                shutil.rmtree(work, ignore_errors=True)
            with suppress(OSError):  # Windows refuses, and there filelock does it
                (self._unfinished / _LOCK).unlink()
        finally:
            self._lock.release()
        with suppress(OSError):
            for folder in (self._unfinished, *self._made):
                folder.rmdir()

    def begin(
        self, identity: object, is_former_work: Callable[[Path], bool] = lambda _: False
    ) -> None:
        """Go on with the interrupted run of the same `identity`, or start one.

        The first releases staged nothing, and named their work differently. `is_former_work` says
        whether such a folder is of this run.
        """
        self.work = self._unfinished / digest(identity)
        with explaining_write_errors(self.path):
            for former in self._interrupted():
                if not (former / STAGED).exists() and is_former_work(former):
                    self._adopt(former)
            interrupted = self._interrupted()
            if self.work not in interrupted:
                if interrupted and not self.force:
                    raise InputError(
                        f"{self.path} holds another run, interrupted, with other options or data. "
                        "Its own command finishes it, and --force replaces it."
                    )
                self._check_no_earlier_run()
            self.staged.mkdir(parents=True, exist_ok=True)

    def publish(self, config: str, scores: dict[str, Any]) -> None:
        """Replace the earlier run, if any, by the staged files with this config and scores.

        All old files leave before a new one comes. After a failure or a kill in between, the old
        ones are put back: at once, or by the next run.
        """
        write_text(self.staged / CONFIG, config)
        write_text(self.staged / SCORES, json.dumps(scores, indent=2) + "\n")
        write_text(self.staged / _MANIFEST, json.dumps({"files": self._names}))
        if missing := [name for name in self._names if not (self.staged / name).is_file()]:
            raise InputError(f"{self.work} has lost {missing[0]}. Delete it to start again.")
        self._check_users_files()
        old = self._replaceable()
        with explaining_write_errors(self.path):
            for other in set(self._unfinished.glob(_ANY_ID)) - {self.work}:
                self._discard(other)
            try:
                write_text(self.work / _JOURNAL, json.dumps(self._names))
                for name in old:
                    _move(self.path / name, self.work / _REPLACED / name)
                for name in self._names:
                    _move(self.staged / name, self.path / name)
                self._discard(self.work)  # with the journal, so from here on the new run stands
            finally:
                if (self.work / _JOURNAL).exists():
                    self._roll_back(self.work)
        for report in {(self.path / name).parent for name in old} - {self.path}:
            with suppress(OSError):  # the user's files may be in it
                report.rmdir()

    def _acquire(self) -> None:
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another run is working in {self.path}. Wait for it, or choose another folder."
            ) from None

    def _roll_back(self, work: Path) -> None:
        """Undo a publication that was cut off. This may itself be cut off, and done again."""
        for name in reversed(json.loads((work / _JOURNAL).read_bytes())):
            if not (work / STAGED / name).exists() and (self.path / name).exists():
                _move(self.path / name, work / STAGED / name)
        replaced = [file for file in (work / _REPLACED).rglob("*") if not file.is_dir()]
        for file in sorted(replaced, key=lambda file: file.name == SCORES):
            _move(file, self.path / file.relative_to(work / _REPLACED))
        (work / _JOURNAL).unlink()

    def _discard(self, work: Path) -> None:
        """In one step, so that nothing goes on from a half-deleted run."""
        shutil.rmtree(self._unfinished / _DISCARDED, ignore_errors=True)
        work.replace(self._unfinished / _DISCARDED)

    def _adopt(self, former: Path) -> None:
        """Those releases put a series' best model so far straight into the folder."""
        if any(former.glob("*.json")):
            write_text(self.path / _MANIFEST, json.dumps({"files": self._published()}))
            (former / STAGED).mkdir()
            for name in RESULTS:
                shutil.copyfile(self.path / name, former / STAGED / name)
        former.replace(self.work)

    def _interrupted(self) -> list[Path]:
        runs = self._unfinished.glob(_ANY_ID)
        return [work for work in runs if any(file.is_file() for file in work.rglob("[!.]*"))]

    def _published(self) -> list[str]:
        """The files here that a run wrote, the scores first."""
        names = _read_json(self.path / _MANIFEST).get("files")
        if names is None:  # the first releases kept no list
            scores = _read_json(self.path / SCORES)
            if {"runs", "config"} <= set(scores):
                names = [*RESULTS, CONFIG, SCORES] + ([DATA] if "candidates" in scores else [])
            elif any(
                not (seed.parent / STAGED).exists()
                for seed in self._unfinished.glob(f"{_ANY_ID}/*.json")
            ):
                names = [*RESULTS, CONFIG]
        present = {file.name for file in self.path.iterdir() if file.is_file()}
        return sorted(present & {_MANIFEST, *(names or [])}, key=lambda name: name != SCORES)

    def _replaceable(self) -> list[str]:
        """The published files, and the reports on them."""
        reports = [file for page in (REPORT, COMPARISON) for file in report_files(self.path / page)]
        return self._published() + [str(file.relative_to(self.path)) for file in reports]

    def _check_no_earlier_run(self) -> None:
        earlier = set(self._published()) - {_MANIFEST}
        if earlier and not self.force:
            what = "a finished run" if SCORES in earlier else "part of another run"
            raise InputError(
                f"{self.path} holds {what}. Choose another folder, or replace it with --force."
            )

    def _check_users_files(self) -> None:
        ours = self._replaceable()
        for name in (*self._names, *ours):
            file = self.path / name
            if file.exists() and any(
                read.exists() and read.samefile(file) for read in self._inputs
            ):
                raise InputError(
                    f"{file} is an input of this run, which would replace it. Choose another --out."
                )
            if file.exists() and name not in ours:
                raise InputError(
                    f"{file} is in the way, and no run wrote it, so not even --force replaces it. "
                    "Move it, or choose another folder."
                )


def report_files(page: Path) -> list[Path]:
    """What `diagnose` wrote of this page and of the folder of the same name."""
    if not page.is_file() or _OUR_PAGE not in page.read_bytes():
        return []
    folder = page.with_suffix("")
    if not (folder / VERDICTS).is_file():
        return [page]
    names = [VERDICTS, *(f"{figure}.{form}" for figure in _FIGURES for form in ("svg", "csv"))]
    return [page, *(folder / name for name in names if (folder / name).is_file())]


def _move(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    file.replace(target)


def _read_json(path: Path) -> dict[str, Any]:
    """Empty unless the file holds an object."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
