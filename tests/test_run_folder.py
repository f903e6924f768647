"""The folder of `--out` holds one whole run or another, and the user's files stay."""

import errno
import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dgl_deepgcn as dg
from dgl_deepgcn import InputError
from dgl_deepgcn.errors import WriteError
from dgl_deepgcn.files import write_text
from dgl_deepgcn.runs.folder import RunFolder
from tests.tables import QUICK, club

PAGE = '<meta name="generator" content="dgl-deepgcn">'
USERS = {"notes.txt": "mine", "report/draft.txt": "mine too"}
DIGITS = ["train", "--dataset", "digits", "--model", "gcn", "--epochs", 2]


def visible(folder):
    files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {
        file.as_posix(): (folder / file).read_bytes()
        for file in files
        if not file.parts[0].startswith(".")
    }


def publish(path, name, results=("model", "extra"), force=True):
    with RunFolder(path, results, force) as folder:
        folder.begin(name)
        for result in results:
            write_text(folder.staged / result, name)
        folder.publish(name, {"name": name})


def with_an_old_run(path):
    shutil.rmtree(path, ignore_errors=True)
    publish(path, "old", ("model", "data"))
    for name, text in {
        **USERS,
        "report.html": PAGE,
        "report/verdicts.json": "[]",
        "report/map.svg": "<svg/>",
    }.items():
        write_text(path / name, text)
    return visible(path)


class Killed(BaseException):
    pass


def failing(patch, steps, error):
    """Let those of the next changes to the disk fail whose number is among `steps`."""
    counter = count()

    def call(real, *arguments, **options):
        if next(counter) in steps:
            raise error
        return real(*arguments, **options)

    for name in ("replace", "fsync", "mkdir", "unlink", "rmdir"):
        patch.setattr(os, name, partial(call, getattr(os, name)))
    return counter


@given(
    st.lists(st.tuples(st.integers(0, 75), st.sampled_from([1, 1, 2, 999])), min_size=1, max_size=3)
)
@settings(max_examples=150)
def test_after_any_failed_writes_one_run_is_whole(tmp_path_factory, failures):
    """A failure of 999 steps stands for a kill: nothing more reaches the disk."""
    path = tmp_path_factory.getbasetemp() / "folder"
    publish(expected := tmp_path_factory.getbasetemp() / "expected", "new")
    old, new = (
        with_an_old_run(path),
        visible(expected) | {name: text.encode() for name, text in USERS.items()},
    )
    for first, length in failures:
        error = Killed() if length == 999 else OSError(errno.ENOSPC, "No space left on device")
        with pytest.MonkeyPatch.context() as patch, suppress(WriteError, Killed):
            failing(patch, range(first, first + length), error)
            publish(path, "new")
        found = visible(path)
        assert found in (old, new) or any(length > 1 for _, length in failures)
        assert found.items() <= old.items() or found.items() <= new.items()
        assert found in (old, new) or "scores.json" not in found
    with RunFolder(path, (), force=True):
        assert visible(path) in (old, new)
    publish(path, "new")
    assert visible(path) == new and sorted(file.name for file in path.glob(".*")) == [".run.json"]


def test_those_failures_reach_the_last_step(tmp_path, monkeypatch):
    with_an_old_run(tmp_path / "run")
    steps = failing(monkeypatch, (), None)
    publish(tmp_path / "run", "new")
    assert 50 < next(steps) <= 76


def test_a_second_run_is_refused_while_one_works(tmp_path, run):
    code = "import sys; from dgl_deepgcn.runs.folder import RunFolder as F\n"
    code += "with F(sys.argv[1], ()): input('in')"
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], stdin=-1, stdout=-1) as other:
        assert other.stdout.read(2) == b"in"
        assert "Another run is working" in run(*DIGITS, "--out", tmp_path, "--force", code=2)
        with pytest.raises(InputError, match="Another run is working"):
            dg.fit_tables(*club(), out=tmp_path, **QUICK)
        other.kill()
    run(*DIGITS, "--out", tmp_path)


def test_a_home_path_is_the_same_folder(tmp_path, monkeypatch, run):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    run(*DIGITS, "--out=~/run")
    with pytest.raises(InputError, match="holds a finished run"):
        dg.fit_tables(*club(), out="~/run", **QUICK)
    dg.fit(
        dg.models.MLP(64, 8, 10),
        dg.load("digits"),
        epochs=9,
        save_every=0,
        resume="~/state",
        progress=False,
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run", "state"]


def test_force_replaces_no_input_and_no_file_of_the_users(tmp_path, run):
    nodes, edges = club()
    edges.to_csv(tmp_path / "history.csv", index=False)
    before = visible(tmp_path)
    with pytest.raises(InputError, match=r"history\.csv is an input"):
        dg.fit_tables(nodes, tmp_path / "history.csv", out=tmp_path, force=True, **QUICK)
    assert "no run wrote it" in run(*DIGITS, "--out", tmp_path, "--force", code=2)
    assert visible(tmp_path) == before and not list(tmp_path.glob(".*"))
    dg.fit_tables(nodes, edges, out=tmp_path / "run", **QUICK)
    with pytest.raises(InputError, match=r"predictions\.csv is an input"):
        dg.fit_tables(
            tmp_path / "run/../run/predictions.csv",
            edges,
            out=tmp_path / "run",
            force=True,
            **QUICK,
        )


def test_a_users_report_folder_and_a_list_that_points_outside_are_left_alone(tmp_path):
    publish(path := tmp_path / "run", "old")
    for name, text in {
        "run/report.html": PAGE,
        "run/report/history.csv": "mine",
        "outside": "mine",
    }.items():
        write_text(tmp_path / name, text)
    names = json.loads((path / ".run.json").read_text())["files"]
    (path / ".run.json").write_text(json.dumps({"files": [*names, "../outside"]}))
    publish(path, "new")
    assert (path / "report/history.csv").exists() and (tmp_path / "outside").exists()
    assert not (path / "report.html").exists()


def test_a_refused_run_leaves_no_folder(tmp_path, run):
    run(*DIGITS, "--dropout", 7, "--out", tmp_path / "runs" / "a", code=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
@pytest.mark.parametrize("limit", [500, 8_000, 14_000])
@pytest.mark.parametrize("tables", [False, True])
def test_a_full_disk_gives_a_message_and_leaves_the_old_run(
    tmp_path, run, monkeypatch, limit, tables
):
    import resource

    monkeypatch.chdir(tmp_path)
    for table, name in zip(club(), ("n.csv", "e.csv"), strict=True):
        table.to_csv(name, index=False)
    command = ["train", "--nodes", "n.csv", "--edges", "e.csv", *DIGITS[3:]] if tables else DIGITS
    run(*command, "--out", "run")
    before, usual = visible(Path("run")), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
    try:
        message = run(*command, "--dropout", 0.1, "--out", "run", "--force", code=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert "Cannot write" in message and "too large" in message and visible(Path("run")) == before
    run(*command, "--dropout", 0.1, "--out", "run", "--force")
    assert visible(Path("run")).keys() == before.keys() and visible(Path("run")) != before
