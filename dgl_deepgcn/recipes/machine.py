"""What a leaderboard asks about the machine and the code of a run."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch


def hardware(device: str | None) -> str:
    if device is not None and device.startswith("cuda"):
        card = torch.cuda.get_device_properties(torch.device(device))
        return f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
    name = platform.processor() or platform.machine()
    with suppress(OSError):
        if found := re.search(r"model name\s*: *(.*)", Path("/proc/cpuinfo").read_text()):
            name = found[1]
    return f"{name}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"


def peak_memory(device: str | None) -> dict[str, int]:
    """The most bytes that this process has held so far: on the host, and as tensors on a GPU."""
    if sys.platform == "win32":
        host = psutil.Process().memory_info().peak_wset
    else:
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    if device is not None and device.startswith("cuda"):
        return {"host": host, "GPU": torch.cuda.max_memory_allocated(torch.device(device))}
    return {"host": host}


def commit() -> str | None:
    """Of the git repository that holds the working folder, with "-dirty" if files have changed."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
