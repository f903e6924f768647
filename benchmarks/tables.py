"""Training on users' tables.

python benchmarks/tables.py defaults [GRAPH ...]    the default command beside boosted trees
python benchmarks/tables.py only [NODES]            100 nodes from their neighbourhood, beside all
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
import usual_trees
from measuring import in_turns

import dgl_deepgcn as dg
from dgl_deepgcn.cli.text import markdown
from dgl_deepgcn.config import ReadOptions, RunConfig
from dgl_deepgcn.tables.graph import read_graph
from dgl_deepgcn.tables.problem import read_problem

FILES = {
    "county": ("nodes.csv", "edges.csv", {"label": "Unemployment_rate_2016"}),
    "facebook_pages": ("nodes.csv", "edges.csv.gz", {"label": "page_type"}),
    "twitch_engb": ("ENGB_target.csv", "ENGB_edges.csv", {"id": "new_id", "label": "mature"}),
    "cora_linqs": ("cora.content.gz", "cora.cites", {}),
}
GRAPHS, SPLITS = [*FILES, "amazon_computers", "minesweeper"], 3


def options_of(name, scratch):
    """A benchmark graph is first written as two files."""
    if name in FILES:
        nodes, edges, options = FILES[name]
        folder = Path(os.environ["DGL_DEEPGCN_DATA"]) / name
        return {"nodes": str(folder / nodes), "edges": str(folder / edges), **options}
    data, paths = dg.load(name, normalize_features=False), [scratch / "n.csv", scratch / "e.csv"]
    nodes = pd.DataFrame(data.feat.to_dense().numpy().astype(np.int8)).add_prefix("x")
    nodes.join(pd.Series(data.labels, name="label")).to_csv(paths[0], index_label="id")
    source, target = (end.numpy() for end in data.graph.edges())
    pd.DataFrame({"source": source, "target": target}).to_csv(paths[1], index=False)
    return {"nodes": str(paths[0]), "edges": str(paths[1])}


def defaults_row(name, scratch):
    """The default's test error, as a share of the usual trees' and of its own candidate's."""
    given, runs = options_of(name, scratch), []
    for split in range(SPLITS):
        options = {**given, "split": f"stratified:{split}"}
        flags = [f"--{option}={value}" for option, value in options.items()]
        started = time.perf_counter()
        command = [sys.executable, "-m", "dgl_deepgcn", "train", *flags, "--json"]
        summary = json.loads(subprocess.check_output(command))
        seconds, error = time.perf_counter() - started, summary["test_error"]
        problem = read_problem(given["nodes"], given["edges"], RunConfig.of(**options), None, str)
        own = next(row for row in summary["candidates"] if row["model"] == "trees")
        shares = error / usual_trees.test_error(problem), error / own["test_error"]
        runs.append([*shares, summary["test"], seconds])
        print(name, split, *runs[-1], summary["model"], file=sys.stderr, flush=True)
    usual, own, score, seconds = np.mean(runs, axis=0)
    return name, f"{usual:.3f}", f"{own:.3f}", f"{summary['metric']} {score:.3f}", f"{seconds:.0f}"


def customers(count):
    """Five edges a node, most of them between near ids."""
    random = np.random.default_rng(0)
    nodes = pd.DataFrame(random.normal(size=(count, 8))).add_prefix("x").assign(id=range(count))
    nodes["label"] = nodes["x0"].rolling(9, min_periods=1, center=True).mean() > 0
    source = random.integers(count, size=5 * count)
    steps = np.where(random.random(len(source)) < 0.9, 20, count)
    target = (source + random.integers(1, steps)) % count
    return nodes, pd.DataFrame({"source": source, "target": target})


def only_row(count):
    options = {"model": "graphsage", "layers": 2, "epochs": 20, "progress": False}
    predictor = dg.fit_tables(*customers(20_000), **options).predictor
    tables, found = customers(count), {}

    def predict(name, only):
        found[name] = predictor.predict(*tables, only=only, progress=False)

    few, whole = in_turns(
        lambda: predict("few", range(count - 100, count)),
        lambda: predict("all", None),
        rounds=2,
        repeats=1,
    )
    expected = found["all"][-100:].reset_index(drop=True)
    pd.testing.assert_frame_equal(found["few"], expected, atol=1e-5)
    return f"{count:,}", f"{few:.2f}", f"{whole:.1f}", f"{few / whole:.3f}"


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
            header = "Graph", "Error / usual trees'", "Error / our trees'", "Score", "Seconds"
            print(markdown(header, [defaults_row(name, Path(folder)) for name in names or GRAPHS]))
        elif task == "only":
            rows = [only_row(int(count)) for count in names or [1_000_000]]
            print(markdown(("Nodes", "100 nodes s", "All s", "Share"), rows))
        elif task == "reading":
            header = "Nodes", "Edges", "Ours s", "pandas s", "Ours / pandas"
            print(
                markdown(
                    header, [reading_row(nodes, Path(folder)) for nodes in (100_000, 1_000_000)]
                )
            )
        else:
            sys.exit(__doc__)
