"""Training on users' tables, through the command line.

python benchmarks/tables.py defaults [GRAPH ...]    the defaults beside their baselines
python benchmarks/tables.py reading                 large files with text ids, beside pandas
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import in_turns

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.config import ReadOptions
from dgl_deepgcn.tables.graph import read_graph

AS_PUBLISHED = {
    "cora_linqs": ("cora.content.gz", "cora.cites"),
    "twitch_engb": ("ENGB_target.csv", "ENGB_edges.csv", "--id", "new_id", "--label", "mature"),
}
GRAPHS = [*AS_PUBLISHED, "amazon_computers", "coauthor_physics", "texas", "chameleon", "cora_noise"]
HELD_OUT = ["citeseer", "wisconsin", "generated"]  # no default was chosen on these


def generated(nodes=10_000):
    """Customers with columns of each kind, whose segment also shows in whom they know."""
    random = np.random.default_rng(0)
    segment = random.choice(4, nodes, p=[0.55, 0.25, 0.15, 0.05])
    table = pd.DataFrame(
        {"id": [f"c{node}" for node in range(nodes)], "label": [f"s{kind}" for kind in segment]}
    )
    table["spend"] = random.lognormal(3 + 0.5 * segment, 1.5).round(2)
    table["joined"] = pd.Timestamp("2020") + pd.to_timedelta(
        random.integers(1000, size=nodes) + 60 * segment, "D"
    )
    table["town"] = [f"town {number}" for number in random.integers(40, size=nodes) + 4 * segment]
    table["note"] = [
        " ".join(f"w{word}" for word in random.zipf(1.3, 12) % 3000 + (kind > 1))
        for kind in segment
    ]
    order = np.argsort(segment + random.normal(0, 0.6, nodes))
    start = random.integers(nodes, size=5 * nodes)
    ends = order[start], order[(start + random.integers(1, 500, len(start))) % nodes]
    return table, pd.DataFrame(
        {name: table["id"].to_numpy()[end] for name, end in zip("ab", ends, strict=True)}
    )


def as_tables(name):
    if name == "generated":
        return generated()
    data = dg.load(name.removesuffix("_noise"), normalize_features=False)
    nodes = pd.DataFrame(data.feat.numpy().astype(np.int8)).add_prefix("x")
    if name.endswith("_noise"):
        nodes = pd.DataFrame({"age": np.random.default_rng(0).integers(18, 80, len(nodes))})
    nodes = pd.concat(
        [pd.DataFrame({"id": range(len(nodes)), "label": data.labels.numpy()}), nodes], axis=1
    )
    return nodes, pd.DataFrame(
        dict(zip(("source", "target"), (end.numpy() for end in data.graph.edges()), strict=True))
    )


def files_of(name, scratch):
    if name in AS_PUBLISHED:
        nodes, edges, *flags = AS_PUBLISHED[name]
        folder = Path(os.environ["DGL_DEEPGCN_DATA"]) / name
        return ["--nodes", folder / nodes, "--edges", folder / edges, *flags]
    paths = [
        scratch / f"{name}-{part}.{'parquet' if name == 'coauthor_physics' else 'csv'}"
        for part in "ne"
    ]
    for table, path in zip(as_tables(name), paths, strict=True):
        getattr(table, f"to_{path.suffix[1:]}")(path, index=False)
    return ["--nodes", paths[0], "--edges", paths[1]]


def defaults_row(name, scratch):
    command = [
        sys.executable,
        "-m",
        "dgl_deepgcn",
        "train",
        *files_of(name, scratch),
        "--out",
        scratch / name,
        "--json",
    ]
    started = time.perf_counter()
    summary = json.loads(subprocess.check_output(command))
    seconds = time.perf_counter() - started
    mlp, gcn = (row["test"] for row in summary["candidates"][1:3])
    scores = [f"{100 * score:.1f}" for score in (mlp, gcn, summary["test"])]
    lead = f"{100 * (summary['test'] - max(mlp, gcn)):+.1f}"
    return name, summary["test_nodes"], *scores, lead, summary["model"], f"{seconds:.0f}"


def reading_row(nodes, scratch):
    random = np.random.default_rng(0)
    ids = np.array([f"user-{number:x}" for number in random.permutation(nodes) * 7919], object)
    paths = scratch / "nodes.csv", scratch / "edges.csv"
    pd.DataFrame({"id": ids, "age": random.integers(90, size=nodes), "label": "a"}).to_csv(
        paths[0], index=False
    )
    pd.DataFrame(
        ids[random.integers(nodes, size=(10 * nodes, 2))], columns=["source", "target"]
    ).to_csv(paths[1], index=False)

    def bare():
        node_table, edges = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in paths)
        index = pd.Index(node_table["id"])
        return index.get_indexer(edges["source"]), index.get_indexer(edges["target"])

    ours, theirs = in_turns(
        lambda: read_graph(*paths, ReadOptions(), False, str).dgl_graph, bare, rounds=2, repeats=1
    )
    return f"{nodes:,}", f"{10 * nodes:,}", f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}"


if __name__ == "__main__":
    task, *names = sys.argv[1:] or [None]
    with tempfile.TemporaryDirectory() as folder:
        if task == "defaults":
            header = "Graph", "Test nodes", "MLP", "GCN", "Default", "Lead", "Chosen", "Seconds"
            print(
                markdown(
                    header,
                    [defaults_row(name, Path(folder)) for name in names or GRAPHS + HELD_OUT],
                )
            )
        elif task == "reading":
            header = "Nodes", "Edges", "Ours s", "pandas s", "Ours / pandas"
            print(
                markdown(
                    header, [reading_row(nodes, Path(folder)) for nodes in (100_000, 1_000_000)]
                )
            )
        else:
            sys.exit(__doc__)
