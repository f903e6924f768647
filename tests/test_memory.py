"""What the planner takes to be free, and what it takes a run to need."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from dgl_deepgcn.ops.cpu import buffers
from dgl_deepgcn.runtime import memory
from dgl_deepgcn.runtime.backend import HOST

MB = 2**20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's own accounts")

SLURM_2 = {
    "cgroup": "0::/slurm/job/step",
    "slurm/memory.max": "max",
    "slurm/job/memory.max": 500 * MB,
    "slurm/job/memory.current": 300 * MB,
    "slurm/job/memory.stat": f"anon {200 * MB}\ninactive_file {100 * MB}",
    "slurm/job/step/memory.max": 900 * MB,
    "slurm/job/step/memory.current": 100 * MB,
}
SLURM_1 = {
    "cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/job",
    "memory/slurm/memory.limit_in_bytes": 400 * MB,
    "memory/slurm/memory.usage_in_bytes": 150 * MB,
    "memory/slurm/memory.stat": f"total_active_file {50 * MB}",
    "memory/slurm/job/memory.limit_in_bytes": 2**63,
    "memory/other/memory.limit_in_bytes": MB,
}
CONTAINER = {"cgroup": "0::/", "memory.high": 350 * MB, "memory.current": 50 * MB}


@pytest.mark.parametrize("files", [SLURM_2, SLURM_1, CONTAINER])
def test_every_group_above_the_process_limits_it_less_what_is_in_use(files, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.free_bytes(HOST) == 300 * MB


@on_linux
def test_ulimit_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 200 * MB, before[1]))
    try:
        free = memory.free_bytes(HOST)
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert free == pytest.approx(200 * MB, abs=20 * MB)


@on_linux
@pytest.mark.slow
def test_estimates_are_near_the_measured_peaks():
    command = [sys.executable, "-m", "tests.peak_memory"]
    ratios = json.loads(subprocess.check_output(command, cwd=Path(__file__).parent.parent))
    assert len(ratios) == 3 and all(0.5 < ratio < 1.6 for ratio in ratios.values()), ratios


def test_a_buffer_costs_the_same_however_many_are_alive():
    def lines_run():
        count = 0

        def note(*_):
            nonlocal count
            count += 1
            return note

        before = sys.gettrace()
        sys.settrace(note)
        alive.append(buffers.new_matrix((300, 64), torch.ones(1)))
        sys.settrace(before)
        return count

    alive = []
    buffers.release_buffers()
    counts = [lines_run() for _ in range(500)]
    assert 0 < counts[-1] <= counts[5]
