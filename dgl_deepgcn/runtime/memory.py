"""How much memory this process may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil
import torch

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


class _Files(NamedTuple):
    """What one version of Linux's control groups calls things."""

    folder: str
    limits: tuple[str, ...]
    usage: str
    page_cache: tuple[str, ...]  # entries of memory.stat; the kernel gives these back on demand


_VERSION_2 = _Files(
    "", ("memory.max", "memory.high"), "memory.current", ("active_file", "inactive_file")
)
_VERSION_1 = _Files(
    "memory",
    ("memory.limit_in_bytes",),
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


def free_bytes(device: torch.device) -> int:
    """On a GPU what is free there; on the host the least that any limit leaves."""
    if device.type == "cuda":
        idle = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + idle
    left = [psutil.virtual_memory().available, *_left_by_groups(), *_left_by_ulimit()]
    return max(0, min(left))


def _left_by_groups() -> Iterator[int]:
    """Slurm and systemd nest groups, and the limit of each one above this process holds."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and "memory" not in controllers.split(","):
            continue
        files = _VERSION_1 if controllers else _VERSION_2
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            folder = _GROUPS / files.folder / group
            for limit in files.limits:
                with suppress(OSError, ValueError):  # no such file, or "max"
                    yield int((folder / limit).read_text()) - _in_use(folder, files)


def _in_use(folder: Path, files: _Files) -> int:
    used = psutil.Process().memory_info().rss
    with suppress(OSError):
        used = int((folder / files.usage).read_text())
        entries = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
        used -= sum(int(entries.get(name, 0)) for name in files.page_cache)
    return used


def _left_by_ulimit() -> Iterator[int]:
    process = psutil.Process()
    if hasattr(process, "rlimit"):  # Linux and FreeBSD
        used = process.memory_info()
        for kind, size in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit = process.rlimit(kind)[0]
            if limit != psutil.RLIM_INFINITY:
                yield limit - size
