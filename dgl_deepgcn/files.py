"""Output: files whole or not at all, and notes on stderr."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dgl_deepgcn.errors import InputError, WriteError

Note = Callable[[str], None]  # is told what was read, repaired or trained


def digest(facts: object) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


def check_writable(folder: Path) -> None:
    """Refuse an output folder before the work whose results it is to hold."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write into {folder}: {nearest} is not a writable folder.")


@contextmanager
def explaining_write_errors(path: Path) -> Iterator[None]:
    """Turn an OSError into a message that names `path` and the cause."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` when the block ends. A kill leaves no half file."""
    check_writable(path.parent)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with explaining_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("r+b") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with writing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def note_to_stderr(wanted: bool = True) -> Note:
    """A function that prints progress, if it is `wanted`, from the first process only."""

    def note(text: str) -> None:
        if wanted and os.environ.get("RANK", "0") == "0":
            print(text, file=sys.stderr, flush=True)

    return note
