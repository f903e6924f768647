"""What users wait for on the command line: help, compilation, loading, prediction, a report."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tqdm import tqdm

from dgl_deepgcn.cli.text import markdown

EXAMPLE = Path(__file__).parent.parent / "examples" / "tables"


def tables(_):
    with tempfile.TemporaryDirectory() as folder:
        files = f"--nodes {EXAMPLE / 'nodes.csv'} --edges {EXAMPLE / 'edges.csv'}"
        cora = "train --recipe gcnii-cora --epochs 1"
        steps = [
            ("`--help`", "--help", 5),
            ("`train --help`", "train --help", 5),
            ("One epoch on Cora, with no kernel compiled", cora, 1),
            ("The same, later", cora, 3),
            ("The whole of `gcnii-cora`", "train --recipe gcnii-cora --out cora", 1),
            ("`diagnose` on that run", "diagnose cora", 1),
            (
                "Loading arxiv, and one epoch of an MLP",
                "train --dataset ogbn-arxiv --features random --model mlp --epochs 1",
                1,
            ),
            ("Default `train` on the example tables", f"train {files} --label sport --out club", 1),
            ("`predict` on them", f"predict club {files} --force", 3),
        ]

        def seconds(command):
            started, environment = time.perf_counter(), {**os.environ, "NUMBA_CACHE_DIR": folder}
            command = [sys.executable, "-m", "dgl_deepgcn", *command.split()]
            subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
            return time.perf_counter() - started

        rows = [
            (name, f"{statistics.median(seconds(command) for _ in range(repeats)):.2f}")
            for name, command, repeats in tqdm(steps, unit="command")
        ]
    yield markdown(("Command", "Seconds"), rows)
